"""Detects a consumer that has stalled although its partitions have lag."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import NoReturn

from schemas.errors import AutopilotError
from schemas.units import format_duration
from streams.kafka.client import Group, KafkaClient, Topic
from streams.kafka.errors import KafkaClientError

STALL_TIMEOUT_SECONDS = 30.0
"""The maximum time without a consumed message while the consumer has lag."""
_CHECKS_PER_TIMEOUT = 3


@dataclass
class ConsumerLiveness:
    partitions: set[int] | None = None
    """The assigned partitions; None until the consumer has joined its group."""
    consumed_at: float | None = None
    """Monotonic time of the latest message; None until the first of the current assignment."""
    is_stalled: bool = False
    positions: dict[int, int] = field(default_factory=dict)
    """The next offset by partition. The committed offset may be much lower."""

    @property
    def idle_seconds(self) -> float | None:
        return None if self.consumed_at is None else time.monotonic() - self.consumed_at

    def record_message(self, partition: int, offset: int) -> None:
        self.consumed_at, self.is_stalled = time.monotonic(), False
        self.positions[partition] = offset + 1

    def set_partitions(self, partitions: set[int]) -> None:
        if partitions != self.partitions:
            self.partitions, self.consumed_at = partitions, None

    async def detect_stall(self, kafka_client: KafkaClient, group: Group, topic: Topic) -> NoReturn:
        """Raise once the consumer stalls. Queries the broker: a stalled client reports no lag."""
        failed_check_count = 0
        while True:
            previous_consumed_at = self.consumed_at
            await asyncio.sleep(STALL_TIMEOUT_SECONDS / _CHECKS_PER_TIMEOUT)
            is_idle = self.consumed_at == previous_consumed_at
            if is_idle and await self._has_lag(kafka_client, group, topic):
                failed_check_count += 1
            else:
                failed_check_count, self.is_stalled = 0, False
            if failed_check_count > _CHECKS_PER_TIMEOUT:
                self.is_stalled = True
                raise AutopilotError(
                    f"consumer stalled: {kafka_client.get_name(topic)} has lag, but no message was "
                    f"consumed for {format_duration(STALL_TIMEOUT_SECONDS)}; restarting the "
                    "consumer. If this repeats, restart the process"
                )

    async def _has_lag(self, kafka_client: KafkaClient, group: Group, topic: Topic) -> bool:
        try:
            offsets_by_partition = await kafka_client.fetch_offsets(group, topic)
        except KafkaClientError:
            return False
        for partition, offsets in offsets_by_partition.items():
            is_assigned = self.partitions is None or partition in self.partitions
            position = max(offsets.start, offsets.committed or 0, self.positions.get(partition, 0))
            # A lag of 1 may be a transaction marker, which is never delivered.
            if is_assigned and offsets.end - position > 1:
                return True
        return False
