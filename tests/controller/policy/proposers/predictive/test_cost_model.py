import numpy as np
import pytest

from controller.policy.proposers.predictive.candidates import Candidate
from controller.policy.proposers.predictive.cost_model import get_penalties, select_best_candidate
from controller.policy.proposers.predictive.forecast import HORIZON_SECONDS, QUANTILES, Forecast
from controller.policy.proposers.predictive.rate_trend import RestartTiming
from schemas.cost import ResourceSpec
from schemas.units import HOUR


def create_candidate(slot_count):
    return Candidate({None: slot_count}, 1 + slot_count, 1000.0 * slot_count)


def create_forecast(rate=10_000, *, hourly_deviation=0.005, later_rate=None, change_seconds=HOUR):
    rates = np.where(change_seconds < HORIZON_SECONDS, later_rate or rate, rate).astype(float)
    # The peak of a random walk grows as the square root of time.
    factors = 1 + np.outer(hourly_deviation * np.sqrt(HORIZON_SECONDS / HOUR), QUANTILES)
    return Forecast(np.maximum.accumulate(rates)[:, None] * factors, rates, rate)


def select_candidate(current_slots, forecast, downtime_seconds=20):
    candidates = [create_candidate(slot_count) for slot_count in range(11, 60)]
    current_candidate = create_candidate(current_slots)
    penalties = get_penalties(RestartTiming(60, downtime_seconds, 0), 60, 30, None)
    return select_best_candidate(candidates, current_candidate, forecast, ResourceSpec(), penalties)


def get_slot_count(best_candidate):
    return best_candidate.candidate.slots_by_group[None]


def test_oversized_job_gets_smallest_sufficient_candidate():
    best_candidate = select_candidate(40, create_forecast())
    assert (get_slot_count(best_candidate), best_candidate.is_better_than_current) == (11, True)
    assert best_candidate.lifetime_seconds == 8 * HOUR
    assert best_candidate.peak_rate == pytest.approx(10_000, rel=0.01)


def test_small_saving_does_not_repay_rescale():
    assert not select_candidate(12, create_forecast()).is_better_than_current


def test_uncertain_forecast_adds_headroom():
    assert get_slot_count(select_candidate(40, create_forecast(hourly_deviation=0.3))) > 11


@pytest.mark.parametrize(("change_seconds", "expected"), [(0.25 * HOUR, False), (4 * HOUR, True)])
def test_scale_down_pays_only_if_low_load_lasts(change_seconds, expected):
    forecast = create_forecast(later_rate=30_000, change_seconds=change_seconds)
    best_candidate = select_candidate(34, forecast)
    assert (
        best_candidate.is_better_than_current and get_slot_count(best_candidate) < 34
    ) == expected


def test_restart_that_exceeds_max_delay_raises_threshold_for_change():
    assert select_candidate(14, create_forecast()).is_better_than_current
    assert not select_candidate(14, create_forecast(), downtime_seconds=300).is_better_than_current


@pytest.mark.parametrize(
    ("downtime_seconds", "daily_change_count", "expected_minutes"),
    [(10, 12, 40), (10, 3, 8), (60, 3, 20), (10, 30, 80), (240, 3, 80)],
)
def test_rescale_penalty_grows_with_downtime_and_with_the_change_count(
    downtime_seconds, daily_change_count, expected_minutes
):
    penalties = get_penalties(RestartTiming(60, downtime_seconds, 0), 120, 90, daily_change_count)
    assert penalties.rescale_seconds == pytest.approx(expected_minutes * 60)
