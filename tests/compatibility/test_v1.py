"""Data stored by release 0.1.0 loads completely: no key or value is lost by decoding it."""

import base64
import json
import uuid
from datetime import timedelta
from pathlib import Path
from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace
from redis import Redis as RedisClient

from autopilot.settings_loader import load_settings, read_yaml_file
from controller.metrics.samples import encode_batch, parse_batch
from controller.policy.issuing import decide_and_record
from controller.state import control_state, job_state, job_status, records, workers
from controller.state.client import StateStore
from controller.state.events import read_history, read_outbox
from controller.state.migrations import decode_job_state
from controller.targets.kubernetes.blockers import TAKE_OVER_ANNOTATION
from controller.targets.kubernetes.patches import LAST_CHANGE_ANNOTATION, read_last_change
from controller.targets.kubernetes.policy_annotation import (
    POLICY_ANNOTATION,
    parse_policy_annotation,
)
from controller.targets.kubernetes.resource import FlinkResource
from schemas.config.plan import Plan
from schemas.config.redis import RedisConfig
from schemas.config.resource_plan import ResourcePlanFile
from schemas.config.settings import Settings
from schemas.messages.allocation import JobAllocation
from schemas.messages.announcement import Announcement
from schemas.messages.command import Command
from schemas.messages.dead_letter import DeadLetter
from schemas.messages.event import Event
from schemas.messages.parsing import parse_message
from schemas.messages.snapshot import parse_snapshot
from streams.kafka.client import Topic

FIXTURE_DIRECTORY = Path(__file__).parent / "v1"
REDIS_DUMP = {
    key.removeprefix("autopilot:"): dumped_key
    for key, dumped_key in json.loads((FIXTURE_DIRECTORY / "redis.json").read_text()).items()
}
JOBS = ["prod/predictive", "prod/adaptive", "prod/stable", "prod/scheduled"]
CONTROL_FIELD_BY_KEY = {
    "pause": "pause",
    "edit": "runtime_override",
    "annotation": "annotation",
    "announcements": "announcements",
    "slot": "pending_command",
    "outcome": "outcome",
    "previous": "previous_allocation",
}


def find_lost_values(stored_value, encoded_value, path=""):
    """Return the paths in `stored_value` that `encoded_value` lacks or changes."""
    if isinstance(stored_value, list) and isinstance(encoded_value, list):
        stored_value, encoded_value = dict(enumerate(stored_value)), dict(enumerate(encoded_value))
    if not (isinstance(stored_value, dict) and isinstance(encoded_value, dict)):
        return (
            []
            if stored_value == encoded_value
            else [f"{path}: {stored_value!r} became {encoded_value!r}"]
        )
    losses = [f"{path}/{key}: missing" for key in stored_value if key not in encoded_value]
    for key in stored_value.keys() & encoded_value.keys():
        losses += find_lost_values(stored_value[key], encoded_value[key], f"{path}/{key}")
    return losses


def assert_preserved(stored_json, model):
    assert find_lost_values(json.loads(stored_json), json.loads(records.encode_record(model))) == []


def get_stored_value(key):
    """Return the value of `key`, with the binary fields of a job's state decoded."""
    value = REDIS_DUMP[key]["value"]
    if not key.startswith("state:"):
        return value
    return {
        field: field_value if field == "revision" else base64.b64decode(field_value)
        for field, field_value in value.items()
    }


@pytest.fixture
async def store(redis):
    """A store on a real Redis that holds the dump."""
    prefix = uuid.uuid4().hex
    with RedisClient.from_url(redis.url) as client:
        for key, dumped_key in REDIS_DUMP.items():
            name, value = f"{prefix}:{key}", get_stored_value(key)
            match dumped_key["type"]:
                case "hash":
                    client.hset(name, mapping=value)
                case "list":
                    client.rpush(name, *value)
                case "set":
                    client.sadd(name, *value)
                case "zset":
                    client.zadd(name, value)
                case "string":
                    client.set(name, value)
    state_store = StateStore(RedisConfig(url=redis.url, prefix=prefix))
    yield state_store
    await state_store.aclose()


