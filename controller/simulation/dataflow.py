"""A fluid model of the dataflow: a queue at each source, and the tasks that consume it."""

import math
import random
from collections import deque
from collections.abc import Sequence
from typing import Any

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.job import Job, SimulatedVertex, SubtaskLoads
from schemas.messages.snapshot import VertexInput

# `JobModel.noise` is the standard deviation of a sample of this length.
_NOISE_REFERENCE_SECONDS = 10.0

Limit = tuple[float, list[tuple[int, float]]]
"""A capacity per second, and per source index the part of it that one record takes."""


class SourceQueue:
    """The FIFO backlog of one source, in records of the whole job's traffic."""

    def __init__(self) -> None:
        self.pending_records = 0.0
        # Arrival time of the first pending record, arrival rate, pending records.
        self._batches: deque[tuple[float, float, float]] = deque()

    def advance(
        self, start_time: float, seconds: float, rate: float, consumed_count: float
    ) -> float:
        """Enqueue `seconds` of traffic, dequeue `consumed_count`; return the lag in seconds."""
        self.pending_records = self.pending_records + rate * seconds - consumed_count
        batches = self._batches
        if self.pending_records < 1e-6:
            self.pending_records = 0.0
            batches.clear()
            return 0.0
        if rate:
            batches.append((start_time, rate, rate * seconds))
        while len(batches) > 1 and batches[0][2] <= consumed_count:
            consumed_count -= batches.popleft()[2]
        arrived_at, batch_rate, record_count = batches[0]
        arrived_at += consumed_count / batch_rate
        batches[0] = (arrived_at, batch_rate, record_count - consumed_count)
        return max(0.0, start_time + seconds - arrived_at)


class Task:
    """A vertex between two restarts. Each subtask has a constant share of its load."""

    def __init__(self, vertex: SimulatedVertex, loads: SubtaskLoads, source_names: list[str]):
        self.vertex = vertex
        total_load = float(loads.sum())
        self._shares: list[float] = (loads / total_load if total_load else loads).tolist()
        self._max_share = max(self._shares) or 1.0
        # Above 1 if an input is broadcast.
        replication_factor = total_load / vertex.input_ratio if vertex.input_ratio else 0.0
        self.source_ratios = [
            (source_names.index(name), ratio * replication_factor)
            for name, ratio in vertex.input_ratio_by_source.items()
            if ratio
        ]
        """Per source index, the input records of this task per record of that source's queue."""
        self._selectivity = vertex.output_ratio / total_load if total_load else 0.0
        self._static_fields = {
            "id": vertex.name,
            "name": vertex.name,
            "parallelism": len(loads),
            "max_parallelism": vertex.model.max_parallelism,
            "slot_sharing_group": vertex.model.slot_sharing_group,
            "partitions": vertex.model.partitions,
            "inputs": [
                VertexInput.model_validate({"from": edge.source, "ship": edge.ship})
                for edge in vertex.model.inputs
            ],
        }
        self.record_count = 0.0
        # Summed over subtasks.
        self._busy_seconds = self._busy_seconds_under_backpressure = 0.0
        # Wall-clock time, which is equal for all subtasks.
        self._uptime_seconds = self._external_wait_seconds = self._backpressure_seconds = 0.0
        self.update_limits(0)

    def update_limits(self, elapsed_seconds: float) -> None:
        subtask_capacity = self.vertex.get_subtask_capacity(len(self._shares))
        self._subtask_capacity = subtask_capacity * self.vertex.get_drift_factor(elapsed_seconds)
        self.external_rate_limit = self.vertex.get_external_rate_limit(elapsed_seconds)

    def get_capacity(self, warmup_factor: float) -> float:
        capacity = self._subtask_capacity * warmup_factor / self._max_share
        return min(capacity, self.external_rate_limit)

    def count_input_records(self, consumed_counts: list[float]) -> float:
        record_count = 0.0
        for source_index, ratio in self.source_ratios:
            record_count += consumed_counts[source_index] * ratio
        return record_count

    def update_counters(
        self,
        record_count: float,
        seconds: float,
        warmup_factor: float,
        noise_factor: float,
        is_saturated: bool,
        is_backpressured: bool,
    ) -> None:
        self._uptime_seconds += seconds
        self.record_count += record_count
        subtask_capacity = self._subtask_capacity * warmup_factor
        if is_saturated and self.external_rate_limit < subtask_capacity / self._max_share:
            self._external_wait_seconds += seconds  # Flink counts external I/O as busy time.
            return
        busy_seconds = seconds / self._max_share
        if not is_saturated:
            busy_seconds = min(busy_seconds, record_count / subtask_capacity * noise_factor)
        self._busy_seconds += busy_seconds
        if is_backpressured:
            self._backpressure_seconds += seconds
            self._busy_seconds_under_backpressure += busy_seconds

    def get_static_fields(self) -> dict[str, Any]:
        """Return the fields of `VertexMetrics` that are known while the task is not running."""
        return dict(self._static_fields)

    def get_record_metrics(self) -> dict[str, Any]:
        """Return the fields of `VertexMetrics`, except the time counters."""
        records_in = self.record_count
        records_out = records_in * self._selectivity
        return self._static_fields | {
            "records_in": [records_in * share for share in self._shares],
            "records_out": [records_out * share for share in self._shares],
        }

    def get_time_metrics(self) -> dict[str, Any]:
        shares = self._shares
        uptime_ms, total_busy_ms = self._uptime_seconds * 1e3, self._busy_seconds * 1e3
        external_wait_ms = self._external_wait_seconds * 1e3
        backpressure_ms = self._backpressure_seconds * 1e3
        overlap_ms = self._busy_seconds_under_backpressure * 1e3
        busy_ms = [external_wait_ms + total_busy_ms * share if share else 0.0 for share in shares]
        # abs() only corrects the sign of rounding errors around zero.
        backpressured_ms = [
            abs(backpressure_ms - overlap_ms * share) if share else 0.0 for share in shares
        ]
        return {
            "busy_ms": busy_ms,
            "backpressured_ms": backpressured_ms,
            "idle_ms": [
                abs(uptime_ms - subtask_busy_ms - subtask_backpressured_ms)
                for subtask_busy_ms, subtask_backpressured_ms in zip(
                    busy_ms, backpressured_ms, strict=True
                )
            ],
        }


