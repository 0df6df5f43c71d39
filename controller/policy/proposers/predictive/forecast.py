"""Forecasts the distribution of the peak arrival rate within each horizon.

One ridge regression per horizon weighs recent mean rates against the same hours of earlier days,
by their errors on this job's own history. Those errors also give the quantiles.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller.policy.model import history
from controller.policy.model.history import FloatArray, HistoryChunks
from controller.policy.model.strategy_state import ForecastModel
from controller.policy.parameters.predictive import (
    LAG_BUDGET_SECONDS_PER_SMOOTHING_MINUTE,
    LOG_OFFSET_RATIO,
    MAX_FORECAST_PEAK_FACTOR,
    MAX_REFIT_INTERVAL_SECONDS,
    MIN_NOISE_VARIANCE,
    PRIOR_DAILY_WEIGHT,
    PRIOR_DEVIATION_EXPONENT,
    PRIOR_HOURLY_DEVIATION_RATIO,
    PRIOR_PEAK_DEVIATIONS,
    PRIOR_SAMPLE_COUNT,
    PRIOR_WEEKLY_WEIGHT,
    REFIT_HISTORY_DIVISOR,
    RIDGE_PENALTY_FACTOR,
)
from schemas.units import MINUTE

# These define the shape of a stored `ForecastModel`, so a change needs a migration.
BIN_SECONDS = 5 * MINUTE
HORIZON_BINS = np.array([1, 3, 6, 12, 24, 48, 96])
HORIZON_SECONDS = HORIZON_BINS * BIN_SECONDS
QUANTILES = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.96, 0.985, 1])
_MINUTES_PER_BIN, _BINS_PER_HOUR, _BINS_PER_DAY = 5, 12, 288
_SEASONAL_LAG_BINS = np.array([1, 2, 3, 7]) * _BINS_PER_DAY
_MEAN_WINDOW_MINUTES = np.array([2, 10, 30, 120, 1440])
# All features are relative to the mean over the base window.
_BASE_WINDOW_INDEX, _HALF_HOUR_WINDOW_INDEX = 1, 2
_STORED_DTYPE = np.dtype("<f4")

_PRIOR_DEVIATIONS = (
    PRIOR_HOURLY_DEVIATION_RATIO * (HORIZON_BINS / _BINS_PER_HOUR) ** PRIOR_DEVIATION_EXPONENT
)
_QUANTILE_Z_SCORES = [-2.5, -1.64, -0.84, -0.25, 0.25, 0.67, 1.04, 1.41, 1.75, 2.17, 3]
_PRIOR_ERRORS = np.outer(_PRIOR_DEVIATIONS, _QUANTILE_Z_SCORES)

type IndexArray = NDArray[np.int64]


class Forecast(NamedTuple):
    peak_rates: FloatArray
    """The peak arrival rates, indexed by horizon and by quantile."""
    mean_rates: FloatArray
    """The mean arrival rate of each horizon, from the end of the previous horizon."""
    daily_mean_rate: float
    has_whole_day: bool = False
    """Whether it is based on a day of history or more."""


class Forecaster:
    """A job's arrival rate by the minute, with gaps interpolated. The last bin ends at `time`."""

    def __init__(self, chunks: HistoryChunks, time: float, lag_budget_seconds: float) -> None:
        """A burst that `lag_budget_seconds` can absorb does not count as a peak."""
        start = max(min(chunks, default=time), time - history.RETENTION_SECONDS)
        rates = history.get_series(chunks, start, time).arrival_rates
        known_indexes = np.flatnonzero(~np.isnan(rates))
        self.history_minutes = len(known_indexes)
        if not self.history_minutes:
            return
        self._bin_count = math.ceil((len(rates) - known_indexes[0]) / _MINUTES_PER_BIN)
        indexes = np.arange(len(rates) - self._bin_count * _MINUTES_PER_BIN, len(rates))
        rates = np.interp(indexes, known_indexes, rates[known_indexes])
        self._prefix_sums = np.concatenate([[0], np.cumsum(rates)])
        smoothing_minutes = max(
            1, round(lag_budget_seconds / LAG_BUDGET_SECONDS_PER_SMOOTHING_MINUTE)
        )
        smoothed_rates = self._get_mean_rates(np.arange(1, len(rates) + 1), smoothing_minutes)
        self._peak_rates = np.maximum.reduce(
            [smoothed_rates[offset::_MINUTES_PER_BIN] for offset in range(_MINUTES_PER_BIN)]
        )
        self._log_offset = LOG_OFFSET_RATIO * float(self._prefix_sums[-1]) / len(rates) + 1e-6

    def is_stale(self, model: ForecastModel, time: float) -> bool:
        refit_seconds = self.history_minutes * MINUTE / REFIT_HISTORY_DIVISOR
        return time - model.fitted_at > min(refit_seconds, MAX_REFIT_INTERVAL_SECONDS)

    def fit_model(self, time: float) -> ForecastModel:
        bins = np.arange(2, self._bin_count)
        base_levels, features = self._build_features(bins)
        targets = self._build_targets(bins) - base_levels[:, None, None]
        weights, errors = _create_prior_weights(features.shape[2]), _PRIOR_ERRORS.copy()
        for index, horizon in enumerate(HORIZON_BINS.tolist()):
            row_count = len(bins) - horizon + 1
            if row_count < 3:
                break
            x, y = features[:row_count, index], targets[:row_count, index]
            weights[index] = _fit_ridge_regression(x, y, weights[index], horizon)
            residuals = np.sort(y[:, 0] - x @ weights[index, :, 0])
            observed_errors = residuals[(QUANTILES * (row_count - 1)).round().astype(int)]
            # Rows overlap, and those within half an hour are correlated.
            sample_count = row_count / max(horizon, _BINS_PER_HOUR // 2)
            errors[index] += (
                (observed_errors - errors[index])
                * sample_count
                / (sample_count + PRIOR_SAMPLE_COUNT)
            )
        return ForecastModel(
            time, weights.astype(_STORED_DTYPE).tobytes(), errors.astype(_STORED_DTYPE).tobytes()
        )

    def predict(self, model: ForecastModel) -> Forecast:
        base_levels, features = self._build_features(np.array([self._bin_count]))
        weights = np.frombuffer(model.weights, _STORED_DTYPE).reshape(len(HORIZON_BINS), -1, 2)
        errors = np.frombuffer(model.errors, _STORED_DTYPE).reshape(len(HORIZON_BINS), -1)
        log_peaks, log_means = (base_levels + np.einsum("kf,kft->kt", features[0], weights)).T
        last_minute = np.array(len(self._prefix_sums) - 1)
        daily_mean_rate = self._get_mean_rates(last_minute, int(_MEAN_WINDOW_MINUTES[-1]))
        cumulative_rates = self._from_log(log_means) * HORIZON_BINS
        mean_rates = np.diff(cumulative_rates, prepend=0) / np.diff(HORIZON_BINS, prepend=0)
        peak_rates = self._from_log(log_peaks[:, None] + errors)
        has_whole_day = self._bin_count >= _BINS_PER_DAY
        return Forecast(
            peak_rates, np.maximum(mean_rates, 0), float(daily_mean_rate), has_whole_day
        )

    def _build_features(self, bins: IndexArray) -> tuple[FloatArray, FloatArray]:
        """Return the base level at the start of each bin, and its features for each horizon."""
        minutes = bins[:, None] * _MINUTES_PER_BIN
        levels = self._to_log(self._get_mean_rates(minutes, _MEAN_WINDOW_MINUTES))
        base_levels, half_hour_levels = (
            levels[:, _BASE_WINDOW_INDEX],
            levels[:, _HALF_HOUR_WINDOW_INDEX],
        )
        last_hour_bins = np.maximum(bins[:, None] - np.arange(1, _BINS_PER_HOUR + 1), 0)
        last_hour_peaks = self._to_log(self._peak_rates[last_hour_bins].max(axis=1))
        recent_levels = np.column_stack(
            [np.delete(levels, _BASE_WINDOW_INDEX, axis=1), last_hour_peaks]
        )
        # What followed the same time on earlier days, scaled to the last half hour.
        lagged_bins = bins[:, None] - _SEASONAL_LAG_BINS
        is_known = lagged_bins >= 1
        unique_bins, indexes = np.unique(np.maximum(lagged_bins, 1), return_inverse=True)
        indexes = indexes.reshape(lagged_bins.shape)
        half_hour_minutes = int(_MEAN_WINDOW_MINUTES[_HALF_HOUR_WINDOW_INDEX])
        lagged_levels = self._to_log(
            self._get_mean_rates(unique_bins * _MINUTES_PER_BIN, half_hour_minutes)
        )
        level_changes = (self._build_targets(unique_bins) - lagged_levels[:, None, None])[indexes]
        level_changes = level_changes + (half_hour_levels - base_levels)[:, None, None, None]
        level_changes *= is_known[:, :, None, None]
        day_counts = np.maximum(is_known[:, :-1].sum(axis=1), 1)
        daily_features = level_changes[:, :-1].sum(axis=1) / day_counts[:, None, None]
        weekly_features = (level_changes[:, -1] - daily_features) * is_known[:, -1, None, None]
        level_differences = (lagged_levels[indexes] - half_hour_levels[:, None]) * is_known
        shared_features = np.column_stack(
            [
                np.ones(len(bins)),
                recent_levels - base_levels[:, None],
                level_differences[:, :-1].sum(axis=1) / day_counts,
                is_known[:, 0],
            ]
        )
        shape = (len(bins), len(HORIZON_BINS), shared_features.shape[1])
        features = [
            np.broadcast_to(shared_features[:, None], shape),
            daily_features,
            weekly_features,
        ]
        return base_levels, np.concatenate(features, axis=2)

    def _build_targets(self, bins: IndexArray) -> FloatArray:
        """Return the log peak and log mean from each bin on, by horizon, as far as known."""
        start_indexes = np.minimum(bins, self._bin_count - 1)[:, None]
        future_bins = np.minimum(start_indexes + np.arange(HORIZON_BINS[-1]), self._bin_count - 1)
        peak_rates = np.maximum.accumulate(self._peak_rates[future_bins], axis=1)[
            :, HORIZON_BINS - 1
        ]
        end_indexes = np.minimum(start_indexes + HORIZON_BINS, self._bin_count)
        mean_rates = self._get_mean_rates(
            end_indexes * _MINUTES_PER_BIN, (end_indexes - start_indexes) * _MINUTES_PER_BIN
        )
        return self._to_log(np.stack([peak_rates, mean_rates], axis=2))

    def _get_mean_rates(
        self, end_indexes: IndexArray, window_minutes: IndexArray | int
    ) -> FloatArray:
        start_indexes = np.maximum(end_indexes - window_minutes, 0)
        mean_rates: FloatArray = (
            self._prefix_sums[end_indexes] - self._prefix_sums[start_indexes]
        ) / (end_indexes - start_indexes)
        return np.maximum(mean_rates, 0)

    def _to_log(self, rates: FloatArray) -> FloatArray:
        return np.log(rates + self._log_offset)

    def _from_log(self, log_rates: FloatArray) -> FloatArray:
        max_log_rate = self._to_log(self._peak_rates.max(keepdims=True) * MAX_FORECAST_PEAK_FACTOR)
        return np.maximum(np.exp(np.minimum(log_rates, max_log_rate)) - self._log_offset, 0)


def _fit_ridge_regression(
    x: FloatArray, y: FloatArray, prior_weights: FloatArray, horizon_bins: int
) -> FloatArray:
    """The larger the residual variance, the closer the weights stay to `prior_weights`."""
    gram_matrix, moment_matrix, weights = x.T @ x, x.T @ (y - x @ prior_weights), prior_weights
    for _ in range(3):
        noise_variance = (y[:, 0] - x @ weights[:, 0]).var() + MIN_NOISE_VARIANCE
        # Overlapping rows repeat the same evidence, so longer horizons get a larger penalty.
        penalties = np.full(len(gram_matrix), RIDGE_PENALTY_FACTOR * horizon_bins * noise_variance)
        penalties[0] = horizon_bins / 2
        weights = prior_weights + np.linalg.solve(gram_matrix + np.diag(penalties), moment_matrix)
    return weights


def _create_prior_weights(feature_count: int) -> FloatArray:
    """Return weights by horizon, feature and target."""
    weights = np.zeros((len(HORIZON_BINS), feature_count, 2))
    weights[:, 0, 0] = PRIOR_PEAK_DEVIATIONS * _PRIOR_DEVIATIONS
    weights[:, -4:-2] = PRIOR_DAILY_WEIGHT * np.eye(2)
    weights[:, -2:] = PRIOR_WEEKLY_WEIGHT * np.eye(2)
    return weights
