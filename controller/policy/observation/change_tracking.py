"""Tracks each change from its command to the running job, and records those that fail."""

from msgspec.structs import replace

from controller.policy.model.changes import (
    TERMINAL_STATUSES,
    Change,
    ChangeState,
    FailedChange,
    RescaleTiming,
    ResolvedAllocation,
    is_outcome_of,
)
from controller.policy.model.estimates import ThroughputLimit
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.run import RunState
from controller.policy.parameters.observation import (
    BACKOFF_RESET_SECONDS,
    DOWNTIME_WEIGHT,
    LEAD_TIME_WEIGHT,
    MAX_CHANGE_MONITORING_SECONDS,
    MAX_RECORDED_FAILURES,
)


def record_failures(changes: ChangeState, failure_count: int, now: float) -> ChangeState:
    latest_change = changes.latest
    return replace(
        changes,
        latest=latest_change
        and replace(latest_change, failure_count=latest_change.failure_count + failure_count),
        failure_times=(changes.failure_times + (now,) * failure_count)[-MAX_RECORDED_FAILURES:],
    )


def count_attempts(previous_failure: FailedChange | ThroughputLimit | None, time: float) -> int:
    """Return the number of consecutive failed attempts, including the one at `time`."""
    if previous_failure and time - previous_failure.retry_at < BACKOFF_RESET_SECONDS:
        return previous_failure.attempt_count + 1
    return 1


def record_failed_change(
    changes: ChangeState,
    previous_allocation: ResolvedAllocation,
    change: Change,
    now: float,
    has_crashed: bool,
) -> ChangeState:
    """`previous_allocation` is the allocation that is known to work."""
    attempt_count = count_attempts(changes.failed_change, now)
    failed_change = FailedChange(
        now, previous_allocation, change.target, has_crashed, attempt_count, change.previous_options
    )
    return replace(changes, latest=None, failed_change=failed_change)


def record_observed(
    changes: ChangeState,
    allocation: ResolvedAllocation,
    previous_run: RunState,
    run: RunState,
    now: float,
    *,
    is_failover: bool,
) -> ChangeState:
    """Record that the job runs at `allocation`, after a restart or a change of allocation."""
    if change := changes.pending:
        if not change.is_applied_in(allocation):
            # Failures at the previous allocation are not due to the change.
            latest_change = (
                replace(change, failure_count=0) if allocation == change.previous else change
            )
            return replace(changes, current_allocation=allocation, latest=latest_change)
        return replace(
            changes,
            current_allocation=allocation,
            latest=replace(change, applied_at=now),
            changed_at=now,
            timing=_update_timing(changes.timing, change, previous_run, run, now),
            parallelism_before_failover=None,
        )
    if changes.current_allocation is None:
        return replace(changes, current_allocation=allocation)
    if allocation == changes.current_allocation:
        return replace(changes, external_restart_at=now)
    change = changes.latest
    if change and change.has_caused_failures(now) and allocation == change.previous:
        # The actuator has rolled it back.
        changes = record_failed_change(changes, change.previous, change, now, has_crashed=True)
    elif recovered_changes := _record_recovery(changes, allocation, now, is_failover):
        return recovered_changes
    changes = replace(
        changes,
        current_allocation=allocation,
        latest=None,
        changed_at=now,
        parallelism_before_failover=None,
    )
    failure = changes.failed_change
    if failure and now < failure.retry_at and allocation in (failure.target, failure.previous):
        # Not external: the change was applied late, or the actuator rolled it back.
        return changes if failure.has_crashed else replace(changes, failed_change=None)
    return replace(changes, external_change_at=now, external_restart_at=now)


def _record_recovery(
    changes: ChangeState, allocation: ResolvedAllocation, now: float, is_failover: bool
) -> ChangeState | None:
    """After a failover, Flink uses the remaining slots, and scales back up as slots return."""
    assert changes.current_allocation
    previous_parallelism, current_parallelism = (
        changes.current_allocation.parallelism,
        allocation.parallelism,
    )
    requested_parallelism = changes.parallelism_before_failover or previous_parallelism
    if any(
        current_parallelism[vertex_id] > requested_parallelism[vertex_id]
        for vertex_id in current_parallelism
    ):
        return None
    has_regained_slots = current_parallelism != previous_parallelism and all(
        current_parallelism[vertex_id] >= previous_parallelism[vertex_id]
        for vertex_id in current_parallelism
    )
    if not (is_failover or has_regained_slots):
        return None
    return replace(
        changes,
        current_allocation=allocation,
        external_restart_at=now,
        parallelism_before_failover=None
        if current_parallelism == requested_parallelism
        else requested_parallelism,
    )


