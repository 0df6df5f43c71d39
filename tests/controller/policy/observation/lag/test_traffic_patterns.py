"""Backfills, cold starts, batches, constant lag and step-downs."""

import numpy as np
import pytest

from controller.policy.model import history
from controller.simulation.autopilot import AutopilotScaler
from controller.simulation.baselines.apache import ApacheScaler
from controller.simulation.baselines.apache_options import FAST_TUNING, parse_options
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.units import HOUR, MINUTE
from tests.controller.policy.observation.lag.connectors import (
    create_harness,
    emulate_kafka,
    get_lag_status,
    mutate_source,
    set_gauges,
)
from tests.support.simulation_harness import SimulationHarness, build_source, build_vertex
from tests.support.snapshot_harness import SnapshotHarness


def get_recorded_rates(harness):
    rates = history.get_series(
        harness.state.history.chunks, harness.state.time - 3 * HOUR, harness.state.time
    ).arrival_rates
    return rates[~np.isnan(rates)]


def test_backfill_is_excluded_from_history_and_followed_by_scale_down():
    harness = create_harness(2, lambda elapsed_seconds: 300_000 if elapsed_seconds < 10 else 500)
    harness.simulator.advance(10)

    def report_partial_backlog(source, _):
        source["pending_records"] *= min(1, (harness.simulator.elapsed_seconds // 40 + 1) / 4)

    scale_up, *_, scale_down = harness.run_for(20 * MINUTE, mutate_source(report_partial_backlog))
    assert scale_up.parallelism["work"] >= 4
    assert (scale_down.code, harness.parallelism["work"]) == ("saving", 1)
    assert get_recorded_rates(harness).max() < 1000


def test_backfill_is_sized_for_all_partitions_when_gauges_cover_one():
    harness = SnapshotHarness(strategy="predictive", mode="monitor", count=1)
    harness.rate, harness.subtask_capacity["read"] = 1000, 1000
    harness.restart()
    # 64 partitions hold an hour of 640 records/s, and the first is being read.
    for elapsed_seconds in (10, 20, 30):
        harness.pending_records = 36_000 - 1000 * elapsed_seconds
        harness.vertex_fields["read"]["event_time_lag_ms"] = [harness.pending_records * 100 + 1]
        harness.run_step()
    assert harness.state.arrival_rate == pytest.approx(640, rel=0.05)
    assert harness.last_decision.advice.size.parallelism["read"] >= 5


def test_backlog_newer_than_tasks_is_not_classified_as_backfill():
    harness = create_harness(2, 4000, policy={"mode": "monitor"})
    harness.simulator.advance(5 * MINUTE)
    harness.run_for(30, emulate_kafka(harness))
    assert not harness.state.is_backfilling
    assert harness.state.arrival_rate > 3000


def test_short_lag_of_blocked_source_is_not_classified_as_backfill():
    harness = SnapshotHarness(mode="monitor", step=2, count=1)
    harness.restart()
    # Recorded on Flink 2.4: 400 records/s arrive, and began to before the job started.
    for record_count, pending_count, lag_ms, busy_ms, backpressured_ms in [
        (2420, 590, 7718, 909, 344),
        (2421, 590, 10_258, 981, 2822),
        (2421, 590, 12_331, 952, 4796),
        (2689, 90, 8273, 961, 6058),
        (2958, 90, 24_040, 977, 8772),
        (3227, 508, 20_832, 1008, 10_983),
    ]:
        harness.vertex_fields["read"] = {
            "partitions": 8,
            "records_in": [record_count],
            "pending_records": pending_count,
            "event_time_lag_ms": [lag_ms],
            "busy_ms": [busy_ms],
            "backpressured_ms": [backpressured_ms],
            "idle_ms": [1432],
        }
        harness.run_step()
    assert not harness.state.is_backfilling
    assert harness.state.arrival_rate == pytest.approx(400, rel=0.25)


def test_warmup_lag_does_not_trigger_scale_up():
    harness = create_harness(4, 3000, warm_up="90s", cold_speed=0.4)
    harness.simulator.inject_failure()
    harness.simulator.advance(10)
    assert not harness.run_for(14 * MINUTE)
    assert harness.simulator.result.max_lag_seconds > 15
    assert harness.simulator.backlog == 0


@pytest.mark.parametrize("has_gauge", [True, False])
@pytest.mark.parametrize(("period_seconds", "max_delay"), [(2 * MINUTE, "1m"), (7 * MINUTE, "5m")])
def test_periodic_batches_allow_scale_down_without_outage_hold(
    period_seconds, max_delay, has_gauge
):
    policy = {"max_delay": max_delay}
    harness = create_harness(
        40, lambda elapsed_seconds: 15_000 * (elapsed_seconds % period_seconds < 10), policy=policy
    )
    changes = harness.run_for(2 * HOUR, None if has_gauge else set_gauges(pending_records=None))
    assert changes[0].code == "saving"
    assert not {"delay", "busy"} & {change.code for change in changes}
    assert harness.parallelism["work"] <= 8
    assert harness.simulator.result.late_minutes == 0
    assert "outage" not in {decision.code for decision in harness.decisions[-400:]}


def test_missing_batches_are_classified_as_outage():
    harness = create_harness(
        8, lambda elapsed_seconds: 5000 * (elapsed_seconds % 120 < 10 and elapsed_seconds < HOUR)
    )
    harness.run_for(HOUR + 10 * MINUTE)
    assert harness.last_decision.code == "outage"


@pytest.mark.parametrize(("rate", "pending_records"), [(0, 24), (3, 400), (1000, 15_000)])
def test_small_constant_lag_does_not_block_scale_down(rate, pending_records):
    harness = create_harness(16, rate)
    harness.run_for(HOUR, set_gauges(pending_records=pending_records))
    assert harness.parallelism["work"] <= 2
    assert harness.parallelism["read"] <= 2
    assert get_lag_status(harness) == "on_time"


def test_large_constant_lag_exceeds_max_delay():
    harness = create_harness(16, 1000, policy={"mode": "monitor"})
    harness.run_for(10 * MINUTE, set_gauges(pending_records=500_000))
    assert get_lag_status(harness) == "late"


@pytest.mark.parametrize("high_minutes", [12, 30])
def test_load_step_cost_is_comparable_to_apache_fast_tuning(high_minutes):
    def get_rate(elapsed_seconds):
        return 12_000 if 0 <= elapsed_seconds / MINUTE - 20 < high_minutes else 3000

    # With restarts this fast, the baseline never exceeds max_delay either.
    timings = {
        "downtime": "3s",
        "request_delay": "3s",
        "task_manager_startup": "0s",
        "warm_up": "0s",
    }
    model = JobModel.model_validate(
        {"operators": [build_source(), build_vertex("work", 5)], **timings}
    )
    scalers = (
        AutopilotScaler("job", Policy(mode="autopilot")),
        ApacheScaler(parse_options(FAST_TUNING, "")[0]),
    )
    duration_seconds = (40 + high_minutes) * MINUTE
    result, baseline_result = (
        run_simulation(Simulator(model, get_rate), scaler, duration_seconds) for scaler in scalers
    )
    assert result.cu_hours <= baseline_result.cu_hours * 1.02
    assert result.late_minutes == baseline_result.late_minutes == 0
    assert len(result.rescales) == 2


def test_simulator_applies_rescale_request_that_is_repeatedly_revised():
    model = JobModel.model_validate({"operators": [build_source(), build_vertex("work", 5)]})
    simulator = Simulator(
        model, lambda elapsed_seconds: 3000 if elapsed_seconds < 20 * MINUTE else 12_000
    )
    run_simulation(simulator, ApacheScaler(parse_options(FAST_TUNING, "")[0]), 25 * MINUTE)
    assert simulator.parallelism["work"] >= 12


def test_load_drop_after_catch_up_triggers_scale_down():
    harness = create_harness(
        4,
        lambda elapsed_seconds: 10_400 if 300 <= elapsed_seconds < 450 else 2600,
        request_delay="5s",
    )
    changes = harness.run_for(14 * MINUTE, emulate_kafka(harness))
    assert [change.code for change in changes] == ["delay", "saving"]


def test_recurring_short_load_drops_do_not_trigger_rescales():
    harness = create_harness(
        14,
        lambda elapsed_seconds: 3000 if elapsed_seconds % (25 * MINUTE) > 18 * MINUTE else 11_000,
    )
    harness.run_for(HOUR)
    assert not harness.run_for(4 * HOUR)


@pytest.mark.parametrize("rise_minute", [56, 57.5, 59, 59.5])
def test_deferred_scale_down_is_rechecked_against_current_load(rise_minute):
    policy = {"quiet_hours": [{"from": "00:00", "to": "01:00"}]}
    harness = create_harness(
        30,
        lambda elapsed_seconds: 4000 if elapsed_seconds < rise_minute * MINUTE else 18_000,
        policy=policy,
    )
    changes = harness.run_for(70 * MINUTE)
    assert harness.get_reasons("quiet_hours")
    assert all(change.parallelism["work"] > 18 for change in changes)


@pytest.mark.parametrize("strategy", ["predictive", "adaptive", "stable"])
def test_scale_down_that_reduces_throughput_is_rolled_back_and_not_repeated(strategy):
    def hide_fetch_time(source, _):
        idle_and_busy_ms = zip(source["idle_ms"], source["busy_ms"], strict=True)
        source["idle_ms"] = [idle_ms + 0.9 * busy_ms for idle_ms, busy_ms in idle_and_busy_ms]
        source.update(
            busy_ms=[0.1 * busy_ms for busy_ms in source["busy_ms"]], pending_records=None
        )

    harness = SimulationHarness(
        strategy, [build_source(12, capacity=500), build_vertex("work", 12, capacity=9000)], 4500
    )
    scale_down, rollback, *later_changes = harness.run_for(3 * HOUR, mutate_source(hide_fetch_time))
    assert rollback.code == "throughput_drop"
    assert (rollback.time - scale_down.time).total_seconds() < 3 * MINUTE
    assert all(change.parallelism["read"] >= 9 for change in later_changes)
    assert harness.simulator.backlog == 0


def test_scale_down_reverted_at_constant_load_is_retried_with_backoff():
    harness = create_harness(24, 9000, warm_up="7m", cold_speed=0.35)
    first_time, second_time, third_time = (
        change.time for change in harness.run_for(4 * HOUR) if change.code == "saving"
    )
    assert (second_time - first_time).total_seconds() > HOUR
    assert (third_time - second_time).total_seconds() > 2 * HOUR


def test_crash_after_scale_down_is_recorded_in_failed_change():
    harness = create_harness(12, 2000)
    while harness.parallelism["work"] == 12 or not harness.simulator.is_running:
        harness.run_for(10)
    for _ in range(3):
        harness.run_for(20)
        harness.simulator.inject_failure()
    harness.run_for(MINUTE)
    assert harness.get_reasons("rollback")
    assert harness.state.changes.failed_change.has_crashed


def test_load_drop_after_scale_down_does_not_trigger_rollback():
    harness = create_harness(30, 6000)
    while not harness.run_for(10):
        pass
    harness.rate = 2000
    harness.run_for(10 * MINUTE)
    assert not harness.get_reasons("throughput_drop")
