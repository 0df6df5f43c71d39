"""Reduces one proposal to the job's limits, and names the limit that binds."""

import heapq

from msgspec.structs import replace

from controller.policy.constraints.exemptions import Constraint, is_subject_to
from controller.policy.constraints.resources import (
    add_network_memory,
    check_cpu_gain,
    fit_network_memory,
    keep_heap_state,
)
from controller.policy.context import DecisionContext
from controller.policy.model.graph import (
    ParallelismByVertex,
    align_forward_chains,
    count_slots,
    get_slots_by_group,
)
from controller.policy.model.proposal import Hold, Proposal, ProposalKind, create_hold
from controller.policy.model.reason import Reason
from controller.policy.observation.capacity import CapacityModel
from controller.policy.sizing.bounds import UpperBound
from schemas.reason_codes import ReasonCode


def apply_limits(proposal: Proposal, context: DecisionContext) -> Proposal | Hold:
    """Return a hold if the limits leave nothing of `proposal`."""
    if not is_subject_to(proposal, Constraint.LIMITS):
        return proposal
    graph, current_parallelism = context.graph, context.current_parallelism
    requested_parallelism = align_forward_chains(graph, proposal.parallelism)
    parallelism = {
        id: context.bounds[id].clamp(requested_parallelism[id]) for id in requested_parallelism
    }
    limit = _find_binding_upper_bound(context, parallelism, requested_parallelism)
    if is_subject_to(proposal, Constraint.RESOURCES) and not proposal.is_resize:
        budget = context.get_slot_budget()
        reachable_parallelism = {id: min(parallelism[id], budget.value) for id in parallelism}
        resize = add_network_memory(replace(proposal, parallelism=reachable_parallelism), context)
        if resize.is_resize:
            proposal = resize
        elif result := (
            keep_heap_state(parallelism, context)
            or fit_network_memory(reachable_parallelism, context)
        ):
            parallelism, limit = result
    budget = context.get_slot_budget(proposal.resource_spec)
    if count_slots(graph, parallelism) > budget.value:
        parallelism = _fit_slot_budget(proposal, parallelism, budget.value, context)
        limit = _describe_budget(
            budget, _find_binding_upper_bound(context, parallelism, requested_parallelism)
        )
        if proposal.resource_spec and count_slots(graph, parallelism) > budget.value:
            return Hold(limit, proposal.reasons)
    if (
        any(parallelism[id] < current_parallelism[id] for id in current_parallelism)
        and is_subject_to(proposal, Constraint.SCALE_DOWN_BLOCKERS)
        and context.scale_down_blocker
    ):
        limit = context.scale_down_blocker
        parallelism = {id: max(parallelism[id], current_parallelism[id]) for id in parallelism}
        if count_slots(graph, parallelism) > budget.value:
            parallelism = current_parallelism
    if not proposal.is_resize:
        if is_subject_to(proposal, Constraint.RESOURCES) and (
            cpu_limit := check_cpu_gain(parallelism, context)
        ):
            return Hold(cpu_limit, proposal.reasons[:1])
        if parallelism == current_parallelism:
            return Hold(limit or _describe_lower_bound(context), proposal.reasons)
        if is_subject_to(proposal, Constraint.MIN_SAVING) and _is_scale_down_without_saving(
            parallelism, context
        ):
            template = t"a scale-down would release no TaskManager"
            return create_hold(ReasonCode.NO_SAVING, template, *proposal.reasons)
    binding_limits = (*proposal.binding_limits, limit) if limit else proposal.binding_limits
    return replace(proposal, parallelism=parallelism, binding_limits=binding_limits)


def clamp_to_limits(
    parallelism: ParallelismByVertex, context: DecisionContext
) -> ParallelismByVertex:
    """Return the parallelism that a plan gets if it requests `parallelism`."""
    result = apply_limits(Proposal(ProposalKind.SCHEDULE, (), parallelism), context)
    return result.parallelism if isinstance(result, Proposal) else context.current_parallelism


