"""Detects a step-down of the load, which a forecast from recent means follows only slowly."""

import math

import numpy as np
from msgspec.structs import replace

from controller.policy.model import history
from controller.policy.model.job_state import JobState
from controller.policy.model.strategy_state import LowPeriod, PredictiveState
from controller.policy.parameters.predictive import (
    FLAT_TOLERANCE_RATIO,
    FORECAST_ADAPTATION_SECONDS,
    MAX_LOW_RATE_RATIO,
    MAX_STEP_DOWN_CONFIRMATION_SECONDS,
    REFERENCE_DECAY_SECONDS,
    STEP_DOWN_CONFIRMATION_FACTOR,
)


def update_low_period(
    previous_state: PredictiveState, state: JobState, elapsed_seconds: float
) -> PredictiveState:
    backlogs, rate, time = state.metrics.backlogs.values(), state.arrival_rate, state.time
    if rate is None:
        return previous_state
    reference_rate, period = previous_state.reference_rate, previous_state.low_period
    if state.is_backfilling:
        # The job is sized for its throughput now, and the end of the backfill is a step-down.
        throughput = sum(backlog.recent_throughput for backlog in backlogs)
        return replace(
            previous_state, reference_rate=max(reference_rate, throughput), low_period=None
        )
    if not all(backlog.is_rate_reliable for backlog in backlogs):
        catch_up = state.history.catch_up
        throughput = catch_up.get_mean_throughput(time) if catch_up else 0.0
        return replace(
            previous_state, reference_rate=max(reference_rate, throughput), low_period=None
        )
    if period and time - period.since > FORECAST_ADAPTATION_SECONDS:
        reference_rate = 0
    if rate >= reference_rate * MAX_LOW_RATE_RATIO:
        decayed_rate = reference_rate * math.exp(-elapsed_seconds / REFERENCE_DECAY_SECONDS)
        reference_rate = max(decayed_rate, min(rate, previous_state.smoothed_rate or 0))
        return replace(previous_state, reference_rate=reference_rate, low_period=None)
    if period is None or period.peak_rate - rate > reference_rate * FLAT_TOLERANCE_RATIO:
        return replace(
            previous_state, low_period=LowPeriod(period.since if period else time, time, rate)
        )
    return replace(
        previous_state, low_period=replace(period, peak_rate=max(period.peak_rate, rate))
    )


def is_step_down_confirmed(period: LowPeriod, time: float, max_delay: float) -> bool:
    required_seconds = min(
        max_delay * STEP_DOWN_CONFIRMATION_FACTOR, MAX_STEP_DOWN_CONFIRMATION_SECONDS
    )
    return time - period.flat_since >= required_seconds


def predict_remaining_seconds(state: JobState, period: LowPeriod, capacity: float) -> float:
    """Return the median remaining seconds of earlier periods with a rate below `capacity`."""
    chunks = state.history.chunks
    start_time = max(min(chunks, default=period.since), state.time - history.RETENTION_SECONDS)
    rates = history.get_series(chunks, start_time, period.since).arrival_rates
    durations_seconds = (np.diff(np.flatnonzero(rates > capacity)) - 1) * history.STEP_SECONDS
    elapsed_seconds = state.time - period.since
    durations_seconds = durations_seconds[durations_seconds >= elapsed_seconds]
    return (
        float(np.median(durations_seconds)) - elapsed_seconds
        if len(durations_seconds)
        else math.inf
    )
