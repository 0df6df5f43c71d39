"""The series of one subtask, grouped by attempt, since each attempt's counters start at zero."""

from collections.abc import Iterable

from controller.metrics.names import BACKPRESSURED_TIME, BUSY_TIME, IDLE_TIME
from controller.metrics.samples import Sample
from controller.metrics.series import Series, create_series

_MAX_ATTEMPTS = 3
_MAX_SERIES_PER_METRIC = 1024  # Chained operators, clusters or shards.
_MIN_SAMPLES_TO_RULE_OUT_CLOCK = 3


class AttemptSamples:
    __slots__ = ("changed_at", "first_seen_at", "metrics", "process_key")

    def __init__(self, first_sample: Sample) -> None:
        self.metrics: dict[str, dict[str, Series]] = {}
        """The series by `Sample.metric`, and then by `Sample.series_key`."""
        self.process_key = first_sample.task_manager_id, first_sample.origin
        self.first_seen_at = self.changed_at = first_sample.time

    def add_sample(self, sample: Sample) -> None:
        metrics = self.metrics
        series_by_key = metrics.get(sample.metric) or metrics.setdefault(sample.metric, {})
        series = series_by_key.get(sample.series_key)
        if series is None:
            if len(series_by_key) >= _MAX_SERIES_PER_METRIC:
                return
            series = series_by_key[sample.series_key] = create_series(sample)
        if series.add_sample(sample) and sample.time > self.changed_at:
            self.changed_at, self.process_key = sample.time, (sample.task_manager_id, sample.origin)

    def get_series_sum(self, metric: str, time: float, min_time: float) -> float | None:
        """Return the sum of the series of `metric` at `time`; None unless all are defined."""
        series_sum = None
        for series in self.metrics.get(metric, {}).values():
            if (value := series.get_value(time, min_time)) is None:
                return None
            series_sum = (series_sum or 0) + value
        return series_sum

    def get_max_value(self, metrics: Iterable[str], time: float, min_time: float) -> float | None:
        """Return the highest value of the gauges in `metrics` that is defined at `time`."""
        gauges = (series for metric in metrics for series in self.metrics.get(metric, {}).values())
        values = (series.get_value(time, min_time) for series in gauges)
        return max((value for value in values if value is not None and value >= 0), default=None)

    def delete_expired_series(self, metrics: Iterable[str], min_time: float) -> None:
        for metric in self.metrics.keys() & metrics:
            self.metrics[metric] = {
                key: series
                for key, series in self.metrics[metric].items()
                if series.latest_time >= min_time
            }

    @property
    def series(self) -> list[Series]:
        return [*series_by_key.values() for series_by_key in self.metrics.values()]

    @property
    def has_clock(self) -> bool:
        """True if busy, idle and backpressured time are reported; their sum is the uptime."""
        metrics = self.metrics
        return BUSY_TIME in metrics and IDLE_TIME in metrics and BACKPRESSURED_TIME in metrics

    @property
    def is_task_clock_absent(self) -> bool:
        """Legacy sources report no busy time. In the first rounds, it may only have been lost."""
        return not self.has_clock and any(
            series.sample_count >= _MIN_SAMPLES_TO_RULE_OUT_CLOCK for series in self.series
        )


class SubtaskSamples:
    __slots__ = ("_attempts",)

    def __init__(self) -> None:
        self._attempts: dict[str, AttemptSamples] = {}

    def add_sample(self, sample: Sample) -> None:
        attempts = self._attempts
        attempt = attempts.get(sample.attempt_id)
        if attempt is None:
            if len(attempts) >= _MAX_ATTEMPTS:
                del attempts[min(attempts, key=lambda attempt_id: attempts[attempt_id].changed_at)]
            attempt = attempts[sample.attempt_id] = AttemptSamples(sample)
        attempt.add_sample(sample)

    @property
    def has_restarted(self) -> bool:
        """An attempt's id ends in its number. True if the shipper drops the attempt labels."""
        return any(attempt_id.rpartition("_")[2] != "0" for attempt_id in self._attempts)

    def find_current_attempt(self, min_time: float) -> AttemptSamples | None:
        """A push gateway keeps reporting a terminated attempt, but with constant values."""
        attempts = self._attempts.values()
        candidate_attempts = [attempt for attempt in attempts if attempt.changed_at >= min_time]
        if not candidate_attempts:
            candidate_attempts = [attempt for attempt in attempts if not attempt.has_clock]
        if len(candidate_attempts) < 2:
            return candidate_attempts[0] if candidate_attempts else None
        candidate_attempts.sort(key=lambda attempt: (attempt.changed_at, attempt.first_seen_at))
        *_, previous_attempt, latest_attempt = candidate_attempts
        # Concurrent attempts belong to two deployments with the same job id.
        is_concurrent = previous_attempt.changed_at > max(
            previous_attempt.first_seen_at, latest_attempt.first_seen_at
        )
        return None if is_concurrent else latest_attempt


def sum_by_subtask(
    attempts: Iterable[AttemptSamples | None], metric: str, time: float, min_time: float
) -> list[float | None]:
    return [
        attempt.get_series_sum(metric, time, min_time) if attempt else None for attempt in attempts
    ]
