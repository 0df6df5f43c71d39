"""The short-term trend of the arrival rate, and the lag that may accumulate before a scale-up."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.job_state import JobState
from controller.policy.model.strategy_state import PredictiveState
from controller.policy.model.window import RateByVertex
from controller.policy.observation.sliding_window import get_recent_start
from controller.policy.parameters.observation import NEGLIGIBLE_LAG_RATIO, SATURATED_UTILIZATION
from controller.policy.parameters.predictive import (
    DEFAULT_LEAD_SECONDS,
    EXTRAPOLATION_RATIO_PER_SAMPLE,
    LAG_BUDGET_RATIO,
    MAX_EXTRAPOLATION_RATIO,
    MAX_WINDOW_SLOPE_FACTOR,
    MIN_LAG_BUDGET_DIVISOR,
    RATE_NOISE_FACTOR,
    STEADY_STATE_MAX_RISE_FACTOR,
    STEP_RATE_FACTOR,
)
from schemas.config.policy import Policy
from schemas.units import MINUTE


class RateTrend(NamedTuple):
    source_rates: RateByVertex
    total_rate: float
    slope: float
    """Records/s per second; never negative."""
    max_rate: float
    """The rate at which the extrapolation ends."""
    sample_interval_seconds: float
    is_step_in_progress: bool
    """A step has shown only in part, and `max_delay` leaves time to measure the remainder."""

    def extrapolate_rate(self, seconds: float) -> float:
        return min(self.total_rate + self.slope * seconds, self.max_rate)


class RestartTiming(NamedTuple):
    lead_seconds: float
    downtime_seconds: float
    warmup_seconds: float


def update_rate_trend(
    context: DecisionContext, previous_state: PredictiveState
) -> tuple[RateTrend, PredictiveState]:
    state = context.state
    source_rates, window_rate, window_offset_seconds = {}, 0.0, 0.0
    for id, backlog in state.metrics.backlogs.items():
        if (load := context.loads[id]) is None:
            continue
        source_rates[id] = load.arrival_rate if backlog.recent_rate is None else backlog.recent_rate
        window_rate += load.arrival_rate
        if (window := state.metrics.windows[id]).samples:
            # The distance between the midpoints of the whole window and of its recent part.
            offset_seconds = (get_recent_start(window).time - window.samples[0].time) / 2
            window_offset_seconds = offset_seconds or window_offset_seconds
    rate = sum(source_rates.values())
    interval_seconds = min(state.time - previous_state.updated_at, MINUTE)
    smoothed_rate = previous_state.smoothed_rate
    if source_rates:
        weight = -math.expm1(-interval_seconds / MINUTE)
        smoothed_rate = (
            rate if smoothed_rate is None else smoothed_rate + (rate - smoothed_rate) * weight
        )
    # A ramp shows both over the last minute and within the window; a step soon only in the first.
    slope = (rate - (smoothed_rate or 0) * RATE_NOISE_FACTOR) / MINUTE
    if window_offset_seconds:
        slope = min(slope, MAX_WINDOW_SLOPE_FACTOR * (rate - window_rate) / window_offset_seconds)
    is_step_in_progress = (
        slope > 0
        and rate > previous_state.arrival_rate * STEP_RATE_FACTOR
        # The checkpoint that a rescale needs waits behind the records in network buffers.
        and state.excess_lag_seconds + 2 * state.metrics.buffer_delay_seconds + interval_seconds
        <= context.policy.max_delay / 2
    )
    rising_sample_count = (
        previous_state.rising_sample_count + 1 if slope > 0 and not is_step_in_progress else 0
    )
    max_rate = rate * (
        1 + min(rising_sample_count * EXTRAPOLATION_RATIO_PER_SAMPLE, MAX_EXTRAPOLATION_RATIO)
    )
    is_saturated = any(
        load and (load.max_subtask_utilization or 0) >= SATURATED_UTILIZATION
        for load in context.loads.values()
    )
    trend = RateTrend(
        source_rates, rate, max(0.0, slope), max_rate, interval_seconds, is_step_in_progress
    )
    return trend, replace(
        previous_state,
        updated_at=state.time,
        arrival_rate=rate,
        smoothed_rate=smoothed_rate,
        rising_sample_count=rising_sample_count,
        saturated_since=(previous_state.saturated_since or state.time) if is_saturated else None,
    )


def estimate_restart_timing(state: JobState, policy: Policy) -> RestartTiming:
    """Until a rescale has been timed, a `max_delay` under a minute implies quicker restarts."""
    timing, default_ratio = state.changes.timing, min(1, policy.max_delay / MINUTE)
    return RestartTiming(
        DEFAULT_LEAD_SECONDS * default_ratio
        if timing.lead_seconds is None
        else timing.lead_seconds,
        timing.downtime_seconds * (1 if timing.is_measured else default_ratio),
        timing.warmup_seconds * default_ratio,
    )


def get_lag_budget(state: JobState, policy: Policy) -> float:
    """Return the seconds of lag after which a restart still ends within `max_delay`."""
    timing = estimate_restart_timing(state, policy)
    return max(
        LAG_BUDGET_RATIO * policy.max_delay - timing.downtime_seconds - timing.warmup_seconds / 2,
        policy.max_delay / MIN_LAG_BUDGET_DIVISOR,
    )


def is_steady_state(context: DecisionContext, trend: RateTrend) -> bool:
    """A cheap test that avoids building the capacity model for most snapshots."""
    state = context.state
    return (
        state.excess_lag_seconds <= context.policy.max_delay * NEGLIGIBLE_LAG_RATIO
        and all(backlog.saturated_since is None for backlog in state.metrics.backlogs.values())
        and state.lag_seconds is not None
        and trend.extrapolate_rate(MINUTE) <= trend.total_rate * STEADY_STATE_MAX_RISE_FACTOR
    )


def is_lag_budget_exhausted(context: DecisionContext, trend: RateTrend, capacity: float) -> bool:
    """Return whether a scale-up at the next snapshot would end after `max_delay` is exceeded."""
    state, policy = context.state, context.policy
    wait_seconds = (
        estimate_restart_timing(state, policy).lead_seconds + trend.sample_interval_seconds
    )
    rate = trend.extrapolate_rate(wait_seconds / 3)
    # Sizing for part of a step needs a second restart, which costs more than one more sample.
    if rate <= capacity or trend.is_step_in_progress:
        return False
    projected_lag_seconds = state.excess_lag_seconds + wait_seconds * (1 - capacity / rate)
    return projected_lag_seconds > get_lag_budget(state, policy)