def expire_pending_change(
    changes: ChangeState, run: RunState, inputs: DecisionInputs, timeout_seconds: float, now: float
) -> ChangeState:
    """Stop tracking a change that was dropped, has failed, has timed out or has proved stable."""
    if changes.failed_change and now - changes.failed_change.retry_at >= BACKOFF_RESET_SECONDS:
        changes = replace(changes, failed_change=None)
    change = changes.latest
    if change is None or inputs.pending_command:
        return changes
    outcome = inputs.outcome
    if outcome and not is_outcome_of(outcome, change.command_id, change.issued_at):
        # Only the latest outcome is kept, and a later command implies that this one has ended.
        if not (outcome.command and outcome.command.issued_at.timestamp() > change.issued_at):
            outcome = None
        elif outcome.kind != "dropped":
            # Failures from here on are due to that command.
            return replace(changes, latest=None)
    outcome_kind = outcome.kind if outcome else None
    if outcome and outcome_kind == "failed" and outcome.code == "restart_loop":
        return record_failed_change(changes, change.previous, change, now, has_crashed=True)
    if change.applied_at is not None:
        age_seconds = now - change.applied_at
        is_stable = (
            age_seconds > timeout_seconds
            and run.running_since
            and not change.has_caused_failures(now)
        )
        is_expired = is_stable or age_seconds > MAX_CHANGE_MONITORING_SECONDS
        return replace(changes, latest=None) if is_expired else changes
    has_timed_out = now - change.issued_at > timeout_seconds
    if outcome_kind == "dropped" and _should_retry_rollback(changes, timeout_seconds, now):
        return replace(changes, latest=replace(change, is_dropped=True))
    if outcome_kind == "dropped" or (
        has_timed_out and (change.origin == "rollback" or run.status in TERMINAL_STATUSES)
    ):
        return replace(changes, latest=None)
    if outcome_kind == "failed" or (has_timed_out and run.running_since is not None):
        assert changes.current_allocation
        has_crashed = run.running_since is None or (
            run.running_since != change.interrupted_run_start
            and changes.current_allocation == change.previous
            and outcome_kind == "failed"
        )
        previous_allocation = change.previous if has_crashed else changes.current_allocation
        return record_failed_change(changes, previous_allocation, change, now, has_crashed)
    return changes


def _should_retry_rollback(changes: ChangeState, timeout_seconds: float, now: float) -> bool:
    """A restarting job may report no allocation at the moment when the actuator rereads it."""
    change, failed_change = changes.latest, changes.failed_change
    return bool(
        change
        and failed_change
        and change.origin == "rollback"
        and change.target.parallelism == failed_change.previous.parallelism
        and now - failed_change.failed_at < timeout_seconds
    )


def _update_timing(
    timing: RescaleTiming, change: Change, previous_run: RunState, run: RunState, now: float
) -> RescaleTiming:
    running_since, stopped_at = run.running_since, previous_run.last_running_at
    if running_since is None or run.last_running_at is None or stopped_at is None:
        return timing
    if change.target.resource_spec != change.previous.resource_spec:
        return timing  # Replacing the TaskManagers takes longer than the rescales that follow.
    # The agent's clock may differ from the snapshots', so only durations are compared.
    total_seconds = max(0.0, now - change.issued_at - (run.last_running_at - running_since))
    downtime_seconds = min(max(0.0, running_since - stopped_at), total_seconds)
    lead_seconds = timing.lead_seconds
    # Only a scale-up waits for TaskManagers, and only then does the wait matter.
    if sum(change.target.parallelism.values()) > sum(change.previous.parallelism.values()):
        wait_seconds = total_seconds - downtime_seconds
        lead_seconds = max(
            wait_seconds, _update_average(lead_seconds or 0, wait_seconds, LEAD_TIME_WEIGHT)
        )
    if timing.is_measured:
        downtime_seconds = _update_average(
            timing.downtime_seconds, downtime_seconds, DOWNTIME_WEIGHT
        )
    return RescaleTiming(lead_seconds, downtime_seconds, timing.warmup_seconds, is_measured=True)


def _update_average(average: float, value: float, weight: float) -> float:
    return (1 - weight) * average + weight * value
