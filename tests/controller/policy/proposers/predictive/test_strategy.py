import math
from datetime import UTC, datetime

import pytest

from controller.policy.model.inputs import DecisionInputs
from controller.policy.proposers.predictive.forecast_intervals import get_forecast_intervals
from controller.simulation.simulator import DEFAULT_START_TIME
from schemas.config.policy import Policy
from schemas.messages.announcement import Announcement
from schemas.units import DAY, HOUR, MINUTE
from tests.support.simulation_harness import SimulationHarness, build_source, build_vertex


def create_harness(parallelism, rate, policy=None, **model):
    return SimulationHarness(
        "predictive", [build_source(), build_vertex("work", parallelism)], rate, policy, **model
    )


def test_predictive_is_default_strategy():
    policy = Policy()
    assert (policy.strategy, policy.max_delay, policy.limits.cooldown) == ("predictive", 60, 60)


def test_steady_load_needs_one_change():
    harness = create_harness(40, 10_000, noise=0.03, drift=0.03)
    assert len(harness.run_for(2 * HOUR)) == 1
    assert not harness.run_for(12 * HOUR)
    assert 11 <= harness.parallelism["work"] <= 14


def test_short_burst_is_absorbed_within_max_delay():
    harness = create_harness(
        12, lambda seconds: 15_000 if HOUR <= seconds < HOUR + 40 else 10_000, {"max_delay": "3m"}
    )
    assert not harness.run_for(2 * HOUR)
    assert 0 < harness.simulator.result.max_lag_seconds < 180


def test_lasting_slight_overload_scales_up_before_max_delay():
    harness = create_harness(12, lambda seconds: 10_000 if seconds < HOUR else 13_000)
    assert [change.code for change in harness.run_for(2 * HOUR)] == ["delay"]
    assert harness.simulator.result.max_lag_seconds < 45


def test_step_down_causes_no_scale_up():
    harness = create_harness(
        20, lambda seconds: max(3000, 12_000 - 40 * max(0, seconds - 20 * MINUTE))
    )
    assert {change.code for change in harness.run_for(3 * HOUR)} == {"saving"}


@pytest.mark.parametrize("initial_rates", [[], [8000], [3900, 7500], [6400, 9800]])
def test_step_up_is_sized_in_one_change(initial_rates):
    rates_by_step = dict(enumerate(initial_rates))
    harness = create_harness(
        4,
        lambda seconds: (
            3000 if seconds < HOUR else rates_by_step.get((seconds - HOUR) // 10, 12_000)
        ),
    )
    (change,) = harness.run_for(HOUR + 10 * MINUTE)
    assert "arrival rate is 12,000" in change.reason
    assert harness.simulator.result.late_minutes == 0


def test_steep_ramp_stays_within_max_delay():
    harness = create_harness(4, lambda seconds: min(20_000, 3000 + 25 * max(0, seconds - HOUR)))
    changes = harness.run_for(2 * HOUR)
    assert changes[0].code == "delay"
    assert harness.simulator.result.late_minutes == 0


def test_daily_cycle_stays_within_max_delay_with_few_rescales():
    harness = create_harness(
        12, lambda seconds: 10_000 - 7000 * math.cos(2 * math.pi * seconds / DAY)
    )
    harness.run_for(2 * DAY)
    result = harness.simulator.result
    assert result.late_minutes == 0
    assert result.rescales_per_day < 12
    assert result.waste_ratio < 0.45


def test_recurring_step_is_anticipated():
    harness = create_harness(
        4, lambda seconds: 24_000 if 9 * HOUR <= seconds % DAY < 17 * HOUR else 3000, downtime="40s"
    )
    harness.run_for(2 * DAY + 7 * HOUR)
    initial_late_minutes = harness.simulator.result.late_minutes
    assert initial_late_minutes > 0
    assert harness.parallelism["work"] < 12
    harness.run_for(2 * HOUR - 10)
    assert harness.parallelism["work"] >= 20
    harness.run_for(HOUR)
    assert harness.simulator.result.late_minutes == initial_late_minutes


def test_announced_load_is_provisioned_and_released():
    start_seconds, end_seconds = 2 * HOUR, 3 * HOUR
    harness = create_harness(
        6, lambda seconds: 15_000 if start_seconds <= seconds < end_seconds else 5000
    )
    start_time, end_time = (
        datetime.fromtimestamp(DEFAULT_START_TIME + seconds, UTC)
        for seconds in (start_seconds, end_seconds)
    )
    announcement = Announcement(version=1, job="job", start=start_time, end=end_time, factor=3)
    harness.inputs = DecisionInputs(announcements=(announcement,))
    (scale_up,) = harness.run_for(end_seconds)
    assert scale_up.code == "announced"
    assert harness.simulator.result.max_lag_seconds < 30
    harness.run_for(3 * HOUR)
    assert harness.parallelism["work"] <= 10 < scale_up.parallelism["work"]


def test_rescale_timing_is_measured():
    harness = create_harness(
        2, 6000, downtime="70s", request_delay="20s", task_manager_startup="100s"
    )
    harness.run_for(10 * MINUTE)
    timing = harness.state.changes.timing
    assert timing.downtime_seconds == pytest.approx(70, abs=10)
    assert timing.lead_seconds == pytest.approx(120, abs=10)


def test_scale_up_fills_whole_task_managers():
    harness = create_harness(2, 4200, resources={"slots_per_task_manager": 8})
    harness.run_for(5 * MINUTE)
    assert harness.parallelism["work"] == 8


def test_forecast_intervals_require_history():
    harness = create_harness(6, 5000)
    harness.run_for(5 * MINUTE)
    assert get_forecast_intervals(harness.state, harness.policy) == []
    harness.run_for(HOUR)
    intervals = get_forecast_intervals(harness.state, harness.policy)
    assert intervals[-1].end - intervals[0].start == 8 * HOUR
    assert all(
        interval.mean_rate == pytest.approx(5000, rel=0.05)
        and interval.high_rate >= interval.mean_rate
        for interval in intervals
    )
