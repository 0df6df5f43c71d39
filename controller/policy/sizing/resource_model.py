"""What the CPU, heap and RocksDB cache of a job's current TaskManagers allow."""

import math
from collections.abc import Mapping

from controller.policy.model.graph import ParallelismByVertex, count_slots
from controller.policy.model.job_state import JobState
from controller.policy.observation.capacity import CapacityModel
from controller.policy.parameters.resources import OVERLOAD_EXPIRY_SECONDS
from controller.policy.sizing.cache_model import CacheModel
from controller.policy.sizing.cpu_model import CpuFit, CpuModel, fit_current_cpu
from controller.policy.sizing.heap_model import build_heap_model


class ResourceModel:
    """Each of `cpu`, `heap` and `cache` is None if the job's metrics do not show it."""

    def __init__(
        self,
        state: JobState,
        capacity_models: Mapping[str, CapacityModel],
        input_ratios: Mapping[str, float],
    ) -> None:
        """`input_ratios` is each vertex's input rate, over the total arrival rate."""
        self._topology, self._usage = state.topology, state.estimates.resources
        self._capacity_models, self._input_ratios = capacity_models, input_ratios
        usage, layout = self._usage, state.topology.memory_layout
        fit = fit_current_cpu(usage.cpu, usage.cpu.is_overloaded)
        self.cpu = self.build_cpu_model(fit) if fit else None
        overload = usage.cpu.overload
        is_recent = overload and state.time - overload.time < OVERLOAD_EXPIRY_SECONDS
        self._overload = overload if is_recent else None
        self.heap = build_heap_model(state)
        self.cache = None
        if layout and usage.memory.uses_managed_memory:
            cache_bytes = usage.task_manager_count * layout.managed
            self.cache = CacheModel(usage.memory.record_times, cache_bytes)
        self.min_task_manager_count = 1
        """The fewest that hold the heap state. If the current ones do not, the memory rules act."""
        if self.heap:
            min_count = min(self.heap.find_min_count(), usage.task_manager_count)
            self.min_task_manager_count = int(min_count)

    def build_cpu_model(self, fit: CpuFit) -> CpuModel:
        busy_seconds = {
            id: ratio / self._capacity_models[id].get_subtask_processing_rate(1)
            for id, ratio in self._input_ratios.items()
        }
        return CpuModel(fit, self._usage.cpu, self._capacity_models, busy_seconds)

    def count_task_managers(self, parallelism: ParallelismByVertex) -> int:
        """Flink fills the free slots of the TaskManagers that a job already uses first."""
        topology, usage = self._topology, self._usage
        slot_count, slots = count_slots(topology.graph, parallelism), topology.resource_spec.slots
        if slot_count < topology.slot_count or not usage.task_manager_count:
            return math.ceil(slot_count / slots)
        remote_slot_count = max(0, slot_count - topology.slot_count - usage.local_free_slots)
        return usage.task_manager_count + math.ceil(remote_slot_count / slots)

    def get_cpu_capacity(self, parallelism: ParallelismByVertex) -> float:
        """Return the total arrival rate that CPU allows, or infinity if that is unknown."""
        if not (self.cpu and (cores := self._usage.cpu.limit_cores)):
            return math.inf
        slots, count = self._topology.resource_spec.slots, self.count_task_managers(parallelism)
        capacity, overload = self.cpu.get_capacity(parallelism, slots, count, cores), self._overload
        if overload and count <= overload.task_manager_count < self._usage.task_manager_count:
            return min(capacity, count * overload.rate)
        return capacity

    def get_cache_slowdown(self, parallelism: ParallelismByVertex) -> float:
        """Return how much slower than now the subtasks are. No speed-up is assumed."""
        layout = self._topology.memory_layout
        if not (self.cache and layout and self.cache.is_cache_limited):
            return 1.0
        slowdown = self.cache.get_slowdown(self.count_task_managers(parallelism) * layout.managed)
        return max(1, slowdown / self.cache.current_slowdown)

    def can_hold_heap(self, parallelism: ParallelismByVertex) -> bool:
        min_count = self.min_task_manager_count
        if min_count == 1:
            return True
        # State is only on the TaskManagers that run a subtask of a keyed vertex.
        min_parallelism = (min_count - 1) * self._topology.resource_spec.slots + 1
        return self.count_task_managers(parallelism) >= min_count and all(
            parallelism[id] >= min(vertex.parallelism, min_parallelism)
            for id, vertex in self._topology.graph.items()
            if vertex.is_keyed
        )
