"""Derives a job's `RunState` from a snapshot."""

from controller.policy.model.run import RunState
from controller.policy.parameters.observation import (
    MAX_CLOCK_SKEW_SECONDS,
    START_TIME_TOLERANCE_SECONDS,
)
from schemas.messages.snapshot import Snapshot


def update_run_state(
    snapshot: Snapshot, time: float, previous_run: RunState, is_rescaled: bool
) -> RunState:
    reported_start = snapshot.running_since
    if (
        snapshot.status != "RUNNING"
        or not snapshot.operators
        or (previous_run.reports_start_time and not reported_start)
    ):
        return RunState(
            snapshot.status, None, previous_run.last_running_at, previous_run.reports_start_time
        )
    start_time = reported_start.timestamp() if reported_start else None
    if start_time is not None and start_time >= time + MAX_CLOCK_SKEW_SECONDS:
        start_time = None
    running_since = time if start_time is None else start_time
    if (
        previous_run.running_since is not None
        and not is_rescaled
        and (
            not start_time
            or abs(start_time - previous_run.running_since) < START_TIME_TOLERANCE_SECONDS
        )
    ):
        running_since = previous_run.running_since
    return RunState(snapshot.status, running_since, time, bool(reported_start))
