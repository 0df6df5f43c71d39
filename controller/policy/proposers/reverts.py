"""Reverts a scale-up that gained no throughput, and a scale-down that lost some."""

from controller.policy.context import DecisionContext
from controller.policy.model.graph import align_forward_chains
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.parameters.scaling import NEIGHBOR_UTILIZATION
from controller.policy.sizing.sizer import describe_throughput_limit
from schemas.reason_codes import ReasonCode


def propose_scale_up_revert(context: DecisionContext) -> Proposal | None:
    state = context.state
    for limited_id, limit in state.estimates.throughput_limits.items():
        vertex = context.graph[limited_id]
        if state.time >= limit.retry_at or vertex.parallelism <= limit.parallelism:
            continue
        if context.missing_metrics_reason:
            return None
        sizer, current_parallelism, change = (
            context.sizer,
            context.current_parallelism,
            state.changes.latest,
        )
        # The other vertices release what the same scale-up gave them and they cannot use.
        previous_parallelism = change.previous.parallelism if change else current_parallelism
        min_parallelism = previous_parallelism | {limited_id: limit.parallelism}
        desired_parallelism = sizer.size_job(sizer.arrival_rates, NEIGHBOR_UTILIZATION).parallelism
        parallelism = align_forward_chains(
            context.graph,
            {
                id: min(current_parallelism[id], max(desired_parallelism[id], min_parallelism[id]))
                for id in current_parallelism
            },
        )
        if parallelism[limited_id] < vertex.parallelism:
            reason = Reason(
                ReasonCode.UNDO,
                t"the scale-up of {vertex.name:vertex} is reverted: "
                t"{describe_throughput_limit(limit)}",
            )
            return Proposal(ProposalKind.SCALE_UP_REVERT, (reason,), parallelism)
    return None


def propose_scale_down_revert(context: DecisionContext) -> Proposal | None:
    check = context.state.estimates.scale_down_check
    if not (check and check.has_failed(context.state.time)):
        return None
    if context.current_parallelism != check.target:
        return None
    id, rate = next(iter(check.low_rates.items()))
    reason = Reason(
        ReasonCode.THROUGHPUT_DROP,
        t"the throughput of {context.graph[id].name:vertex} fell from "
        t"{check.baseline_rates[id]:rate} to {rate:rate} after the scale-down, which is reverted",
    )
    return Proposal(ProposalKind.SCALE_DOWN_REVERT, (reason,), check.previous)
