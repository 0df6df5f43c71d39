"""Findings about job failures and checkpoint failures."""

from collections.abc import Iterator

from controller.policy.diagnosis.findings import FindingCode, build_finding
from controller.policy.diagnosis.flink_options import DEBLOAT_OPTION, can_enable_debloating
from controller.policy.model.changes import TERMINAL_STATUSES
from controller.policy.model.job_state import JobState
from controller.policy.parameters.observation import RESTART_LOOP_FAILURE_COUNT
from schemas.api.diagnosis import Finding
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import ReasonCode
from schemas.units import MINUTE

FAILURE_WINDOW_SECONDS = 30 * MINUTE
_EXCEPTION_HISTORY_FIX = "Find the cause under Exceptions in Flink's web UI."


def diagnose_failures(state: JobState, snapshot: Snapshot) -> Iterator[Finding]:
    failure_count = sum(
        state.time - failed_at < FAILURE_WINDOW_SECONDS
        for failed_at in state.metrics.jvm.failure_times
    )
    if failure_count >= RESTART_LOOP_FAILURE_COUNT:
        yield build_finding(
            "critical",
            ReasonCode.RESTART_LOOP,
            summary="The job is in a restart loop",
            evidence=t"The job failed at least {failure_count} times in "
            t"{FAILURE_WINDOW_SECONDS:duration}.",
            fix=_EXCEPTION_HISTORY_FIX,
        )
    elif state.run.running_since is None:
        yield build_finding(
            "critical",
            ReasonCode.NOT_RUNNING,
            summary="The job is not running",
            evidence=f"The job status is {snapshot.status}, and not all tasks are running.",
            fix=_get_not_running_fix(snapshot.status),
        )


def _get_not_running_fix(status: str) -> str:
    # In the following states, Flink's exception history is empty.
    if status == "CREATED":
        return (
            "The job is waiting for slots. If this persists, add TaskManagers, or check why they "
            "do not start."
        )
    if status in ("RUNNING", "INITIALIZING"):
        return "The tasks are starting or restoring state. If this persists, check Flink's logs."
    if status in TERMINAL_STATUSES:
        return "Submit the job again if it should run."
    return _EXCEPTION_HISTORY_FIX


def diagnose_checkpoints(snapshot: Snapshot) -> Iterator[Finding]:
    if not (health := snapshot.checkpoint_health):
        return
    fix = (
        "Find the cause under Checkpoints in Flink's web UI. For a timeout, reduce any "
        "backpressure, check the checkpoint storage, or raise `execution.checkpointing.timeout`."
    )
    if can_enable_debloating(snapshot):
        fix += (
            f" `{DEBLOAT_OPTION}: true` on the TaskManagers shortens checkpoints under "
            "backpressure."
        )
    duration_seconds = (health.duration_ms or 0) / 1000
    timeout_seconds = (health.timeout_ms or 0) / 1000
    if failure_count := health.failures_in_a_row:
        yield build_finding(
            "critical" if failure_count > 1 else "warning",
            FindingCode.CHECKPOINTS,
            summary="Checkpoints are failing",
            evidence=f"Consecutive failed checkpoints: {failure_count}.",
            fix=fix,
        )
    elif timeout_seconds and duration_seconds > timeout_seconds / 2:
        yield build_finding(
            "warning",
            FindingCode.CHECKPOINTS,
            summary="Checkpoints are close to their timeout",
            evidence=t"The latest checkpoint took {duration_seconds:duration}, and the timeout is "
            t"{timeout_seconds:duration}.",
            fix=fix,
        )
