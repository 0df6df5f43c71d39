"""Defers a scale-up under GC pressure, and a late scheduled scale-down that would overload."""

from controller.policy.constraints.exemptions import Constraint, is_subject_to
from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Proposal
from controller.policy.model.reason import Reason
from controller.policy.parameters.memory import GC_WAIT_TIMEOUT_SECONDS
from controller.policy.rules.catch_up import check_lag_blocks_scale_down
from controller.policy.rules.memory import can_increase_memory
from schemas.reason_codes import ReasonCode


def check_gc_pressure(proposal: Proposal, context: DecisionContext) -> Reason | None:
    """GC time counts as busy time, so under GC pressure a scale-up is the last resort."""
    state, current_parallelism = context.state, context.current_parallelism
    usage, rule = state.metrics.jvm.usage, context.policy.scale_up.gc
    if not (usage.high_gc_since and is_subject_to(proposal, Constraint.GC_PRESSURE)):
        return None
    if all(proposal.parallelism[id] <= current_parallelism[id] for id in current_parallelism):
        return None
    remaining_seconds = (
        min(usage.high_gc_since.values()) + rule.duration - state.time if rule else 0
    )
    if 0 < remaining_seconds <= GC_WAIT_TIMEOUT_SECONDS and can_increase_memory(context):
        conclusion = "memory is increased if that continues"
    elif state.lag_seconds is not None and not check_lag_blocks_scale_down(context):
        conclusion = "the job's lag is low, so it needs memory rather than parallelism"
    else:
        return None
    return Reason(
        ReasonCode.MEMORY_PRESSURE,
        t"a TaskManager spends {usage.max_gc_ratio or 0:.0%} of its time on GC; {conclusion}",
    )


def check_late_trigger(
    proposal: Proposal, context: DecisionContext, trigger_observed_at: float
) -> Reason | None:
    """A period that was blocked at its trigger waits while its capacity is below the load."""
    if context.snapshot is None or context.now <= trigger_observed_at:
        return None
    sizer = context.sizer
    if not sizer.arrival_rates:
        return None
    for id, input_rate in sizer.get_input_rates(sizer.arrival_rates).items():
        parallelism, model = proposal.parallelism[id], sizer.capacity_models.get(id)
        if model is None or parallelism >= context.current_parallelism[id]:
            continue
        if input_rate > (capacity := model(parallelism)):
            return Reason(
                ReasonCode.OVERLOAD,
                t"that deferred scale-down would overload {context.graph[id].name:vertex}: input "
                t"rate {input_rate:rate}, capacity {capacity:rate} at parallelism {parallelism}",
            )
    return None
