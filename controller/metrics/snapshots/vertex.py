"""One vertex's samples, interpolated to one timestamp, since scrapes may be staggered."""

from collections import defaultdict
from typing import NamedTuple

from controller.metrics import names
from controller.metrics.counters import Counters, Summarizer
from controller.metrics.samples import Sample
from controller.metrics.snapshots.source import (
    CLOSABLE_METRICS,
    VERTEX_METRICS,
    VERTEX_ONLY_METRICS,
    SourceSamples,
)
from controller.metrics.snapshots.subtask import AttemptSamples, SubtaskSamples, sum_by_subtask
from schemas.messages.snapshot import VertexMetrics


class SampleCoverage(NamedTuple):
    """The subtasks and the time up to which a vertex has samples."""

    attempts: list[AttemptSamples | None]
    """The current attempt of each subtask."""
    time: float
    """The latest time that all unexpired series have reached; 0 if there are none."""
    interval_seconds: float | None

    @property
    def is_task_clock_absent(self) -> bool:
        return any(attempt.is_task_clock_absent for attempt in self.attempts if attempt)

    def has_metric(self, metric: str) -> bool:
        return any(attempt and metric in attempt.metrics for attempt in self.attempts)


class VertexSamples:
    def __init__(self) -> None:
        self.evaluated_at = 0.0
        """The timestamp of the counters that `build_metrics` last returned."""
        self._parallelism = 0
        self._running_since = 0.0
        self._subtasks: dict[int, SubtaskSamples] = defaultdict(SubtaskSamples)
        self._source = SourceSamples(None, 0)
        self._summarizer = Summarizer()

    def start_run(self, parallelism: int, running_since: float) -> None:
        """Retain attempts, to identify terminated ones and those of other failover regions."""
        self._parallelism, self._running_since = parallelism, running_since
        self._source = SourceSamples(self._source.partition_counter.partition_count, running_since)
        self._summarizer = Summarizer()
        for index in [index for index in self._subtasks if index >= parallelism]:
            del self._subtasks[index]

    def add_sample(self, sample: Sample) -> None:
        if sample.metric in VERTEX_METRICS:
            self._source.add_sample(sample)
        if (
            sample.metric not in VERTEX_ONLY_METRICS
            and 0 <= sample.subtask_index < self._parallelism
        ):
            self._subtasks[sample.subtask_index].add_sample(sample)

    def get_coverage(self, min_time: float) -> SampleCoverage:
        """A series without a sample since `min_time` has expired, and is not waited for."""
        min_time = max(min_time, self._running_since)
        attempts = [
            self._subtasks[index].find_current_attempt(min_time)
            for index in range(self._parallelism)
        ]
        for attempt in filter(None, attempts):
            attempt.delete_expired_series(CLOSABLE_METRICS, min_time)
        self._source.delete_expired_samples(min_time)
        active_series = [
            series
            for attempt in filter(None, attempts)
            for series in attempt.series
            if series.latest_time >= min_time
        ]
        time = min([series.latest_time for series in active_series], default=0)
        intervals_seconds = (series.interval_seconds for series in active_series)
        return SampleCoverage(attempts, time, next(filter(None, intervals_seconds), None))

    def build_metrics(
        self,
        vertex: VertexMetrics,
        coverage: SampleCoverage,
        *,
        timeout_seconds: float,
        should_summarize: bool,
    ) -> VertexMetrics:
        """Return `vertex` with its metrics. `timeout_seconds` is the wait for more partitions."""
        if vertex.finished or not coverage.time:
            return vertex
        # A series that resumes late must not make the counters decrease.
        time = self.evaluated_at = max(coverage.time, self.evaluated_at)

        def get_subtask_values(metric: str) -> list[float | None]:
            return sum_by_subtask(coverage.attempts, metric, time, self._running_since)

        counters = Counters(
            records_in=get_subtask_values(names.RECORDS_IN),
            records_out=get_subtask_values(names.RECORDS_OUT),
            busy_ms=get_subtask_values(names.BUSY_TIME),
            backpressured_ms=get_subtask_values(names.BACKPRESSURED_TIME),
            idle_ms=get_subtask_values(names.IDLE_TIME),
        )
        # A source task's numRecordsIn stays 0 in Flink 1.20 and for legacy sources.
        for metric in () if vertex.inputs else names.SOURCE_COUNTERS:
            if all(
                record_count == 0 for record_count in counters["records_in"]
            ) and coverage.has_metric(metric):
                counters["records_in"] = get_subtask_values(metric)
        if not coverage.is_task_clock_absent:
            # A count without its task clock would be attributed to the snapshot's time.
            clock_columns = counters["busy_ms"], counters["idle_ms"], counters["backpressured_ms"]
            for index, clock_values in enumerate(zip(*clock_columns, strict=True)):
                if None in clock_values:
                    counters["records_in"][index] = None
        fields: dict[str, object] = {}
        if not vertex.inputs:
            records_in = counters["records_in"]
            if None not in records_in:
                self._source.partition_counter.update_count(timeout_seconds)
            has_restarted = any(subtask.has_restarted for subtask in self._subtasks.values())
            fields = self._source.build_fields(
                coverage.attempts,
                records_in,
                time,
                has_restarted=has_restarted,
                should_summarize=should_summarize,
            )
        if should_summarize:
            fields["summary"] = self._summarizer.summarize_counters(counters)
        else:
            fields |= counters
        return vertex.model_copy(update=fields)
