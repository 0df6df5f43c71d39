"""Fuzzes each parser with mutations of valid input: it must succeed or raise `InputError`."""

import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autopilot.settings_loader import load_settings
from autopilot.simulate.csv_traffic import read_traffic
from benchmarks import shippers
from controller.metrics.decoder import decode_message
from controller.policy.issuing import decide_and_record
from controller.policy.model.job_state import JobState
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.errors import InputError, validate_model
from schemas.messages.snapshot import parse_snapshot
from tests.controller.policy.properties.generators import FAST_POLICY, STRATEGIES
from tests.support.simulation_harness import build_source, build_vertex

more_examples = settings(max_examples=settings().max_examples * 8)

SETTINGS = {
    "flink": [{"url": "http://localhost:8081", "token": "t"}],
    "kafka": {"bootstrap_servers": "localhost:9092", "tls": False},
    "redis": {"url": "redis://localhost:6379/0"},
    "ingest": {"topics": ["metrics"]},
    "listen": "127.0.0.1:8080",
    "api": {"hosts": ["autopilot.example.com"]},
    "defaults": {
        "max_delay": "90s",
        "max_memory": "64GiB",
        "scale_up": {"busy": {"above": "80%", "for": "6m"}},
        "quiet_hours": [{"from": "22:00", "to": "06:00", "days": ["fri"], "timezone": "UTC"}],
        "plans": {
            "week": {
                "timezone": "Europe/Paris",
                "periods": [
                    {"repeat": "weekly", "days": "mon-fri", "at": "09:00", "parallelism": 9},
                    {"repeat": "once", "date": "2027-11-26", "at": "19:00", "operators": {"a": 2}},
                ],
            }
        },
    },
}
TRAFFIC = (
    b'"Time";"rate"\r\n31.12.2026 23:58;1.200,5\r\n31.12.2026 23:59;4,2 K\r\n1.1.2027 00:00;\r\n'
)
METRIC = shippers.Metric(
    f"{shippers.TASK_METRIC_PREFIX}numRecordsIn",
    {"job_id": "a", "task_id": "b", "subtask_index": "0"},
    1.8e9,
    7,
)
MESSAGES = [
    *(encode(METRIC) for encode in shippers.SINGLE_SAMPLE_ENCODERS.values()),
    shippers.encode_otlp_json([METRIC]),
    shippers.encode_otlp_proto([METRIC]),
]
EDGE_VALUES = st.sampled_from(
    [
        *(None, True, [], {}, [[]], [None], {"": None}, {"file": 1}),
        *(0, -1, 1, 0.5, 1e-300, 1e18, 1e308, 10**30, float("nan"), float("inf")),
        *("", " ", "NaN", "-inf", "1e999", "9" * 5000, "\0", "²", "٣", "../..", "[::", "25:61"),
        *("999999999999999w", "0001-01-01", "9999-12-31", "0001-01-01T00:00:00+23:59"),
    ]
)


def iterate_container_keys(value):
    keyed_children = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in keyed_children:
        yield value, key
        if isinstance(child, dict | list):
            yield from iterate_container_keys(child)


@st.composite
def mutate_document(draw, document):
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        container, key = draw(st.sampled_from(list(iterate_container_keys(document))))
        container[key] = copy.deepcopy(draw(EDGE_VALUES))
    return document


@st.composite
def mutate_bytes(draw, file_bytes):
    replacements = st.binary(max_size=3) | EDGE_VALUES.map(lambda value: str(value).encode())
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(file_bytes)))
        file_bytes = (
            file_bytes[:start] + draw(replacements) + file_bytes[start + draw(st.integers(0, 6)) :]
        )
    return file_bytes


def generate_snapshots():
    model = JobModel(operators=[build_source(partitions=8), build_vertex("work", 2, ship="hash")])
    simulator = Simulator(model, lambda _: 5000)
    for _ in range(8):
        simulator.advance(10)
        yield simulator.take_snapshot().model_dump(mode="json")


SNAPSHOTS = list(generate_snapshots())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "file"


@more_examples
@given(mutate_document(SETTINGS))
def test_accepted_settings_round_trip(document):
    try:
        policy = validate_model(Settings, document, "settings").defaults
    except InputError as error:
        assert str(error).startswith("settings: ")
    else:
        assert Policy.model_validate(policy.dump_set_fields()) == policy


@more_examples
@given(file_bytes=mutate_bytes(json.dumps(SETTINGS, indent=1).replace('"', "").encode()))
def test_settings_file_error_contains_the_path(path, file_bytes):
    path.write_bytes(file_bytes)
    try:
        load_settings(path)
    except InputError as error:
        assert str(path) in str(error)


@more_examples
@given(file_bytes=mutate_bytes(TRAFFIC))
def test_traffic_file_yields_finite_rates_or_an_error_with_its_name(path, file_bytes):
    path.write_bytes(file_bytes)
    try:
        assert 0 < read_traffic(path).validate().peak_rate < float("inf")
    except InputError as error:
        assert path.name in str(error)


@more_examples
@given(st.data())
def test_metric_message_yields_samples_or_an_input_error(data):
    message = data.draw(st.sampled_from(MESSAGES))
    mutations = mutate_bytes(message)
    if message.startswith(b"{"):
        mutations |= mutate_document(json.loads(message)).map(
            lambda document: json.dumps(document).encode()
        )
    samples, error = decode_message(data.draw(mutations), METRIC.time)
    assert len(samples) <= 1
    assert error is None or isinstance(error, InputError)


@more_examples
@given(STRATEGIES, st.integers(0, 5), st.data())
def test_every_accepted_snapshot_yields_a_decision(strategy, index, data):
    policy = Policy.model_validate(FAST_POLICY | {"mode": "autopilot", "strategy": strategy})
    documents, state = list(SNAPSHOTS), JobState(job="job")
    documents[index] = data.draw(mutate_document(documents[index]))
    for document in documents:
        with suppress(InputError):
            snapshot = parse_snapshot(json.dumps(document))
            decision, state = decide_and_record(snapshot, policy, state, snapshot.time.timestamp())
            assert json.loads(decision.model_dump_json())["reason"]
