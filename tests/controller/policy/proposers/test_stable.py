import math
import random

import pytest

from controller.policy.context import DecisionContext
from controller.policy.model.inputs import DecisionInputs
from controller.policy.plans.recommend import merge_plan, recommend_plans
from controller.policy.sizing.plan_resolution import resolve_parallelism
from controller.simulation.autopilot import AutopilotScaler
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.units import DAY, GIB, HOUR, MINUTE
from tests.support.snapshot_harness import SnapshotHarness, to_datetime

FAST_CONVERGENCE_POLICY = {
    "strategy": "stable",
    "step": 60,
    "convergence": {"quiet": "1h", "total": "3h"},
}


def test_advanced_keys_have_documented_defaults():
    policy = Policy(strategy="stable")
    assert policy.advanced.model_dump() == {
        "mem.scale-down.interval": "4h",
        "parallelism.scale.max": -1,
        "parallelism.scale.min": 1,
        "delay-detector.scale-up.threshold": None,
        "slot-usage-detector.scale-up.threshold": 0.8,
        "slot-usage-detector.scale-down.threshold": 0.2,
        "slot-usage-detector.scale-up.sample-interval": "3m",
        "resources.memory-scale-up.max": "16GiB",
    }
    assert policy.advanced.max_process_memory == 16 * GIB
    assert (policy.convergence.quiet, policy.convergence.total) == (24 * HOUR, 72 * HOUR)


@pytest.mark.parametrize(
    ("keys", "rate", "minutes", "expected_parallelism"),
    [
        ({}, 1700, 3, 3),
        ({}, 300, 3, 1),
        ({"slot-usage-detector.scale-up.sample-interval": "8m"}, 1700, 8, 3),
        ({"slot-usage-detector.scale-up.threshold": 0.45}, 1000, 3, 3),
        ({"slot-usage-detector.scale-down.threshold": 0.3}, 500, 3, 1),
        ({"parallelism.scale.max": 3}, 1990, 3, 3),
        ({"parallelism.scale.min": 3}, 1000, 0, 3),
    ],
)
def test_advanced_keys_control_rules(keys, rate, minutes, expected_parallelism):
    harness = SnapshotHarness(strategy="stable", advanced=keys)
    harness.rate = rate
    assert harness.run_until_change(10 * MINUTE).parallelism["count"] == expected_parallelism
    assert minutes * MINUTE <= harness.elapsed_seconds <= (minutes + 0.5) * MINUTE


@pytest.mark.parametrize(
    ("keys", "should_scale_up"),
    [({}, True), ({"delay-detector.scale-up.threshold": "10m"}, False)],
)
def test_lag_threshold_controls_scale_up(keys, should_scale_up):
    harness = SnapshotHarness(strategy="stable", advanced=keys)
    harness.pending_records = 300_000
    assert bool(harness.run_until_change(10 * MINUTE)) == should_scale_up


def test_source_triggers_no_change_but_scales_with_others():
    harness = SnapshotHarness(strategy="stable")
    harness.subtask_capacity["read"] = 1100
    assert harness.run_until_change(10 * MINUTE) is None
    harness = SnapshotHarness(strategy="stable")
    harness.restart(read=4)
    assert harness.run_until_change(10 * MINUTE) is None
    harness = SnapshotHarness(strategy="stable")
    harness.restart(read=4)
    harness.rate = 300
    assert harness.run_until_change(10 * MINUTE).parallelism["read"] == 1


def test_partition_limit_suggests_breaking_operator_chain():
    harness = SnapshotHarness(strategy="stable")
    harness.vertex_fields["read"] = {"partitions": 1}
    harness.subtask_capacity["read"], harness.pending_records = 1000, 300_000
    assert "break the operator chain" in harness.run_for(5 * MINUTE).reason


def does_converge_after(harness, hours):
    harness.run_for(hours * HOUR - 10 * MINUTE)
    earlier_code = harness.last_decision.code
    harness.save_and_load()
    return earlier_code != "converged" == harness.run_for(20 * MINUTE).code


def test_converges_after_24_hours_without_change():
    assert does_converge_after(SnapshotHarness(strategy="stable", step=300), 24)


def test_converges_after_total_duration_and_keeps_scaling():
    harness = SnapshotHarness(**FAST_CONVERGENCE_POLICY)
    codes = []
    for rate in (1900, 300) * 4:
        harness.rate = rate
        codes.append(harness.run_for(28 * MINUTE).code)
    assert [code == "converged" for code in codes] == [False] * 6 + [True] * 2
    assert len(harness.changes) >= 8


