"""The deadline for clearing a backlog, and the rates that meet it."""

from controller.policy.context import DecisionContext
from controller.policy.model.job_state import JobState
from controller.policy.model.lag import Backlog
from controller.policy.model.reason import Reason
from controller.policy.model.window import RateByVertex
from controller.policy.parameters.scaling import (
    BACKFILL_SPEEDUP,
    CATCH_UP_DEADLINE_FACTOR,
    ESTIMATE_HEADROOM_FACTOR,
    MAX_CATCH_UP_SPEEDUP,
    MIN_DRAINING_LAG_RATIO,
    SCALE_DOWN_MAX_LAG_RATIO,
    UNMEASURED_DOWNTIME_MAX_RATIO,
)
from schemas.reason_codes import ReasonCode


def is_rate_understated(backlog: Backlog) -> bool:
    """Return whether a saturated source may receive more than its gauges show."""
    if backlog.saturated_since is None or backlog.batch_period_seconds or backlog.end_offsets:
        return False
    return backlog.is_rate_estimated or not (
        backlog.stalled_since is None or backlog.is_gauge_confirmed
    )


def get_catch_up_deadline(state: JobState, lag_threshold_seconds: float) -> float:
    """Return the seconds within which the backlog should be cleared."""
    speedup = BACKFILL_SPEEDUP if state.is_backfilling else MAX_CATCH_UP_SPEEDUP
    return max(CATCH_UP_DEADLINE_FACTOR * lag_threshold_seconds, (state.lag_seconds or 0) / speedup)


def get_catch_up_rates(context: DecisionContext, deadline_seconds: float) -> RateByVertex:
    """Return the rate at which each source clears its backlog, and the restart's, in time."""
    timing, backlogs = context.state.changes.timing, context.state.metrics.backlogs
    lost_seconds = (
        timing.downtime_seconds + timing.warmup_seconds
        if timing.is_measured
        else min(timing.downtime_seconds, deadline_seconds * UNMEASURED_DOWNTIME_MAX_RATIO)
    )
    return {
        id: rate + ((backlogs[id].record_count or 0) + rate * lost_seconds) / deadline_seconds
        for id, rate in context.sizer.arrival_rates.items()
    }


def check_backlog_drains(
    context: DecisionContext, lag_threshold_seconds: float, deadline_seconds: float
) -> Reason | None:
    """Return a reason if the current throughput clears a backlog within `deadline_seconds`."""
    min_lag_seconds = lag_threshold_seconds * MIN_DRAINING_LAG_RATIO
    drain_durations_seconds = []
    for id, backlog in context.state.metrics.backlogs.items():
        load = context.loads[id]
        if load and backlog.record_count and (backlog.lag_seconds or 0) > min_lag_seconds:
            headroom_factor = ESTIMATE_HEADROOM_FACTOR if backlog.is_rate_estimated else 1
            if load.input_rate <= load.arrival_rate * headroom_factor:
                return None
            drain_durations_seconds.append(
                backlog.record_count / (load.input_rate - load.arrival_rate)
            )
    if not drain_durations_seconds or max(drain_durations_seconds) > deadline_seconds:
        return None
    return describe_catch_up(context.state.lag_seconds or 0, max(drain_durations_seconds))


def describe_catch_up(lag_seconds: float, drain_seconds: float) -> Reason:
    return Reason(
        ReasonCode.CATCHING_UP,
        t"lag is {lag_seconds:duration}, and the backlog clears in {drain_seconds:duration}",
    )


def check_lag_blocks_scale_down(
    context: DecisionContext, max_lag_ratio: float = SCALE_DOWN_MAX_LAG_RATIO
) -> Reason | None:
    """Return a reason if lag exceeds `max_lag_ratio` of `policy.max_delay`."""
    lag_seconds = context.state.excess_lag_seconds
    if lag_seconds <= context.policy.max_delay * max_lag_ratio:
        return None
    return Reason(ReasonCode.CATCHING_UP, t"scale-down blocked: lag is {lag_seconds:duration}")
