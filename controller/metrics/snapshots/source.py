"""A source's lag and partition count, from the samples of its connector's gauges."""

from collections.abc import Sequence

from controller.metrics.connectors import SPLIT_ASSIGNMENT_SECONDS, EnumeratorBacklog, Signal
from controller.metrics.counters import (
    compute_pending_skew,
    format_event_time_lags,
    sum_known_values,
)
from controller.metrics.names import METRICS_BY_SIGNAL
from controller.metrics.samples import ENUMERATOR_METRICS, Sample
from controller.metrics.snapshots.subtask import AttemptSamples, sum_by_subtask

_MAX_PARTITIONS = 100_000
_MAX_ENUMERATORS = 64
_PARTITION_EXPIRY_SECONDS = 600  # Without a sample for this long, a shard has been closed.
(_PENDING_RECORDS,) = METRICS_BY_SIGNAL[Signal.PENDING_RECORDS]
(_ACTIVE_SPLIT_COUNT,) = METRICS_BY_SIGNAL[Signal.ACTIVE_SPLIT_COUNT]
_CONNECTOR_LAG_METRICS = METRICS_BY_SIGNAL[Signal.CONNECTOR_LAG]
_EVENT_TIME_LAG_METRICS = METRICS_BY_SIGNAL[Signal.EVENT_TIME_LAG]

VERTEX_METRICS = METRICS_BY_SIGNAL[Signal.PARTITION] | ENUMERATOR_METRICS
"""The metrics that `SourceSamples.add_sample` accepts."""
VERTEX_ONLY_METRICS = VERTEX_METRICS - _CONNECTOR_LAG_METRICS
"""The metrics that need no per-subtask series."""
CLOSABLE_METRICS = _CONNECTOR_LAG_METRICS | {_PENDING_RECORDS}
"""The metrics whose series end when a shard is closed or a cluster is removed."""


class PartitionCounter:
    """Counts a source's partitions. An undercount would cap the source's parallelism."""

    def __init__(self, initial_count: int | None) -> None:
        self.partition_count = initial_count
        self._last_seen_times: dict[str, float] = {}
        self._last_discovery_time = self._latest_time = 0.0

    def add_sample(self, sample: Sample) -> None:
        self._latest_time = max(self._latest_time, sample.time)
        if sample.series_key not in self._last_seen_times:
            if len(self._last_seen_times) >= _MAX_PARTITIONS:
                return
            self._last_discovery_time = self._latest_time
        self._last_seen_times[sample.series_key] = self._latest_time

    def update_count(self, timeout_seconds: float) -> None:
        """Update `partition_count` if no partition was discovered for `timeout_seconds`."""
        if self._latest_time - self._last_discovery_time >= timeout_seconds:
            min_time = self._latest_time - _PARTITION_EXPIRY_SECONDS
            self._last_seen_times = {
                key: time for key, time in self._last_seen_times.items() if time >= min_time
            }
            self.partition_count = len(self._last_seen_times)


class SourceSamples:
    """One run of one source vertex."""

    def __init__(self, partition_count: int | None, running_since: float) -> None:
        self.partition_counter = PartitionCounter(partition_count)
        self._running_since = running_since
        self._active_split_count: int | None = None
        self._enumerator_samples: dict[str, Sample] = {}
        self._enumerator_backlog = EnumeratorBacklog()

    def add_sample(self, sample: Sample) -> None:
        if sample.metric not in ENUMERATOR_METRICS:
            self.partition_counter.add_sample(sample)
        elif previous_sample := self._enumerator_samples.get(sample.series_key):
            if sample.time > previous_sample.time:
                self._enumerator_samples[sample.series_key] = sample
        elif len(self._enumerator_samples) < _MAX_ENUMERATORS:
            self._enumerator_samples[sample.series_key] = sample

    def delete_expired_samples(self, min_time: float) -> None:
        self._enumerator_samples = {
            key: sample
            for key, sample in self._enumerator_samples.items()
            if sample.time >= min_time
        }

    def build_fields(
        self,
        attempts: Sequence[AttemptSamples | None],
        records_in: Sequence[float | None],
        time: float,
        *,
        has_restarted: bool,
        should_summarize: bool,
    ) -> dict[str, object]:
        """Return the source's fields of `VertexMetrics` at `time`."""
        min_time = self._running_since

        def get_subtask_maxima(metrics: frozenset[str]) -> list[float | None]:
            return [
                attempt.get_max_value(metrics, time, min_time) if attempt else None
                for attempt in attempts
            ]

        split_counts = sum_by_subtask(attempts, _ACTIVE_SPLIT_COUNT, time, min_time)
        if None not in split_counts and time - self._running_since >= SPLIT_ASSIGNMENT_SECONDS:
            self._active_split_count = round(sum(filter(None, split_counts)))
        connector_lags_ms = [
            lag_ms for lag_ms in get_subtask_maxima(_CONNECTOR_LAG_METRICS) if lag_ms is not None
        ]
        event_time_lags_ms = get_subtask_maxima(_EVENT_TIME_LAG_METRICS)
        fields: dict[str, object] = {
            "partitions": self._active_split_count or self.partition_counter.partition_count,
            "connector_lag_ms": max(connector_lags_ms, default=None),
            "event_time_lag_ms": format_event_time_lags(
                event_time_lags_ms, should_summarize=should_summarize
            ),
        }
        reported_counts = sum_by_subtask(attempts, _PENDING_RECORDS, time, min_time)
        pending_counts = [
            0 if split_count == 0 else pending_count
            for pending_count, split_count in zip(reported_counts, split_counts, strict=True)
        ]
        if (pending_record_count := _sum_backlog(attempts, pending_counts, records_in)) is not None:
            fields["pending_records"] = pending_record_count
            fields["pending_skew"] = compute_pending_skew(pending_counts, records_in)
        elif self._enumerator_samples:
            pending_record_count = sum(sample.value for sample in self._enumerator_samples.values())
            fields["pending_records"] = self._enumerator_backlog.validate_value(
                pending_record_count, has_restarted=has_restarted
            )
        return fields


def _sum_backlog(
    attempts: Sequence[AttemptSamples | None],
    pending_counts: Sequence[float | None],
    records_in: Sequence[float | None],
) -> float | None:
    for attempt, pending_count, record_count in zip(
        attempts, pending_counts, records_in, strict=True
    ):
        # Kafka's reader has no pendingRecords until its first record, which may never arrive.
        is_unused = attempt and record_count == 0 and _PENDING_RECORDS not in attempt.metrics
        if pending_count is None and not is_unused:
            return None
    return sum_known_values(pending_counts)
