"""The dataflow of subtasks that share the CPU limit and the GC pauses of their TaskManager."""

import math
import random
from typing import Any, override

import numpy as np

from controller.simulation.dataflow import Execution, Limit, apply_backpressure
from controller.simulation.resources.jvms import JvmGroup
from controller.simulation.resources.placement import FloatArray, Placement

# A thread's wait for a core per CPU time of its own, if other threads use the whole CPU limit.
_MAX_CPU_WAIT_RATIO = 0.5
# Throttling increases busy time linearly from this CPU utilization to 100%.
_MIN_THROTTLED_UTILIZATION = 0.9


class SharedExecution(Execution):
    """Arrays have one element per subtask, unless stated otherwise."""

    def __init__(self, placement: Placement, task_managers: JvmGroup, rng: random.Random):
        super().__init__(placement.job, placement.parallelism, rng)
        self._placement, self._task_managers = placement, task_managers
        self._cpu_limit = placement.deployment.resource_spec.task_manager_cpu
        self._idle_cores = placement.job.model.jvm.idle_cpu
        # Sakasegawa's approximation for the probability of waiting in a multi-server queue.
        self._wait_exponent = math.sqrt(2 * (max(1, self._cpu_limit) + 1))
        vertex_indexes, loads = placement.vertex_indexes, placement.loads
        total_loads = np.bincount(vertex_indexes, loads)[vertex_indexes]
        self._shares = loads / np.where(total_loads, total_loads, 1)
        self._has_input = (loads > 0).astype(float)
        source_count = sum(not task.vertex.model.inputs for task in self.tasks)
        task_ratios = np.zeros((source_count, len(self.tasks)))
        for task_index, task in enumerate(self.tasks):
            for source_index, ratio in task.source_ratios:
                task_ratios[source_index, task_index] = ratio
        self._loads_by_source = task_ratios[:, vertex_indexes] * self._shares
        # Both follow the previous step's CPU usage.
        self._cpu_wait_ratios: FloatArray = np.zeros(len(loads))
        self._running_ratios: FloatArray = np.ones(len(loads))
        self._busy_seconds = np.zeros(len(loads))
        self._backpressured_seconds = np.zeros(len(loads))
        self._uptime_seconds = 0.0
        self.used_cores: FloatArray = np.zeros(placement.task_manager_count)
        """Per TaskManager, in the latest step and without the garbage collector."""

    @override
    def update_limits(self, elapsed_seconds: float) -> None:
        super().update_limits(elapsed_seconds)
        placement = self._placement
        drift_factors = placement.expand_to_subtasks(
            [task.vertex.get_drift_factor(elapsed_seconds) for task in self.tasks]
        )
        # Per input record of the whole task.
        self._record_busy_seconds = placement.busy_seconds * self._shares / drift_factors
        self._record_cpu_seconds = placement.thread_cpu_seconds * self._shares / drift_factors
        # Per TaskManager and source.
        self._source_cpu_seconds = np.column_stack(
            [
                placement.sum_by_task_manager(loads * placement.cpu_seconds / drift_factors)
                for loads in self._loads_by_source
            ]
        )
        # Per TaskManager, what the garbage collector leaves of the limit.
        self._usable_cores = self._cpu_limit / (1 + self._task_managers.gc_overheads)
        self._spare_cores = np.maximum(0.0, self._usable_cores - self._idle_cores)

    @override
    def get_metrics(self) -> list[dict[str, Any]]:
        busy_ms, backpressured_ms = self._busy_seconds * 1e3, self._backpressured_seconds * 1e3
        # abs() only corrects the sign of rounding errors around zero.
        idle_ms = np.abs(self._uptime_seconds * 1e3 - busy_ms - backpressured_ms)
        metrics, start_index = [], 0
        for task in self.tasks:
            end_index = start_index + self.parallelism[task.vertex.name]
            time_metrics = {
                "busy_ms": busy_ms[start_index:end_index].tolist(),
                "backpressured_ms": backpressured_ms[start_index:end_index].tolist(),
                "idle_ms": idle_ms[start_index:end_index].tolist(),
            }
            metrics.append(task.get_record_metrics() | time_metrics)
            start_index = end_index
        return metrics

    @override
    def process_records(
        self, available_counts: list[float], seconds: float, warmup_factor: float
    ) -> list[float]:
        placement, tasks = self._placement, self.tasks
        service_seconds = (
            self._record_busy_seconds + self._record_cpu_seconds * self._cpu_wait_ratios
        ) / (self._running_ratios * warmup_factor)
        thread_capacities = [
            1 / max_seconds if max_seconds else math.inf
            for max_seconds in np.maximum.reduceat(
                service_seconds, placement.first_subtask_indexes
            ).tolist()
        ]
        limits: list[Limit] = [
            (min(capacity, task.external_rate_limit), task.source_ratios)
            for task, capacity in zip(tasks, thread_capacities, strict=True)
        ]
        # Code that is not compiled yet takes more CPU time, not only more busy time.
        warm_seconds = seconds * warmup_factor
        record_cores = self._source_cpu_seconds.dot(available_counts) / warm_seconds
        overloaded_indexes = (record_cores > self._spare_cores).nonzero()[0].tolist()
        limits += [self._get_cpu_limit(index, warmup_factor) for index in overloaded_indexes]
        consumed_counts, bottleneck_indexes = apply_backpressure(limits, available_counts, seconds)
        if bottleneck_indexes:
            record_cores = self._source_cpu_seconds.dot(consumed_counts) / warm_seconds
        self.used_cores = record_cores + self._idle_cores

        record_counts = [task.count_input_records(consumed_counts) for task in tasks]
        for task, record_count in zip(tasks, record_counts, strict=True):
            task.record_count += record_count
        task_rates = placement.expand_to_subtasks(record_counts) / seconds
        busy_ratios = task_rates * service_seconds
        thread_cores = task_rates * self._record_cpu_seconds / warmup_factor
        saturated_indexes = []
        for index in bottleneck_indexes:
            if index >= len(tasks):
                task_manager_index = overloaded_indexes[index - len(tasks)]
                saturated_indexes += self._throttle(task_manager_index, busy_ratios, thread_cores)
                continue
            saturated_indexes.append(index)
            if tasks[index].external_rate_limit < thread_capacities[index]:
                # Flink counts external I/O as busy time.
                np.copyto(busy_ratios, self._has_input, where=placement.vertex_indexes == index)
        self._update_time_counters(busy_ratios, saturated_indexes, seconds)
        self._update_contention(thread_cores)
        return consumed_counts

    def _get_cpu_limit(self, task_manager_index: int, warmup_factor: float) -> Limit:
        cpu_seconds_by_source = self._source_cpu_seconds[task_manager_index].tolist()
        return (
            float(self._spare_cores[task_manager_index]) * warmup_factor,
            [(index, seconds) for index, seconds in enumerate(cpu_seconds_by_source) if seconds],
        )

    def _throttle(
        self, task_manager_index: int, busy_ratios: FloatArray, thread_cores: FloatArray
    ) -> list[int]:
        """Increase `busy_ratios` in place, and return the index of the task that reaches 100%.

        A throttled thread counts as busy. All threads of the TaskManager slow down by one factor,
        until one of them backpressures the job.
        """
        task_manager_indexes = self._placement.task_manager_indexes
        subtask_indexes = np.flatnonzero(
            (task_manager_indexes == task_manager_index) & (thread_cores > 0)
        )
        if not len(subtask_indexes):
            return []
        wait_ratios = (1 - busy_ratios[subtask_indexes]) / thread_cores[subtask_indexes]
        weights = np.interp(
            self.used_cores / self._usable_cores, (_MIN_THROTTLED_UTILIZATION, 1), (0, 1)
        )
        wait_ratio = max(0.0, float(wait_ratios.min()))
        busy_ratios += thread_cores * wait_ratio * weights[task_manager_indexes]
        return [int(self._placement.vertex_indexes[subtask_indexes[wait_ratios.argmin()]])]

    def _update_time_counters(
        self, busy_ratios: FloatArray, saturated_indexes: list[int], seconds: float
    ) -> None:
        noise_factors = self._generate_noise(seconds)
        for index in saturated_indexes:
            noise_factors[index] = 1
        busy_ratios = np.minimum(busy_ratios * self._placement.expand_to_subtasks(noise_factors), 1)
        self._uptime_seconds += seconds
        self._busy_seconds += busy_ratios * seconds
        if saturated_indexes:
            names = {
                name for index in saturated_indexes for name in self.tasks[index].vertex.ancestors
            }
            is_backpressured = self._has_input * self._placement.expand_to_subtasks(
                [task.vertex.name in names for task in self.tasks]
            )
            self._backpressured_seconds += (1 - busy_ratios) * is_backpressured * seconds

    def _update_contention(self, thread_cores: FloatArray) -> None:
        """Move halfway to the new values: under a backlog, a whole step would oscillate."""
        task_manager_indexes = self._placement.task_manager_indexes
        other_cores = np.abs(self.used_cores[task_manager_indexes] - thread_cores)
        utilizations = np.minimum(other_cores / self._cpu_limit, 1)
        self._cpu_wait_ratios += _MAX_CPU_WAIT_RATIO * utilizations**self._wait_exponent
        self._cpu_wait_ratios /= 2
        pause_ratios = self._task_managers.get_pause_ratios(self.used_cores)
        self._running_ratios += 1 - pause_ratios[task_manager_indexes]
        self._running_ratios /= 2
