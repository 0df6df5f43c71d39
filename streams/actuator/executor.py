"""Executes one command. Each phase is saved to Redis first, so that any actuator can resume it."""

import asyncio
from typing import Literal, NamedTuple

import structlog

from controller.commands.allocations import get_current_allocation, has_allocation
from controller.state.connection import StoreError
from controller.state.control_state import read_control_state, read_control_states
from controller.state.lease import LeaseUnavailableError
from controller.state.pending_commands import (
    acquire_job_lease,
    complete_command,
    read_pending_command,
    update_pending_command,
)
from controller.state.records import FLEET, PendingCommand, UnsupportedFormatError, build_event
from controller.targets.base import (
    RequestRejectedError,
    RequestSupersededError,
    ResumableTarget,
    StateNotRestoredError,
    Target,
    TargetError,
    UnschedulableError,
)
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import ROLLBACK_CODES, ReasonCode
from schemas.units import MINUTE, format_duration
from streams.actuator.failures import FailureTracker
from streams.actuator.state_loss import report_state_loss
from streams.actuator.validation import is_partial_scale_up, validate_command
from streams.runtime import instrumentation
from streams.runtime.context import Runtime

_POLL_INTERVAL_SECONDS = 0.5
_FAILURE_CHECK_INTERVAL_SECONDS = 2.0
_ROLLBACK_TIMEOUT_SECONDS = 5 * MINUTE

log = structlog.get_logger()


class Outcome(NamedTuple):
    kind: Literal["applied", "failed", "dropped"]
    code: str
    reason: str
    allocation: JobAllocation | None = None
    """The job's resulting allocation, if it is known."""


_NO_TARGET_OUTCOME = Outcome(
    "dropped", ReasonCode.NO_TARGET, "no cluster is configured for this job; add it under `flink`"
)


async def execute_command(runtime: Runtime, job: str, command_id: str) -> bool:
    """Return once `command_id` is no longer pending: True if this call completed it."""

    async def read_matching_command() -> PendingCommand | None:
        pending = await read_pending_command(runtime.store, job)
        return pending if pending and pending.command.id == command_id else None

    was_pending = False
    while True:
        try:
            if not await read_matching_command():
                if not was_pending:
                    instrumentation.COMMANDS.labels("ignored").inc()
                return False
            was_pending = True
            async with acquire_job_lease(runtime.store, job) as lease_token:
                # The previous lease holder may have advanced the command since it was read.
                if pending := await read_matching_command():
                    await CommandExecutor(runtime, lease_token, pending).run()
                    return True
        except UnsupportedFormatError:
            return False  # The job's status reports this error.
        except StoreError, LeaseUnavailableError:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)


