"""Which constraints apply to each kind of proposal. The safety checks apply to all."""

from enum import Flag, auto

from controller.policy.model.proposal import Proposal, ProposalKind


class Constraint(Flag):
    LIMITS = auto()
    """Parallelism bounds, resource limits and free slots."""
    QUIET_HOURS = auto()
    COOLDOWN = auto()
    SCALE_DOWN_BLOCKERS = auto()
    MIN_SAVING = auto()
    """A scale-down must release a TaskManager."""
    GC_PRESSURE = auto()
    """A scale-up waits while GC may be the cause of the utilization."""
    RESOURCES = auto()
    """The TaskManagers' CPU, heap and network memory."""
    CPU_FIT = auto()
    """If the change restarts the job anyway, CPU is adjusted to its measured use."""
    PLAN_TRIGGER = auto()
    """A trigger is retried until it is applied, except while it would overload the job."""


_USER_DEFINED = Constraint.LIMITS | Constraint.QUIET_HOURS
_AUTOMATIC = _USER_DEFINED | Constraint.COOLDOWN | Constraint.SCALE_DOWN_BLOCKERS
_LOAD_DRIVEN = (
    _AUTOMATIC
    | Constraint.MIN_SAVING
    | Constraint.GC_PRESSURE
    | Constraint.RESOURCES
    | Constraint.CPU_FIT
)
# These proposals are sized within the limits already.
_RESIZE = Constraint.QUIET_HOURS | Constraint.COOLDOWN
_MEMORY = _RESIZE | Constraint.CPU_FIT

CONSTRAINTS_BY_KIND = {
    # An allocation that has run must stay reachable, whatever the limits have become.
    ProposalKind.ROLLBACK: Constraint(0),
    ProposalKind.MANUAL: Constraint.LIMITS,
    ProposalKind.SCHEDULE: _USER_DEFINED | Constraint.PLAN_TRIGGER,
    ProposalKind.FIXED_PLAN: _USER_DEFINED | Constraint.PLAN_TRIGGER,
    ProposalKind.PLAN_RESOURCES: Constraint.QUIET_HOURS,
    ProposalKind.SCALE_DOWN_REVERT: Constraint.LIMITS,
    # Unlike the other reverts, it restores no throughput, so it waits for quiet hours to end.
    ProposalKind.SCALE_UP_REVERT: _USER_DEFINED,
    ProposalKind.STRATEGY: _LOAD_DRIVEN,
    ProposalKind.LIMIT_ENFORCEMENT: _AUTOMATIC,
    ProposalKind.IDLE_SUBTASK_RELEASE: _LOAD_DRIVEN,
    ProposalKind.HEAP_SCALE_UP: _AUTOMATIC | Constraint.RESOURCES,
    ProposalKind.SHAPE: _RESIZE,
    ProposalKind.SHAPE_REVERT: Constraint(0),
    ProposalKind.CPU_INCREASE: _RESIZE,
    ProposalKind.MEMORY_INCREASE: _MEMORY,
    ProposalKind.MEMORY_DECREASE: _MEMORY,
    ProposalKind.MEMORY_AND_RESCALE: _AUTOMATIC | Constraint.CPU_FIT,
}


def is_subject_to(proposal: Proposal, constraint: Constraint) -> bool:
    return constraint in CONSTRAINTS_BY_KIND[proposal.kind]