def test_comparison_reports_renamed_and_changed_fields_but_not_added_fields():
    stored_value = {"window": {"rate": 1, "readings": [2, 3]}}

    assert (
        find_lost_values(stored_value, {"window": {"rate": 1, "readings": [2, 3, 4], "new": 5}})
        == []
    )
    assert sorted(find_lost_values(stored_value, {"window": {"speed": 1, "readings": [0]}})) == [
        "/window/rate: missing",
        "/window/readings/0: 2 became 0",
        "/window/readings/1: missing",
    ]


@pytest.mark.parametrize("job", JOBS)
async def test_job_state_is_migrated_and_saved(store, job):
    """`test_migrations.py` checks the mapping of each field."""
    stored_fields = get_stored_value(f"state:{job}")
    revision, encoded_core = int(stored_fields.pop("revision")), stored_fields.pop("core")

    loaded_record = await job_state.load_state(store, job)

    chunks = loaded_record.state.history.chunks
    assert loaded_record.revision == revision
    assert {f"chunk:{start}": chunk for start, chunk in chunks.items()} == stored_fields
    migrated_state = decode_job_state(encoded_core)
    assert loaded_record.state == replace(
        migrated_state, history=replace(migrated_state.history, chunks=chunks)
    )
    assert await job_state.save_state(store, loaded_record, loaded_record.state)
    assert (await job_state.load_state(store, job)).state == loaded_record.state


@pytest.mark.parametrize("job", JOBS)
async def test_decide_continues_from_job_state(store, job):
    policy = load_settings(FIXTURE_DIRECTORY / "settings.yaml").resolve_policy(job)
    loaded_state = state = (await job_state.load_state(store, job)).state
    last_snapshot = await job_status.read_snapshot(store, job)
    uptime_seconds = (last_snapshot.time - last_snapshot.running_since).total_seconds()

    for elapsed_seconds in range(10, 130, 10):
        fields = last_snapshot.model_dump() | {
            "time": last_snapshot.time + timedelta(seconds=elapsed_seconds)
        }
        growth_factor = 1 + elapsed_seconds / uptime_seconds
        for vertex in fields["operators"]:
            for name in ("records_in", "records_out", "busy_ms", "backpressured_ms", "idle_ms"):
                vertex[name] = [count * growth_factor for count in vertex[name]]
        snapshot = type(last_snapshot).model_validate(fields)
        decision, state = decide_and_record(snapshot, policy, state, snapshot.time.timestamp())
        assert decision.code not in ("out_of_order", "not_running")

    assert state.time == loaded_state.time + 120
    assert state.run.running_since == loaded_state.run.running_since
    assert state.arrival_rate == pytest.approx(loaded_state.arrival_rate, rel=0.25)
    assert state.estimates.capacities.keys() == loaded_state.estimates.capacities.keys()
    for start, chunk in loaded_state.history.chunks.items():
        assert state.history.chunks[start].startswith(chunk)
    assert await job_state.save_state(store, await job_state.load_state(store, job), state)


@pytest.mark.parametrize("job", JOBS)
async def test_reports_are_preserved(store, job):
    assert_preserved(get_stored_value("status")[job], await job_status.read_status(store, job))
    assert_preserved(get_stored_value("snapshot")[job], await job_status.read_snapshot(store, job))
    gauges = msgspec.json.encode(await job_status.read_gauges(store, job))
    assert (
        find_lost_values(json.loads(get_stored_value("gauges")[job])["gauges"], json.loads(gauges))
        == []
    )


@pytest.mark.parametrize(("key", "field"), CONTROL_FIELD_BY_KEY.items())
async def test_control_state_is_preserved(store, key, field):
    (loaded_control_state,) = await control_state.read_control_states(store, ["prod/adaptive"])

    assert loaded_control_state.resolve_policy(Settings())[1] is None
    assert_preserved(get_stored_value(key)["prod/adaptive"], getattr(loaded_control_state, field))


@pytest.mark.parametrize("job", ["prod/adaptive", records.FLEET])
async def test_history_is_preserved(store, job):
    events = await read_history(store, job, 100)

    for stored_event, event in zip(get_stored_value(f"history:{job}"), events, strict=True):
        assert_preserved(stored_event, event)


