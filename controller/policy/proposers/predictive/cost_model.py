"""Selects the candidate with the lowest expected excess cost per second of its lifetime."""

from typing import NamedTuple

import numpy as np

from controller.policy.model.history import FloatArray
from controller.policy.parameters.predictive import (
    CHANGE_COUNT_EXPONENT,
    DEFAULT_LEAD_SECONDS,
    HYSTERESIS_FACTOR,
    INITIAL_HYSTERESIS_FACTOR,
    INITIAL_UNTESTED_CAPACITY_RATIO,
    MAX_RESCALE_PENALTY_RATIO,
    MAX_RESTART_OVERRUN_RATIO,
    MAX_SPIKE_FACTOR,
    MIN_RESCALE_PENALTY_RATIO,
    MIN_SPIKE_FACTOR,
    OVERLOAD_PENALTY_SECONDS,
    RESCALE_PENALTY_SECONDS,
    SPIKE_PENALTY_SECONDS,
    TARGET_DAILY_CHANGE_COUNT,
    UNTESTED_CAPACITY_RATIO,
)
from controller.policy.proposers.predictive.candidates import Candidate
from controller.policy.proposers.predictive.forecast import (
    BIN_SECONDS,
    HORIZON_SECONDS,
    QUANTILES,
    Forecast,
)
from controller.policy.proposers.predictive.rate_trend import RestartTiming
from schemas.cost import ResourceSpec

_INTERVAL_SECONDS = np.diff(HORIZON_SECONDS, prepend=0)


class Penalties(NamedTuple):
    rescale_seconds: float = RESCALE_PENALTY_SECONDS
    """Like `overload_seconds`, in seconds at the job's mean cost."""
    overload_seconds: float = OVERLOAD_PENALTY_SECONDS
    spike_factor: float = MIN_SPIKE_FACTOR
    """A load this far above capacity within one bin exceeds what a scale-up can compensate for."""
    hysteresis_factor: float = INITIAL_HYSTERESIS_FACTOR
    untested_capacity_ratio: float = INITIAL_UNTESTED_CAPACITY_RATIO


class BestCandidate(NamedTuple):
    candidate: Candidate
    is_better_than_current: bool
    lifetime_seconds: float
    peak_rate: float
    """The median forecast of the peak arrival rate within `lifetime_seconds`."""


def get_penalties(
    timing: RestartTiming,
    max_delay: float,
    lag_budget_seconds: float,
    daily_change_count: float | None,
) -> Penalties:
    """A restart matters less if it takes little of `max_delay`, and the job rarely has one.

    `daily_change_count` is None until the job has a day of history.
    """
    delay_ratio = (timing.downtime_seconds + timing.warmup_seconds) / max_delay
    overrun_ratio = min(max(0, delay_ratio - 1), MAX_RESTART_OVERRUN_RATIO)
    if daily_change_count is None:
        return Penalties(RESCALE_PENALTY_SECONDS * (1 + overrun_ratio))
    frequency_ratio = (daily_change_count / TARGET_DAILY_CHANGE_COUNT) ** CHANGE_COUNT_EXPONENT
    ratio = max(min(delay_ratio, 1), frequency_ratio, MIN_RESCALE_PENALTY_RATIO)
    ratio = min(ratio, MAX_RESCALE_PENALTY_RATIO)
    spike_factor = 1 + lag_budget_seconds / max(timing.lead_seconds, DEFAULT_LEAD_SECONDS)
    return Penalties(
        RESCALE_PENALTY_SECONDS * (ratio + overrun_ratio),
        OVERLOAD_PENALTY_SECONDS * ratio,
        min(max(spike_factor, MIN_SPIKE_FACTOR), MAX_SPIKE_FACTOR),
        HYSTERESIS_FACTOR,
        UNTESTED_CAPACITY_RATIO,
    )


def select_best_candidate(
    candidates: list[Candidate],
    current_candidate: Candidate,
    forecast: Forecast,
    resource_spec: ResourceSpec,
    penalties: Penalties,
) -> BestCandidate:
    # Each array has one row per candidate, and `current_candidate` as its last row.
    cu, capacities = np.array(
        [(row.cu, row.capacity) for row in [*candidates, current_candidate]]
    ).T
    job_manager_cu, min_cu = resource_spec.get_cost(0).cu, resource_spec.get_cost(1).cu
    cu_per_rate = (cu[0] - job_manager_cu) / capacities[0]
    mean_cu = max(min_cu, job_manager_cu + forecast.daily_mean_rate * cu_per_rate)
    ideal_cu = np.maximum(min_cu, job_manager_cu + forecast.mean_rates * cu_per_rate)
    excess_cu = np.maximum(cu[:, None] - ideal_cu, 0)
    capacities[:-1] *= penalties.untested_capacity_ratio
    spike_probabilities = 1 - _evaluate_cdf(
        capacities * penalties.spike_factor, forecast.peak_rates[0]
    )
    excess_cu += (spike_probabilities * SPIKE_PENALTY_SECONDS * mean_cu / BIN_SECONDS)[:, None]
    # An allocation is paid for only until the load exceeds its capacity.
    survival_probabilities = np.column_stack(
        [_evaluate_cdf(capacities, rates) for rates in forecast.peak_rates]
    )
    survival_probabilities = np.minimum.accumulate(survival_probabilities, axis=1)
    survival_at_start = np.column_stack([np.ones(len(cu)), survival_probabilities[:, :-1]])
    active_seconds = _INTERVAL_SECONDS * (survival_probabilities + survival_at_start) / 2
    rescale_costs = np.full(len(cu), penalties.rescale_seconds * mean_cu)
    rescale_costs[-1] = 0
    overload_costs = (1 - survival_probabilities) * penalties.overload_seconds * mean_cu
    total_costs = (
        rescale_costs[:, None] + overload_costs + np.cumsum(excess_cu * active_seconds, axis=1)
    )
    cost_rates = total_costs / np.cumsum(active_seconds, axis=1)
    best_index, horizon_index = np.unravel_index(np.argmin(cost_rates[:-1]), cost_rates[:-1].shape)
    is_better = (
        cost_rates[best_index, horizon_index] * penalties.hysteresis_factor < cost_rates[-1].min()
    )
    if cu[best_index] < cu[-1]:
        # A scale-down may pay although the load will exceed it; report the time until then.
        median_index = np.count_nonzero(survival_probabilities[best_index] >= 0.5) - 1
        horizon_index = min(horizon_index, np.maximum(0, median_index))
    return BestCandidate(
        candidates[best_index],
        bool(is_better),
        float(HORIZON_SECONDS[horizon_index]),
        float(np.interp(0.5, QUANTILES, forecast.peak_rates[horizon_index])),
    )


def _evaluate_cdf(rates: FloatArray, quantile_rates: FloatArray) -> FloatArray:
    """Return the probability that the peak stays below each of `rates`."""
    return np.asarray(np.interp(rates, quantile_rates, QUANTILES))
