"""One job's samples and graph, and the timing of its snapshots.

A round is one scrape of all the job's series. It is complete once each series has a sample after
the previous round. When it is late, any progress of each vertex suffices, since samples may have
been lost. When it is overdue, the snapshot is built from the available samples.
"""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from statistics import median

from controller.metrics import names
from controller.metrics.counters import select_summarized_vertices
from controller.metrics.samples import ENUMERATOR_METRICS, Sample
from controller.metrics.snapshots.jvm import JvmMetricsBuilder, JvmSamples, ProcessKey
from controller.metrics.snapshots.vertex import SampleCoverage, VertexSamples
from schemas.messages.snapshot import JvmMetrics, Snapshot
from schemas.units import MINUTE

MAX_SAMPLE_AGE_SECONDS = 4 * MINUTE
MAX_CLOCK_SKEW_SECONDS = MINUTE
_MAX_SCRAPE_INTERVAL_SECONDS = MINUTE
_LATE_AFTER_ROUNDS = 1.25
# The next round has had time to arrive, and agents do not consider the job stale yet.
_OVERDUE_AFTER_ROUNDS = 2.25
_SERIES_TTL_ROUNDS = 3.5
_MIN_SNAPSHOT_GAP_INTERVALS = 0.75


class JobSamples:
    def __init__(self, graph: Snapshot, interval_seconds: float, now: float) -> None:
        self._interval_seconds = interval_seconds
        self._min_gap_seconds = _MIN_SNAPSHOT_GAP_INTERVALS * interval_seconds
        self._vertices: dict[str, VertexSamples] = {}
        self._job_manager_key: ProcessKey | None = None
        self._job_manager_seen_at = 0.0
        self._scrape_interval_seconds = _MAX_SCRAPE_INTERVAL_SECONDS
        self._run_key: object = None
        self._latest_sample_time = 0.0
        self._round_start_time = 0.0
        """The value of `_latest_sample_time` at the last snapshot."""
        self._last_snapshot_time = 0.0
        self._needs_round_check = False
        self._late_at = math.inf
        """The time at which the round becomes late; infinity once it is late."""
        self.set_graph(graph, now)
        # After a rebalance, samples that are still in transit must not be reported as missing.
        self._overdue_at = now + interval_seconds

    def set_graph(self, graph: Snapshot, now: float) -> None:
        self.graph, self.graph_read_at = graph, now
        self._task_manager_ids = {
            names.sanitize_label(jvm.id) for jvm in graph.task_managers or [] if jvm.id
        }
        if (run_key := (graph.status, graph.running_since, graph.parallelism)) == self._run_key:
            return
        self._run_key, self._round_start_time = run_key, self._latest_sample_time
        self._overdue_at = self._throttled_until = now
        self._jvm_builder = JvmMetricsBuilder()
        running_since = graph.running_since.timestamp() if graph.running_since else now
        previous_vertices, self._vertices = self._vertices, {}
        for vertex_id, parallelism in graph.parallelism.items():
            self._vertices[vertex_id] = previous_vertices.get(vertex_id) or VertexSamples()
            self._vertices[vertex_id].start_run(parallelism, running_since)

    def add_samples(self, samples: Iterable[Sample]) -> None:
        vertices, task_manager_ids = self._vertices, self._task_manager_ids
        latest_time = self._latest_sample_time
        for sample in samples:
            if vertex := vertices.get(sample.vertex_id):
                # Other TaskManagers report a terminated attempt, or another job with the same id.
                if sample.task_manager_id in task_manager_ids or not (
                    task_manager_ids and sample.task_manager_id
                ):
                    vertex.add_sample(sample)
                    if sample.metric in ENUMERATOR_METRICS:  # Not part of a round.
                        continue
                    self._needs_round_check = True
                    if sample.time > latest_time:
                        latest_time = sample.time
            elif sample.metric == names.RESTART_COUNT and sample.time > self._job_manager_seen_at:
                self._job_manager_key, self._job_manager_seen_at = ("", sample.origin), sample.time
        self._latest_sample_time = latest_time

    def build_snapshot(self, jvm_samples: JvmSamples, now: float) -> Snapshot | None:
        """Return one snapshot per round, when the round is complete or overdue; otherwise None."""
        is_overdue = now >= self._overdue_at
        if now >= self._late_at:
            self._late_at, self._needs_round_check = math.inf, True
        if not is_overdue and not (self._needs_round_check and now >= self._throttled_until):
            return None
        self._needs_round_check = False
        coverages = None
        if self.graph.running_since:
            coverages = self._get_coverages(now, is_partial_allowed=is_overdue)
        if (
            coverages
            and self._latest_sample_time > self._round_start_time
            and any(coverage.time for coverage in coverages.values())
        ):
            return self._complete_round(coverages, jvm_samples, now)
        if is_overdue and (graph_time := self.graph.time.timestamp()) > self._last_snapshot_time:
            # Storing a time from a skewed clock would block all snapshots until that time.
            if graph_time <= now + MAX_CLOCK_SKEW_SECONDS:
                self._last_snapshot_time = graph_time
            self._overdue_at = now + self._min_gap_seconds
            return self.graph
        return None

    @property
    def _round_seconds(self) -> float:
        return max(self._scrape_interval_seconds, self._interval_seconds)

    def _get_expiry_cutoff(self, now: float) -> float:
        """Return the time before which the last sample of an expired series lies."""
        ttl_seconds = _SERIES_TTL_ROUNDS * self._round_seconds
        return max(self._latest_sample_time - ttl_seconds, now - MAX_SAMPLE_AGE_SECONDS)

    def _get_coverages(
        self, now: float, *, is_partial_allowed: bool
    ) -> dict[str, SampleCoverage] | None:
        """Return coverages by vertex; None if one is incomplete, unless `is_partial_allowed`."""
        coverages, min_time = {}, self._get_expiry_cutoff(now)
        is_late = self._late_at == math.inf
        for vertex in self.graph.operators:
            samples = self._vertices[vertex.id]
            coverage = coverages[vertex.id] = samples.get_coverage(min_time)
            threshold_time = samples.evaluated_at if is_late else self._round_start_time
            is_complete = coverage.time > threshold_time and None not in coverage.attempts
            if not (is_complete or is_partial_allowed or vertex.finished):
                return None
        return coverages

    def _complete_round(
        self, coverages: dict[str, SampleCoverage], jvm_samples: JvmSamples, now: float
    ) -> Snapshot | None:
        """Schedule the next round, and return this round's snapshot if its time has advanced."""
        intervals_seconds = (coverage.interval_seconds for coverage in coverages.values())
        if known_intervals_seconds := list(filter(None, intervals_seconds)):
            median_interval_seconds = median(known_intervals_seconds)
            self._scrape_interval_seconds = min(
                median_interval_seconds, _MAX_SCRAPE_INTERVAL_SECONDS
            )
        timeout_seconds = _OVERDUE_AFTER_ROUNDS * self._round_seconds
        self._round_start_time, self._overdue_at = self._latest_sample_time, now + timeout_seconds
        self._late_at = now + _LATE_AFTER_ROUNDS * self._round_seconds
        # The rates of a vertex without a task clock are computed from the snapshot's time.
        fallback_times_by_vertex = {
            vertex_id: coverage.time
            for vertex_id, coverage in coverages.items()
            if coverage.time and coverage.is_task_clock_absent
        }
        snapshot_time = min(fallback_times_by_vertex.values(), default=self._latest_sample_time)
        if snapshot_time <= self._last_snapshot_time:
            return None
        self._last_snapshot_time, self._throttled_until = snapshot_time, now + self._min_gap_seconds
        for vertex_id in fallback_times_by_vertex:
            coverages[vertex_id] = coverages[vertex_id]._replace(time=snapshot_time)
        summarized_ids = select_summarized_vertices(self.graph.parallelism)
        vertices = [
            self._vertices[vertex.id].build_metrics(
                vertex,
                coverages[vertex.id],
                timeout_seconds=timeout_seconds,
                should_summarize=vertex.id in summarized_ids,
            )
            for vertex in self.graph.operators
        ]
        fields = {"time": datetime.fromtimestamp(snapshot_time, UTC), "operators": vertices}
        jvm_fields = self._build_jvm_fields(coverages.values(), jvm_samples, now)
        return self.graph.model_copy(update=fields | jvm_fields)

    def _build_jvm_fields(
        self, coverages: Iterable[SampleCoverage], jvm_samples: JvmSamples, now: float
    ) -> dict[str, object]:
        keys_by_task_manager = {
            attempt.process_key[0]: attempt.process_key
            for coverage in coverages
            for attempt in coverage.attempts
            if attempt
        }
        min_time = self._get_expiry_cutoff(now)

        def build_metrics(process: JvmMetrics, process_key: ProcessKey | None) -> JvmMetrics:
            samples = jvm_samples.get_latest_samples(process_key, min_time)
            return self._jvm_builder.build_metrics(process, samples)

        return {
            "task_managers": [
                build_metrics(jvm, keys_by_task_manager.get(names.sanitize_label(jvm.id or "")))
                for jvm in self.graph.task_managers or []
            ],
            "job_manager": build_metrics(
                self.graph.job_manager or JvmMetrics(), self._job_manager_key
            ),
        }
