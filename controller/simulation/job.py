"""The capacity and the cost of a job model at each parallelism."""

import math
import random
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller.policy.model.graph import ParallelismByVertex
from schemas.config.job_model import Edge, JobModel, VertexModel
from schemas.cost import GIB_PER_CU, Cost, ResourceSpec, count_slots
from schemas.units import GIB, HOUR

SubtaskLoads = NDArray[np.floating[Any]]

_DRIFT_PERIODS_SECONDS = (2 * HOUR, 7 * HOUR, 31 * HOUR)


class SimulatedVertex:
    """Ratios and loads are in records per record of the job's traffic."""

    def __init__(
        self, model: VertexModel, job: JobModel, upstream_vertices: Mapping[str, SimulatedVertex]
    ):
        self.model, self.name = model, model.name
        self._upstream = upstream_vertices
        self.input_ratio_by_source: dict[str, float] = {}
        """A broadcast record counts once."""
        self.ancestors: set[str] = set()
        if not model.inputs:
            total_weight = sum(
                vertex.traffic_weight for vertex in job.operators if not vertex.inputs
            )
            self.input_ratio_by_source[self.name] = model.traffic_weight / total_weight
        for edge in model.inputs:
            sender = upstream_vertices[edge.source]
            self.ancestors |= {sender.name, *sender.ancestors}
            for source, ratio in sender.input_ratio_by_source.items():
                accumulated_ratio = self.input_ratio_by_source.get(source, 0)
                self.input_ratio_by_source[source] = accumulated_ratio + ratio * edge.ratio
        self.input_ratio = sum(self.input_ratio_by_source.values())
        self.output_ratio = self.input_ratio * sum(
            edge.ratio
            for vertex in job.operators
            for edge in vertex.inputs
            if edge.source == self.name
        )

        rng = random.Random(f"{job.seed} {self.name}")
        self._weights = _generate_weights(model, rng)
        self._cumulative_weights = np.concatenate(([0.0], self._weights.cumsum()))
        self._drift_amplitude = job.drift / len(_DRIFT_PERIODS_SECONDS)
        # The angular frequency and the phase of each sinusoid.
        self._drift_components = [
            (math.tau / period_seconds / rng.uniform(0.7, 1.4), rng.uniform(0, math.tau))
            for period_seconds in _DRIFT_PERIODS_SECONDS
        ]
        self._external_limits = sorted(
            model.outside_cap, key=lambda limit: limit.after, reverse=True
        )
        self.max_useful_parallelism = min(
            model.max_parallelism, model.partitions or model.max_parallelism
        )
        # At index i, the highest traffic rate that up to i + 1 subtasks sustain.
        self._max_rates: list[float] = []

    def compute_loads(
        self, parallelism: int, upstream_loads: Mapping[str, SubtaskLoads]
    ) -> SubtaskLoads:
        """Return the input of each subtask."""
        if not self.model.inputs:
            if not self.model.partitions:
                return np.full(parallelism, self.input_ratio / parallelism)
            subtask_indexes = np.arange(self.model.partitions) % parallelism
            return np.bincount(subtask_indexes, self._weights, parallelism) * self.input_ratio
        loads = np.zeros(parallelism)
        for edge in self.model.inputs:
            ratio = self._upstream[edge.source].input_ratio * edge.ratio
            loads += ratio * self._compute_shares(
                edge, parallelism, upstream_loads.get(edge.source)
            )
        return loads

    def _compute_shares(
        self, edge: Edge, parallelism: int, sender_loads: SubtaskLoads | None
    ) -> SubtaskLoads:
        match edge.ship:
            case "hash":
                # Flink assigns a contiguous range of key groups to each subtask.
                first_key_groups = -(
                    -np.arange(parallelism + 1) * self.model.max_parallelism // parallelism
                )
                return np.diff(self._cumulative_weights[first_key_groups])
            case "broadcast":
                return np.ones(parallelism)
            case "global":
                return np.eye(1, parallelism).ravel()
            case "forward" if (
                sender_loads is not None and len(sender_loads) == parallelism and sender_loads.any()
            ):
                return sender_loads / float(sender_loads.sum())
        return np.full(parallelism, 1 / parallelism)

    def get_subtask_capacity(self, parallelism: int) -> float:
        """Return the records/s of one subtask, after warm-up and without drift."""
        return self.model.capacity / (1 + self.model.contention * (parallelism - 1))

    def get_cpu_seconds(self, background_ratio: float) -> float:
        """Return the CPU time per input record, at parallelism 1 and without cache misses."""
        return self.model.cpu_per_record or 1 / self.model.capacity / (1 - background_ratio)

    def get_drift_factor(self, elapsed_seconds: float) -> float:
        return 1 + self._drift_amplitude * sum(
            math.sin(frequency * elapsed_seconds + phase)
            for frequency, phase in self._drift_components
        )

    def get_external_rate_limit(self, elapsed_seconds: float) -> float:
        for limit in self._external_limits:
            if limit.after <= elapsed_seconds:
                return limit.rate or math.inf
        return math.inf

    def find_min_parallelism(self, traffic_rate: float) -> tuple[int, float]:
        """Return the lowest parallelism that sustains `traffic_rate`, and its maximum rate.

        If none does, return the lowest parallelism with the highest rate.
        """
        max_rates = self._max_rates
        while len(max_rates) < self.max_useful_parallelism and (
            not max_rates or max_rates[-1] < traffic_rate
        ):
            parallelism = len(max_rates) + 1
            max_load = float(self.compute_loads(parallelism, {}).max())
            rate = self.get_subtask_capacity(parallelism) / max_load if max_load else math.inf
            max_rates.append(max([rate, *max_rates[-1:]]))
        index = bisect_left(max_rates, min(traffic_rate, max_rates[-1]) * (1 - 1e-9))
        return index + 1, max_rates[index]


