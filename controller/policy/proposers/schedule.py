"""Follows the active plan: each trigger changes the job once."""

from typing import NamedTuple

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.changes import TERMINAL_STATUSES, is_outcome_of
from controller.policy.model.proposal import Hold, Proposal, ProposalKind, create_hold
from controller.policy.model.reason import Reason
from controller.policy.model.strategy_state import ScheduleState
from controller.policy.parameters.scaling import (
    MAX_SCHEDULE_RETRY_SECONDS,
    MIN_SCHEDULE_RETRY_SECONDS,
)
from controller.policy.sizing.plan_resolution import resolve_plan
from controller.policy.sizing.resource_changes import format_flink_options
from controller.policy.sizing.triggers import Trigger, get_active_trigger, iterate_upcoming_triggers
from schemas.errors import InputError
from schemas.reason_codes import ReasonCode


class ScheduleResult(NamedTuple):
    schedule: ScheduleState
    hold: Hold
    """Reported if no proposal remains."""
    proposals: tuple[Proposal, ...] = ()


def propose_scheduled_change(plan_name: str, context: DecisionContext) -> ScheduleResult:
    schedule = _update_progress(_get_schedule_state(plan_name, context), context)
    if schedule.is_complete:
        return _evaluate_between_triggers(plan_name, schedule, context)
    if hold := _check_can_issue(schedule, context):
        return ScheduleResult(schedule, hold)
    proposal = _build_period_proposal(plan_name, schedule, context)
    if isinstance(proposal, Hold):
        return ScheduleResult(schedule, proposal)
    topology = context.state.topology
    if proposal.is_resize and not topology.is_resizable:
        options = format_flink_options(topology.resource_spec, proposal)
        template = t"this cluster cannot apply the period's resources and options ({options})"
        reasons = (*proposal.reasons, Reason(ReasonCode.CANNOT_RESIZE, template))
        proposal = Proposal(proposal.kind, reasons, proposal.parallelism)
    if proposal.parallelism == context.current_parallelism and not proposal.is_resize:
        return _evaluate_between_triggers(plan_name, replace(schedule, is_complete=True), context)
    fallback_result = _evaluate_between_triggers(plan_name, schedule, context)
    return fallback_result._replace(proposals=(proposal, *fallback_result.proposals))


def _get_schedule_state(plan_name: str, context: DecisionContext) -> ScheduleState:
    """Return the stored state, or a new one if a trigger has passed or the plan has changed."""
    policy, previous_schedule, now = (
        context.policy,
        context.state.strategy_state.schedule,
        context.now,
    )
    plan = policy.plans[plan_name]
    applied_at = policy.plan_applied_at.timestamp() if policy.plan_applied_at else None
    # A deployment may restore the allocation in the job's own configuration.
    deployed_at = context.state.topology.deployed_at
    plan_key = f"{plan_name} {plan.fingerprint} {applied_at} {deployed_at:.3f}"
    is_same_plan = previous_schedule is not None and previous_schedule.plan_key == plan_key
    if (
        previous_schedule
        and is_same_plan
        and (previous_schedule.next_trigger_at is None or now < previous_schedule.next_trigger_at)
    ):
        return previous_schedule
    trigger = get_active_trigger(plan, now)
    next_trigger = next(iterate_upcoming_triggers(plan, now), None)
    active_since = now
    if trigger and is_same_plan:
        active_since = trigger.time
    elif trigger and applied_at and not previous_schedule:
        # The agent may have crashed before it saved the first state.
        active_since = max(trigger.time, applied_at, deployed_at)
    return ScheduleState(
        plan_key,
        trigger.period_index if trigger else None,
        active_since,
        observed_at=now,
        next_trigger_at=next_trigger.time if next_trigger else None,
        description=_describe_schedule(plan_name, trigger, next_trigger, context),
        is_complete=trigger is None,
        applied_options=_update_progress(previous_schedule, context).applied_options
        if previous_schedule
        else {},
    )


def _describe_schedule(
    plan_name: str, trigger: Trigger | None, next_trigger: Trigger | None, context: DecisionContext
) -> str:
    plan = context.policy.plans[plan_name]
    period = (
        f"the period {plan.periods[trigger.period_index].description}" if trigger else "no period"
    )
    if next_trigger is None:
        return f"plan {plan_name}: {period} is active, and is the last"
    next_start = f"{next_trigger.local_time:%a %d %b %H:%M} {plan.timezone}"
    return f"plan {plan_name}: {period} is active, and the next starts {next_start}"


