"""Copies the metrics, commands and events topics into the recording."""

import time
from collections import deque
from collections.abc import Mapping

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.faults.jobs import MONITORED
from benchmarks.faults.recording import Recording, SnapshotRecord
from schemas.messages.command import Command
from schemas.messages.event import Event
from schemas.messages.snapshot import Snapshot, parse_snapshot

TOPIC_PREFIX = "autopilot"
PARTITION_COUNT = 4
_IDLE_TIMEOUT_SECONDS = 15


class TopicRecorder:
    _last_message_at: float

    def __init__(self, client_config: Mapping[str, object], recording: Recording) -> None:
        self.overloaded_snapshots: deque[Snapshot] = deque(maxlen=12)
        """The latest snapshots without clock skew of a job that is always overloaded."""
        self._recording = recording
        self._config = {**client_config, "group.id": "recorder", "enable.auto.commit": False}
        self._offsets = {
            (f"{TOPIC_PREFIX}.{topic}", partition): OFFSET_BEGINNING
            for topic in ("metrics", "commands", "events")
            for partition in range(PARTITION_COUNT)
        }
        self._create_consumer()

    def poll_topics(self) -> None:
        # A consumer with manually assigned partitions can stall after its broker restarts.
        if time.monotonic() - self._last_message_at > _IDLE_TIMEOUT_SECONDS:
            self.close()
            self._create_consumer()
        for message in self._consumer.consume(10_000, 0):
            if message.error() or not (value := message.value()):
                continue
            self._last_message_at = time.monotonic()
            topic = message.topic() or ""
            self._offsets[topic, message.partition() or 0] = (message.offset() or 0) + 1
            if topic == f"{TOPIC_PREFIX}.metrics":
                self._record_snapshot(parse_snapshot(value), message.timestamp()[1] / 1000)
            elif topic == f"{TOPIC_PREFIX}.commands":
                self._record_command(Command.model_validate_json(value))
            elif (event := Event.model_validate_json(value)) not in self._recording.events:
                self._recording.events.append(event)
                self._record_command(event.command)

    def close(self) -> None:
        self._consumer.close()

    def _create_consumer(self) -> None:
        self._consumer, self._last_message_at = Consumer(self._config), time.monotonic()
        self._consumer.assign(
            [
                TopicPartition(topic, partition, offset)
                for (topic, partition), offset in self._offsets.items()
            ]
        )

    def _record_snapshot(self, snapshot: Snapshot, produced_at: float) -> None:
        snapshot_time = snapshot.time.timestamp()
        self._recording.snapshots.append(SnapshotRecord(snapshot.job, snapshot_time, produced_at))
        is_skewed = abs(produced_at - snapshot_time) >= 60
        if snapshot.job == MONITORED.name and snapshot.running_since and not is_skewed:
            self.overloaded_snapshots.append(snapshot)

    def _record_command(self, command: Command | None) -> None:
        """A crash of its issuer or of Redis can leave a command on only one of the two topics."""
        if command:
            self._recording.commands[command.id] = command
