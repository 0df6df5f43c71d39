"""Kubernetes' Horizontal Pod Autoscaler on the TaskManagers, with Flink in reactive mode."""

import math
from collections import deque

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.baselines.gauges import GAUGE_WINDOW_SECONDS, GaugeReader
from schemas.cost import ResourceSpec
from schemas.fields import MAX_PARALLELISM
from schemas.messages.snapshot import Snapshot

TOLERANCE_RATIO = 0.1
SCALE_DOWN_STABILIZATION_SECONDS = 300.0


class HpaScaler:
    """The metric is the highest mean utilization of any vertex, over one minute."""

    interval = 15.0

    def __init__(self, target_utilization: float = 0.7):
        self._target_utilization = target_utilization
        self._gauge_reader = GaugeReader()
        self._replicas = 0
        self._recommendations: deque[tuple[float, int]] = deque()

    def process_snapshot(self, snapshot: Snapshot) -> ParallelismByVertex | None:
        gauges_by_vertex = self._gauge_reader.read_gauges(snapshot)
        if not gauges_by_vertex or not snapshot.running_since:
            return None
        vertices, now = snapshot.operators, snapshot.time.timestamp()
        # Catch-up after a restart saturates the job, and would trigger scale-ups indefinitely.
        if now - snapshot.running_since.timestamp() < GAUGE_WINDOW_SECONDS:
            return None
        slots_per_replica = ResourceSpec.from_resources(snapshot.resources).slots
        group_count = len({vertex.slot_sharing_group for vertex in vertices})
        upper_bounds = {vertex.id: vertex.max_parallelism or MAX_PARALLELISM for vertex in vertices}

        def count_replicas(parallelism: int) -> int:
            return math.ceil(parallelism * group_count / slots_per_replica)

        ready_replicas = count_replicas(max(vertex.parallelism for vertex in vertices))
        if not self._replicas:
            self._replicas = ready_replicas
            self._recommendations.append((now, ready_replicas))
        utilization = max(gauges.mean_utilization for gauges in gauges_by_vertex.values())
        recommendation = recommend_replicas(
            self._replicas, ready_replicas, utilization, self._target_utilization
        )
        self._recommendations.append((now, recommendation))
        while self._recommendations[0][0] <= now - SCALE_DOWN_STABILIZATION_SECONDS:
            self._recommendations.popleft()
        max_recommendation = max(replicas for _, replicas in self._recommendations)
        stabilized_replicas = max(recommendation, min(max_recommendation, self._replicas))
        max_replicas = min(max(2 * self._replicas, 4), count_replicas(max(upper_bounds.values())))
        self._replicas = max(count_replicas(1), min(stabilized_replicas, max_replicas))

        slots_per_group = self._replicas * slots_per_replica // group_count
        desired_parallelism = {
            vertex_id: min(slots_per_group, upper_bound)
            for vertex_id, upper_bound in upper_bounds.items()
        }
        return None if desired_parallelism == snapshot.parallelism else desired_parallelism


def recommend_replicas(
    replicas: int, ready_replicas: int, utilization: float, target_utilization: float
) -> int:
    """A pod without a metric counts as 0% utilized in a scale-up, and as 100% in a scale-down."""
    measured_count, usage_ratio = min(ready_replicas, replicas), utilization / target_utilization
    fallback_ratio = 0 if usage_ratio > 1 else 1 / target_utilization
    mean_ratio = (
        usage_ratio * measured_count + fallback_ratio * (replicas - measured_count)
    ) / replicas
    if abs(mean_ratio - 1) <= TOLERANCE_RATIO or (mean_ratio > 1) != (usage_ratio > 1):
        return replicas
    return math.ceil(mean_ratio * replicas - 1e-9)
