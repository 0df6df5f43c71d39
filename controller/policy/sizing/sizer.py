"""Computes the parallelism at which subtasks, CPU and heap all suffice for a given load."""

import math
from bisect import bisect_left
from functools import cached_property
from string.templatelib import Template
from typing import NamedTuple

from controller.policy.model.estimates import ThroughputLimit
from controller.policy.model.graph import (
    ParallelismByVertex,
    align_forward_chains,
    count_slots,
    get_parallelism,
    get_slots_by_group,
)
from controller.policy.model.job_state import JobState
from controller.policy.model.reason import Reason
from controller.policy.model.window import RateByVertex
from controller.policy.observation.capacity import CapacityModel, get_pessimistic_estimate
from controller.policy.observation.selectivity import propagate_rates
from controller.policy.parameters.resources import MIN_CPU_GAIN_FACTOR
from controller.policy.parameters.scaling import (
    EVEN_PARTITIONS_MAX_FACTOR,
    MAX_BURST_SECONDS,
    NEIGHBOR_UTILIZATION,
)
from controller.policy.sizing.bounds import ParallelismBounds, UpperBound
from controller.policy.sizing.resource_model import ResourceModel
from schemas.reason_codes import ReasonCode


class SizingResult(NamedTuple):
    parallelism: ParallelismByVertex
    shortfall: Reason | None
    """Names the vertex that cannot handle its load at any allowed parallelism."""


