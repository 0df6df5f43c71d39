"""The values that the stages of a decision pass to each other."""

from enum import Enum, auto
from string.templatelib import Template

from msgspec import Struct

from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.reason import Reason
from controller.policy.model.strategy_state import StrategyState
from schemas.cost import ResourceSpec
from schemas.messages.decision import Origin
from schemas.reason_codes import ReasonCode


class ProposalKind(Enum):
    """Determines a proposal's priority, and the constraints that apply to it."""

    ROLLBACK = auto()
    MANUAL = auto()
    SCHEDULE = auto()
    FIXED_PLAN = auto()
    PLAN_RESOURCES = auto()
    """The part of a plan's period that the cluster cannot apply, and so is only recommended."""
    SCALE_DOWN_REVERT = auto()
    SCALE_UP_REVERT = auto()
    STRATEGY = auto()
    LIMIT_ENFORCEMENT = auto()
    IDLE_SUBTASK_RELEASE = auto()
    HEAP_SCALE_UP = auto()
    SHAPE = auto()
    SHAPE_REVERT = auto()
    CPU_INCREASE = auto()
    MEMORY_INCREASE = auto()
    MEMORY_DECREASE = auto()
    MEMORY_AND_RESCALE = auto()


_ORIGINS: dict[ProposalKind, Origin] = {
    ProposalKind.ROLLBACK: "rollback",
    ProposalKind.SCALE_DOWN_REVERT: "rollback",
    ProposalKind.SCALE_UP_REVERT: "rollback",
    ProposalKind.SHAPE_REVERT: "rollback",
    ProposalKind.SCHEDULE: "schedule",
    ProposalKind.PLAN_RESOURCES: "schedule",
    ProposalKind.MANUAL: "manual",
    # A user saved it for the next deployment, so it does not depend on the job's mode.
    ProposalKind.FIXED_PLAN: "manual",
}


class Proposal(Struct, frozen=True):
    kind: ProposalKind
    reasons: tuple[Reason, ...]
    """The first gives the decision its code."""
    parallelism: ParallelismByVertex
    resource_spec: ResourceSpec | None = None
    """None keeps CPU, memory and slots."""
    options: dict[str, str] = {}
    binding_limits: tuple[Reason, ...] = ()
    """The limits that reduced it."""
    yields_to: Proposal | None = None
    """Set by the arbiter: a proposal to issue instead, if that one passes the gate."""

    @property
    def code(self) -> ReasonCode:
        return self.reasons[0].code

    @property
    def origin(self) -> Origin:
        return _ORIGINS.get(self.kind, "strategy")

    @property
    def is_resize(self) -> bool:
        return bool(self.resource_spec or self.options)


class Hold(Struct, frozen=True):
    reason: Reason
    causes: tuple[Reason, ...] = ()
    """What calls for the change that `reason` prevents."""

    @property
    def code(self) -> ReasonCode:
        return self.reason.code


class Selection(Struct, frozen=True):
    """The output of the propose stage, which arbitrate and limit each narrow."""

    strategy_state: StrategyState
    proposals: tuple[Proposal, ...] = ()
    hold: Hold | None = None
    """Reported if no proposal remains."""
    memory_hold: Hold | None = None
    """A memory rule has fired, and no increase is possible."""


def create_hold(code: ReasonCode, template: Template, *causes: Reason) -> Hold:
    return Hold(Reason(code, template), causes)
