"""Detects a job that is outside its configured limits. The limit stage computes the change."""

from controller.policy.context import DecisionContext
from controller.policy.model.graph import align_forward_chains, count_slots
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.sizing.bounds import get_max_slots
from schemas.reason_codes import ReasonCode


def propose_limit_enforcement(context: DecisionContext) -> Proposal | None:
    reason = _check_resource_limits(context) or _check_parallelism_bounds(context)
    if reason is None:
        return None
    return Proposal(ProposalKind.LIMIT_ENFORCEMENT, (reason,), context.current_parallelism)


def _check_resource_limits(context: DecisionContext) -> Reason | None:
    policy, state = context.policy, context.state
    if not (policy.max_cpu or policy.max_memory):
        return None
    budget = get_max_slots(policy, state.billed_resource_spec, state.get_cost(), None)
    if count_slots(context.graph, context.current_parallelism) <= budget.value:
        return None
    return Reason(ReasonCode.LIMIT, t"the job exceeds its resource limits")


def _check_parallelism_bounds(context: DecisionContext) -> Reason | None:
    policy = context.policy
    has_bounds = (
        policy.operators or policy.configured_max_parallelism or policy.limits.min_parallelism > 1
    )
    # Other bounds include the current parallelism, unless a FORWARD chain has unequal vertices.
    if not has_bounds and not (
        (policy.max_cpu or policy.max_memory) and _has_unequal_chain(context)
    ):
        return None
    for id, vertex in context.graph.items():
        if context.bounds[id].clamp(vertex.parallelism) != vertex.parallelism:
            template = t"{vertex.name:vertex} is outside its parallelism bounds"
            return Reason(ReasonCode.LIMIT, template)
    return None


def _has_unequal_chain(context: DecisionContext) -> bool:
    current_parallelism = context.current_parallelism
    return align_forward_chains(context.graph, current_parallelism) != current_parallelism
