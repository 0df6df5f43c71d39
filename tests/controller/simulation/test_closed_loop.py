"""Runs the policy on simulated jobs whose subtasks share CPU and memory."""

import math

import pytest

from schemas.units import HOUR, MINUTE
from tests.support.simulation_harness import SimulationHarness, build_source, build_vertex

SHORT_INTERVAL_POLICY = {"max_delay": "3m", "shape": {"interval": "15m"}}


def test_io_bound_job_is_packed_and_gets_cheaper():
    vertices = [
        build_source(cpu_per_record="15us"),
        build_vertex("lookup", 12, capacity=500, cpu_per_record="60us"),
    ]
    harness = SimulationHarness("predictive", vertices, 4000, SHORT_INTERVAL_POLICY)
    harness.run_for(14 * MINUTE)
    initial_cu = harness.simulator.cu
    harness.run_for(HOUR)
    result = harness.simulator.result
    assert 1 <= len(result.redeployments) <= 2
    assert result.final_resource_spec.slots / result.final_resource_spec.task_manager_cpu >= 4
    assert harness.simulator.cu <= initial_cu / 3
    assert (result.late_minutes, result.oom_count) == (0, 0)


@pytest.mark.parametrize("strategy", ["predictive", "adaptive"])
def test_cpu_bound_job_with_low_busy_time_is_not_rescaled_back_and_forth(strategy):
    def get_rate(elapsed_seconds):
        return 2800 + 100 * math.sin(elapsed_seconds / 300)

    vertices = [
        build_source(32, cpu_per_record="20us"),
        build_vertex("parse", 32, cpu_per_record="1ms"),
    ]
    resources = {"slots_per_task_manager": 8, "task_manager": {"cpu": 1, "memory": "4GiB"}}
    harness = SimulationHarness(
        strategy, vertices, get_rate, SHORT_INTERVAL_POLICY, resources=resources
    )
    harness.run_for(2 * HOUR)
    assert len(harness.simulator.result.rescales) <= 2
    assert harness.simulator.result.late_minutes == 0


@pytest.mark.parametrize("strategy", ["predictive", "adaptive", "stable"])
def test_heap_state_is_not_scaled_down_into_oom_error(strategy):
    """One subtask could process the traffic, but the state needs at least 3 TaskManagers."""
    vertices = [
        build_source(1, cpu_per_record="15us"),
        build_vertex("count", 12, ship="hash", cpu_per_record="300us", heap={"state": "4GiB"}),
    ]
    harness = SimulationHarness(strategy, vertices, 300, SHORT_INTERVAL_POLICY)
    initial_cu = harness.simulator.cu
    harness.run_for(2 * HOUR)
    result = harness.simulator.result
    assert (result.oom_count, result.late_minutes) == (0, 0)
    assert harness.simulator.cu < initial_cu
