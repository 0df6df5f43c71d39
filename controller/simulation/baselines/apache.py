"""Apache's Flink autoscaler (flink-kubernetes-operator 1.16), without its memory tuning."""

import math
from collections import defaultdict
from typing import NamedTuple

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.baselines.apache_alignment import compute_parallelism
from controller.simulation.baselines.apache_metrics import (
    EvaluatedMetrics,
    MetricWindow,
    divide_floats,
)
from controller.simulation.baselines.apache_options import ApacheOptions
from schemas.cost import ResourceSpec, count_slots
from schemas.messages.snapshot import Snapshot, VertexMetrics


class ScalingSummary(NamedTuple):
    time: float
    current_parallelism: int
    new_parallelism: int
    is_outside_utilization_bounds: bool
    processing_rate: float


class ApacheScaler:
    def __init__(self, options: ApacheOptions | None = None):
        self._options = options = options or ApacheOptions()
        self.interval = options.control_loop_interval
        self._window = MetricWindow(options)
        self._history: dict[str, list[ScalingSummary]] = defaultdict(list)
        # By vertex id: the time of the first scale-down recommendation, and the recent ones.
        self._delayed_scale_downs: dict[str, tuple[float, list[ScalingSummary]]] = {}
        self._pending_request: tuple[float, ParallelismByVertex] | None = None
        # The request time and the duration in seconds of each restart.
        self._restarts: list[tuple[float, float]] = []

    def process_snapshot(self, snapshot: Snapshot) -> ParallelismByVertex | None:
        now = snapshot.time.timestamp()
        self._track_restart(snapshot)
        if not (metrics := self._window.add_snapshot(snapshot)):
            return None
        is_backlogged = any(vertex_metrics.is_backlogged for vertex_metrics in metrics.values())
        utilization_bounds = (0.0, 1.0) if is_backlogged else self._options.utilization_bounds
        summaries = {
            vertex.id: summary
            for vertex in snapshot.operators
            if (summary := self._scale_vertex(vertex, metrics[vertex.id], utilization_bounds, now))
        }
        if not any(summary.is_outside_utilization_bounds for summary in summaries.values()):
            return None
        changes = {vertex_id: summary.new_parallelism for vertex_id, summary in summaries.items()}
        desired_parallelism = snapshot.parallelism | changes
        is_pending = self._pending_request and self._pending_request[1] == desired_parallelism
        if (
            is_pending
            or self._is_excluded_period(snapshot)
            or self._exceeds_quota(snapshot, changes)
        ):
            return None
        for vertex_id, summary in summaries.items():
            history = [*self._history[vertex_id], summary]
            self._history[vertex_id] = history[-self._options.history_max_count :]
        self._delayed_scale_downs.clear()
        self._pending_request = (now, desired_parallelism)
        return desired_parallelism

    def _track_restart(self, snapshot: Snapshot) -> None:
        if not self._pending_request or not snapshot.running_since:
            return
        requested_at, _ = self._pending_request
        if (restart_seconds := snapshot.running_since.timestamp() - requested_at) > 0:
            self._restarts.append((requested_at, restart_seconds))
            self._pending_request = None

    def _scale_vertex(
        self,
        vertex: VertexMetrics,
        metrics: EvaluatedMetrics,
        utilization_bounds: tuple[float, float],
        now: float,
    ) -> ScalingSummary | None:
        options, capacity = self._options, metrics.processing_rate
        if vertex.finished or vertex.id in options.excluded_vertex_ids:
            return None
        restart_seconds, catch_up_seconds = self._get_restart_time(now), options.catch_up_duration
        target_capacity = get_required_capacity(
            metrics, options.target_utilization, restart_seconds, catch_up_seconds
        )
        scale_factor = divide_floats(target_capacity, capacity)
        if math.isnan(scale_factor):
            return None
        history = [
            summary
            for summary in self._history[vertex.id]
            if now - summary.time <= options.history_max_age
        ]
        if options.scalability_enabled and len(history) >= options.scalability_min_observations:
            scale_factor /= _estimate_scalability(history, options.min_scalability_coefficient)
        scale_factor = min(
            max(scale_factor, 1 - options.max_scale_down_factor), 1 + options.max_scale_up_factor
        )
        min_utilization, max_utilization = utilization_bounds
        min_capacity = get_required_capacity(metrics, max_utilization, 0, catch_up_seconds)
        max_capacity = get_required_capacity(
            metrics, min_utilization, restart_seconds, catch_up_seconds
        )
        summary = ScalingSummary(
            time=now,
            current_parallelism=vertex.parallelism,
            new_parallelism=compute_parallelism(vertex, scale_factor, options),
            is_outside_utilization_bounds=capacity < min_capacity or capacity > max_capacity,
            processing_rate=capacity,
        )
        if summary.new_parallelism < vertex.parallelism:
            return self._delay_scale_down(vertex.id, summary)
        self._delayed_scale_downs.pop(vertex.id, None)
        if summary.new_parallelism == vertex.parallelism or self._is_ineffective(history, summary):
            return None
        return summary

    def _get_restart_time(self, now: float) -> float:
        options = self._options
        durations_seconds = [
            seconds
            for requested_at, seconds in self._restarts[-options.history_max_count :]
            if now - requested_at <= options.history_max_age
        ]
        if options.restart_tracking_enabled and durations_seconds:
            return min(max(durations_seconds), options.restart_tracking_limit)
        return options.restart_time

    def _delay_scale_down(self, vertex_id: str, summary: ScalingSummary) -> ScalingSummary | None:
        now, delay_seconds = summary.time, self._options.scale_down_interval
        first_time, recent_summaries = self._delayed_scale_downs.get(vertex_id, (now, []))
        # A monotonic queue: an older entry that is not larger can never be the maximum again.
        recent_summaries = [
            previous_summary
            for previous_summary in recent_summaries
            if previous_summary.time >= now - delay_seconds
            and previous_summary.new_parallelism > summary.new_parallelism
        ]
        self._delayed_scale_downs[vertex_id] = first_time, [*recent_summaries, summary]
        max_summary = recent_summaries[0] if recent_summaries else summary
        if now < first_time + delay_seconds:
            return None
        return summary._replace(
            new_parallelism=max_summary.new_parallelism,
            is_outside_utilization_bounds=max_summary.is_outside_utilization_bounds,
        )

    def _is_ineffective(self, history: list[ScalingSummary], summary: ScalingSummary) -> bool:
        """Whether the previous scale-up added too little of the capacity that it should have."""
        if not self._options.effectiveness_detection_enabled or not history:
            return False
        previous_summary = history[-1]
        scale_factor = previous_summary.new_parallelism / previous_summary.current_parallelism
        expected_gain = previous_summary.processing_rate * (scale_factor - 1)
        gain_ratio = divide_floats(
            summary.processing_rate - previous_summary.processing_rate, expected_gain
        )
        return (
            previous_summary.current_parallelism
            < previous_summary.new_parallelism
            == summary.current_parallelism
            and gain_ratio < self._options.effectiveness_threshold
        )

    def _is_excluded_period(self, snapshot: Snapshot) -> bool:
        time_of_day = snapshot.time.time()
        return any(start <= time_of_day <= end for start, end in self._options.excluded_periods)

    def _exceeds_quota(self, snapshot: Snapshot, changes: ParallelismByVertex) -> bool:
        options, resource_spec = self._options, ResourceSpec.from_resources(snapshot.resources)

        def count_task_managers(parallelism: ParallelismByVertex) -> int:
            """Unlike Autopilot's cost, this counts only changed vertices and rounds down."""
            slot_count = count_slots(
                (vertex.slot_sharing_group, parallelism[vertex.id])
                for vertex in snapshot.operators
                if vertex.id in changes
            )
            return slot_count // resource_spec.slots

        task_manager_count = count_task_managers(changes)
        cpu_cores = task_manager_count * resource_spec.task_manager_cpu
        memory_bytes = task_manager_count * resource_spec.task_manager_memory
        return task_manager_count > count_task_managers(snapshot.parallelism) and (
            cpu_cores > (options.cpu_quota or math.inf)
            or memory_bytes > (options.memory_quota or math.inf)
        )


def get_required_capacity(
    metrics: EvaluatedMetrics, utilization: float, restart_seconds: float, catch_up_seconds: float
) -> float:
    """Return the records/s that sustain the target rate at `utilization` and clear the backlog."""
    if utilization <= 0:
        return math.inf
    backlog_rate = 0.0
    if catch_up_seconds:
        restart_rate = metrics.target_rate * restart_seconds / catch_up_seconds
        backlog_rate = metrics.catch_up_rate + restart_rate
    return math.floor(metrics.target_rate / min(utilization, 1) + backlog_rate + 0.5)


def _estimate_scalability(history: list[ScalingSummary], min_coefficient: float) -> float:
    """Return the least-squares ratio of the observed processing rates to linear scaling."""
    baseline = min(reversed(history), key=lambda summary: summary.current_parallelism)
    subtask_rate = baseline.processing_rate / baseline.current_parallelism
    linear_sum = subtask_rate * sum(summary.current_parallelism**2 for summary in history)
    observed_sum = sum(summary.current_parallelism * summary.processing_rate for summary in history)
    coefficient = divide_floats(observed_sum, linear_sum)
    return math.ceil(max(min_coefficient, coefficient) * 100) / 100 if coefficient < 1 else 1
