"""The invariants, checked against the recording alone.

Each check yields one result per case: None, or a description of the violation.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from benchmarks.faults.jobs import COOLDOWN_SECONDS, JOBS, MONITORED, PAUSED
from benchmarks.faults.recording import Recording, RescaleRequest
from schemas.messages.command import Command

MAX_SNAPSHOT_AGE_SECONDS = 60
MAX_RESUME_SECONDS = 60

type CheckResults = Iterator[str | None]


def check_applied_once(recording: Recording) -> CheckResults:
    """Each request is the first for its job's latest command, or its rollback after a failure."""
    failed_ids = {
        event.command.id for event in recording.events if event.command and event.kind == "failed"
    }
    apply_counts, rollback_counts = Counter[str](), Counter[str]()
    for request, command in _match_commands(recording):
        if command and request.parallelism == command.target.parallelism:
            apply_counts[command.id] += 1
            is_first = apply_counts[command.id] == 1
            yield _check_request(is_first, request, f"repeats command {command.id}")
        elif command and command.id in failed_ids:
            rollback_counts[command.id] += 1
            is_first = rollback_counts[command.id] == 1
            yield _check_request(is_first, request, f"repeats the rollback of {command.id}")
        else:
            yield _check_request(False, request, "does not match the job's latest command")


def check_cooldowns(recording: Recording) -> CheckResults:
    last_change_times: dict[str, float] = {}
    for request, command in _match_commands(recording):
        if command and request.parallelism == command.target.parallelism:
            if command.origin == "strategy" and request.job in last_change_times:
                elapsed_seconds = request.time - last_change_times[request.job]
                violation = f"was sent {elapsed_seconds:.0f} s after the previous change"
                yield _check_request(elapsed_seconds >= COOLDOWN_SECONDS, request, violation)
            last_change_times[request.job] = request.time


def check_limits(recording: Recording) -> CheckResults:
    for request in recording.requests:
        parallelism, max_parallelism = (
            max(request.parallelism.values()),
            JOBS[request.job].max_parallelism,
        )
        violation = f"has parallelism {parallelism} (max_parallelism={max_parallelism})"
        yield _check_request(parallelism <= max_parallelism, request, violation)


def check_snapshot_freshness(recording: Recording) -> CheckResults:
    for command in recording.commands.values():
        if command.origin == "strategy":
            issued_at = command.issued_at.timestamp()
            has_fresh_snapshot = any(
                snapshot.job == command.job
                and snapshot.produced_at < issued_at
                and abs(issued_at - snapshot.snapshot_time) <= MAX_SNAPSHOT_AGE_SECONDS
                for snapshot in recording.snapshots
            )
            violation = f"{format_time(issued_at)} {command.job} had no fresh snapshot"
            yield None if has_fresh_snapshot else violation


def check_setting_durability(recording: Recording) -> CheckResults:
    """A read returns the last confirmed value, or a later value whose write was not confirmed."""
    confirmed_at: dict[str, float] = {}
    allowed_values: dict[str, set[str]] = {}
    for access in recording.setting_accesses:
        setting = access.setting
        if access.type == "confirmed":
            confirmed_at[setting], allowed_values[setting] = access.time, {access.value}
        elif setting not in confirmed_at:
            continue
        elif access.type == "sent":
            allowed_values[setting].add(access.value)
        elif not any(
            # The response to a write just before the data loss may arrive just after it.
            confirmed_at[setting] < loss.start + 1 and loss.start < access.time
            for loss in recording.data_losses
        ):
            expected = " or ".join(sorted(allowed_values[setting]))
            violation = f"{format_time(access.time)} {setting} is {access.value}, not {expected}"
            yield None if access.value in allowed_values[setting] else violation


def check_record_counts(recording: Recording) -> CheckResults:
    for job in JOBS:
        expected, actual = recording.input_counts.get(job), recording.output_counts.get(job, {})
        counts_text = f"{sum(actual.values())} of {sum((expected or {}).values())}"
        yield None if actual == expected else f"{job} counted {counts_text} records"


def check_decisions_resume(recording: Recording) -> CheckResults:
    for fault_round in recording.rounds:
        prefix = f"{format_time(fault_round.started_at)} after {'; '.join(fault_round.faults)}"
        if (resume_seconds := fault_round.resume_seconds) is None:
            yield f"{prefix}: {fault_round.failure_reason or 'the run ended'}"
        else:
            yield (
                None
                if resume_seconds <= MAX_RESUME_SECONDS
                else f"{prefix}: took {resume_seconds:.0f} s"
            )


def check_disabled_jobs_unchanged(recording: Recording) -> CheckResults:
    for request in recording.requests:
        is_enabled = request.job not in (PAUSED.name, MONITORED.name)
        yield _check_request(is_enabled, request, "changes a paused or monitored job")


def check_pause_after_data_loss(recording: Recording) -> CheckResults:
    for loss in recording.data_losses:
        jobs = {
            command.job
            for command in recording.commands.values()
            if loss.start + 1 < command.issued_at.timestamp() < loss.end
        }
        violation = f"{format_time(loss.start)} commands were issued for {', '.join(sorted(jobs))}"
        yield violation if jobs else None


def check_stall_detection(recording: Recording) -> CheckResults:
    for probe in recording.probes:
        violation = f"{probe.worker} was {probe.fault}, but passed its health check"
        yield violation if probe.failed_after_seconds is None else None


INVARIANTS: dict[str, tuple[Callable[[Recording], CheckResults], str]] = {
    "No change is applied twice": (check_applied_once, "requests"),
    "No change occurs within a cooldown": (check_cooldowns, "strategy changes"),
    "No change exceeds a limit": (check_limits, "requests"),
    "No change is based on stale metrics": (check_snapshot_freshness, "strategy commands"),
    "No confirmed plan or setting is lost": (check_setting_durability, "reads"),
    "Each key's record count is correct": (check_record_counts, "jobs"),
    f"Decisions resume within {MAX_RESUME_SECONDS} s": (check_decisions_resume, "rounds"),
    "No paused or monitored job is changed": (check_disabled_jobs_unchanged, "requests"),
    "No command follows a data loss until `resume`": (check_pause_after_data_loss, "data losses"),
    "A worker that stops consuming fails `/healthz`": (check_stall_detection, "stalls"),
}
"""Each invariant's check and the unit of its cases, by description."""


def format_time(timestamp: float) -> str:
    return time.strftime("%X", time.localtime(timestamp))


def _match_commands(recording: Recording) -> Iterator[tuple[RescaleRequest, Command | None]]:
    """Yield each request in time order, with the latest earlier command for its job."""
    commands = sorted(
        recording.commands.values(), key=lambda command: command.issued_at, reverse=True
    )
    for request in sorted(recording.requests, key=lambda request: request.time):
        earlier_commands = (
            command
            for command in commands
            if command.job == request.job and command.issued_at.timestamp() < request.time
        )
        yield request, next(earlier_commands, None)


def _check_request(is_valid: bool, request: RescaleRequest, violation: str) -> str | None:
    if is_valid:
        return None
    return f"{format_time(request.time)} a request for {request.job} {violation}"
