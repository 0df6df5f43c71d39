import numpy as np
import pytest

from controller.policy.model.history import backfill_arrival_rates
from controller.policy.proposers.predictive.forecast import HORIZON_SECONDS, QUANTILES, Forecaster
from schemas.units import DAY, HOUR, MINUTE
from tests.support.snapshot_harness import MONDAY

HOUR_INDEX = HORIZON_SECONDS.tolist().index(HOUR)


def create_forecaster(get_rates, duration_seconds, lag_budget_seconds=20):
    seconds = np.arange(0, duration_seconds, MINUTE)
    chunks = backfill_arrival_rates({}, MONDAY + seconds, get_rates(seconds))
    return Forecaster(chunks, MONDAY + duration_seconds, lag_budget_seconds)


def compute_forecast(get_rates, duration_seconds, lag_budget_seconds=20):
    forecaster = create_forecaster(get_rates, duration_seconds, lag_budget_seconds)
    return forecaster.predict(forecaster.fit_model(MONDAY + duration_seconds))


def get_peak_rate(forecast, quantile):
    return np.interp(quantile, QUANTILES, forecast.peak_rates[HOUR_INDEX])


def get_constant_rates(seconds):
    return np.full(len(seconds), 1000.0)


def get_office_rates(seconds):
    return np.where((seconds % DAY >= 9 * HOUR) & (seconds % DAY < 17 * HOUR), 5000.0, 1000.0)


def test_constant_rate_is_forecast_as_constant():
    forecast = compute_forecast(get_constant_rates, 2 * DAY)
    assert forecast.daily_mean_rate == pytest.approx(1000)
    assert forecast.mean_rates == pytest.approx(1000, rel=0.01)
    assert get_peak_rate(forecast, 0.5) == pytest.approx(1000, rel=0.03)


def test_quantiles_ascend_and_narrow_with_more_history():
    short_history_forecast, long_history_forecast = (
        compute_forecast(get_constant_rates, seconds) for seconds in (HOUR, 2 * DAY)
    )
    assert (np.diff(short_history_forecast.peak_rates, axis=1) >= 0).all()
    assert get_peak_rate(short_history_forecast, 0.96) > 1.1 * get_peak_rate(
        long_history_forecast, 0.96
    )


def test_daily_step_is_forecast_before_it_and_not_at_night():
    morning_forecast = compute_forecast(get_office_rates, 4 * DAY + 8.5 * HOUR)
    night_forecast = compute_forecast(get_office_rates, 4 * DAY + 2 * HOUR)
    assert get_peak_rate(morning_forecast, 0.5) == pytest.approx(5000, rel=0.2)
    assert get_peak_rate(night_forecast, 0.5) == pytest.approx(1000, rel=0.2)


def test_upper_quantile_covers_peaks_of_noisy_rate():
    rates = np.random.default_rng(1).normal(1000, 100, int(6 * DAY / MINUTE))
    forecast = compute_forecast(lambda seconds: rates[: len(seconds)], 3 * DAY)
    hourly_peaks = rates[len(rates) // 2 :].reshape(-1, 60).max(axis=1)
    assert np.mean(hourly_peaks <= get_peak_rate(forecast, 0.96)) >= 0.85
    assert np.mean(hourly_peaks <= get_peak_rate(forecast, 0.2)) <= 0.45


def test_burst_within_lag_budget_is_smoothed():
    def get_rates(seconds):
        return np.where(seconds % (20 * MINUTE) == 0, 3000.0, 1000.0)

    small_budget_forecast, large_budget_forecast = (
        compute_forecast(get_rates, DAY, budget_seconds) for budget_seconds in (20, 200)
    )
    assert get_peak_rate(small_budget_forecast, 0.5) == pytest.approx(3000, rel=0.1)
    assert get_peak_rate(large_budget_forecast, 0.5) == pytest.approx(1200, rel=0.1)


def test_forecast_is_bounded_after_exponential_growth():
    forecast = compute_forecast(lambda seconds: 2 ** (seconds / (10 * MINUTE)), 3 * HOUR)
    assert forecast.peak_rates.max() <= 2 * 2**18


def test_gaps_and_zero_rates_give_finite_forecast():
    def get_rates(seconds):
        return np.where(seconds % HOUR < 20 * MINUTE, np.nan, 0.0)

    assert create_forecaster(get_rates, 3 * HOUR).history_minutes == 120
    assert compute_forecast(get_rates, 3 * HOUR).peak_rates.max() < 0.01


@pytest.mark.parametrize(
    ("history_seconds", "refit_seconds"), [(160 * MINUTE, 10 * MINUTE), (7 * DAY, 3 * HOUR)]
)
def test_refit_interval_grows_with_history(history_seconds, refit_seconds):
    forecaster = create_forecaster(get_constant_rates, history_seconds)
    model = forecaster.fit_model(0)
    assert not forecaster.is_stale(model, refit_seconds)
    assert forecaster.is_stale(model, refit_seconds + 1)
