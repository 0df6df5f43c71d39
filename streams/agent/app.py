"""The Faust app, which feeds snapshots to a `JobReconciler` and stores announcements."""

import asyncio
import tempfile
import warnings
from contextlib import suppress
from typing import Any

import faust
import structlog
from aiokafka.errors import KafkaError  # type: ignore[import-untyped]
from faust.types import TP, Message

from controller.state.announcements import save_announcement
from controller.state.connection import StoreError
from schemas.errors import AutopilotError, InputError
from schemas.messages.announcement import Announcement
from schemas.messages.parsing import parse_message
from schemas.messages.snapshot import parse_snapshot
from streams.agent.reconciler import JobReconciler
from streams.kafka.auth import get_auth
from streams.kafka.client import KafkaClient, Topic
from streams.kafka.config import build_connection_error, build_faust_config
from streams.kafka.dead_letters import send_dead_letter
from streams.runtime import instrumentation
from streams.runtime.context import Runtime
from streams.runtime.liveness import ConsumerLiveness

_TICK_INTERVAL_SECONDS = 0.25
_SAVE_TIMEOUT_SECONDS = 10.0
_STOP_TIMEOUT_SECONDS = 10.0
_SHUTDOWN_STOP_TIMEOUT_SECONDS = 4.0
_STORE_RETRY_INTERVAL_SECONDS = 1.0

log = structlog.get_logger()


async def run_agent(runtime: Runtime) -> None:
    kafka_client, supervisor = runtime.kafka_client, runtime.supervisor
    reconciler, liveness = JobReconciler(runtime), supervisor.get_liveness("agent")
    await kafka_client.check_read_access("agents", "metrics", "announcements")
    await reconciler.run_periodic_tasks()
    with tempfile.TemporaryDirectory(prefix="autopilot-faust-") as data_directory:
        app = _build_app(runtime, reconciler, liveness, data_directory)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(
                    supervisor.run_periodically(
                        "agent timer", reconciler.run_periodic_tasks, _TICK_INTERVAL_SECONDS
                    )
                )
                tasks.create_task(liveness.detect_stall(kafka_client, "agents", "metrics"))
                tasks.create_task(reconciler.backfill.run())
                tasks.create_task(_run_app(runtime, app, liveness))
        finally:
            # Save before leaving the group, so that the next owner loads the latest state.
            with suppress(TimeoutError):
                await asyncio.wait_for(reconciler.revoke_partitions(), _SAVE_TIMEOUT_SECONDS)
            # Faust would wait indefinitely for a blocked handler, and stay in the group.
            with warnings.catch_warnings(action="ignore"):
                app.conf.stream_wait_empty = False
            await _stop_app(app)
            instrumentation.JOB_METRICS.statuses.clear()


async def _stop_app(app: faust.App) -> None:
    """Commit the offsets and leave the group, which blocks while the broker is unresponsive."""
    is_shutdown = (task := asyncio.current_task()) and task.cancelling()
    timeout_seconds = _SHUTDOWN_STOP_TIMEOUT_SECONDS if is_shutdown else _STOP_TIMEOUT_SECONDS
    with suppress(TimeoutError):
        await asyncio.wait_for(app.stop(), timeout_seconds)


async def _run_app(runtime: Runtime, app: faust.App, liveness: ConsumerLiveness) -> None:
    kafka_settings = runtime.kafka_client.settings
    try:
        await app.start()
    except KafkaError:
        raise build_connection_error(kafka_settings) from None
    if runtime.kafka_client.is_embedded and not app.crashed:
        # The embedded broker delays each fetch by the maximum wait, which Faust fixes at 1.5 s.
        consumer: Any = app.consumer
        consumer._thread._consumer._fetcher._fetch_max_wait_ms = 100
    # A crashed app raises no exception.
    while not (app.crashed or app.should_stop):
        if liveness.partitions is not None:
            runtime.supervisor.report_healthy("agent")
        await asyncio.sleep(1)
    if get_auth(kafka_settings).error:
        raise build_connection_error(kafka_settings)
    raise AutopilotError(f"the agent's consumer stopped ({app.crash_reason!r}); restarting it")


def _build_app(
    runtime: Runtime, reconciler: JobReconciler, liveness: ConsumerLiveness, data_directory: str
) -> faust.App:
    kafka_client = runtime.kafka_client
    app = faust.App(
        kafka_client.get_name("agents"),
        datadir=data_directory,
        loop=asyncio.get_running_loop(),
        **build_faust_config(kafka_client.settings, is_embedded=kafka_client.is_embedded),
    )

    # Neither consumer may raise: Faust would restart it, after a delay of 5 s.
    async def consume_snapshots(stream: Any) -> None:
        async for event in stream.events():
            message = event.message
            try:
                liveness.record_message(message.partition, message.offset)
                instrumentation.CONSUMED_SNAPSHOTS.inc()
                encoded_snapshot = message.value or b""
                snapshot = parse_snapshot(encoded_snapshot)
                await reconciler.process_snapshot(snapshot, encoded_snapshot, message.partition)
            except Exception as error:
                _reject_message(kafka_client, message, error)

    async def consume_announcements(stream: Any) -> None:
        # Faust's automatic acknowledgement would also commit a message that was not stored.
        manual_stream = stream.noack()
        async for event in manual_stream.events():
            try:
                await _store_announcement(runtime, app, event.message)
            except StoreError:
                # Let the rebalance proceed. The partition's next owner consumes the message again.
                app.consumer.unacked.discard(event.message)
                continue
            except Exception as error:
                _reject_message(kafka_client, event.message, error)
            await manual_stream.ack(event)

    async def on_partitions_assigned(_: faust.App, assignment: set[TP], **__: Any) -> None:
        metrics_topic = kafka_client.get_name("metrics")
        partitions = {partition for topic, partition in assignment if topic == metrics_topic}
        liveness.set_partitions(partitions)
        await reconciler.assign_partitions(partitions)
        log.info("agent assigned", partitions=sorted(partitions))

    async def on_partitions_revoked(*_: Any, **__: Any) -> None:
        await reconciler.revoke_partitions()

    consumers: dict[Topic, Any] = {
        "metrics": consume_snapshots,
        "announcements": consume_announcements,
    }
    for topic, consumer in consumers.items():
        name = kafka_client.get_name(topic)
        channel = app.topic(name, key_serializer="raw", value_serializer="raw")
        app.agent(channel, name=topic)(consumer)
    app.on_partitions_assigned.connect(on_partitions_assigned)  # type: ignore[arg-type]
    app.on_partitions_revoked.connect(on_partitions_revoked)
    app.finalize()
    return app


async def _store_announcement(runtime: Runtime, app: faust.App, message: Message) -> None:
    """Retry during a Redis outage. Raises `StoreError` once the partition is being revoked."""
    announcement = parse_message(Announcement, message.value or b"", "an announcement")
    if runtime.settings.is_ambiguous(announcement.job):
        raise InputError("job: ambiguous with several clusters; write <cluster>/<name>")
    while True:
        try:
            return await save_announcement(runtime.store, announcement)
        except StoreError:
            # Faust has then cleared its buffers, so no later offset can be committed.
            if not app.flow_control.is_active():
                raise
            await asyncio.sleep(_STORE_RETRY_INTERVAL_SECONDS)


def _reject_message(kafka_client: KafkaClient, message: Message, error: Exception) -> None:
    send_dead_letter(
        kafka_client, message.topic, message.partition, message.offset, message.value, error
    )
