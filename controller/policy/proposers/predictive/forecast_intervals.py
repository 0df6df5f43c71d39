"""The forecast as a series of intervals, for plots."""

from typing import NamedTuple

import numpy as np

from controller.policy.model.job_state import JobState
from controller.policy.parameters.predictive import MIN_HISTORY_MINUTES
from controller.policy.proposers.predictive.forecast import HORIZON_SECONDS, QUANTILES, Forecaster
from controller.policy.proposers.predictive.rate_trend import get_lag_budget
from schemas.config.policy import Policy

HIGH_RATE_QUANTILE = 0.9


class ForecastInterval(NamedTuple):
    start: float
    end: float
    mean_rate: float
    high_rate: float
    """HIGH_RATE_QUANTILE of the peak arrival rate from now to `end`."""


def get_forecast_intervals(state: JobState, policy: Policy) -> list[ForecastInterval]:
    """Return the next 8 h, or nothing while the history is too short."""
    forecaster = Forecaster(state.history.chunks, state.time, get_lag_budget(state, policy))
    if forecaster.history_minutes < MIN_HISTORY_MINUTES:
        return []
    forecast = forecaster.predict(forecaster.fit_model(state.time))
    boundaries = state.time + np.concatenate([[0], HORIZON_SECONDS])
    peak_rates = np.maximum.accumulate(
        [np.interp(HIGH_RATE_QUANTILE, QUANTILES, rates) for rates in forecast.peak_rates]
    )
    high_rates = np.maximum(peak_rates, forecast.mean_rates)
    rows = np.column_stack([boundaries[:-1], boundaries[1:], forecast.mean_rates, high_rates])
    return [ForecastInterval(*row) for row in rows.tolist()]