def _find_binding_upper_bound(
    context: DecisionContext,
    parallelism: ParallelismByVertex,
    requested_parallelism: ParallelismByVertex,
) -> Reason | None:
    for id, vertex_parallelism in parallelism.items():
        if (
            (bound := context.bounds[id].upper).value
            == vertex_parallelism
            < requested_parallelism[id]
        ):
            name = context.graph[id].name
            template = (
                t"{name:vertex} cannot exceed parallelism {vertex_parallelism}: {bound.cause}"
            )
            return Reason(bound.code, template)
    return None


def _describe_budget(budget: UpperBound, vertex_limit: Reason | None) -> Reason:
    template = budget.cause
    if budget.code is ReasonCode.NO_SLOTS:
        template += t"; add TaskManagers"
    if vertex_limit:
        template += t"; {vertex_limit.template}"
    return Reason(budget.code, template)


def _describe_lower_bound(context: DecisionContext) -> Reason:
    failed_change = context.state.changes.failed_change
    if failed_change and failed_change.is_active(context.now):
        return Reason(ReasonCode.SETBACK, t"the last scale-down failed, and is in backoff")
    return Reason(ReasonCode.LIMIT, t"the job is at its minimum parallelism")


def _is_scale_down_without_saving(
    parallelism: ParallelismByVertex, context: DecisionContext
) -> bool:
    state, current_parallelism = context.state, context.current_parallelism
    return (
        all(parallelism[id] <= current_parallelism[id] for id in current_parallelism)
        and state.get_cost(parallelism).task_manager_count == state.get_cost().task_manager_count
    )


def _fit_slot_budget(
    proposal: Proposal,
    desired_parallelism: ParallelismByVertex,
    max_slots: int,
    context: DecisionContext,
) -> ParallelismByVertex:
    graph, current_parallelism = context.graph, context.current_parallelism
    min_parallelism = {
        id: min(desired_parallelism[id], current_parallelism[id]) for id in desired_parallelism
    }
    if count_slots(graph, min_parallelism) > max_slots:
        min_parallelism = {id: context.bounds[id].lower for id in desired_parallelism}
    slots_by_group = _distribute_slots(
        get_slots_by_group(graph, min_parallelism),
        get_slots_by_group(graph, desired_parallelism),
        max_slots,
    )
    group_slots = {id: slots_by_group[vertex.slot_sharing_group] for id, vertex in graph.items()}
    parallelism = {id: min(desired_parallelism[id], group_slots[id]) for id in graph}
    if proposal.origin == "strategy":
        for id, estimate in context.state.estimates.capacities.items():
            if parallelism[id] < desired_parallelism[id]:
                # Subtasks that do not reduce the busiest one's load are not worth a slot.
                model = CapacityModel(graph[id], estimate)
                effective_parallelism = model.get_effective_parallelism(parallelism[id])
                parallelism[id] = max(
                    effective_parallelism, min(min_parallelism[id], parallelism[id])
                )
    # A FORWARD chain may span groups, and then the one with the fewest slots limits it.
    negated_chain_slots = align_forward_chains(graph, {id: -group_slots[id] for id in graph})
    aligned_parallelism = align_forward_chains(graph, parallelism)
    return {
        id: min(aligned_parallelism[id], -negated_chain_slots[id]) for id in aligned_parallelism
    }


def _distribute_slots(
    initial_slots: dict[str | None, int], desired_slots: dict[str | None, int], max_slots: int
) -> dict[str | None, int]:
    """Give each slot to the group furthest below `desired_slots`, which is the bottleneck."""
    slots_by_group, groups = dict(initial_slots), list(desired_slots)
    queue = [
        (initial_slots[group] / desired_slots[group], index) for index, group in enumerate(groups)
    ]
    heapq.heapify(queue)
    for _ in range(max_slots - sum(initial_slots.values())):
        _, index = queue[0]
        group = groups[index]
        slots_by_group[group] += 1
        heapq.heapreplace(queue, (slots_by_group[group] / desired_slots[group], index))
    return slots_by_group