def _update_progress(schedule: ScheduleState, context: DecisionContext) -> ScheduleState:
    """No change is pending in this phase, so an issued command has ended."""
    if schedule.is_complete:
        return schedule
    outcome, failed_change = context.inputs.outcome, context.state.changes.failed_change
    if schedule.issued_at is not None:
        was_dropped = (
            outcome
            and outcome.kind == "dropped"
            and is_outcome_of(outcome, schedule.command_id, schedule.issued_at)
        )
        if not was_dropped:
            has_failed = failed_change and failed_change.failed_at >= schedule.issued_at
            options = schedule.applied_options | ({} if has_failed else schedule.pending_options)
            return replace(schedule, is_complete=True, applied_options=options)
    command = outcome.command if outcome and outcome.kind == "applied" else None
    has_manual_change = (
        command
        and command.origin == "manual"
        and command.issued_at.timestamp() > schedule.active_since
    )
    if has_manual_change or _has_external_change(schedule, context):
        return replace(schedule, is_complete=True, is_overridden=True)
    return schedule


def _has_external_change(schedule: ScheduleState, context: DecisionContext) -> bool:
    return (context.state.changes.external_change_at or 0) > schedule.observed_at


def _check_can_issue(schedule: ScheduleState, context: DecisionContext) -> Hold | None:
    state, outcome = context.state, context.inputs.outcome
    is_stopped = state.run.status in TERMINAL_STATUSES or (
        context.snapshot and state.run.running_since is None
    )
    if is_stopped or state.changes.current_allocation is None:
        template = t"{schedule.description}; waiting for the job to run"
        return create_hold(ReasonCode.NOT_RUNNING, template)
    if schedule.issued_at is None or outcome is None:
        return None
    backoff_seconds = min(
        MIN_SCHEDULE_RETRY_SECONDS * 2 ** min(schedule.attempt_count - 1, 10),
        MAX_SCHEDULE_RETRY_SECONDS,
    )
    remaining_seconds = schedule.issued_at + backoff_seconds - context.now
    if remaining_seconds <= 0:
        return None
    return create_hold(
        ReasonCode.RETRYING,
        t"{schedule.description}; its command was dropped ({outcome.reason}); retry in "
        t"{remaining_seconds:duration}",
    )


def _build_period_proposal(
    plan_name: str, schedule: ScheduleState, context: DecisionContext
) -> Proposal | Hold:
    assert schedule.period_index is not None
    plan, topology = context.policy.plans[plan_name], context.state.topology
    period = plan.periods[schedule.period_index]
    reason = Reason(
        ReasonCode.SCHEDULE,
        t"the period {period.description} {plan.timezone} of plan {plan_name} is active",
    )
    try:
        resolved_plan = resolve_plan(period, context.state)
    except InputError as error:
        return create_hold(ReasonCode.BAD_PLAN, t"{error}", reason)
    known_options = schedule.applied_options | topology.options
    has_new_options = any(
        known_options.get(key) != value for key, value in resolved_plan.options.items()
    )
    is_resized = resolved_plan.resource_spec != topology.resource_spec
    return Proposal(
        ProposalKind.SCHEDULE if context.policy.mode == "scheduled" else ProposalKind.FIXED_PLAN,
        (reason,),
        resolved_plan.parallelism,
        resolved_plan.resource_spec if is_resized else None,
        resolved_plan.options if has_new_options or is_resized else {},
    )


def _evaluate_between_triggers(
    plan_name: str, schedule: ScheduleState, context: DecisionContext
) -> ScheduleResult:
    state, description = context.state, schedule.description
    if context.snapshot and state.run.running_since is None:
        template = t"the job is {state.run.status}; {description}"
        return ScheduleResult(schedule, create_hold(ReasonCode.NOT_RUNNING, template))
    if schedule.is_overridden or _has_external_change(schedule, context):
        template = t"{description}; until then a manual or external change overrides the plan"
        return ScheduleResult(schedule, create_hold(ReasonCode.SCHEDULED, template))
    result = ScheduleResult(schedule, create_hold(ReasonCode.SCHEDULED, t"{description}"))
    if not context.snapshot or state.topology.is_resizable or schedule.period_index is None:
        return result
    if not context.policy.plans[plan_name].periods[schedule.period_index].requires_redeployment:
        return result
    proposal = _build_period_proposal(plan_name, schedule, context)
    if isinstance(proposal, Hold) or not proposal.is_resize:
        return result
    resources_proposal = replace(
        proposal, kind=ProposalKind.PLAN_RESOURCES, parallelism=context.current_parallelism
    )
    return result._replace(proposals=(resources_proposal,))