def _generate_weights(model: VertexModel, rng: random.Random) -> SubtaskLoads:
    """Return the share of each partition of a source, or of each key group of another vertex."""
    weight_count = model.partitions or model.max_parallelism
    sigma = math.sqrt(math.log1p(model.unevenness**2))
    weights = np.array([rng.lognormvariate(0, sigma) for _ in range(weight_count)])
    weights *= (1 - model.hot_key) / weights.sum()
    weights[rng.randrange(weight_count)] += model.hot_key
    return weights


class Job:
    def __init__(self, model: JobModel):
        self.model = model
        self.resources = model.resources.to_resources()
        self.resource_spec = ResourceSpec.from_resources(self.resources)
        vertices_by_name: dict[str, SimulatedVertex] = {}
        self._names_by_group: dict[str, list[str]] = {}
        for vertex in model.operators:
            vertices_by_name[vertex.name] = SimulatedVertex(vertex, model, vertices_by_name)
            self._names_by_group.setdefault(vertex.slot_sharing_group, []).append(vertex.name)
        self.vertices = list(vertices_by_name.values())

    def count_slots(self, parallelism: ParallelismByVertex) -> int:
        return count_slots(
            (vertex.slot_sharing_group, parallelism[vertex.name]) for vertex in self.model.operators
        )

    def compute_loads(self, parallelism: ParallelismByVertex) -> dict[str, SubtaskLoads]:
        loads: dict[str, SubtaskLoads] = {}
        for vertex in self.vertices:
            loads[vertex.name] = vertex.compute_loads(parallelism[vertex.name], loads)
        return loads

    def get_cost(self, parallelism: ParallelismByVertex) -> Cost:
        return self.resource_spec.get_cost(self.count_slots(parallelism))

    def can_run(self, parallelism: ParallelismByVertex) -> bool:
        min_slots = self.model.fails_below_slots or 0
        max_slots = self.model.fails_above_slots or math.inf
        return min_slots <= self.count_slots(parallelism) <= max_slots

    def grant_parallelism(self, requested_parallelism: ParallelismByVertex) -> ParallelismByVertex:
        """Distribute the cluster's slots among the groups, as Flink's adaptive scheduler does."""
        parallelism = {
            vertex.name: max(
                1, min(requested_parallelism[vertex.name], vertex.model.max_parallelism)
            )
            for vertex in self.vertices
        }
        free_slots = self.model.max_slots or self.count_slots(parallelism)

        def count_group_slots(names: list[str]) -> int:
            return max(parallelism[name] for name in names)

        groups = sorted(self._names_by_group.values(), key=count_group_slots)
        for index, names in enumerate(groups):
            slot_quota = free_slots // (len(groups) - index)
            parallelism |= {name: min(parallelism[name], slot_quota) for name in names}
            free_slots -= count_group_slots(names)
        return parallelism

    def size_for_rate(self, traffic_rate: float, utilization: float = 1) -> ParallelismByVertex:
        """Return the lowest parallelism at which no subtask exceeds `utilization`.

        If there is none, size the job for its maximum throughput. CPU and memory are ignored.
        """
        return self._find_min_parallelism(traffic_rate / utilization, [1] * len(self.vertices))

    def get_min_cu(self, traffic_rate: float, elapsed_seconds: float) -> float:
        """Return the CU that sustain `traffic_rate` at a max subtask utilization of 100%."""
        external_limits = (
            vertex.get_external_rate_limit(elapsed_seconds) / vertex.input_ratio
            for vertex in self.vertices
            if vertex.input_ratio
        )
        drift_factors = [vertex.get_drift_factor(elapsed_seconds) for vertex in self.vertices]
        traffic_rate = min(traffic_rate, *external_limits)
        if self.model.has_resource_usage:
            return self._compute_used_cu(traffic_rate, drift_factors)
        return self.get_cost(self._find_min_parallelism(traffic_rate, drift_factors)).cu

    def _compute_used_cu(self, traffic_rate: float, drift_factors: Sequence[float]) -> float:
        """Return the CPU time and the live heap as CU: a lower bound for any TaskManager shape."""
        jvm = self.model.jvm
        traffic_rate = self._get_sustainable_rate(traffic_rate, drift_factors)
        cores = jvm.idle_cpu + jvm.job_manager_cpu
        heap_bytes: float = jvm.fixed_heap + jvm.job_manager_heap
        for vertex, drift_factor in zip(self.vertices, drift_factors, strict=True):
            input_rate = traffic_rate * vertex.input_ratio
            cores += input_rate * vertex.get_cpu_seconds(jvm.background_cpu) / drift_factor
            if heap := vertex.model.heap:
                heap_bytes += heap.state + heap.per_record * heap.retention * input_rate
        return max(cores, heap_bytes / GIB / GIB_PER_CU)

    def _get_sustainable_rate(self, traffic_rate: float, drift_factors: Sequence[float]) -> float:
        max_rates = (
            vertex.find_min_parallelism(traffic_rate / drift_factor)[1] * drift_factor
            for vertex, drift_factor in zip(self.vertices, drift_factors, strict=True)
        )
        return min(traffic_rate, *max_rates)

    def _find_min_parallelism(
        self, traffic_rate: float, drift_factors: Sequence[float]
    ) -> ParallelismByVertex:
        sustainable_rate = self._get_sustainable_rate(traffic_rate, drift_factors)
        return self.grant_parallelism(
            {
                vertex.name: vertex.find_min_parallelism(sustainable_rate / drift_factor)[0]
                for vertex, drift_factor in zip(self.vertices, drift_factors, strict=True)
            }
        )