async def test_fleet_records_are_preserved(store):
    metadata, worker = get_stored_value("meta"), get_stored_value("workers")["host-1"]

    poll_result = await store.poll_changes(0, include_cu=True)

    assert (poll_result.epoch, poll_result.revision) == (
        metadata["epoch"],
        int(metadata["revision"]),
    )
    assert set(poll_result.changed_jobs) == get_stored_value("changes").keys()
    assert poll_result.fleet_cu == pytest.approx(sum(map(float, get_stored_value("cu").values())))
    assert_preserved(get_stored_value("pause")[records.FLEET], poll_result.fleet_pause)
    assert_preserved(worker, records.decode_record(records.Worker, worker, "a worker"))
    assert [event.decode() for event in await read_outbox(store)] == get_stored_value("outbox")
    settings = await workers.apply_shared_settings(store, Settings())
    assert (
        find_lost_values(json.loads(metadata["rules"])["settings"], settings.dump_set_fields())
        == []
    )


@pytest.mark.parametrize(
    ("topic", "model"),
    [
        ("commands", Command),
        ("events", Event),
        ("dead-letters", DeadLetter),
        ("announcements", Announcement),
        ("metrics", None),
    ],
)
def test_json_message_is_preserved(topic, model):
    stored_json = (FIXTURE_DIRECTORY / f"topics/{topic}.json").read_bytes()

    message = (
        parse_message(model, stored_json, "a message") if model else parse_snapshot(stored_json)
    )

    assert topic in get_args(Topic)
    assert_preserved(stored_json, message)


def test_sample_batch_is_preserved():
    stored_batch = (FIXTURE_DIRECTORY / "topics/samples.msgpack").read_bytes()

    samples = parse_batch(stored_batch)

    assert (
        find_lost_values(*map(msgspec.msgpack.decode, (stored_batch, encode_batch(samples)))) == []
    )
    # The encoding is positional, so a round trip would not notice reordered fields.
    sample = samples[0]
    assert (sample.time, sample.value, sample.delta_start_time) == (1704067210, 1200, 1704067200)
    assert (sample.job_id, sample.vertex_id, sample.attempt_id) == ("a" * 32, "b" * 32, "c" * 32)


def test_settings_are_preserved():
    path = FIXTURE_DIRECTORY / "settings.yaml"

    settings = load_settings(path)

    losses = find_lost_values(read_yaml_file(path), settings.dump_set_fields())
    # Secrets are masked when encoded.
    assert [loss for loss in losses if not loss.endswith("became '**********'")] == []
    assert settings.api.read_token.get_secret_value() == "example-read"
    assert settings.kafka.sasl.password.get_secret_value() == "example"


@pytest.mark.parametrize(("name", "model"), [("plan", Plan), ("resources", ResourcePlanFile)])
def test_plan_is_preserved(name, model):
    stored_plan = read_yaml_file(FIXTURE_DIRECTORY / f"{name}.yaml")

    assert find_lost_values(stored_plan, model.model_validate(stored_plan).dump_set_fields()) == []


def test_kubernetes_annotations_are_preserved():
    stored_annotations = json.loads((FIXTURE_DIRECTORY / "annotations.json").read_text())
    resource = FlinkResource("flinkdeployments", {"metadata": {"annotations": stored_annotations}})
    command = json.loads((FIXTURE_DIRECTORY / "topics/commands.json").read_text())

    last_change = read_last_change(resource)

    assert_preserved(stored_annotations[LAST_CHANGE_ANNOTATION], last_change)
    # The annotation identifies its target by a digest, which must not change either.
    assert last_change.has_target(JobAllocation.model_validate(command["target"]))
    assert resource.get_annotation(TAKE_OVER_ANNOTATION) == "true"
    policy = parse_policy_annotation(
        resource.get_annotation(POLICY_ANNOTATION), "orders", Settings()
    )
    assert policy == {"strategy": "stable", "max_delay": "2m", "max_cpu": 12}
