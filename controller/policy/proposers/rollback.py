"""Restores the previous allocation of a job that fails after a change."""

from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.model.changes import TERMINAL_STATUSES, Change, FailedChange
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.parameters.scaling import ROLLBACK_RETRY_SECONDS
from controller.policy.rules.memory import is_oom_after_memory_increase
from schemas.reason_codes import ReasonCode


def propose_rollback(context: DecisionContext) -> Proposal | None:
    state = context.state
    change, failed_change = state.changes.latest, state.changes.failed_change
    if change is None or state.run.status in TERMINAL_STATUSES:
        return None
    if is_oom_after_memory_increase(state):
        return None
    is_retry_due = change.is_dropped and context.now - change.issued_at >= ROLLBACK_RETRY_SECONDS
    if is_retry_due and failed_change:
        cause = t"the job failed after its change, and the actuator dropped the first rollback"
        return _build_rollback(failed_change, cause)
    failure = None if change.origin == "rollback" else _find_failure(change, context)
    return None if failure is None else _build_rollback(change, failure)


def _find_failure(change: Change, context: DecisionContext) -> Template | None:
    if change.has_caused_failures(context.now):
        return t"the job has failed {change.failure_count} times since its change"
    run, time, timeout_seconds = (
        context.state.run,
        context.state.time,
        context.policy.change_timeout,
    )
    downtime_seconds = time - (run.last_running_at or time) if run.running_since is None else 0
    if change.applied_at is None:
        has_failed = downtime_seconds != 0 and context.now - change.issued_at > timeout_seconds
    else:
        has_failed = downtime_seconds > timeout_seconds / 2
    if not has_failed:
        return None
    return t"the job has not run for {downtime_seconds:duration} after its change"


def _build_rollback(change: Change | FailedChange, cause: Template) -> Proposal:
    previous_allocation = change.previous
    was_resized = previous_allocation.resource_spec != change.target.resource_spec
    reason = Reason(
        ReasonCode.ROLLBACK,
        t"{cause}; rollback to the previous allocation, with no retry of the failed one for a day",
    )
    resource_spec = previous_allocation.resource_spec if was_resized else None
    return Proposal(
        ProposalKind.ROLLBACK,
        (reason,),
        previous_allocation.parallelism,
        resource_spec,
        change.previous_options,
    )
