import math

import pytest

from schemas.units import MINUTE
from tests.support.task_manager_harness import TaskManagerHarness


def get_cpu_capacity(harness, parallelism=None, **parallelism_by_vertex):
    """Return the capacity with every vertex at `parallelism`, by default the current one."""
    target = {id: parallelism or current for id, current in harness.parallelism.items()}
    return harness.resource_model.get_cpu_capacity(target | parallelism_by_vertex)


def test_idle_cores_and_time_per_record_are_recovered_from_varying_load():
    harness = TaskManagerHarness(mode="monitor")
    harness.idle_cores, harness.cpu_seconds_per_record = 0.2, 0.0005
    for harness.rate in (200, 4000, 200, 4000):
        harness.run_for(10 * MINUTE)
    fit = harness.resource_model.cpu.fit
    # The prior of 0.03 cores biases the result towards the records.
    assert fit.idle_cores == pytest.approx(0.19, abs=0.015)
    assert fit.seconds_per_record == pytest.approx(0.0005, rel=0.05)
    assert get_cpu_capacity(harness) == pytest.approx(6400, rel=0.03)


def test_constant_load_attributes_cpu_time_to_records():
    harness = TaskManagerHarness(mode="monitor")
    harness.idle_cores, harness.cpu_seconds_per_record = 0.2, 0.0005
    harness.run_for(10 * MINUTE)
    # The true capacity is 6400. Each of 4 TaskManagers uses 0.325 cores, of which 0.03 are idle.
    assert get_cpu_capacity(harness) == pytest.approx(4 * 0.97 / 0.00118, rel=0.01)


def test_jump_from_near_idle_corrects_time_per_record_within_a_minute():
    harness = TaskManagerHarness(mode="monitor", step=10)
    harness.idle_cores, harness.cpu_seconds_per_record, harness.rate = 0.1, 0.0005, 5
    harness.run_for(20 * MINUTE)
    assert get_cpu_capacity(harness) < 100
    harness.rate = 3000
    harness.run_for(MINUTE)
    assert get_cpu_capacity(harness) == pytest.approx(7200, rel=0.1)


def test_jump_from_near_idle_causes_no_scale_up_while_cpu_suffices():
    harness = TaskManagerHarness(strategy="predictive", step=10, min_parallelism=4)
    harness.idle_cores, harness.cpu_seconds_per_record, harness.rate = 0.1, 0.0005, 5
    harness.run_for(20 * MINUTE)
    harness.rate = 1500
    assert harness.run_until_change(3 * MINUTE) is None


def test_saturated_cpu_under_backlog_gives_capacity_directly():
    harness = TaskManagerHarness(mode="monitor")
    harness.rate = 4000
    harness.run_for(30 * MINUTE)
    assert get_cpu_capacity(harness) == pytest.approx(19_400, rel=0.01)
    harness.cpu_seconds_per_record, harness.rate, harness.backlog_growth_rate = 0.002, 1940, 2060
    harness.run_for(3 * MINUTE)
    assert get_cpu_capacity(harness) == pytest.approx(1940, rel=0.05)


def test_cpu_burst_without_lag_is_not_taken_as_capacity():
    harness = TaskManagerHarness(mode="monitor")
    harness.run_for(30 * MINUTE)
    harness.idle_cores = 1
    harness.run_for(90)
    assert harness.state.estimates.resources.cpu.utilization > 0.9
    assert get_cpu_capacity(harness) > 3000


def test_reported_cpu_limit_overrides_request():
    harness = TaskManagerHarness(mode="monitor", cpu=8)
    harness.task_manager_fields = {"cpu_limit": 2}
    harness.run_for(5 * MINUTE)
    assert get_cpu_capacity(harness) == pytest.approx(4 * 1.97 / 0.0002, rel=0.01)


def test_capacity_grows_with_task_managers_and_not_with_subtasks():
    harness = TaskManagerHarness(mode="monitor", parallelism=2, slots=4)
    harness.run_for(5 * MINUTE)
    capacities = [get_cpu_capacity(harness, parallelism) for parallelism in (2, 4, 8, 16)]
    assert capacities == pytest.approx([4850, 4850, 9700, 19_400], rel=0.01)


def test_cpu_is_no_limit_without_cpu_metrics():
    harness = TaskManagerHarness(mode="monitor")
    harness.task_manager_fields = {"cpu_ms": None}
    harness.run_for(5 * MINUTE)
    assert get_cpu_capacity(harness) == math.inf


def test_gc_time_is_not_attributed_to_records():
    harness = TaskManagerHarness(mode="monitor")
    harness.run_for(5 * MINUTE)
    harness.gc_ratio, harness.idle_cores = 0.5, 0.6
    harness.run_for(10 * MINUTE)
    assert harness.resource_model.cpu.fit.seconds_per_record == pytest.approx(0.0002, rel=0.01)


def test_warm_up_is_not_attributed_to_records():
    harness = TaskManagerHarness(mode="monitor")
    harness.run_for(5 * MINUTE)
    harness.restart()
    harness.idle_cores = 0.6
    harness.run_for(90)
    assert harness.resource_model.cpu.fit.seconds_per_record == pytest.approx(0.0002, rel=0.01)


def test_busiest_task_manager_limits_capacity():
    harness = TaskManagerHarness(mode="monitor")
    harness.cpu_seconds_per_record, harness.first_task_manager_weight = 0.001, 3
    harness.run_for(5 * MINUTE)
    # It has half of the records, where an even share is a quarter.
    assert harness.state.estimates.resources.cpu.utilization == pytest.approx(0.53)
    assert get_cpu_capacity(harness) == pytest.approx(1940, rel=0.01)


def test_narrow_vertex_must_fit_on_one_task_manager():
    harness = TaskManagerHarness(mode="monitor")
    harness.subtask_capacity = {"read": 1e6, "count": 1000, "write": 1e6}
    harness.cpu_seconds_per_record = 0.001
    harness.run_for(5 * MINUTE)
    assert get_cpu_capacity(harness) == pytest.approx(3880, rel=0.01)
    assert get_cpu_capacity(harness, count=1) == pytest.approx(970, rel=0.01)
    assert get_cpu_capacity(harness, write=1) == pytest.approx(3880, rel=0.01)


def test_cpu_of_other_jobs_is_a_limit_only_while_saturated_under_backlog():
    harness = TaskManagerHarness(mode="monitor", parallelism=2, slots=4)
    harness.snapshot_fields["control"] = {"shared": True, "resize": False}
    harness.task_manager_fields, harness.idle_cores = {"free_slots": 0}, 1
    harness.run_for(5 * MINUTE)
    assert get_cpu_capacity(harness) == math.inf
    harness.backlog_growth_rate = 500
    harness.run_for(2 * MINUTE)
    assert get_cpu_capacity(harness) == pytest.approx(1000, rel=0.01)


def test_busy_time_under_cpu_contention_does_not_lower_thread_capacity():
    harness = TaskManagerHarness(mode="monitor", step=10)
    harness.run_for(5 * MINUTE)
    harness.idle_cores = 1
    harness.run_for(MINUTE)
    harness.subtask_capacity["count"] = 400
    harness.run_for(10 * MINUTE)
    assert harness.context.sizer.capacity_models["count"](4) == pytest.approx(16_000, rel=0.01)
