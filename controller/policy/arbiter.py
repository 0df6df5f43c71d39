"""The arbitrate stage: orders the proposals, and discards those that another supersedes."""

from msgspec.structs import replace

from controller.policy.model.proposal import ProposalKind, Selection
from schemas.reason_codes import ReasonCode

PRIORITY = (
    ProposalKind.ROLLBACK,
    ProposalKind.SCHEDULE,
    ProposalKind.FIXED_PLAN,
    ProposalKind.SHAPE_REVERT,
    ProposalKind.SCALE_DOWN_REVERT,
    ProposalKind.SCALE_UP_REVERT,
    ProposalKind.STRATEGY,
    # After the strategy, whose proposal is brought within the limits too.
    ProposalKind.LIMIT_ENFORCEMENT,
    ProposalKind.PLAN_RESOURCES,
    ProposalKind.IDLE_SUBTASK_RELEASE,
    ProposalKind.MEMORY_INCREASE,
    ProposalKind.HEAP_SCALE_UP,
    ProposalKind.CPU_INCREASE,
    ProposalKind.SHAPE,
    ProposalKind.MEMORY_DECREASE,
)
"""Highest first. A proposal is considered only if the limits reject all before it."""

SUPERSEDES = {
    ProposalKind.SCALE_DOWN_REVERT: (ProposalKind.SCALE_UP_REVERT, ProposalKind.STRATEGY),
    ProposalKind.SCALE_UP_REVERT: (ProposalKind.STRATEGY,),
    ProposalKind.LIMIT_ENFORCEMENT: (ProposalKind.PLAN_RESOURCES,),
}
"""These are discarded even if the limits reject the proposal that supersedes them."""

YIELDS_TO_MEMORY_INCREASE = (ProposalKind.STRATEGY, ProposalKind.IDLE_SUBTASK_RELEASE)
"""A shortage of memory distorts the utilization on which these are based."""

_CORRECTIONS = (
    ProposalKind.SCALE_DOWN_REVERT,
    ProposalKind.SCALE_UP_REVERT,
    ProposalKind.LIMIT_ENFORCEMENT,
)


def arbitrate(selection: Selection) -> Selection:
    if not selection.proposals:
        return selection
    proposals = {proposal.kind: proposal for proposal in selection.proposals}
    discarded_kinds = {
        superseded_kind for kind in proposals for superseded_kind in SUPERSEDES.get(kind, ())
    }
    # A scale-up rule that is about to fire would need the memory, unless a correction comes first.
    is_scale_up_imminent = selection.hold and selection.hold.code is ReasonCode.WATCHING
    if is_scale_up_imminent and proposals.keys().isdisjoint(_CORRECTIONS):
        discarded_kinds.add(ProposalKind.MEMORY_DECREASE)
    if memory_increase := proposals.get(ProposalKind.MEMORY_INCREASE):
        for kind in proposals.keys() & YIELDS_TO_MEMORY_INCREASE:
            proposals[kind] = replace(proposals[kind], yields_to=memory_increase)
    kinds = sorted(proposals.keys() - discarded_kinds, key=PRIORITY.index)
    return replace(selection, proposals=tuple(proposals[kind] for kind in kinds))
