"""A job's health from its stored status, for both the API and Prometheus."""

import math
from typing import Literal, NamedTuple

from controller.state.records import JobStatus, UnsupportedFormatError
from schemas.reason_codes import ReasonCode
from schemas.units import MINUTE

HealthStatus = Literal["held", "silent", "down", "late", "unknown", "healthy"]

MIN_SNAPSHOT_TIMEOUT_SECONDS = 1.5 * MINUTE
SNAPSHOT_TIMEOUT_INTERVALS = 3


class JobHealth(NamedTuple):
    value: HealthStatus
    reason: str | None = None
    """The cause, if `value` is `unknown`."""


def get_snapshot_timeout(interval_seconds: float) -> float:
    """Return the age in seconds beyond which a snapshot is stale."""
    return max(MIN_SNAPSHOT_TIMEOUT_SECONDS, SNAPSHOT_TIMEOUT_INTERVALS * interval_seconds)


def is_stale(status: JobStatus, now: float, interval_seconds: float) -> bool:
    """Whether the snapshot of `status` is too old to describe the job at `now`."""
    if not status.read_at or status.decision.code == ReasonCode.SILENT:
        return True
    return now - status.read_at.timestamp() > get_snapshot_timeout(interval_seconds)


def assess_health(
    status: JobStatus | UnsupportedFormatError | None,
    now: float,
    interval_seconds: float,
    max_delay_seconds: float = math.inf,
) -> JobHealth:
    """`max_delay_seconds` applies only to a 0.1.0 status, which has no `lag_status`."""
    if isinstance(status, UnsupportedFormatError) or (
        status and status.decision.code == ReasonCode.UNREADABLE
    ):
        return JobHealth("held")
    if not status or is_stale(status, now, interval_seconds):
        return JobHealth("silent")
    if status.invalid_policy:
        return JobHealth("held")
    if status.flink_status not in (None, "RUNNING"):
        return JobHealth("down")
    match status.lag_status:
        case "on_time":
            return JobHealth("healthy")
        case "late":
            return JobHealth("late")
        case "unknown":
            return JobHealth("unknown", status.unknown_reason)
    if (status.delay or 0) > max_delay_seconds:
        return JobHealth("late")
    return JobHealth("unknown", "the status was written by release 0.1.0; upgrade the job's agent")
