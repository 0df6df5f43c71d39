import asyncio
import json
from contextlib import asynccontextmanager

from controller.state.pending_commands import read_pending_command
from controller.state.records import encode_record
from controller.targets.base import TargetError
from streams.actuator import service
from tests.support.fixtures import make_allocation, read_event_kinds, read_topic
from tests.support.wait import wait_until_async


@asynccontextmanager
async def start_actuator(runtime):
    await runtime.kafka_client.ensure_topics()
    task = asyncio.create_task(service.run_actuator(runtime))
    yield
    task.cancel()
    await asyncio.wait([task])


async def test_slow_command_blocks_offset_commit_but_not_other_jobs(
    runtime, cluster, claim_scale_up, kafka
):
    kafka_client = runtime.kafka_client

    async def fail_slow_job(job):
        if job == "slow":
            raise TargetError("request timed out")

    async def is_committed(offset):
        return (await kafka_client.fetch_offsets("actuators", "commands"))[0].committed == offset

    async def is_completed(job):
        return not await read_pending_command(runtime.store, job)

    def read_json_messages(topic):
        messages = read_topic(kafka, kafka_client.get_name(topic))
        return [json.loads(message.value()) for message in messages]

    cluster.on_advance = fail_slow_job
    async with start_actuator(runtime):
        slow_command = await claim_scale_up("slow", parallelism=2)
        fast_command = await claim_scale_up("fast", parallelism=3)
        altered_command = fast_command.model_copy(update={"target": make_allocation(9)})
        unknown_command = altered_command.model_copy(update={"id": "unknown", "job": "other"})
        await kafka_client.publish_message("commands", None, b"{not json")
        for command in (unknown_command, slow_command, altered_command):
            await kafka_client.publish_message("commands", None, encode_record(command))

        await wait_until_async(lambda: is_completed("fast"))
        await wait_until_async(lambda: is_committed(2))
        cluster.on_advance = None
        await wait_until_async(lambda: is_committed(4))

    assert cluster.parallelism_by_job == {"slow": 2, "fast": 3}
    events = read_json_messages("events")
    assert [event["job"] for event in events if event["kind"] == "applied"] == ["fast", "slow"]
    (dead_letter,) = read_json_messages("dead-letters")
    assert dead_letter["content"] == "{not json"


async def test_orphaned_command_is_executed(runtime, cluster, claim_scale_up, monkeypatch):
    async def is_applied():
        return "applied" in await read_event_kinds(runtime.store, "orders")

    monkeypatch.setattr(service, "_ORPHAN_TIMEOUT_SECONDS", 0)
    await claim_scale_up()
    async with start_actuator(runtime):
        await wait_until_async(is_applied)
    assert cluster.requested_parallelisms == [4]
