"""The limit stage: keeps the proposal of the highest priority that the limits do not reject.

What depends on the limited parallelism also happens here: deferrals, the combination with a memory
increase, the CPU fit, and completing a plan's trigger that the limits make unreachable.
"""

from msgspec.structs import replace

from controller.policy.constraints.cpu import fit_cpu
from controller.policy.constraints.deferrals import check_gc_pressure, check_late_trigger
from controller.policy.constraints.exemptions import Constraint, is_subject_to
from controller.policy.constraints.limiter import apply_limits
from controller.policy.context import DecisionContext
from controller.policy.model.messages import render_message
from controller.policy.model.proposal import Hold, Proposal, ProposalKind, Selection, create_hold
from controller.policy.model.reason import Reason
from schemas.reason_codes import ReasonCode

_PERMANENT_LIMIT_CODES = (ReasonCode.LIMIT, ReasonCode.PARTITIONS, ReasonCode.NON_PARALLEL)


def limit(selection: Selection, context: DecisionContext) -> Selection:
    """The proposals of the result are alternatives for the gate, in order of preference."""
    if not selection.proposals:
        return selection
    for proposal in selection.proposals:
        result = apply_limits(proposal, context)
        if isinstance(result, Proposal):
            return _select_alternatives(result, selection, context)
        if not is_subject_to(proposal, Constraint.PLAN_TRIGGER):
            # Releasing idle subtasks is opportunistic, so its rejection is not reported.
            if proposal.kind is not ProposalKind.IDLE_SUBTASK_RELEASE:
                selection = replace(selection, hold=result)
        elif result.code in _PERMANENT_LIMIT_CODES and context.inputs.cu_quota is None:
            selection = _complete_trigger(selection, result.reason)
        else:
            return replace(selection, proposals=(), hold=result)
    return replace(selection, proposals=())


def _select_alternatives(
    proposal: Proposal, selection: Selection, context: DecisionContext
) -> Selection:
    schedule, preferred_proposal = selection.strategy_state.schedule, proposal.yields_to
    if schedule and is_subject_to(proposal, Constraint.PLAN_TRIGGER):
        deferral = check_late_trigger(proposal, context, schedule.observed_at)
    else:
        deferral = check_gc_pressure(proposal, context)
    if deferral:
        selection = replace(selection, hold=Hold(deferral, proposal.reasons))
        alternatives = [preferred_proposal] if preferred_proposal else []
    elif preferred_proposal:
        alternatives = [
            preferred_proposal,
            proposal,
            _combine_proposals(preferred_proposal, proposal, context),
        ]
    else:
        alternatives = [proposal]
    return replace(
        selection, proposals=tuple(fit_cpu(alternative, context) for alternative in alternatives)
    )


def _combine_proposals(
    memory_increase: Proposal, rescale: Proposal, context: DecisionContext
) -> Proposal:
    """Return what to recommend if the gate blocks both."""
    combined_proposal = replace(
        memory_increase,
        kind=ProposalKind.MEMORY_AND_RESCALE,
        reasons=memory_increase.reasons + rescale.reasons,
        parallelism=rescale.parallelism,
        binding_limits=memory_increase.binding_limits + rescale.binding_limits,
    )
    result = apply_limits(combined_proposal, context)
    return result if isinstance(result, Proposal) else memory_increase


def _complete_trigger(selection: Selection, limit_reason: Reason) -> Selection:
    """The job is as close to the period's allocation as its limits will ever allow."""
    schedule, hold = selection.strategy_state.schedule, selection.hold
    assert schedule and hold
    description = f"{schedule.description}; {render_message(limit_reason.template)}"
    schedule = replace(schedule, is_complete=True, description=description)
    return replace(
        selection,
        strategy_state=replace(selection.strategy_state, schedule=schedule),
        hold=create_hold(hold.code, t"{hold.reason.template}; {limit_reason.template}"),
    )
