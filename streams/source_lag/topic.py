"""One source's topic on one Kafka cluster, which may hold an unrelated topic of that name."""

from collections.abc import Collection, Mapping

from streams.source_lag.cluster import TopicOffsets
from streams.source_lag.partition import PartitionTracker

# A source that is idle for this ratio of the time has emitted all that it can fetch.
MIN_IDLE_RATIO = 0.2
# Fetch latency and transaction markers explain a gap of this age and size.
_MAX_IDLE_GAP_SECONDS = 5
_MAX_IDLE_GAP_OFFSETS = 100
_MAX_MISMATCH_COUNT = 3


class TopicTracker:
    def __init__(self) -> None:
        self.partitions: dict[int, PartitionTracker] = {}
        self.is_complete = False
        """Whether the latest offsets cover each of the source's partitions."""
        self.first_added_index: int | None = None
        """The partition count when the source was first seen to read the whole topic."""
        self._mismatch_count = 0

    def update_offsets(self, offsets: TopicOffsets, assigned_indexes: Collection[int]) -> None:
        indexes = set(assigned_indexes)
        if self.first_added_index is None and indexes == set(range(offsets.partition_count)):
            self.first_added_index = offsets.partition_count
        if self.first_added_index is not None:  # Includes those not discovered yet.
            indexes.update(range(offsets.partition_count))
        self.partitions = {
            index: tracker for index, tracker in self.partitions.items() if index in indexes
        }
        self.is_complete = indexes <= offsets.watermarks.keys()
        for index in indexes & offsets.watermarks.keys():
            watermarks = offsets.watermarks[index]
            if tracker := self.partitions.get(index):
                tracker.log.add_sample(offsets.time, watermarks)
            else:
                partition = offsets.name, index
                self.partitions[index] = PartitionTracker(partition, offsets.time, watermarks)

    def set_positions(self, positions: Mapping[int, int]) -> None:
        for index, tracker in self.partitions.items():
            tracker.set_position(positions.get(index))

    def verify_positions(self, sample_time: float, *, has_no_reported_backlog: bool) -> bool:
        """Return whether the source can be reading this topic.

        `has_no_reported_backlog` means that it is idle and that its `pendingRecords` is about 0.
        """
        offset_gap, has_advanced = 0.0, False
        for tracker in self.partitions.values():
            position, log = tracker.position, tracker.log
            if position is None:
                continue
            if position > log.watermarks.end and self.is_complete:
                return False
            if position != tracker.previous_position:
                has_advanced = True
                offset_gap += max(
                    0, log.get_end_offset(sample_time - _MAX_IDLE_GAP_SECONDS) - position
                )
        has_large_gap = offset_gap > _MAX_IDLE_GAP_OFFSETS * len(self.partitions)
        if has_large_gap and has_no_reported_backlog:
            self._mismatch_count += 1
            return False
        is_rejected = self._mismatch_count >= _MAX_MISMATCH_COUNT
        # A rejection outlasts the idle period, until the positions do follow the end offsets.
        if not is_rejected or (has_advanced and not has_large_gap):
            self._mismatch_count = 0
        return self._mismatch_count == 0
