"""Generates the shapes that can run a job safely, and selects the cheapest."""

import math
from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.parameters.resources import (
    CANDIDATE_CORES,
    CANDIDATE_MEMORY_FACTORS,
    CANDIDATE_SLOTS,
    MAX_CAPACITY_LOSS_RATIO,
    MIN_MANAGED_SLOT_BYTES,
    PARTIAL_CYCLE_PEAK_MARGIN_FACTOR,
    PEAK_MARGIN_FACTOR,
    REJECTED_SHAPE_MEMORY_FACTOR,
    REQUIRED_PEAK_FACTOR,
    SHAPE_HEADROOM_FACTOR,
    THREAD_HEADROOM_FACTOR,
    UNUSED_MANAGED_FRACTION,
    USED_MANAGED_FRACTIONS,
)
from controller.policy.rules.shape.bounds import get_shape_bounds
from controller.policy.rules.shape.evaluation import ShapeEvaluator
from controller.policy.rules.shape.layout import Shape, build_shape, fit_job_manager
from controller.policy.rules.shape.traffic import Traffic
from schemas.config.shape import ShapeConfig
from schemas.cost import GIB_PER_CU, ResourceSpec
from schemas.units import GIB, MIB

_ROCKSDB_MEMORY_PREFIX = "state.backend.rocksdb.memory."


