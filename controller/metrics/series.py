"""The latest values of one metric. Samples may be reordered, duplicated or lost."""

from array import array
from bisect import bisect_left
from itertools import pairwise

from controller.metrics.samples import Sample

_MAX_SAMPLES = 6
_MIN_SAMPLES_TO_INFER_PERIOD = 4
_SAME_SCRAPE_TOLERANCE_SECONDS = 0.5
_MAX_PERIOD_JITTER_FACTOR = 1.5  # A longer gap between deltas means that one was lost.


class Series:
    __slots__ = ("_times", "_values", "latest_time")

    def __init__(self) -> None:
        self._times, self._values = array("d"), array("d")
        self.latest_time = 0.0

    def add_sample(self, sample: Sample) -> bool:
        """Return True if `sample` is the newest and its value differs from the previous one."""
        return self._insert_value(sample.time, sample.value)

    def get_value(self, time: float, min_time: float = 0) -> float | None:
        """Interpolate linearly at `time`, but not from a sample before `min_time`."""
        times, values = self._times, self._values
        index = bisect_left(times, time)
        if index == len(times):
            return None
        end_time = times[index]
        if end_time == time:
            return values[index]
        if index == 0 or (start_time := times[index - 1]) < min_time:
            return values[index] if end_time - time < _SAME_SCRAPE_TOLERANCE_SECONDS else None
        start_value = values[index - 1]
        increase = (values[index] - start_value) * (time - start_time) / (end_time - start_time)
        return round(start_value + increase, 3)

    @property
    def sample_count(self) -> int:
        return len(self._times)

    @property
    def interval_seconds(self) -> float | None:
        """The mean time between sample timestamps; None with fewer than two samples."""
        times = self._times
        return (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else None

    def _insert_value(self, time: float, value: float) -> bool:
        times, values = self._times, self._values
        has_changed = False
        if not times or time > times[-1]:
            has_changed = bool(values) and value != values[-1]
            times.append(time)
            values.append(value)
            self.latest_time = max(self.latest_time, time)
        elif times[index := bisect_left(times, time)] != time:
            times.insert(index, time)
            values.insert(index, value)
        if len(times) > _MAX_SAMPLES:
            del times[0], values[0]
        return has_changed


class DeltaSeries(Series):
    """Accumulates deltas as late as possible, so that a reordered delta is not treated as lost."""

    __slots__ = ("_pending_deltas", "_period_seconds", "_previous_rate")

    def __init__(self) -> None:
        super().__init__()
        self._pending_deltas: dict[float, Sample] = {}
        self._previous_rate = 0.0
        self._period_seconds = 0.0

    def add_sample(self, sample: Sample) -> bool:
        if self._times and sample.time <= self._times[-1]:
            return False
        self._pending_deltas[sample.time] = sample
        if len(self._pending_deltas) > _MAX_SAMPLES and self._infer_period():
            self._accumulate_oldest_delta()
        is_newest = sample.time > self.latest_time
        self.latest_time = max(self.latest_time, sample.time)
        return is_newest and sample.value > 0

    def get_value(self, time: float, min_time: float = 0) -> float | None:
        if not self._infer_period():
            return None
        while self._pending_deltas and not (self._times and self._times[-1] >= time):
            self._accumulate_oldest_delta()
        return super().get_value(time, min_time)

    @property
    def sample_count(self) -> int:
        return len(self._times) + len(self._pending_deltas)

    def _infer_period(self) -> bool:
        """Return True if the period is known. Without start times, it is the shortest gap."""
        if not self._period_seconds:
            end_times = sorted(self._pending_deltas)
            if start_time := self._pending_deltas[end_times[-1]].delta_start_time:
                self._period_seconds = end_times[-1] - start_time or 1
            elif len(end_times) >= _MIN_SAMPLES_TO_INFER_PERIOD:
                self._period_seconds = min(end - start for start, end in pairwise(end_times))
        return bool(self._period_seconds)

    def _accumulate_oldest_delta(self) -> None:
        """A gap is filled at the higher of the rates before and after it."""
        delta = self._pending_deltas.pop(min(self._pending_deltas))
        elapsed_seconds = delta.time - self._times[-1] if self._times else 0
        if delta.delta_start_time and delta.delta_start_time < delta.time:
            self._period_seconds = delta.time - delta.delta_start_time
        elif 0 < elapsed_seconds < _MAX_PERIOD_JITTER_FACTOR * self._period_seconds:
            self._period_seconds = elapsed_seconds
        rate = delta.value / self._period_seconds
        cumulative_value = delta.value
        if self._times:
            gap_seconds = elapsed_seconds - self._period_seconds
            gap_rate = max(rate, self._previous_rate) if gap_seconds > 0 else rate
            cumulative_value += self._values[-1] + gap_seconds * gap_rate
        self._previous_rate = rate if self._times or delta.delta_start_time else 0
        self._insert_value(delta.time, round(cumulative_value, 3))


def create_series(first_sample: Sample) -> Series:
    return Series() if first_sample.delta_start_time is None else DeltaSeries()
