"""Generates candidate allocations: for each TaskManager count, the highest capacity it offers."""

import math
from typing import NamedTuple

from controller.policy.context import DecisionContext
from controller.policy.model.graph import (
    ParallelismByVertex,
    align_forward_chains,
    get_slots_by_group,
)
from controller.policy.model.reason import Reason
from controller.policy.model.window import RateByVertex
from controller.policy.parameters.predictive import (
    CANDIDATE_START_UTILIZATION,
    CANDIDATE_STEP_FACTOR,
    MAX_CANDIDATE_COUNT,
    SPARE_SLOT_HEADROOM_FACTOR,
)

type SlotsByGroup = dict[str | None, int]


class Candidate(NamedTuple):
    slots_by_group: SlotsByGroup
    cu: float
    capacity: float
    """The total arrival rate at which the first subtask or TaskManager saturates."""


class CandidateGenerator:
    def __init__(self, context: DecisionContext, source_rates: RateByVertex) -> None:
        """`source_rates` gives the sources' proportions, at a total near the current one."""
        self._sizer, self._bounds, self._graph = context.sizer, context.bounds, context.graph
        self._resource_spec = context.state.billed_resource_spec
        total_rate = sum(source_rates.values())
        self._source_shares = {
            id: rate / total_rate if total_rate else 1 / len(source_rates)
            for id, rate in source_rates.items()
        }
        input_rates = self._sizer.get_input_rates(
            source_rates if total_rate else self._source_shares
        )
        self._input_ratios = {
            id: input_rates[id] / (total_rate or 1)
            for id in self._sizer.capacity_models
            if input_rates.get(id, 0) > 0
        }
        current_parallelism = context.current_parallelism
        capacities = {
            id: self._get_vertex_capacity(id, current_parallelism[id]) for id in self._input_ratios
        }
        self.bottleneck_id = min(capacities, key=capacities.__getitem__, default=None)
        capacity = min(capacities.values(), default=math.inf)
        model = self._sizer.resource_model
        cpu_capacity = model.get_cpu_capacity(current_parallelism) if model else math.inf
        self.is_cpu_bound = cpu_capacity < capacity
        self.current = self._create_candidate(
            get_slots_by_group(self._graph, current_parallelism), min(capacity, cpu_capacity)
        )

    def generate_candidates(
        self, min_rate: float, max_rate: float, max_slots: int
    ) -> tuple[list[Candidate], Reason | None]:
        """Return allocations with capacities from `min_rate` to `max_rate`, within `max_slots`.

        The reason names a vertex that cannot reach `min_rate`.
        """
        start_rates = self._split_rate(min_rate * CANDIDATE_START_UTILIZATION)
        parallelism, shortfall = self._sizer.size_job(start_rates, CANDIDATE_START_UTILIZATION)
        slots_by_group = get_slots_by_group(self._graph, parallelism)
        capacities = {
            group: self._get_group_capacity(group, slots_by_group[group])
            for group in slots_by_group
        }
        candidates: list[Candidate] = []
        for _ in range(MAX_CANDIDATE_COUNT * len(slots_by_group) * 4):
            group = min(capacities, key=capacities.__getitem__)
            slot_count = sum(slots_by_group.values())
            # The last TaskManager is paid for whole, so its slots are assigned first.
            spare_slot_count = min(-slot_count % self._resource_spec.slots, max_slots - slot_count)
            can_scale_up = slots_by_group[group] < self._get_max_group_slots(group)
            if spare_slot_count > 0 and can_scale_up:
                slots_by_group[group] += math.ceil(spare_slot_count / len(slots_by_group))
            else:
                capacity = self._limit_capacity(slots_by_group, capacities[group])
                if not candidates or capacity > candidates[-1].capacity:
                    candidates.append(self._create_candidate(dict(slots_by_group), capacity))
                is_complete = capacity >= max_rate or len(candidates) == MAX_CANDIDATE_COUNT
                if is_complete or slot_count >= max_slots or not can_scale_up:
                    break
                slot_increment = max(1, int(slots_by_group[group] * (CANDIDATE_STEP_FACTOR - 1)))
                slots_by_group[group] += min(slot_increment, max_slots - slot_count)
            capacities[group] = self._get_group_capacity(group, slots_by_group[group])
        if not candidates:
            capacity = self._limit_capacity(slots_by_group, min(capacities.values()))
            candidates.append(self._create_candidate(slots_by_group, capacity))
        return candidates, shortfall

    def get_parallelism(self, candidate: Candidate) -> ParallelismByVertex:
        sizer, parallelism = self._sizer, {}
        is_limited = math.isfinite(candidate.capacity)
        total_rate = candidate.capacity * SPARE_SLOT_HEADROOM_FACTOR if is_limited else 0
        desired_parallelism = sizer.size_subtasks(
            sizer.get_input_rates(self._split_rate(total_rate)), 1
        )
        for id, vertex in self._graph.items():
            current_parallelism, group_slots = (
                vertex.parallelism,
                candidate.slots_by_group[vertex.slot_sharing_group],
            )
            target_parallelism = min(max(desired_parallelism[id], current_parallelism), group_slots)
            if id in sizer.capacity_models and target_parallelism != current_parallelism:
                effective_parallelism = sizer.capacity_models[id].get_effective_parallelism(
                    target_parallelism
                )
                target_parallelism = max(
                    effective_parallelism,
                    self._bounds[id].lower,
                    current_parallelism if target_parallelism > current_parallelism else 0,
                )
            parallelism[id] = target_parallelism
        parallelism, model = align_forward_chains(self._graph, parallelism), sizer.resource_model
        if model is None or (
            model.can_hold_heap(parallelism)
            and model.get_cpu_capacity(parallelism) >= candidate.capacity
        ):
            return parallelism
        return self._fill_slots(candidate.slots_by_group)

    def _fill_slots(self, slots_by_group: SlotsByGroup) -> ParallelismByVertex:
        parallelism = {
            id: slots_by_group[vertex.slot_sharing_group]
            if id in self._sizer.capacity_models
            else vertex.parallelism
            for id, vertex in self._graph.items()
        }
        return self._sizer.fill_slots(parallelism, sum(slots_by_group.values()))

    def _limit_capacity(self, slots_by_group: SlotsByGroup, thread_capacity: float) -> float:
        if (model := self._sizer.resource_model) is None:
            return thread_capacity
        parallelism = self._fill_slots(slots_by_group)
        return min(
            thread_capacity / model.get_cache_slowdown(parallelism),
            model.get_cpu_capacity(parallelism),
        )

    def _split_rate(self, total_rate: float) -> RateByVertex:
        return {id: share * total_rate for id, share in self._source_shares.items()}

    def _create_candidate(self, slots_by_group: SlotsByGroup, capacity: float) -> Candidate:
        cost = self._resource_spec.get_cost(sum(slots_by_group.values()))
        return Candidate(slots_by_group, cost.cu, capacity)

    def _get_max_group_slots(self, group: str | None) -> int:
        return max(
            self._sizer.upper_bounds[id].value
            for id, vertex in self._graph.items()
            if vertex.slot_sharing_group == group
        )

    def _get_vertex_capacity(self, id: str, parallelism: int) -> float:
        """Return the capacity of vertex `id`, as a total arrival rate at the sources."""
        return self._sizer.get_capacity(id, parallelism) / self._input_ratios[id]

    def _get_group_capacity(self, group: str | None, slot_count: int) -> float:
        vertex_ids = (
            id for id in self._input_ratios if self._graph[id].slot_sharing_group == group
        )
        return min(
            (self._get_vertex_capacity(id, slot_count) for id in vertex_ids), default=math.inf
        )
