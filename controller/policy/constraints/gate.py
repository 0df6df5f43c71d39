"""The gate stage: determines whether a change may be issued now, or is only recommended."""

from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from controller.policy.constraints.exemptions import Constraint, is_subject_to
from controller.policy.constraints.safety import check_safety
from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Proposal, Selection
from controller.policy.model.reason import Reason
from schemas.config.calendar import WEEKDAYS
from schemas.config.policy import QuietHours
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode


class GateResult(NamedTuple):
    proposal: Proposal
    blocker: Reason | Blocker | None


def gate(selection: Selection, context: DecisionContext) -> GateResult | None:
    """Return the first alternative that may be issued, or else the last one with its blocker."""
    result = None
    for proposal in selection.proposals:
        result = GateResult(proposal, _find_blocker(proposal, context))
        if result.blocker is None:
            break
    return result


def get_allocation(proposal: Proposal, context: DecisionContext) -> JobAllocation:
    resource_spec = proposal.resource_spec
    return JobAllocation(
        parallelism=proposal.parallelism,
        resources=context.state.get_reported_resources(resource_spec) if resource_spec else None,
        options=proposal.options,
    )


def requires_restart(proposal: Proposal, context: DecisionContext) -> bool:
    """Return whether the job is redeployed, as opposed to rescaled in place."""
    control = context.snapshot.control if context.snapshot else None
    return proposal.is_resize or bool(control and control.rescale == "restart")


def _find_blocker(proposal: Proposal, context: DecisionContext) -> Reason | Blocker | None:
    snapshot, policy = context.snapshot, context.policy
    allocation = get_allocation(proposal, context)
    return (
        (check_safety(snapshot, policy, allocation, proposal.origin) if snapshot else None)
        or context.inputs.external_blocker
        or _check_mode(context)
        or _check_quiet_hours(proposal, context)
        or _check_cooldown(proposal, context)
    )


def _check_mode(context: DecisionContext) -> Reason | None:
    if context.policy.mode != "monitor":
        return None
    return Reason(
        ReasonCode.MONITOR, t"the job's mode is monitor; set it to autopilot to apply this"
    )


def _check_quiet_hours(proposal: Proposal, context: DecisionContext) -> Reason | None:
    if not is_subject_to(proposal, Constraint.QUIET_HOURS):
        return None
    for quiet_hours in context.policy.quiet_hours:
        if _is_within_quiet_hours(quiet_hours, context.now):
            template = t"quiet hours last until {quiet_hours.end:%H:%M} {quiet_hours.timezone}"
            return Reason(ReasonCode.QUIET_HOURS, template)
    return None


def _is_within_quiet_hours(quiet_hours: QuietHours, now: float) -> bool:
    local_time = datetime.fromtimestamp(now, ZoneInfo(quiet_hours.timezone))
    is_after_start, is_before_end = (
        local_time.time() >= quiet_hours.start,
        local_time.time() < quiet_hours.end,
    )
    if quiet_hours.start < quiet_hours.end:
        is_within_time_range = is_after_start and is_before_end
    else:
        is_within_time_range = is_after_start or is_before_end
    start_day = local_time if is_after_start else local_time - timedelta(days=1)
    return is_within_time_range and WEEKDAYS[start_day.weekday()] in quiet_hours.days


def _check_cooldown(proposal: Proposal, context: DecisionContext) -> Reason | None:
    if not is_subject_to(proposal, Constraint.COOLDOWN):
        return None
    changes, policy = context.state.changes, context.policy
    intervals = [("cooldown", changes.changed_at, policy.limits.cooldown)]
    if requires_restart(proposal, context):
        intervals.append(("restart_interval", changes.redeployed_at, policy.restart_interval))
    for key, started_at, duration_seconds in intervals:
        remaining_seconds = 0 if started_at is None else started_at + duration_seconds - context.now
        if remaining_seconds > 0:
            template = t"{key} ({duration_seconds:duration}) ends in {remaining_seconds:duration}"
            return Reason(ReasonCode.COOLDOWN, template)
    return None
