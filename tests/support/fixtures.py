"""Test data and helpers for the tests of the store, the agent and the actuator."""

import time
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from controller.commands.issuer import issue_command
from controller.state.client import StateStore
from controller.state.control_state import read_control_state
from controller.state.events import MAX_HISTORY_LENGTH, read_history
from controller.state.pending_commands import acquire_job_lease, build_command, complete_command
from controller.state.records import build_event, to_datetime
from deploy.local import find_free_port
from schemas.config.settings import Settings
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot
from streams.agent.reconciler import JobReconciler
from streams.kafka.client import KafkaClient
from streams.runtime.context import Runtime
from tests.support.service import build_shared_settings

FAST_POLICY = {
    "mode": "autopilot",
    "strategy": "adaptive",
    "scale_up": {"busy": {"above": "80%", "for": "10s"}},
}
"""A policy under which `make_overload_snapshots` triggers a scale-up."""

_RUNNING_SINCE = round(time.time()) - 7200
_DISCARDING_PRODUCER = SimpleNamespace(enqueue_message=lambda *_: None)


def make_allocation(parallelism):
    return JobAllocation(parallelism={"source": 1, "count": parallelism})


def make_snapshot(job, timestamp, *, parallelism=1, utilization=0.95, **fields):
    """Return a snapshot of a job that has been reading 100 records/s for two hours."""
    uptime_seconds = timestamp - _RUNNING_SINCE

    def make_vertex(id, subtask_count, busy_ratio, inputs):
        record_counts = [100 * uptime_seconds / subtask_count] * subtask_count
        return {
            "id": id,
            "name": id,
            "parallelism": subtask_count,
            "max_parallelism": 128,
            "inputs": inputs,
            "pending_records": None if inputs else 0,
            "records_in": record_counts,
            "records_out": record_counts,
            "busy_ms": [1000 * uptime_seconds * busy_ratio] * subtask_count,
            "backpressured_ms": [0] * subtask_count,
            "idle_ms": [1000 * uptime_seconds * (1 - busy_ratio)] * subtask_count,
        }

    default_fields = {
        "version": 1,
        "job": job,
        "time": to_datetime(timestamp),
        "status": "RUNNING",
        "running_since": to_datetime(_RUNNING_SINCE),
        "checkpoints": "aligned",
        "operators": [
            make_vertex("source", 1, 0.3, []),
            make_vertex("count", parallelism, utilization, [{"from": "source", "ship": "HASH"}]),
        ],
    }
    return Snapshot.model_validate(default_fields | fields)


def make_overload_snapshots(job, now, duration_seconds=55):
    """Return snapshots at 95% utilization, 5 s apart and ending at `now`."""
    return [
        make_snapshot(job, now - age_seconds) for age_seconds in range(duration_seconds, -1, -5)
    ]


def build_redis_only_settings(redis):
    """Return shared settings whose Kafka address is an unused loopback port."""
    unreachable_kafka = SimpleNamespace(bootstrap_servers=f"127.0.0.1:{find_free_port()}")
    return build_shared_settings(unreachable_kafka, redis)


@asynccontextmanager
async def open_runtime(settings):
    settings = Settings.model_validate(settings)
    runtime = Runtime(settings, StateStore(settings.redis), KafkaClient(settings.kafka))
    try:
        await runtime.store.poll_changes()
        await runtime.store.initialize_store(data_was_lost=False)
        yield runtime
    finally:
        await runtime.aclose()


async def start_reconciler(runtime):
    reconciler = JobReconciler(runtime)
    await reconciler.assign_partitions({0})
    await reconciler.run_periodic_tasks()
    return reconciler


async def claim_test_command(runtime, snapshot, target, origin="strategy", **command_fields):
    """Issue a change from the allocation in `snapshot`, without publishing the command."""
    store, job = runtime.store, snapshot.job
    expected_allocation = JobAllocation(parallelism=snapshot.parallelism)
    command = build_command(store, job, origin, expected_allocation, target, "test", "test command")
    command = command.model_copy(update=command_fields)
    control_state = await read_control_state(store, job)
    await issue_command(
        store,
        _DISCARDING_PRODUCER,
        runtime.settings,
        command,
        snapshot=snapshot,
        control_revision=control_state.revision,
    )
    return command


async def claim_scale_up(runtime, job, parallelism=2, **options):
    snapshot = make_snapshot(job, runtime.store.get_timestamp())
    return await claim_test_command(runtime, snapshot, make_allocation(parallelism), **options)


async def complete_test_command(runtime, job, kind):
    async with acquire_job_lease(runtime.store, job) as token:
        outcome = build_event(job, runtime.store.get_datetime(), kind, "test", "test outcome")
        await complete_command(runtime.store, token, outcome, None, runtime.settings.fleet)


async def list_keys(store):
    """Return the store's keys, without their prefix."""
    keys = await store.execute_command("KEYS", "*")
    return {key.decode().removeprefix(f"{store.settings.prefix}:") for key in keys}


async def dump_store(store):
    """Return all keys with their values, as a backup or a lagging replica would hold them."""
    return {key: await store.execute_command("DUMP", key) for key in await list_keys(store)}


async def clear_store(store):
    for key in await list_keys(store):
        await store.execute_command("DEL", key)


async def restore_store(store, dump):
    await clear_store(store)
    for key, value in dump.items():
        await store.execute_command("RESTORE", key, 0, value)


async def read_event_kinds(store, job):
    """Return the kinds of the job's events, oldest first."""
    return [event.kind for event in reversed(await read_history(store, job, MAX_HISTORY_LENGTH))]


def read_topic(kafka, topic):
    """Return all messages that `topic` currently holds."""
    config = {"bootstrap.servers": kafka.bootstrap_servers, "fetch.wait.max.ms": 10}
    with closing(Consumer(config | {"group.id": "reader"})) as consumer:
        indexes = consumer.list_topics(topic, 30).topics[topic].partitions
        partitions = [TopicPartition(topic, index, OFFSET_BEGINNING) for index in indexes]
        message_count = sum(
            consumer.get_watermark_offsets(partition, 30)[1] for partition in partitions
        )
        consumer.assign(partitions)
        return consumer.consume(message_count, 30) if message_count else []
