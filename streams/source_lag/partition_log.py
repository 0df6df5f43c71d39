"""The arrival time of each offset of one partition, from its end offsets over time."""

from bisect import bisect_right
from operator import attrgetter
from typing import NamedTuple

from streams.source_lag.client import Probe, Watermarks

MAX_SAMPLES = 64
# Allows for clock skew, and for the time that a producer takes to send a record.
_TIMESTAMP_TOLERANCE_SECONDS = 2


class Sample(NamedTuple):
    time: float
    offset: int


class PartitionLog:
    """Times are epoch seconds on the local clock."""

    def __init__(self, time: float, watermarks: Watermarks, *, is_read_committed: bool) -> None:
        self.watermarks = watermarks
        self.is_read_committed = is_read_committed
        self.arrival_rate: float | None = None
        self.timestamp_skew_seconds: float | None = None
        """Arrival time minus record timestamp, from a probed record with a known arrival time."""
        self._samples = [Sample(time, self.end_offset)]

    @property
    def end_offset(self) -> int:
        """The offset up to which the source can read."""
        return self.watermarks.stable if self.is_read_committed else self.watermarks.end

    @property
    def first_sample(self) -> Sample:
        return self._samples[0]

    def add_sample(self, time: float, watermarks: Watermarks) -> None:
        previous_watermarks, samples = self.watermarks, self._samples
        self.watermarks = watermarks
        if time <= samples[-1].time or self.end_offset < samples[-1].offset:
            # The clock was set back, or the log was truncated or recreated.
            self._samples, self.arrival_rate = [Sample(time, self.end_offset)], None
            return
        self.arrival_rate = max(0, watermarks.end - previous_watermarks.end) / (
            time - samples[-1].time
        )
        if len(samples) > 1 and samples[-2].offset == self.end_offset:
            samples.pop()
        samples.append(Sample(time, self.end_offset))
        if len(samples) > MAX_SAMPLES:
            # Keep the gaps proportional to their age, which bounds the relative error of a delay.
            del samples[
                min(
                    range(1, len(samples) - 1),
                    key=lambda index: (
                        (samples[index + 1].time - samples[index - 1].time)
                        / (time - samples[index].time)
                    ),
                )
            ]

    def get_end_offset(self, time: float) -> float:
        """Interpolate the end offset at `time`."""
        index = bisect_right(self._samples, time, key=attrgetter("time"))
        if index in (0, len(self._samples)):
            return self._samples[max(index - 1, 0)].offset
        earlier_sample, later_sample = self._samples[index - 1 : index + 1]
        fraction = (time - earlier_sample.time) / (later_sample.time - earlier_sample.time)
        return earlier_sample.offset + fraction * (later_sample.offset - earlier_sample.offset)

    def find_arrival_interval(self, offset: int) -> tuple[Sample, Sample] | None:
        """Return the two samples between which `offset` arrived."""
        index = bisect_right(self._samples, offset, key=attrgetter("offset"))
        if index in (0, len(self._samples)):
            return None
        return self._samples[index - 1], self._samples[index]

    def get_arrival_time(self, offset: int, timestamp: float | None = None) -> float | None:
        """Return the record's `timestamp` if it is consistent with the samples, or interpolate."""
        if not (arrival_interval := self.find_arrival_interval(offset)):
            return None
        earlier_sample, later_sample = arrival_interval
        tolerance_seconds = _TIMESTAMP_TOLERANCE_SECONDS
        if (
            timestamp is not None
            and earlier_sample.time - tolerance_seconds
            <= timestamp
            <= later_sample.time + tolerance_seconds
        ):
            return timestamp
        fraction = (offset + 0.5 - earlier_sample.offset) / (
            later_sample.offset - earlier_sample.offset
        )
        return earlier_sample.time + fraction * (later_sample.time - earlier_sample.time)

    def estimate_early_arrival_time(self, offset: int, probe: Probe | None) -> float | None:
        """Estimate for an `offset` that predates the first sample, and is not before `probe`."""
        first_sample, last_sample = self._samples[0], self._samples[-1]
        if probe and probe.timestamp is not None and probe.offset < first_sample.offset:
            arrival_time = probe.timestamp + (self.timestamp_skew_seconds or 0)
            if arrival_time <= first_sample.time + _TIMESTAMP_TOLERANCE_SECONDS:
                fraction = (offset - probe.offset) / (first_sample.offset - probe.offset)
                return min(
                    first_sample.time, arrival_time + fraction * (first_sample.time - arrival_time)
                )
        if probe is None or last_sample.offset == first_sample.offset:
            return None
        # The timestamp is absent or in the future: assume the arrival rate observed since.
        arrival_rate = (last_sample.offset - first_sample.offset) / (
            last_sample.time - first_sample.time
        )
        return first_sample.time - (first_sample.offset - offset) / arrival_rate

    def update_timestamp_skew(self, probe: Probe) -> None:
        arrival_time = self.get_arrival_time(probe.offset, probe.timestamp)
        if arrival_time is None or probe.timestamp is None:
            self.timestamp_skew_seconds = 0.0
        else:
            self.timestamp_skew_seconds = arrival_time - probe.timestamp
