"""Detects input that arrives in periodic batches, with almost no records in between."""

from controller.policy.model.lag import BatchCycle, BatchCycles
from controller.policy.parameters.observation import (
    BATCH_DELAY_BUDGET_RATIO,
    BATCH_PERIOD_TOLERANCE_FACTOR,
    MAX_BATCH_DUTY_RATIO,
    MAX_BATCH_GAP_RATE_RATIO,
    MAX_BATCH_PERIOD_SECONDS,
)

# Two complete cycles, whose lengths are compared, and the current one.
_CYCLE_COUNT = 3


def update_cycles(
    cycles: BatchCycles,
    start_time: float,
    end_time: float,
    rate: float,
    *,
    is_saturated: bool,
    is_measured: bool,
) -> BatchCycles:
    """`rate` is the arrival rate in the interval if `is_measured`, or else the throughput."""
    cycle = cycles[-1] if cycles else BatchCycle(start_time)
    is_rate_low = rate <= cycle.peak_rate * MAX_BATCH_GAP_RATE_RATIO
    is_gap = is_rate_low and not is_saturated
    is_rate_spike = rate * MAX_BATCH_GAP_RATE_RATIO > cycle.peak_rate
    if (cycle.batch_end is not None and not is_gap) or is_rate_spike:
        # The first sample of a batch may contain only a small part of it.
        if cycle.batch_end is None and start_time - cycle.start <= end_time - start_time:
            cycles = cycles[:-1]
        else:
            cycle, cycles = BatchCycle(start_time), cycles[1 - _CYCLE_COUNT :]
    elif end_time - cycle.start > 2 * MAX_BATCH_PERIOD_SECONDS:
        cycle, cycles, is_gap = BatchCycle(start_time), (), rate == 0
    else:
        cycles = cycles[:-1]
    updated_cycle = BatchCycle(
        cycle.start,
        max(cycle.peak_rate, rate),
        cycle.record_count + rate * (end_time - start_time),
        (cycle.batch_end or start_time) if is_gap else None,
        cycle.arrival_seconds + (end_time - start_time if is_measured and not is_rate_low else 0),
    )
    return (*cycles, updated_cycle)


def get_period(cycles: BatchCycles, time: float) -> float | None:
    """Return the seconds between batches, if the last two periods match and no batch is overdue."""
    if len(cycles) < _CYCLE_COUNT:
        return None
    first_cycle, second_cycle, current_cycle = cycles
    min_period_seconds, max_period_seconds = sorted(
        (second_cycle.start - first_cycle.start, current_cycle.start - second_cycle.start)
    )
    is_periodic = (
        max_period_seconds
        <= min(min_period_seconds * BATCH_PERIOD_TOLERANCE_FACTOR, MAX_BATCH_PERIOD_SECONDS)
        and time - current_cycle.start <= max_period_seconds * BATCH_PERIOD_TOLERANCE_FACTOR
        and first_cycle.record_count > 0
        and all(
            cycle.arrival_seconds <= max_period_seconds * MAX_BATCH_DUTY_RATIO for cycle in cycles
        )
        and bool(first_cycle.batch_end and second_cycle.batch_end)
    )
    return min_period_seconds if is_periodic else None


def get_required_rate(cycles: BatchCycles, period_seconds: float, max_delay: float) -> float:
    """Return the steady rate that a job must sustain to process each batch within `max_delay`."""
    budget_seconds = max_delay * BATCH_DELAY_BUDGET_RATIO
    return max(
        cycle.record_count / min(period_seconds, cycle.arrival_seconds + budget_seconds)
        for cycle in cycles
    )
