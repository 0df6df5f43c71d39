"""Manual changes, on real Redis and Kafka: the reported result matches the issued command."""

import pytest
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from autopilot.operations import resources
from autopilot.operations.changes import request_allocation, wait_for_outcome
from autopilot.operations.overrides import set_mode
from controller.state.client import StateStore
from controller.state.control_state import read_control_state
from controller.state.pending_commands import ClaimRejectedError, read_pending_command
from controller.state.records import Worker, encode_record
from controller.state.workers import send_heartbeat
from deploy.local import find_free_port
from schemas.config.redis import RedisConfig
from schemas.config.resource_plan import ResourcePlan
from schemas.errors import AutopilotError
from streams.kafka.errors import KafkaClientError
from tests.support.fixtures import (
    claim_scale_up,
    make_allocation,
    make_snapshot,
    open_runtime,
    read_event_kinds,
    start_reconciler,
)
from tests.support.service import build_shared_settings

JOB = "eu/orders"
# Flink can change the parallelism of a running job, but not its chaining.
PARTLY_APPLICABLE_PLAN = {"operators": {"count": {"parallelism": 3, "chaining": "NEVER"}}}


@pytest.fixture
async def runtime(kafka, redis):
    """A runtime with a snapshot of JOB, and the heartbeat of an actuator."""
    unused_address = f"127.0.0.1:{find_free_port()}"
    settings = build_shared_settings(kafka, redis, partitions=1)
    settings["flink"] = [{"name": name, "url": unused_address} for name in ("eu", "us")]
    async with open_runtime(settings) as runtime:
        store, reconciler = runtime.store, await start_reconciler(runtime)
        snapshot = make_snapshot(JOB, store.get_timestamp())
        await reconciler.process_snapshot(snapshot, encode_record(snapshot), 0)
        await reconciler.run_periodic_tasks()
        worker = Worker(name="test", time=store.get_datetime(), roles=["actuator"], problems=[])
        await send_heartbeat(store, worker)
        yield runtime


async def request_scale_up(runtime):
    control_state = await read_control_state(runtime.store, JOB)
    return await request_allocation(runtime, control_state, make_allocation(2), "manual", "test")


async def apply_plan(runtime):
    plan = ResourcePlan.model_validate(PARTLY_APPLICABLE_PLAN)
    return await resources.apply_resources(runtime, JOB, plan, "test")


async def test_change_is_reported_as_issued_when_kafka_rejects_its_message(runtime, kafka):
    topic = runtime.kafka_client.get_name("commands")
    admin = AdminClient({"bootstrap.servers": kafka.bootstrap_servers})
    admin.create_topics([NewTopic(topic, 1, 1, config={"max.message.bytes": "1"})])[topic].result()

    result = await request_scale_up(runtime)

    assert (await read_pending_command(runtime.store, JOB)).command == result.command
    with pytest.raises(KafkaClientError, match=r"max\.message\.bytes"):
        await runtime.kafka_client.publish_message("commands", JOB, encode_record(result.command))


async def test_redis_outage_while_waiting_is_not_reported_as_failure(runtime, monkeypatch):
    command = await claim_scale_up(runtime, JOB, origin="manual")
    unreachable_store = StateStore(RedisConfig(url=f"redis://127.0.0.1:{find_free_port()}"))

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "store", unreachable_store)
        result = await wait_for_outcome(runtime, command, 0.1)

    assert (result.command, result.outcome) == (command, None)


async def test_change_is_rejected_when_cluster_limit_is_reached(runtime):
    for index in range(4):
        await claim_scale_up(runtime, f"eu/job-{index}")

    with pytest.raises(ClaimRejectedError, match="4 changes are in progress on cluster eu"):
        await request_scale_up(runtime)
    assert not await read_pending_command(runtime.store, JOB)


async def test_resource_plan_is_stored_together_with_its_command(runtime):
    result = await apply_plan(runtime)

    control_state = await read_control_state(runtime.store, JOB)
    assert control_state.active_command == result.issued.command
    assert control_state.override_values == {"resource_plan": PARTLY_APPLICABLE_PLAN}
    assert await read_event_kinds(runtime.store, JOB) == ["issued", "edited"]


async def test_resource_plan_issues_nothing_after_a_concurrent_edit(runtime, monkeypatch):
    review_resources = resources.review_resources

    async def review_resources_during_edit(*arguments):
        await set_mode(runtime, JOB, "off", "another user")
        return await review_resources(*arguments)

    monkeypatch.setattr(resources, "review_resources", review_resources_during_edit)
    with pytest.raises(AutopilotError, match="has just changed"):
        await apply_plan(runtime)

    control_state = await read_control_state(runtime.store, JOB)
    assert (control_state.active_command, control_state.override_values) == (None, {"mode": "off"})
