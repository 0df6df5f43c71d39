"""Consumes the commands topic. A message only identifies a command, which is read from Redis."""

import asyncio

from confluent_kafka import Consumer, Message, TopicPartition

from controller.state.pending_commands import read_pending_commands
from schemas.errors import InputError
from schemas.messages.command import Command
from schemas.messages.parsing import parse_message
from streams.actuator.executor import execute_command
from streams.actuator.offsets import OffsetTracker
from streams.actuator.outbox import EventOutbox
from streams.kafka.consumer import ThreadedConsumer
from streams.kafka.dead_letters import send_dead_letter
from streams.kafka.errors import is_client_error
from streams.runtime.context import Runtime
lazy from streams.actuator.kubernetes import maintain_namespace

_MAX_CONCURRENT_COMMANDS = 1000
_ORPHAN_TIMEOUT_SECONDS = 10.0
_ORPHAN_CHECK_INTERVAL_SECONDS = 2
_OUTBOX_FLUSH_INTERVAL_SECONDS = 1


async def run_actuator(runtime: Runtime) -> None:
    async with asyncio.TaskGroup() as task_group:
        await Actuator(runtime, task_group).run()


class Actuator:
    def __init__(self, runtime: Runtime, task_group: asyncio.TaskGroup) -> None:
        self._runtime = runtime
        self._kafka_client = runtime.kafka_client
        self._task_group = task_group
        self._liveness = runtime.supervisor.get_liveness("actuator")
        self._outbox = EventOutbox(runtime)
        self._topic = runtime.kafka_client.get_name("commands")
        self._command_tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        """By job and command id."""
        self._offset_trackers: dict[int, OffsetTracker] = {}
        """By assigned partition."""

    async def run(self) -> None:
        run_periodically = self._runtime.supervisor.run_periodically
        for coroutine in (
            run_periodically("event relay", self._outbox.flush, _OUTBOX_FLUSH_INTERVAL_SECONDS),
            run_periodically("actuator timer", self._adopt_orphans, _ORPHAN_CHECK_INTERVAL_SECONDS),
            self._liveness.detect_stall(self._kafka_client, "actuators", "commands"),
        ):
            self._task_group.create_task(coroutine)
        if kubernetes := self._runtime.settings.kubernetes:
            for namespace in kubernetes.namespaces:
                self._task_group.create_task(maintain_namespace(self._runtime, namespace))
        async with ThreadedConsumer(
            self._kafka_client.settings,
            self._kafka_client.get_name("actuators"),
            [self._topic],
            is_embedded=self._kafka_client.is_embedded,
            on_assign=self._handle_assignment,
        ) as consumer:
            try:
                await self._consume_commands(consumer)
            finally:
                self._offset_trackers = {}  # No offset may be stored on a closed consumer.

    async def _consume_commands(self, consumer: ThreadedConsumer) -> None:
        while True:
            if self._liveness.partitions is not None:
                self._runtime.supervisor.report_healthy("actuator")
            # A larger batch would delay each command until the poll timeout.
            for message in await consumer.fetch_messages(1):
                if not (error := message.error()):
                    self._process_message(consumer, message)
                elif error.fatal() or not is_client_error(error):  # librdkafka retries the others.
                    raise self._kafka_client.translate_error("commands", error, "Read")
            if len(self._command_tasks) >= _MAX_CONCURRENT_COMMANDS:
                await asyncio.wait(
                    self._command_tasks.values(), return_when=asyncio.FIRST_COMPLETED
                )

    async def _adopt_orphans(self) -> None:
        """Start pending commands whose message was lost with its issuer or the embedded broker."""
        store = self._runtime.store
        for pending_command in await read_pending_commands(store):
            command = pending_command.command
            if store.get_timestamp() - command.issued_at.timestamp() > _ORPHAN_TIMEOUT_SECONDS:
                self._ensure_command_task(command)

    def _handle_assignment(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._offset_trackers = {assignment.partition: OffsetTracker() for assignment in partitions}
        self._liveness.set_partitions(set(self._offset_trackers))

    def _process_message(self, consumer: ThreadedConsumer, message: Message) -> None:
        partition, offset = message.partition() or 0, message.offset() or 0
        self._liveness.record_message(partition, offset)
        tracker = self._offset_trackers[partition]
        tracker.record_start(offset)

        def store_offset() -> None:
            if self._offset_trackers.get(partition) is tracker:  # A rebalance replaces it.
                consumer.store_offset(self._topic, partition, tracker.record_completion(offset))

        def on_task_done(task: asyncio.Task[None]) -> None:
            if not (task.cancelled() or task.exception()):
                store_offset()

        content = message.value()
        try:
            command = parse_message(Command, content or b"", "a command")
        except InputError as error:
            send_dead_letter(self._kafka_client, self._topic, partition, offset, content, error)
            store_offset()
        else:
            self._ensure_command_task(command).add_done_callback(on_task_done)

    def _ensure_command_task(self, command: Command) -> asyncio.Task[None]:
        key = command.job, command.id
        if key not in self._command_tasks:
            self._command_tasks[key] = self._task_group.create_task(self._run_command_task(*key))
        return self._command_tasks[key]

    async def _run_command_task(self, job: str, command_id: str) -> None:
        try:
            if await execute_command(self._runtime, job, command_id):
                await self._outbox.try_flush()
        finally:
            del self._command_tasks[job, command_id]