class Execution:
    """All tasks of a job between two restarts. Each subtask has its own core."""

    def __init__(self, job: Job, parallelism: ParallelismByVertex, rng: random.Random):
        self.parallelism = parallelism
        self._noise, self._rng = job.model.noise, rng
        source_names = [vertex.name for vertex in job.vertices if not vertex.model.inputs]
        loads = job.compute_loads(parallelism)
        self.tasks = [Task(vertex, loads[vertex.name], source_names) for vertex in job.vertices]

    def update_limits(self, elapsed_seconds: float) -> None:
        for task in self.tasks:
            task.update_limits(elapsed_seconds)

    def get_metrics(self) -> list[dict[str, Any]]:
        """Return the fields of each task's `VertexMetrics`."""
        return [task.get_record_metrics() | task.get_time_metrics() for task in self.tasks]

    def process_records(
        self, available_counts: list[float], seconds: float, warmup_factor: float
    ) -> list[float]:
        """Return how many of each source's `available_counts` records are consumed in `seconds`."""
        limits = [(task.get_capacity(warmup_factor), task.source_ratios) for task in self.tasks]
        consumed_counts, bottleneck_indexes = apply_backpressure(limits, available_counts, seconds)
        saturated_tasks = [self.tasks[index] for index in bottleneck_indexes]
        backpressured_names = {name for task in saturated_tasks for name in task.vertex.ancestors}
        for task, noise_factor in zip(self.tasks, self._generate_noise(seconds), strict=True):
            task.update_counters(
                task.count_input_records(consumed_counts),
                seconds,
                warmup_factor,
                noise_factor,
                task in saturated_tasks,
                task.vertex.name in backpressured_names,
            )
        return consumed_counts

    def _generate_noise(self, seconds: float) -> list[float]:
        """Return the factor of each task's measured busy time."""
        sigma = min(0.5, self._noise * math.sqrt(_NOISE_REFERENCE_SECONDS / seconds))
        return [max(0.0, self._rng.gauss(1, sigma)) if sigma else 1.0 for _ in self.tasks]


def apply_backpressure(
    limits: Sequence[Limit], available_counts: list[float], seconds: float
) -> tuple[list[float], list[int]]:
    """Return the records that each source consumes, and the indexes of the limits that bind.

    The bottleneck's sources are throttled by one ratio, and then the same is repeated for the other
    sources. Backpressure propagates instantly.
    """
    consumed_counts, bottleneck_indexes = list(available_counts), list[int]()
    throttled_sources: set[int] = set()
    while len(throttled_sources) < len(available_counts):
        bottleneck_index, throttle_ratio = None, 1.0
        for limit_index, (capacity, source_ratios) in enumerate(limits):
            spare_capacity, demand = capacity * seconds, 0.0
            for source_index, ratio in source_ratios:
                if source_index in throttled_sources:
                    spare_capacity -= consumed_counts[source_index] * ratio
                else:
                    demand += available_counts[source_index] * ratio
            if demand and spare_capacity < demand * throttle_ratio:
                bottleneck_index, throttle_ratio = limit_index, max(0.0, spare_capacity) / demand
        if bottleneck_index is None:
            break
        bottleneck_indexes.append(bottleneck_index)
        _, source_ratios = limits[bottleneck_index]
        for source_index in {index for index, _ in source_ratios} - throttled_sources:
            consumed_counts[source_index] *= throttle_ratio
            throttled_sources.add(source_index)
    return consumed_counts, bottleneck_indexes
