"""One source's backlog and delay in one partition of one Kafka cluster."""

import math

from schemas.messages.snapshot import PartitionLag
from streams.source_lag.client import Partition, Probe, Watermarks
from streams.source_lag.partition_log import PartitionLog

# A gap of this many offsets may consist of transaction markers alone.
MAX_MARKER_GAP = 2
# No record is fetched to refine a delay that is this short, or already this precise.
_NEGLIGIBLE_DELAY_SECONDS = 1
_MAX_ERROR_SECONDS = 12
_MAX_ERROR_RATIO = 0.15


class PartitionTracker:
    def __init__(self, partition: Partition, time: float, watermarks: Watermarks) -> None:
        self.partition = partition
        self.log = PartitionLog(time, watermarks, is_read_committed=True)
        self.position: int | None = None
        self.previous_position: int | None = None
        self._probe: Probe | None = None
        self._probed_offset = -1
        self._is_probing_skew = False

    def set_position(self, position: int | None) -> None:
        self.previous_position, self.position = self.position, position
        if position is not None and position > self.log.watermarks.stable:
            self.log.is_read_committed = False
        if position is not None and position < (self.previous_position or 0):
            self._probe, self._probed_offset = None, -1

    @property
    def next_offset(self) -> int:
        """The position, moved past offsets that are deleted, aborted or transaction markers."""
        assert self.position is not None
        return max(
            self.position, self.log.watermarks.start, self._probe.offset if self._probe else 0
        )

    def plan_probe(self, sample_time: float) -> tuple[float, int] | None:
        """Return a priority and the offset to probe, if the end offsets alone do not suffice."""
        if self.position is None:
            return None
        log, offset = self.log, self.next_offset
        offset_gap = log.get_end_offset(sample_time) - offset
        if offset_gap < 1:
            return None
        is_before_first_sample = offset < log.first_sample.offset
        has_arrivals = log.end_offset > log.first_sample.offset
        self._is_probing_skew = bool(
            is_before_first_sample
            and self._probe
            and has_arrivals
            and log.timestamp_skew_seconds is None
        )
        if self._is_probing_skew:
            return math.inf, max(log.first_sample.offset, log.watermarks.start)
        if self._is_verified(offset):
            return None
        delay_seconds = self._get_delay(offset, sample_time)
        arrival_interval = log.find_arrival_interval(offset)
        if delay_seconds is None or arrival_interval is None:
            return math.inf if delay_seconds is None else delay_seconds, offset
        max_error_seconds = max(_MAX_ERROR_SECONDS, _MAX_ERROR_RATIO * delay_seconds)
        is_imprecise = arrival_interval[1].time - arrival_interval[0].time > max_error_seconds
        is_possible_marker = offset_gap <= MAX_MARKER_GAP or self.position == self.previous_position
        if delay_seconds > _NEGLIGIBLE_DELAY_SECONDS and (is_imprecise or is_possible_marker):
            return delay_seconds, offset
        return None

    def record_probe(self, offset: int, probe: Probe) -> None:
        if self._is_probing_skew:
            self.log.update_timestamp_skew(probe)
        else:
            self._probe, self._probed_offset = probe, offset

    def skip_constant_gap(self, *, is_source_idle: bool) -> None:
        """Without a probe, treat a constant gap as transaction markers or aborted records."""
        if self.position is None or self.position != self.previous_position:
            return
        offset_gap = self.log.end_offset - self.next_offset
        if (
            self.log.arrival_rate == 0
            and offset_gap > 0
            and (is_source_idle or offset_gap <= MAX_MARKER_GAP)
        ):
            self._probe = Probe(self.log.end_offset, None)

    def get_lag(self, sample_time: float) -> PartitionLag:
        """Return the lag at `sample_time`, when Flink sampled the position."""
        pending_records = delay_ms = None
        if self.position is not None:
            offset = self.next_offset
            pending_records = max(0, round(self.log.get_end_offset(sample_time) - offset))
            delay_seconds = self._get_delay(offset, sample_time) if pending_records else 0
            delay_ms = None if delay_seconds is None else round(1000 * delay_seconds)
        return PartitionLag.model_construct(
            topic=self.partition[0],
            partition=self.partition[1],
            pending_records=pending_records,
            delay_ms=delay_ms,
            arrival_rate=self.log.arrival_rate and round(self.log.arrival_rate, 3),
        )

    def _is_verified(self, offset: int) -> bool:
        """Whether a probe has found a record at `offset`, or has just started there."""
        probe = self._probe
        has_record = probe is not None and probe.offset == offset and probe.timestamp is not None
        return has_record or self._probed_offset == offset

    def _get_delay(self, offset: int, sample_time: float) -> float | None:
        timestamp = self._probe.timestamp if self._probe and self._probe.offset == offset else None
        arrival_time = self.log.get_arrival_time(offset, timestamp)
        if arrival_time is None:
            arrival_time = self.log.estimate_early_arrival_time(offset, self._probe)
        return None if arrival_time is None else max(0, sample_time - arrival_time)