class Sizer:
    def __init__(
        self,
        state: JobState,
        bounds: dict[str, ParallelismBounds],
        slot_budget: UpperBound,
        *,
        is_pessimistic: bool,
    ) -> None:
        """If `is_pessimistic`, the current window overrides a higher running mean of capacity."""
        self._state, self._graph, self._bounds = state, state.topology.graph, bounds
        self._estimates, self._loads, self._slot_budget = state.estimates, state.loads, slot_budget
        self.current_parallelism = get_parallelism(self._graph)
        self.arrival_rates = {
            id: load.arrival_rate for id in state.metrics.backlogs if (load := self._loads[id])
        }
        self.capacity_models: dict[str, CapacityModel] = {}
        should_use_window = (
            is_pessimistic
            and state.run.is_warm(state.time)
            and not self._estimates.resources.cpu.is_contended
        )
        for id, estimate in self._estimates.capacities.items():
            vertex, load = self._graph[id], self._loads[id]
            if load and load.mean_utilization is not None:
                if should_use_window and id not in self._estimates.throughput_limits:
                    estimate = get_pessimistic_estimate(estimate, vertex, load)
                active_subtasks = self._estimates.active_subtasks.get(id)
                self.capacity_models[id] = CapacityModel(vertex, estimate, active_subtasks)
        self.upper_bounds = {id: self._get_upper_bound(id) for id in self._graph}

    @cached_property
    def source_shares(self) -> RateByVertex:
        """Each source's usual share of the total arrival rate."""
        backlogs = self._state.metrics.backlogs
        rates = {id: backlogs[id].baseline_rate or rate for id, rate in self.arrival_rates.items()}
        total_rate = sum(rates.values())
        return {id: rates[id] / total_rate if total_rate else 1 / len(rates) for id in rates}

    @cached_property
    def input_ratios(self) -> RateByVertex:
        """The input of each vertex with a capacity model, per record at the sources."""
        backlogs = self._state.metrics.backlogs
        total_rate = sum(backlogs[id].baseline_rate for id in self.arrival_rates) or 1
        input_rates = self.get_input_rates(
            {id: share * total_rate for id, share in self.source_shares.items()}
        )
        return {
            id: input_rates[id] / total_rate for id in self.capacity_models if input_rates.get(id)
        }

    @cached_property
    def resource_model(self) -> ResourceModel | None:
        """None if the job reports nothing about its TaskManagers."""
        if self._estimates.resources.since is None:
            return None
        return ResourceModel(self._state, self.capacity_models, self.input_ratios)

    def get_input_rates(self, arrival_rates: RateByVertex) -> RateByVertex:
        selectivities = self._estimates.selectivities
        return propagate_rates(arrival_rates, self._graph, selectivities, self._loads)

    def size_job(self, arrival_rates: RateByVertex, utilization: float) -> SizingResult:
        """Vertices before and after a bottleneck are sized for the bottleneck's throughput."""
        input_rates = self.get_input_rates(arrival_rates)
        capacity_ratios = {
            id: self.get_max_rate(id) / input_rates[id]
            for id in self.capacity_models
            if input_rates.get(id)
        }
        bottlenecks = [
            (ratio, id) for id, ratio in capacity_ratios.items() if ratio * utilization < 1
        ]
        if not bottlenecks:
            parallelism = self.size_vertices(input_rates, utilization)
            shortfall = self.find_cpu_shortfall(parallelism, sum(arrival_rates.values()))
            return SizingResult(parallelism, shortfall)
        _, bottleneck_id = min(bottlenecks)
        shortfall = self._describe_shortfall(bottleneck_id, input_rates[bottleneck_id])
        throttle_ratios = dict.fromkeys(self._graph, 1.0)
        for id in reversed(self._graph):
            throttle_ratios[id] = min(throttle_ratios[id], capacity_ratios.get(id, 1))
            for sender_id in self._graph[id].inputs:
                throttle_ratios[sender_id] = min(throttle_ratios[sender_id], throttle_ratios[id])
        throttled_rates = {id: rate * throttle_ratios[id] for id, rate in arrival_rates.items()}
        parallelism = self.size_vertices(self.get_input_rates(throttled_rates), utilization)
        return SizingResult(parallelism, shortfall)

    def size_vertices(self, input_rates: RateByVertex, utilization: float) -> ParallelismByVertex:
        """Like `size_subtasks`, and with enough TaskManagers for the job's CPU time and heap."""
        parallelism = self.size_subtasks(input_rates, utilization)
        if self.resource_model is None:
            return parallelism
        total_rate = sum(input_rates.get(id, rate) for id, rate in self.arrival_rates.items())
        return self._add_task_managers(self.resource_model, parallelism, total_rate / utilization)

    def size_subtasks(self, input_rates: RateByVertex, utilization: float) -> ParallelismByVertex:
        """A vertex that `input_rates` omits keeps its parallelism."""
        parallelism = {
            id: self._size_vertex(id, input_rates[id], utilization)
            if id in input_rates
            else current_parallelism
            for id, current_parallelism in self.current_parallelism.items()
        }
        return align_forward_chains(self._graph, parallelism)

    def fill_slots(self, parallelism: ParallelismByVertex, slot_count: int) -> ParallelismByVertex:
        """Scale the groups to `slot_count`, with each vertex in every slot for an even load."""
        slots_by_group = get_slots_by_group(self._graph, parallelism)
        remaining_weight, remaining_count = sum(slots_by_group.values()), slot_count
        max_slots = get_slots_by_group(
            self._graph, {id: bound.value for id, bound in self.upper_bounds.items()}
        )
        # Groups that reach their bound come first, and leave their remaining slots to the others.
        for group in sorted(
            slots_by_group, key=lambda group: max_slots[group] / slots_by_group[group]
        ):
            weight = slots_by_group[group]
            slots_by_group[group] = max(
                1, min(remaining_count * weight // remaining_weight, max_slots[group])
            )
            remaining_weight -= weight
            remaining_count -= slots_by_group[group]
        filled_parallelism = {
            id: max(
                self._bounds[id].lower,
                min(slots_by_group[vertex.slot_sharing_group], self.upper_bounds[id].value),
            )
            if id in self.capacity_models
            else parallelism[id]
            for id, vertex in self._graph.items()
        }
        return align_forward_chains(self._graph, filled_parallelism)

    def get_thread_capacity(self, parallelism: ParallelismByVertex) -> float:
        """Return the total arrival rate at which the first subtask saturates, given enough CPU."""
        return min(
            (
                self.get_capacity(id, parallelism[id]) / ratio
                for id, ratio in self.input_ratios.items()
            ),
            default=math.inf,
        )

    def get_capacity(self, id: str, parallelism: int) -> float:
        """Return the input rate at which the busiest subtask of vertex `id` saturates."""
        is_at_bound = parallelism >= self.upper_bounds[id].value
        return self.get_max_rate(id) if is_at_bound else self.capacity_models[id](parallelism)

    def find_cpu_shortfall(self, parallelism: ParallelismByVertex, rate: float) -> Reason | None:
        model, budget = self.resource_model, self._slot_budget
        if model is None or (capacity := model.get_cpu_capacity(parallelism)) >= rate:
            return None
        limit = t"the TaskManagers' CPU limits capacity to {capacity:rate}"
        max_slot_count = count_slots(self._graph, self.fill_slots(parallelism, budget.value + 1))
        if max_slot_count > budget.value and budget.code is ReasonCode.LIMIT:
            return Reason(budget.code, t"{limit}, and {budget.cause}")
        return Reason(
            ReasonCode.CPU_BOUND, t"{limit}, and more subtasks would run on the same cores"
        )

    def get_max_rate(self, id: str) -> float:
        """Return the capacity of vertex `id` at its upper bound."""
        limit, upper_bound = self._get_active_throughput_limit(id), self.upper_bounds[id]
        if limit and upper_bound.code in (ReasonCode.CEILING, ReasonCode.SKEW):
            return limit.max_rate
        return self.capacity_models[id](upper_bound.value)

    def _add_task_managers(
        self, model: ResourceModel, parallelism: ParallelismByVertex, rate: float
    ) -> ParallelismByVertex:
        """Return `parallelism`, or a higher one whose CPU, cache and heap suffice for `rate`."""

        def get_capacity(candidate: ParallelismByVertex) -> float:
            capacity, slowdown = (
                model.get_cpu_capacity(candidate),
                model.get_cache_slowdown(candidate),
            )
            if slowdown > 1:
                return min(capacity, self.get_thread_capacity(candidate) / slowdown)
            return capacity

        def fill_task_managers(count: int) -> ParallelismByVertex:
            filled = self.fill_slots(parallelism, min(count * slots, max_slot_count))
            return {id: max(filled[id], parallelism[id]) for id in parallelism}

        def is_sufficient(candidate: ParallelismByVertex) -> bool:
            return model.can_hold_heap(candidate) and get_capacity(candidate) >= rate

        if is_sufficient(parallelism):
            return parallelism
        slots, max_slot_count = self._state.topology.resource_spec.slots, self._slot_budget.value
        min_count = math.ceil(count_slots(self._graph, parallelism) / slots)
        counts = range(min_count, max(min_count, math.ceil(max_slot_count / slots)) + 1)
        # Beyond what the bounds allow, more subtasks are not worth their slots.
        rate = min(rate, get_capacity(fill_task_managers(counts[-1])) / MIN_CPU_GAIN_FACTOR)
        if is_sufficient(parallelism):
            return parallelism
        index = bisect_left(
            counts, True, key=lambda count: is_sufficient(fill_task_managers(count))
        )
        return fill_task_managers(counts[min(index, len(counts) - 1)])

    def _size_vertex(self, id: str, input_rate: float, utilization: float) -> int:
        vertex, load, lower_bound = self._graph[id], self._loads[id], self._bounds[id].lower
        current_parallelism = vertex.parallelism
        if load is None or load.max_subtask_utilization is None:
            return current_parallelism
        upper_bound = max(lower_bound, self.upper_bounds[id].value)
        if not load.input_rate:
            # Busy time without records is due to timers or a blocked call, and needs its subtasks.
            busy_subtask_count = math.ceil(
                load.max_subtask_utilization
                * current_parallelism
                / min(utilization, NEIGHBOR_UTILIZATION)
                - 0.5
            )
            lower_bound = max(
                lower_bound, min(busy_subtask_count, current_parallelism, upper_bound)
            )
        if id not in self.capacity_models:
            return current_parallelism if input_rate else lower_bound
        model, required_rate = self.capacity_models[id], input_rate / utilization
        burst_seconds = self._estimates.capacities[id].max_burst_seconds
        lower_bound = max(
            lower_bound,
            min(math.ceil(burst_seconds / MAX_BURST_SECONDS), current_parallelism, upper_bound),
        )
        desired_parallelism = model.find_min_parallelism(required_rate, lower_bound, upper_bound)
        if (
            desired_parallelism < current_parallelism <= upper_bound
            and model(desired_parallelism) < required_rate
        ):
            return current_parallelism
        partition_count = None if vertex.inputs else vertex.partition_or_key_group_count
        if not partition_count or desired_parallelism == current_parallelism:
            return desired_parallelism
        if desired_parallelism < current_parallelism:
            upper_bound = min(upper_bound, current_parallelism)
        candidates = range(
            desired_parallelism,
            min(upper_bound, int(desired_parallelism * EVEN_PARTITIONS_MAX_FACTOR)) + 1,
        )
        return next(
            (divisor for divisor in candidates if partition_count % divisor == 0),
            desired_parallelism,
        )

    def _get_active_throughput_limit(self, id: str) -> ThroughputLimit | None:
        limit = self._estimates.throughput_limits.get(id)
        return limit if limit and self._state.time < limit.retry_at else None

    def _get_upper_bound(self, id: str) -> UpperBound:
        state, bound, current_parallelism = (
            self._state,
            self._bounds[id].upper,
            self.current_parallelism[id],
        )
        limit = self._get_active_throughput_limit(id)
        if limit and limit.parallelism <= bound.value:
            retry_seconds = limit.retry_at - state.time
            cause = t"{describe_throughput_limit(limit)}; retry in {retry_seconds:duration}"
            code = ReasonCode.SKEW if limit.is_skewed else ReasonCode.CEILING
            return UpperBound(limit.parallelism, code, cause)
        is_under_evaluation = (
            id in self._estimates.scale_up_evaluations and not state.changes.pending
        )
        if is_under_evaluation and current_parallelism < bound.value:
            cause = t"its last scale-up is still being evaluated"
            return UpperBound(current_parallelism, ReasonCode.TRIAL, cause)
        if model := self.capacity_models.get(id):
            max_useful_parallelism = model.get_max_useful_parallelism(
                current_parallelism, bound.value
            )
            if max_useful_parallelism < bound.value:
                share = model.get_max_subtask_share(max_useful_parallelism)
                cause = (
                    t"a hot key, partition or bucket keeps {share:.0%} of its work in one subtask"
                )
                return UpperBound(max_useful_parallelism, ReasonCode.SKEW, cause)
        return bound

    def _describe_shortfall(self, id: str, input_rate: float) -> Reason:
        bound = self.upper_bounds[id]
        return Reason(
            bound.code,
            t"{self._graph[id].name:vertex} cannot exceed parallelism {bound.value} for its input "
            t"rate of {input_rate:rate}: {bound.cause}",
        )


def describe_throughput_limit(limit: ThroughputLimit) -> Template:
    cause = (
        "one subtask receives most of its records (a hot key)"
        if limit.is_skewed
        else "check external I/O or lock contention"
    )
    return (
        t"throughput stayed at {limit.max_rate:rate} with parallelism "
        t"{limit.attempted_parallelism}; {cause}"
    )