class CommandExecutor:
    """A state machine over `PendingCommand.phase`. Only the final step returns an outcome."""

    def __init__(self, runtime: Runtime, lease_token: str, pending: PendingCommand) -> None:
        self._runtime, self._store, self._lease_token = runtime, runtime.store, lease_token
        self._pending, self._command, self._job = pending, pending.command, pending.command.job
        self._timeout_seconds = runtime.settings.defaults.change_timeout
        self._failure_tracker = FailureTracker(self._store, self._command)
        self._next_failure_check_time = 0.0

    async def run(self) -> None:
        target = self._runtime.get_target(self._job)
        await self._refresh_timeout()
        if not target:
            return await self._record_outcome(_NO_TARGET_OUTCOME)
        if self._pending.change_state and isinstance(target, ResumableTarget):
            target.load_change_state(self._job, self._pending.change_state)
        while (outcome := await self._run_step(target)) is None:
            await self._save_change_state(target)
        return await self._record_outcome(outcome)

    async def _refresh_timeout(self) -> None:
        """An edit of `change_timeout` also applies to a change that is in progress."""
        control_state = await read_control_state(self._store, self._job)
        policy, _ = control_state.resolve_policy(self._runtime.settings)
        self._timeout_seconds = policy.change_timeout

    async def _record_outcome(self, outcome: Outcome) -> None:
        kind, code, reason, allocation = outcome
        now = self._store.get_datetime()
        event = build_event(
            self._job, now, kind, code, reason, command=self._command, size=allocation
        )
        has_changed = kind != "dropped" and allocation and allocation != self._pending.before
        previous_allocation = self._pending.before if has_changed else None
        await complete_command(
            self._store, self._lease_token, event, previous_allocation, self._runtime.settings.fleet
        )
        instrumentation.COMMANDS.labels(kind).inc()
        write_log = log.info if kind == "applied" else log.warning
        write_log(
            f"change {kind}: {reason}", job=self._job, code=str(code), command=self._command.id
        )

    async def _run_step(self, target: Target) -> Outcome | None:
        step = {
            "issued": self._request_allocation,
            "requesting": self._request_allocation,
            "requested": self._confirm_allocation,
            "undoing": self._roll_back_allocation,
        }[self._pending.phase]
        try:
            return await step(target)
        except StoreError, LeaseUnavailableError:
            raise
        except RequestSupersededError as error:
            return Outcome("failed", ReasonCode.SUPERSEDED, f"{error}; rollback skipped")
        except StateNotRestoredError as error:
            return await self._handle_state_loss(error)
        except Exception as error:
            if not isinstance(error, TargetError):
                log.exception("unexpected error while executing a command", job=self._job)
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            return await self._handle_step_error(error)

    async def _handle_state_loss(self, error: StateNotRestoredError) -> Outcome | None:
        """The rollback restores the state explicitly. It is attempted once."""
        await report_state_loss(self._store, self._job, error)
        if self._pending.failure and self._pending.failure[0] == ReasonCode.NOT_RESTORED:
            return self._build_failure("the rollback failed to restore it; restore it manually")
        earlier_reason = f"{self._pending.failure[1]}; " if self._pending.failure else ""
        await self._start_rollback(ReasonCode.NOT_RESTORED, f"{earlier_reason}{error}")
        return None

    async def _handle_step_error(self, error: Exception) -> Outcome | None:
        """Each phase is retried until the request is rejected or the phase times out."""
        phase, is_rejected = self._pending.phase, isinstance(error, RequestRejectedError)
        if phase == "issued":
            if is_rejected or self._store.get_datetime() > self._command.expires_at:
                return Outcome("dropped", ReasonCode.UNREACHABLE, f"cannot read the job: {error}")
        elif is_rejected or self._has_timed_out():
            if phase == "undoing":
                return self._build_failure(f"rollback failed, so check the job: {error}")
            code = ReasonCode.REFUSED if is_rejected else ReasonCode.TIMEOUT
            await self._start_rollback(code, str(error))
        return None

    async def _request_allocation(self, target: Target) -> Outcome | None:
        command, is_resumed = self._command, self._pending.phase == "requesting"
        snapshot = await target.read_snapshot(self._job, metrics=False)
        if is_resumed and snapshot and not has_allocation(snapshot, command.expected_allocation):
            # An earlier attempt took effect before its actuator could save the phase.
            await self._enter_phase("requested")
            return None
        job_control, fleet_control = await read_control_states(self._store, [self._job, FLEET])
        settings, now = self._runtime.settings, self._store.get_datetime()
        allocation = get_current_allocation(snapshot, command.target) if snapshot else None
        blocker = validate_command(
            command, snapshot, job_control, fleet_control.pause, settings, now
        )
        # The upgrade may be this command's own. If it is not, the target rejects the request.
        if blocker and not (is_resumed and blocker.code == ReasonCode.UPGRADING):
            if not is_resumed:
                return Outcome("dropped", blocker.code, blocker.reason, allocation)
            await self._start_rollback(blocker.code, blocker.reason)
            return None
        assert snapshot
        self._failure_tracker.record_snapshot(snapshot)
        if not is_resumed:
            revision = max(job_control.revision, fleet_control.revision)
            await self._enter_phase("requesting", revision, before=allocation)
        try:
            if command.code in ROLLBACK_CODES:
                await target.roll_back_allocation(self._job, command.target)
            else:
                await target.apply_allocation(self._job, command.target)
        except UnschedulableError as error:
            return Outcome("failed", ReasonCode.UNSCHEDULABLE, str(error), self._pending.before)
        except RequestRejectedError as error:
            if is_resumed:
                raise
            return Outcome("failed", ReasonCode.REFUSED, str(error), self._pending.before)
        latency_seconds = self._store.get_timestamp() - command.issued_at.timestamp()
        instrumentation.COMMAND_LATENCY.observe(latency_seconds)
        await self._enter_phase("requested")
        return None

    async def _confirm_allocation(self, target: Target) -> Outcome | None:
        command = self._command
        if await target.advance_change(self._job, command.target):
            return Outcome("applied", command.code, command.reason, command.target)
        await self._save_change_state(target)
        await self._refresh_timeout()
        if self._has_timed_out():
            await self._start_rollback(
                ReasonCode.TIMEOUT,
                "the job did not run at the target allocation within `change_timeout` "
                f"({format_duration(self._timeout_seconds)})",
            )
        elif await self._detect_restart_loop(target):
            failure_count = self._failure_tracker.failure_count
            reason = f"the job has failed {failure_count} times since the change"
            await self._start_rollback(ReasonCode.RESTART_LOOP, reason)
        else:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return None

    async def _detect_restart_loop(self, target: Target) -> bool:
        now = self._store.get_timestamp()
        if now < self._next_failure_check_time:
            return False
        self._next_failure_check_time = now + _FAILURE_CHECK_INTERVAL_SECONDS
        if snapshot := await target.read_snapshot(self._job, metrics=False):
            self._failure_tracker.record_snapshot(snapshot)
        return await self._failure_tracker.detect_restart_loop()

    async def _roll_back_allocation(self, target: Target) -> Outcome:
        previous, requested = self._pending.before, self._command.target
        assert previous and self._pending.failure
        failure_code, _ = self._pending.failure
        snapshot = await target.read_snapshot(self._job, metrics=False)
        if snapshot is None:
            return self._build_failure("the job no longer exists")
        if snapshot.parallelism.keys() != previous.parallelism.keys() and snapshot.operators:
            return self._build_failure("rollback skipped: a different job graph was deployed")
        needs_restart = failure_code in (ReasonCode.RESTART_LOOP, ReasonCode.NOT_RESTORED)
        if not needs_restart and is_partial_scale_up(snapshot, previous, requested):
            return await self._pin_partial_scale_up(target, snapshot)
        if (
            failure_code == ReasonCode.REFUSED
            and snapshot.running_since is not None
            and not requested.resources
            and snapshot.parallelism not in (previous.parallelism, requested.parallelism)
        ):
            return self._build_failure("rollback skipped: the job was rescaled externally")
        await target.roll_back_allocation(self._job, previous)
        while not await target.advance_change(self._job, previous):
            await self._save_change_state(target)
            if self._has_timed_out():
                return self._build_failure(
                    f"rollback timed out after {format_duration(_ROLLBACK_TIMEOUT_SECONDS)} "
                    "and remains requested, so check the job"
                )
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return self._build_failure("rolled back to the previous allocation", previous)

    async def _pin_partial_scale_up(self, target: Target, snapshot: Snapshot) -> Outcome:
        """The original request would restart the job whenever another slot became available."""
        requested = self._command.target
        actual = requested.model_copy(update={"parallelism": snapshot.parallelism})
        await target.apply_allocation(self._job, actual)
        reason = (
            "the cluster had too few slots for the full scale-up, so parallelism stays at "
            f"{max(actual.parallelism.values())} instead of "
            f"{max(requested.parallelism.values())}; add TaskManagers"
        )
        return Outcome("failed", ReasonCode.NO_SLOTS, reason, actual)

    def _build_failure(
        self, rollback_result: str, allocation: JobAllocation | None = None
    ) -> Outcome:
        assert self._pending.failure
        code, reason = self._pending.failure
        return Outcome("failed", code, f"{reason}; {rollback_result}", allocation)

    def _has_timed_out(self) -> bool:
        is_rolling_back = self._pending.phase == "undoing"
        timeout_seconds = _ROLLBACK_TIMEOUT_SECONDS if is_rolling_back else self._timeout_seconds
        return self._store.get_timestamp() - self._pending.since.timestamp() > timeout_seconds

    async def _start_rollback(self, code: str, reason: str) -> None:
        await self._enter_phase("undoing", failure=(code, reason))

    async def _save_change_state(self, target: Target) -> None:
        if isinstance(target, ResumableTarget):
            change_state = target.dump_change_state(self._job)
            if change_state != self._pending.change_state:
                await self._update_pending_command(change_state=change_state)

    async def _enter_phase(self, phase: str, revision: int | None = None, **fields: object) -> None:
        since = self._store.get_datetime()
        await self._update_pending_command(revision, phase=phase, since=since, **fields)

    async def _update_pending_command(self, revision: int | None = None, **fields: object) -> None:
        pending = self._pending.model_copy(update=fields)
        await update_pending_command(self._store, self._lease_token, pending, revision)
        self._pending = pending
