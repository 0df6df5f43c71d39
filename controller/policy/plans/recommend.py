"""Recommends plans for a converged job: one allocation for the whole day, or one per period."""

from collections.abc import Mapping
from datetime import datetime, time
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from controller.policy.constraints.limiter import clamp_to_limits
from controller.policy.constraints.resources import fit_network_memory
from controller.policy.context import DecisionContext
from controller.policy.model import history
from controller.policy.model.graph import ParallelismByVertex, get_parallelism
from controller.policy.model.job_state import JobState
from controller.policy.model.messages import render_message
from controller.policy.plans.merge import get_max_parallelism, merge_periods
from controller.policy.sizing.plan_resolution import resolve_parallelism
from controller.policy.sizing.vertex_names import get_vertex_keys
from schemas.config.plan import Period, Plan
from schemas.errors import InputError
from schemas.units import DAY, HOUR, MINUTE, WEEK

MIN_CHANGE_COUNT, MAX_CHANGE_COUNT = 2, 5
# Covers the duration of a rescale, and day-to-day shifts in the traffic pattern.
PEAK_MARGIN_SECONDS = 10 * MINUTE
MIN_OBSERVED_MINUTES = 40
_HOURS_PER_DAY = 24
_DAILY_RECURRENCE = {"repeat": "daily"}
_MERGEABLE_FIELDS = {"repeat", "at", "parallelism", "operators"}


class RecommendedPlans(NamedTuple):
    fixed: Plan
    hourly: Plan
    """The input of `merge_plan`, which the user may edit first."""
    observed_hour_count: int
    """The hours of the day with enough samples. The others get the allocation of `fixed`."""


def recommend_plans(context: DecisionContext, timezone: str) -> RecommendedPlans:
    state = context.state
    if reason := context.missing_metrics_reason:
        raise InputError(
            f"cannot recommend a plan: {render_message(reason.template)}; try again later"
        )
    source_shares = context.sizer.source_shares
    utilization = max(0.05, min(context.policy.advanced.busy_above, 0.9))
    peak_rates, observed_hours = _compute_hourly_peaks(state, ZoneInfo(timezone))
    required_parallelism_by_hour = {
        hour: context.sizer.size_job(
            {source_id: peak_rate * share for source_id, share in source_shares.items()},
            utilization,
        ).parallelism
        for hour, peak_rate in peak_rates.items()
    }
    for hour, parallelism in required_parallelism_by_hour.items():
        if result := fit_network_memory(parallelism, context):
            required_parallelism_by_hour[hour], _ = result
    candidates = list(required_parallelism_by_hour.values())
    if len(observed_hours) < _HOURS_PER_DAY:
        # Without data for every hour, no vertex is scaled down.
        candidates.append(get_parallelism(state.topology.graph))
    fixed_parallelism = clamp_to_limits(get_max_parallelism(candidates), context)
    hourly_parallelism = {
        time(hour): clamp_to_limits(required_parallelism_by_hour[hour], context)
        if hour in observed_hours
        else fixed_parallelism
        for hour in range(_HOURS_PER_DAY)
    }
    today = datetime.fromtimestamp(context.now, ZoneInfo(timezone)).date()
    single_recurrence = {"repeat": "once", "date": today}
    return RecommendedPlans(
        _build_plan(state, {time(0): fixed_parallelism}, single_recurrence, timezone),
        _build_plan(state, hourly_parallelism, _DAILY_RECURRENCE, timezone),
        len(observed_hours),
    )


def merge_plan(plan: Plan, state: JobState, max_change_count: int) -> Plan:
    """Merge periods so that, at all times, every vertex has at least its parallelism in `plan`."""
    if not MIN_CHANGE_COUNT <= max_change_count <= MAX_CHANGE_COUNT:
        raise InputError(
            f"the max change count is {max_change_count}, and must be "
            f"{MIN_CHANGE_COUNT} to {MAX_CHANGE_COUNT}"
        )
    periods = sorted(plan.periods, key=lambda period: period.at)
    for period in periods:
        if not _is_mergeable(period):
            raise InputError(
                f"the period {period.description} cannot be merged: only daily periods that set "
                "nothing but parallelism can; merge first, then add the other keys"
            )
    durations_seconds = [
        (next_period.second_of_day - period.second_of_day) % DAY or DAY
        for period, next_period in zip(periods, [*periods[1:], periods[0]], strict=True)
    ]
    segments = merge_periods(
        durations_seconds,
        [resolve_parallelism(period, state.topology.graph) for period in periods],
        lambda parallelism: state.get_cost(parallelism).cu,
        max_change_count,
    )
    schedule = {periods[index].at: parallelism for index, parallelism in segments.items()}
    return _build_plan(
        state, schedule, _DAILY_RECURRENCE, plan.timezone, is_recommended=plan.recommended
    )


def _is_mergeable(period: Period) -> bool:
    return (
        period.repeat == "daily"
        and period.model_dump(exclude_defaults=True).keys() <= _MERGEABLE_FIELDS
        and not any(
            vertex_plan.group or vertex_plan.chaining or vertex_plan.state_ttl
            for vertex_plan in period.operators.values()
        )
    )


def _compute_hourly_peaks(state: JobState, timezone: ZoneInfo) -> tuple[dict[int, float], set[int]]:
    """Return the last week's peak rate by hour of the day, and the hours with enough samples."""
    series = history.get_series(state.history.chunks, state.time - WEEK, state.time)
    samples = [
        (series.start + int(index) * history.STEP_SECONDS, float(series.arrival_rates[index]))
        for index in np.flatnonzero(~np.isnan(series.arrival_rates))
    ]
    if state.arrival_rate is not None:
        samples.append((int(state.time), state.arrival_rate))
    peak_rates: dict[int, float] = {}
    minutes_by_hour: dict[int, set[int]] = {}
    for timestamp, rate in samples:
        local_time = datetime.fromtimestamp(timestamp, timezone)
        minutes_by_hour.setdefault(local_time.hour, set()).add(local_time.minute)
        for offset_seconds in (-PEAK_MARGIN_SECONDS, PEAK_MARGIN_SECONDS):
            offset_hours = int((local_time.minute * MINUTE + offset_seconds) // HOUR)
            hour = (local_time.hour + offset_hours) % _HOURS_PER_DAY
            peak_rates[hour] = max(rate, peak_rates.get(hour, 0))
    return peak_rates, {
        hour for hour, minutes in minutes_by_hour.items() if len(minutes) >= MIN_OBSERVED_MINUTES
    }


def _build_plan(
    state: JobState,
    schedule: dict[time, ParallelismByVertex],
    recurrence: Mapping[str, object],
    timezone: str,
    *,
    is_recommended: bool = True,
) -> Plan:
    vertex_keys = get_vertex_keys(state.topology.graph)
    periods = [
        {
            **recurrence,
            "at": start_time,
            "operators": {
                vertex_keys[vertex_id]: parallelism[vertex_id] for vertex_id in parallelism
            },
        }
        for start_time, parallelism in schedule.items()
    ]
    return Plan.model_validate(
        {"timezone": timezone, "recommended": is_recommended, "periods": periods}
    )