@pytest.mark.parametrize("parallelism", [{}, {"count": 3}])
def test_external_restart_or_change_resets_convergence(parallelism):
    harness = SnapshotHarness(**FAST_CONVERGENCE_POLICY)
    assert harness.run_for(4 * HOUR).code == "converged"
    harness.restart(**parallelism)
    assert does_converge_after(harness, 1)


def test_gap_in_metrics_does_not_count_towards_convergence():
    harness = SnapshotHarness(**FAST_CONVERGENCE_POLICY)
    harness.run_for(MINUTE)
    harness.now += DAY
    assert does_converge_after(harness, 1)


def test_job_above_max_delay_does_not_converge():
    harness = SnapshotHarness(max_parallelism=2, **FAST_CONVERGENCE_POLICY)
    harness.pending_records = 300_000
    harness.run_for(4 * HOUR)
    assert "converged" not in {decision.code for decision in harness.decisions}


def test_unobserved_hours_keep_current_parallelism():
    harness = SnapshotHarness(count=4, **FAST_CONVERGENCE_POLICY)
    harness.rate = 700
    harness.run_for(2 * HOUR)
    plans = recommend_plans(harness.context, "UTC")
    hourly_parallelism = [period.operators["count"].parallelism for period in plans.hourly.periods]
    assert (plans.observed_hour_count, hourly_parallelism) == (2, [2, 2] + [4] * 22)


def test_fixed_plan_takes_over_at_next_deployment():
    harness = SnapshotHarness(**FAST_CONVERGENCE_POLICY)
    harness.snapshot_fields["job_id"] = "first"
    harness.run_for(2 * HOUR)
    fixed_plan = recommend_plans(harness.context, "UTC").fixed.dump_set_fields()
    fixed_plan["periods"][0]["operators"]["count"] = 3
    saved_reference = {"plan": "fixed", "saved_at": to_datetime(harness.now)}
    harness.set_policy(strategy="stable", plans={"fixed": fixed_plan}, fixed_plan=saved_reference)
    assert harness.run_until_change(HOUR) is None
    harness.snapshot_fields["job_id"] = "second"
    harness.restart(count=1)
    assert harness.run_step().parallelism["count"] == 3
    harness.rate = 100
    assert harness.run_until_change(5 * HOUR) is None


def test_scheduled_plan_meets_max_delay_at_lower_cost_than_fixed_plan():
    vertices = [
        {"name": "read", "capacity": 4000, "partitions": 24},
        {"name": "count", "capacity": 1000, "inputs": "read", "max_parallelism": 720},
    ]
    model = JobModel.model_validate({"operators": vertices, "noise": "2%", "drift": "3%"})

    def get_rate(elapsed_seconds):
        base_rate = 5500 - 4500 * math.cos(math.tau * (elapsed_seconds - 2 * HOUR) / DAY)
        return base_rate * random.Random(int(elapsed_seconds // 300)).uniform(0.95, 1.05)

    scaler = AutopilotScaler(model.name, Policy(mode="autopilot", strategy="stable"), 60)
    simulator = Simulator(model, get_rate, step_seconds=60)
    run_simulation(simulator, scaler, 3 * DAY + 10 * MINUTE)
    assert scaler.decisions[-1].code == "converged"
    state = scaler.state
    plans = recommend_plans(
        DecisionContext(
            simulator.take_snapshot(), scaler.policy, state, state.time, DecisionInputs()
        ),
        "UTC",
    )

    def simulate_next_day(plan):
        next_day_simulator = Simulator(
            model,
            lambda elapsed_seconds: get_rate(simulator.elapsed_seconds + elapsed_seconds),
            step_seconds=20,
            start_time=state.time,
            parallelism=resolve_parallelism(plans.fixed.periods[0], state.topology.graph),
        )
        policy = Policy(mode="scheduled", strategy="stable", plan="p", plans={"p": plan})
        return run_simulation(next_day_simulator, AutopilotScaler(model.name, policy, 60), DAY)

    fixed_result, scheduled_result = (
        simulate_next_day(plans.fixed),
        simulate_next_day(merge_plan(plans.hourly, state, 4)),
    )
    print(f"fixed {fixed_result.cu_hours:.0f}, scheduled {scheduled_result.cu_hours:.0f} CU-hours")
    print(f"max lag {scheduled_result.max_lag_seconds:.0f} s")
    assert fixed_result.late_minutes == scheduled_result.late_minutes == 0
    assert scheduled_result.cu_hours < 0.85 * fixed_result.cu_hours
    assert len(scheduled_result.rescales) <= 1 + 4
