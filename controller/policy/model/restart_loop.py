"""Whether a change caused the failures after it. The core and the actuator share this rule."""

from collections.abc import Sequence

from controller.policy.parameters.observation import (
    FAILURE_BASELINE_SECONDS,
    MIN_FAILURE_RATE_INCREASE_FACTOR,
    MIN_INCIDENT_SPAN_SECONDS,
    RESTART_LOOP_FAILURE_COUNT,
)


def estimate_failure_rate(failure_times: Sequence[float], time: float) -> float:
    """Return the failures per second before `time`. `failure_times` is in ascending order."""
    recent_times = [
        failed_at
        for failed_at in failure_times
        if 0 <= time - failed_at <= FAILURE_BASELINE_SECONDS
    ]
    if not recent_times:
        return 0.0
    is_incident = len(recent_times) < RESTART_LOOP_FAILURE_COUNT
    min_span_seconds = MIN_INCIDENT_SPAN_SECONDS if is_incident else 1
    return len(recent_times) / max(time - recent_times[0], min_span_seconds)


def is_caused_by_change(failure_count: int, elapsed_seconds: float, baseline_rate: float) -> bool:
    """`baseline_rate` is in failures per second before the change; the others count from it."""
    return (
        failure_count >= RESTART_LOOP_FAILURE_COUNT
        and failure_count > MIN_FAILURE_RATE_INCREASE_FACTOR * baseline_rate * elapsed_seconds
    )