class ShapeCandidates:
    def __init__(
        self,
        context: DecisionContext,
        config: ShapeConfig,
        evaluator: ShapeEvaluator,
        traffic: Traffic,
    ) -> None:
        self._state, self._evaluator = context.state, evaluator
        current_shape = evaluator.current_shape
        self._base_spec, self._base_options = current_shape.resource_spec, dict[str, str]()
        self._rejected_shapes = self._state.strategy_state.shape.get_rejected_shapes(context.now)
        has_harmed_job = any(shape.has_harmed_job for shape in self._rejected_shapes)
        if config.job_manager and not (has_harmed_job or self._state.topology.is_shared_cluster):
            self._base_spec, self._base_options = fit_job_manager(self._state)
        if context.policy.scale_down.memory is None and not config.min_memory:
            min_bytes = min(
                current_shape.resource_spec.task_manager_memory, config.max_memory or math.inf
            )
            config = config.model_copy(update={"min_memory": min_bytes})
        self.bounds = get_shape_bounds(config, current_shape.resource_spec)
        self._traffic = traffic
        max_capacity = self._get_max_capacity(current_shape)
        margin_factor = (
            PEAK_MARGIN_FACTOR if traffic.has_whole_cycle else PARTIAL_CYCLE_PEAK_MARGIN_FACTOR
        )
        self._peak_rate = min(traffic.peak_rate * margin_factor, max_capacity)
        if max_capacity > traffic.peak_rate * PEAK_MARGIN_FACTOR:
            # Limits round differently for each shape. Near the peak, such losses would add up.
            self._peak_rate = min(self._peak_rate, max_capacity * (1 - MAX_CAPACITY_LOSS_RATIO))
        self.rates = [min(rate, self._peak_rate) for rate in traffic.rates]
        self._has_unmanaged_rocksdb = _has_unmanaged_rocksdb(self._state.topology.options)
        self._min_managed_slot_bytes = self._get_min_managed_slot_bytes()
        self._is_out_of_bounds = not self.bounds.includes(current_shape.resource_spec)
        self.requirement: Template | None = None
        """Set by `find_cheapest_shape` if the current shape cannot stay."""

    def find_cheapest_shape(self) -> Shape | None:
        if self._is_out_of_bounds:
            self.requirement = t"the current shape is outside the bounds under `shape`"
            return self._search_shapes()
        evaluator, peak_rate = self._evaluator, self._traffic.peak_rate
        shape = evaluator.current_shape
        max_count = max(1, evaluator.get_max_count(shape.resource_spec))
        if (
            capacity := evaluator.get_capacity(shape, max_count)
        ) < peak_rate * SHAPE_HEADROOM_FACTOR:
            reachable_rate, self._peak_rate = self._peak_rate, peak_rate * REQUIRED_PEAK_FACTOR
            if larger_shape := self._search_shapes():
                self.requirement = (
                    t"the current shape is limited to {capacity:rate}, against a recorded peak of "
                    t"{peak_rate:rate}"
                )
                return larger_shape
            self._peak_rate = reachable_rate
        return self._search_shapes()

    def _search_shapes(self) -> Shape | None:
        current_spec, scored_shapes = self._evaluator.current_shape.resource_spec, []
        for cores in self.bounds.cpu.clamp_values(
            (*CANDIDATE_CORES, current_spec.task_manager_cpu)
        ):
            sizes = [
                int(cores * factor * GIB_PER_CU * GIB) // MIB * MIB
                for factor in CANDIDATE_MEMORY_FACTORS
            ]
            previous_cu = math.inf
            for size_bytes in self.bounds.memory.clamp_values(sizes):
                spec = self._base_spec._replace(
                    task_manager_cpu=cores, task_manager_memory=int(size_bytes)
                )
                if not (candidates := self._score_slots(spec)):
                    continue
                scored_shapes += candidates
                if (cu := min(cu for cu, _ in candidates)) >= previous_cu:
                    break  # Memory is no constraint any more, and only costs.
                previous_cu = cu
        if not scored_shapes:
            return None
        _, shape = min(scored_shapes, key=_get_sort_key)
        return shape._replace(options=shape.options | self._base_options)

    def _score_slots(self, spec: ResourceSpec) -> list[tuple[float, Shape]]:
        evaluator, scored_shapes = self._evaluator, []
        slot_counts = (*CANDIDATE_SLOTS, evaluator.current_shape.resource_spec.slots)
        for managed_fraction in self._list_managed_fractions():
            previous_cu = math.inf
            for slots in self.bounds.slots.clamp_values(slot_counts):
                if shape := self._build_shape(spec._replace(slots=int(slots)), managed_fraction):
                    cu = evaluator.get_mean_cu(shape, self.rates, THREAD_HEADROOM_FACTOR)
                    if cu >= previous_cu:
                        break  # Threads are no constraint any more.
                    scored_shapes.append((cu, shape))
                    previous_cu = cu
        return scored_shapes

    def _get_min_managed_slot_bytes(self) -> float:
        """Unmanaged RocksDB reserves nothing, but relies on that space being free."""
        shape = self._evaluator.current_shape
        slot_bytes = shape.layout.managed / shape.resource_spec.slots
        if self._has_unmanaged_rocksdb:
            return slot_bytes
        is_unused = self._state.estimates.resources.memory.uses_managed_memory is False
        return 0 if is_unused else min(slot_bytes, MIN_MANAGED_SLOT_BYTES)

    def _list_managed_fractions(self) -> tuple[float | None, ...]:
        """None keeps the current option."""
        layout, is_used = (
            self._evaluator.current_shape.layout,
            self._state.estimates.resources.memory.uses_managed_memory,
        )
        if self._has_unmanaged_rocksdb:
            return (None,)
        fraction = round(layout.managed / layout.total_flink, 2)
        if is_used is None or (not is_used and fraction <= UNUSED_MANAGED_FRACTION):
            return (None,)
        if not is_used:
            return (UNUSED_MANAGED_FRACTION,)
        return (None, *(larger for larger in USED_MANAGED_FRACTIONS if larger > fraction))

    def _build_shape(self, spec: ResourceSpec, managed_fraction: float | None) -> Shape | None:
        """Return None unless the job's heap and its peak both fit."""
        evaluator, topology = self._evaluator, self._state.topology
        if self._is_rejected(spec) or not (
            shape := build_shape(topology, spec, managed_fraction, 0)
        ):
            return None
        if shape.layout.managed / spec.slots < self._min_managed_slot_bytes:
            return None
        if evaluator.get_min_count(shape) > evaluator.get_max_count(spec):
            return None
        if not self._is_out_of_bounds and self._get_max_capacity(shape) < self._peak_rate:
            return None
        (peak_count,) = evaluator.find_counts(shape, [self._peak_rate])
        network_bytes = evaluator.get_network_bytes(spec, peak_count)
        min_count = evaluator.get_min_count(shape)
        if network_bytes > shape.layout.network:
            shape = build_shape(topology, spec, managed_fraction, network_bytes)
            return shape if shape and evaluator.get_min_count(shape) <= peak_count else None
        if evaluator.find_counts(shape, self.rates[:1]) != [min_count] or min_count == 1:
            return shape
        # Spare network memory goes to the heap only where that saves a TaskManager.
        trimmed_shape = build_shape(
            topology, spec, managed_fraction, network_bytes, trims_network=True
        )
        is_smaller = trimmed_shape and evaluator.get_min_count(trimmed_shape) < min_count
        return trimmed_shape if is_smaller else shape

    def _get_max_capacity(self, shape: Shape) -> float:
        max_count = max(1, self._evaluator.get_max_count(shape.resource_spec))
        return self._evaluator.get_capacity(shape, max_count, is_worst_case=True)

    def _is_rejected(self, spec: ResourceSpec) -> bool:
        current_spec = self._evaluator.current_shape.resource_spec
        for rejected_shape in self._rejected_shapes:
            rejected_spec = rejected_shape.resource_spec
            if rejected_shape.has_harmed_job:
                min_slot_bytes = rejected_spec.to_single_slot().task_manager_memory
                slot_bytes = spec.to_single_slot().task_manager_memory
                if slot_bytes < min_slot_bytes * REJECTED_SHAPE_MEMORY_FACTOR:
                    return True
            elif (
                spec.task_manager_cpu
                >= rejected_spec.task_manager_cpu
                > current_spec.task_manager_cpu
                or spec.task_manager_memory
                >= rejected_spec.task_manager_memory
                > current_spec.task_manager_memory
                or spec == rejected_spec
            ):
                return True
        return False


def _has_unmanaged_rocksdb(options: dict[str, str]) -> bool:
    return options.get(f"{_ROCKSDB_MEMORY_PREFIX}managed", "").lower() == "false" or any(
        key.startswith(f"{_ROCKSDB_MEMORY_PREFIX}fixed-per-") for key in options
    )


def _get_sort_key(scored_shape: tuple[float, Shape]) -> tuple[float, ...]:
    """At an equal cost, more cores and a larger cache are free."""
    cu, (spec, _, layout) = scored_shape
    return round(cu, 2), -spec.task_manager_cpu, spec.slots, -layout.managed
