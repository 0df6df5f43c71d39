"""Derives a source's lag in seconds from its `pendingRecords` gauge."""

from controller.policy.model.lag import ArrivalCounts, ResidualBacklog
from controller.policy.model.window import VertexLoad
from controller.policy.parameters.observation import (
    MAX_ARRIVAL_COUNT_SAMPLES,
    MAX_RESIDUAL_OCCUPANCY,
    MAX_RESIDUAL_RECORDS,
    MAX_VALIDATION_ERROR_RATIO,
    MIN_VALIDATION_BACKLOG_SECONDS,
    RESIDUAL_TOLERANCE_RATIO,
)


def update_residual(
    residual_backlog: ResidualBacklog | None,
    pending_count: float,
    load: VertexLoad | None,
    time: float,
) -> ResidualBacklog | None:
    if not 0 < pending_count <= MAX_RESIDUAL_RECORDS:
        return None
    if load is None:
        return residual_backlog
    if (load.max_occupancy or 0) > MAX_RESIDUAL_OCCUPANCY:
        return None
    tolerance_records = RESIDUAL_TOLERANCE_RATIO * pending_count + 1
    if residual_backlog and abs(pending_count - residual_backlog.record_count) <= tolerance_records:
        return residual_backlog
    return ResidualBacklog(time, pending_count)


def matches_downtime(backlog_growth: float, expected_growth: float, arrival_rate: float) -> bool:
    """Whether the gauge grew as expected across a restart that was long enough to validate it."""
    if expected_growth <= arrival_rate * MIN_VALIDATION_BACKLOG_SECONDS:
        return False
    return abs(backlog_growth / expected_growth - 1) <= MAX_VALIDATION_ERROR_RATIO


def update_arrival_counts(
    arrival_counts: ArrivalCounts, time: float, arrived_count: float, backlog_count: float
) -> ArrivalCounts:
    """`backlog_count` is the number of arrivals since the oldest pending record."""
    updated_counts = [(count_time, count + arrived_count) for count_time, count in arrival_counts]
    updated_counts.append((time, 0.0))
    while len(updated_counts) > 2 and updated_counts[1][1] >= backlog_count:
        del updated_counts[0]
    if len(updated_counts) > MAX_ARRIVAL_COUNT_SAMPLES:
        del updated_counts[1:-1:2]
    return tuple(updated_counts)


def interpolate_lag(
    arrival_counts: ArrivalCounts, backlog_count: float, load: VertexLoad | None
) -> float | None:
    """Return the seconds in which the latest `backlog_count` records arrived."""
    (first_time, first_count), now = arrival_counts[0], arrival_counts[-1][0]
    if first_count >= backlog_count:
        second_time, second_count = arrival_counts[1]
        fraction = (first_count - backlog_count) / (first_count - second_count)
        return now - first_time - (second_time - first_time) * fraction
    if load is None:
        return None
    # Part of the backlog is older than the first count: assume the arrival rate measured since.
    rate = first_count / (now - first_time) if first_count else load.input_rate
    return now - first_time + ((backlog_count - first_count) / rate if rate else 0)
