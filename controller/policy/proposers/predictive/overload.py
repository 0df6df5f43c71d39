"""Determines whether an overload needs a scale-up now, and for what rate."""

import math
from typing import NamedTuple

from controller.policy.context import DecisionContext
from controller.policy.model.job_state import JobState
from controller.policy.model.proposal import Hold, create_hold
from controller.policy.model.reason import Reason
from controller.policy.parameters.observation import SIGNIFICANT_LAG_RATIO, WARMUP_SECONDS
from controller.policy.parameters.predictive import (
    HEADROOM_FACTOR,
    MAX_BURST_DURATION_FACTOR,
    MIN_SCALE_FACTOR,
)
from controller.policy.parameters.scaling import (
    BACKFILL_SPEEDUP,
    CATCH_UP_TOLERANCE_FACTOR,
    ESTIMATE_HEADROOM_FACTOR,
    SATURATED_SCALE_FACTOR,
)
from controller.policy.proposers.predictive.candidates import CandidateGenerator
from controller.policy.proposers.predictive.rate_trend import (
    RateTrend,
    estimate_restart_timing,
    is_lag_budget_exhausted,
    is_steady_state,
)
from controller.policy.rules.catch_up import (
    describe_catch_up,
    get_catch_up_deadline,
    is_rate_understated,
)
from schemas.reason_codes import ReasonCode

_MAX_REPORTED_DRAIN_SECONDS = 1e6


class ScaleUpRequest(NamedTuple):
    generator: CandidateGenerator
    min_rate: float
    reason: Reason


class _Saturation(NamedTuple):
    """A saturation that no lag gauge accounts for."""

    duration_seconds: float
    predates_run: bool


def assess_overload(
    context: DecisionContext, trend: RateTrend, saturated_since: float | None
) -> ScaleUpRequest | Hold | None:
    """`saturated_since` is when some vertex became saturated."""
    if not trend.source_rates or is_steady_state(context, trend):
        return None
    state, max_delay, rate = context.state, context.policy.max_delay, trend.total_rate
    lag_seconds = state.excess_lag_seconds
    saturated_seconds = state.time - (saturated_since or state.time)
    saturation = _find_lasting_saturation(state, saturated_seconds, max_delay)
    if state.lag_seconds is None and not (saturation or lag_seconds):
        return None
    if state.time < state.estimates.warmup_ends_at and lag_seconds <= max_delay / 2:
        return None
    record_counts = {id: state.metrics.backlogs[id].record_count or 0 for id in trend.source_rates}
    deadline_seconds = get_catch_up_deadline(state, max_delay)
    generator = CandidateGenerator(
        context,
        {
            id: trend.source_rates[id] + record_count / deadline_seconds
            for id, record_count in record_counts.items()
        },
    )
    if generator.bottleneck_id is None:
        return None
    name, capacity = context.graph[generator.bottleneck_id].name, generator.current.capacity
    backlog_count = sum(record_counts.values()) + state.metrics.buffer_delay_seconds * rate
    drain_seconds = backlog_count / (capacity - rate) if capacity > rate else math.inf
    is_significant = lag_seconds > max_delay * SIGNIFICANT_LAG_RATIO
    is_due = (
        (lag_seconds > max_delay and drain_seconds > deadline_seconds * CATCH_UP_TOLERANCE_FACTOR)
        or (
            drain_seconds == math.inf
            and is_significant
            and saturated_seconds > MAX_BURST_DURATION_FACTOR * max_delay
        )
        or is_lag_budget_exhausted(context, trend, capacity)
    )
    if not (is_due or saturation):
        return _create_backlog_hold(lag_seconds, drain_seconds) if is_significant else None
    if saturation and not is_due and rate <= capacity:
        template = t"{name:vertex} has been saturated for {saturation.duration_seconds:duration}"
        reason = Reason(ReasonCode.BUSY, template)
    else:
        bottleneck = t"CPU" if generator.is_cpu_bound else t"{name:vertex}"
        reason = Reason(
            ReasonCode.DELAY,
            t"arrival rate is {rate:rate}, and {bottleneck} limits capacity to {capacity:rate}; "
            t"lag is {lag_seconds:duration} (max_delay is {max_delay:duration})",
        )
    min_rate = _get_required_rate(context, trend, capacity, backlog_count, saturation)
    return ScaleUpRequest(generator, min_rate, reason)


def _create_backlog_hold(lag_seconds: float, drain_seconds: float) -> Hold:
    if drain_seconds < _MAX_REPORTED_DRAIN_SECONDS:
        return Hold(describe_catch_up(lag_seconds, drain_seconds))
    return create_hold(ReasonCode.ABSORBING, t"lag is {lag_seconds:duration}, within max_delay")


def _find_lasting_saturation(
    state: JobState, saturated_seconds: float, max_delay: float
) -> _Saturation | None:
    if (state.lag_seconds or 0) > max_delay:
        return None
    if state.lag_seconds is not None:
        # A time lag would show the backlog, so this applies only to a record count.
        stall_durations = (
            backlog.time - backlog.stalled_since
            for backlog in state.metrics.backlogs.values()
            if backlog.stalled_since is not None
            and backlog.signal in ("pending_records", "saturation")
            and is_rate_understated(backlog)
        )
        saturated_seconds = max(stall_durations, default=0)
    running_since = state.run.running_since
    assert running_since is not None
    predates_run = saturated_seconds > state.time - running_since
    # A saturation that began with this run may be only its warm-up.
    warm_at = max(
        state.estimates.warmup_ends_at, running_since + (0 if predates_run else WARMUP_SECONDS)
    )
    is_lasting = min(saturated_seconds, state.time - warm_at) >= max_delay
    return _Saturation(saturated_seconds, predates_run) if is_lasting else None


def _get_required_rate(
    context: DecisionContext,
    trend: RateTrend,
    capacity: float,
    backlog_count: float,
    saturation: _Saturation | None,
) -> float:
    state, policy, rate = context.state, context.policy, trend.total_rate
    lead_seconds, downtime_seconds, _ = estimate_restart_timing(state, policy)
    deadline_seconds = get_catch_up_deadline(state, policy.max_delay)
    if state.is_backfilling:
        # Lag exceeds `max_delay` until the backfill ends.
        deadline_seconds = max(policy.max_delay, (state.lag_seconds or 0) / BACKFILL_SPEEDUP)
    understated_backlogs = list(filter(is_rate_understated, state.metrics.backlogs.values()))
    # The new allocation must last until a further one could be running.
    peak_rate = trend.extrapolate_rate(policy.limits.cooldown + 2 * lead_seconds + downtime_seconds)
    if any(backlog.is_rate_estimated for backlog in understated_backlogs):
        peak_rate *= ESTIMATE_HEADROOM_FACTOR
    backlog_count += max(0, rate - capacity) * lead_seconds + rate * downtime_seconds
    if saturation and saturation.predates_run:
        # It has outlasted a restart, so the gauges hide much of the load and of the backlog.
        peak_rate = max(peak_rate, capacity * SATURATED_SCALE_FACTOR)
        hidden_seconds = min(saturation.duration_seconds / 2 + lead_seconds, deadline_seconds)
        backlog_count = max(backlog_count, peak_rate * hidden_seconds)
    min_factor = SATURATED_SCALE_FACTOR if understated_backlogs or saturation else MIN_SCALE_FACTOR
    return max(
        peak_rate * HEADROOM_FACTOR + backlog_count / deadline_seconds, capacity * min_factor
    )
