"""What a job would need and cost on TaskManagers of another shape."""

import math

from controller.policy.context import DecisionContext
from controller.policy.model.graph import ParallelismByVertex, count_slots
from controller.policy.parameters.resources import (
    MAX_NETWORK_USAGE_FACTOR,
    MIN_NETWORK_BYTES,
    NETWORK_HEADROOM_FACTOR,
)
from controller.policy.rules.shape.layout import Shape
from controller.policy.sizing.cpu_model import CpuFit
from controller.policy.sizing.heap_model import get_max_live_ratio
from controller.policy.sizing.network_memory import get_required_network_bytes
from controller.policy.sizing.resource_model import ResourceModel
from schemas.cost import ResourceSpec
from schemas.fields import MAX_PARALLELISM


class ShapeEvaluator:
    def __init__(
        self,
        context: DecisionContext,
        model: ResourceModel,
        cpu_fit: CpuFit,
        current_shape: Shape,
        state_factor: float,
    ) -> None:
        self._context, self._sizer, self._topology = context, context.sizer, context.state.topology
        self._model, self._cpu_model = model, model.build_cpu_model(cpu_fit)
        self._usage, self.current_shape = context.state.estimates.resources, current_shape
        self.cpu_fit, self._state_factor = cpu_fit, state_factor
        upper_bounds = self._sizer.upper_bounds
        self._max_keyed_parallelism = max(
            (upper_bounds[id].value for id, vertex in context.graph.items() if vertex.is_keyed),
            default=MAX_PARALLELISM,
        )
        self._max_counts: dict[ResourceSpec, int] = {}
        self._allocations: dict[int, tuple[ParallelismByVertex, int, float]] = {}

    def get_parallelism(self, spec: ResourceSpec, task_manager_count: int) -> ParallelismByVertex:
        return self._fill_slots(spec.slots * task_manager_count)[0]

    def get_min_count(self, shape: Shape) -> float:
        """Return the fewest TaskManagers for the heap and the lower bounds, or infinity."""
        spec, current_spec = shape.resource_spec, self.current_shape.resource_spec
        min_count = math.ceil(self._fill_slots(1)[1] / spec.slots)
        if shape is self.current_shape:
            return max(min_count, self._model.min_task_manager_count)
        assert self._model.heap
        # Per-subtask objects grow with the slots, and records in flight with the throughput.
        density_factor = max(
            spec.slots / current_spec.slots, spec.task_manager_cpu / current_spec.task_manager_cpu
        )
        heap_factor = shape.layout.total_heap / self.current_shape.layout.total_heap
        max_ratio = get_max_live_ratio(self._context.state, spec.task_manager_cpu)
        heap_count = self._model.heap.find_min_count(
            heap_factor, density_factor, max_ratio, self._state_factor
        )
        # State is only on the TaskManagers that run a subtask of a keyed vertex.
        if heap_count > math.ceil(self._max_keyed_parallelism / spec.slots):
            return math.inf
        return max(min_count, heap_count)

    def get_max_count(self, spec: ResourceSpec) -> int:
        """Return the most TaskManagers that the limits allow and that the vertices can fill."""
        if spec not in self._max_counts:
            max_slots = self._context.get_slot_budget(spec).value
            usable_count = math.ceil(self._fill_slots(max_slots)[1] / spec.slots)
            self._max_counts[spec] = min(usable_count, max_slots // spec.slots)
        return self._max_counts[spec]

    def get_capacity(
        self, shape: Shape, count: int, thread_headroom: float = 1, *, is_worst_case: bool = False
    ) -> float:
        spec, cache = shape.resource_spec, self._model.cache
        parallelism, _, thread_capacity = self._fill_slots(spec.slots * count)
        if cache:
            cache_bytes = count * shape.layout.managed
            slowdown = cache.get_slowdown(cache_bytes) * cache.get_untested_slowdown(cache_bytes)
            thread_capacity *= cache.current_slowdown / slowdown
        cpu_capacity = self._cpu_model.get_capacity(
            parallelism, spec.slots, count, self._get_cores(shape), is_worst_case=is_worst_case
        )
        return min(cpu_capacity, thread_capacity / thread_headroom)

    def find_counts(
        self, shape: Shape, rates: list[float], thread_headroom: float = 1
    ) -> list[int]:
        """Return the TaskManagers for each of the ascending `rates`, as far as the limits allow."""
        max_count = max(1, self.get_max_count(shape.resource_spec))
        count, counts = int(min(self.get_min_count(shape), max_count)), []
        capacity = self.get_capacity(shape, count, thread_headroom)
        for rate in rates:
            while capacity < rate and count < max_count:
                # A larger cache can make capacity grow faster than the count, so the step is half.
                count = min(max(count + 1, int(count * math.sqrt(rate / capacity))), max_count)
                capacity = self.get_capacity(shape, count, thread_headroom)
            counts.append(count)
        return counts

    def get_mean_cu(self, shape: Shape, rates: list[float], thread_headroom: float = 1) -> float:
        spec, counts = shape.resource_spec, self.find_counts(shape, rates, thread_headroom)
        return sum(spec.get_cost(count * spec.slots).cu for count in counts) / len(counts)

    def get_network_bytes(self, spec: ResourceSpec, task_manager_count: int) -> int:
        """Return the pool for `task_manager_count`, scaled by what the job uses of its own now."""
        topology, usage_ratio = self._topology, self._usage.memory.network_ratio or 0
        current_bytes = get_required_network_bytes(
            topology, self._context.current_parallelism, topology.resource_spec.slots
        )
        usage_factor = usage_ratio * self.current_shape.layout.network / max(current_bytes, 1)
        factor = min(max(usage_factor, NETWORK_HEADROOM_FACTOR), MAX_NETWORK_USAGE_FACTOR)
        parallelism = self.get_parallelism(spec, task_manager_count)
        required_bytes = get_required_network_bytes(topology, parallelism, spec.slots)
        return max(
            int(required_bytes * factor), min(MIN_NETWORK_BYTES, self.current_shape.layout.network)
        )

    def _get_cores(self, shape: Shape) -> float:
        """A new shape counts neither on bursts above its request, nor on a larger node."""
        limit_cores, cores = self._usage.cpu.limit_cores or 0, shape.resource_spec.task_manager_cpu
        is_node_limited = limit_cores < self.current_shape.resource_spec.task_manager_cpu
        if shape is self.current_shape:
            return limit_cores
        return min(cores, limit_cores) if is_node_limited else cores

    def _fill_slots(self, slot_count: int) -> tuple[ParallelismByVertex, int, float]:
        """Return the parallelism, the slots that it can use, and the capacity of its threads."""
        if slot_count not in self._allocations:
            sizer = self._sizer
            parallelism = sizer.fill_slots(sizer.current_parallelism, slot_count)
            self._allocations[slot_count] = (
                parallelism,
                count_slots(self._topology.graph, parallelism),
                sizer.get_thread_capacity(parallelism),
            )
        return self._allocations[slot_count]
