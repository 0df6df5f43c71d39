import math

import pytest

from controller.policy.model.resource_usage import update_peak
from controller.policy.sizing.heap_model import HeapModel
from schemas.units import HOUR, MIB, MINUTE
from tests.support.task_manager_harness import TaskManagerHarness

UNKNOWN_STATE = (0, math.inf)
# A TaskManager of 4 GiB has a heap of 1,587 MiB. With one core, it may fill 60%: 952 MiB.


def build_stateful_job(state_mib=3600, **arguments):
    harness = TaskManagerHarness(parallelism=8, step=120, **{"mode": "monitor"} | arguments)
    harness.state_heap_bytes = state_mib * MIB
    return harness


@pytest.mark.parametrize(
    ("peaks", "state_bounds", "expected_count"),
    [
        pytest.param({8: 0.4}, UNKNOWN_STATE, 5, id="one count: all may be state"),
        pytest.param({8: 0.4}, (0, 0.2), 1, id="small checkpoints bound the state"),
        pytest.param({8: 0.3, 4: 0.3}, UNKNOWN_STATE, 1, id="no growth"),
        pytest.param({8: 0.3, 4: 0.5}, UNKNOWN_STATE, 4, id="growth"),
        pytest.param({8: 0.3, 4: 0.5}, (0, 0), 3, id="observed growth overrides checkpoints"),
        pytest.param({4: 0.9}, UNKNOWN_STATE, math.inf, id="overfull: all may be fixed"),
        pytest.param({4: 0.9}, (3.6, math.inf), 6, id="overfull with known state"),
        pytest.param({4: 0.8}, (0, 0), 1, id="more TaskManagers do not lower the fixed part"),
    ],
)
def test_min_count_holds_live_data(peaks, state_bounds, expected_count):
    assert HeapModel(peaks, state_bounds, 0.65).find_min_count() == expected_count


@pytest.mark.parametrize(
    ("heap_factor", "density_factor", "expected_count"),
    [(2, 1, 2), (0.5, 1, 5), (1, 2, 3), (1, 4, math.inf), (0.25, 1, math.inf)],
)
def test_min_count_allows_for_all_data_being_state_or_all_being_fixed(
    heap_factor, density_factor, expected_count
):
    assert HeapModel({8: 0.2}, UNKNOWN_STATE, 0.65).find_min_count(heap_factor, density_factor) == (
        expected_count
    )


def test_fixed_part_is_learned_from_two_task_manager_counts():
    harness = build_stateful_job(state_mib=0)
    harness.fixed_heap_bytes = 700 * MIB
    harness.run_for(16 * MINUTE)
    assert harness.resource_model.min_task_manager_count == 6
    harness.restart(read=4, count=4, write=4)
    harness.run_for(16 * MINUTE)
    assert harness.resource_model.min_task_manager_count <= 3


def test_small_checkpoints_show_that_live_data_is_no_state():
    harness = build_stateful_job(state_mib=0)
    harness.fixed_heap_bytes = 700 * MIB
    harness.snapshot_fields["checkpoint_health"] = {"state_bytes": 10_000}
    harness.run_for(16 * MINUTE)
    assert harness.resource_model.min_task_manager_count == 1


def test_peak_outlasts_state_that_has_expired():
    harness = build_stateful_job()
    harness.run_for(16 * MINUTE)
    harness.state_heap_bytes = 0
    harness.run_for(30 * MINUTE)
    assert harness.resource_model.min_task_manager_count == 5


def test_peak_outlasts_snapshot_that_lacks_a_task_manager():
    harness = build_stateful_job()
    harness.run_for(16 * MINUTE)
    harness.state_heap_bytes = 0
    harness.run_for(30 * MINUTE)
    harness.fixed_task_manager_count = 7
    harness.run_step()
    harness.fixed_task_manager_count = None
    harness.run_for(16 * MINUTE)
    assert harness.resource_model.min_task_manager_count == 5


def test_lower_daily_peak_remains_when_highest_expires():
    values_by_hour, peak, peak_values = {0: 0.6, 24: 0.55, 48: 0.5}, None, {}
    for hour in range(110):
        peak = update_peak(peak, values_by_hour.get(hour, 0.1), hour * HOUR)
        peak_values[hour] = peak.value
    assert (peak_values[49], peak_values[109]) == (0.6, 0.1)
    assert peak_values[60] >= 0.5


@pytest.mark.parametrize(
    ("cpu", "has_fixed_generations", "expected_count"),
    [(1, None, 6), (2, None, 5), (1, False, 5), (2, True, 6)],
)
def test_collector_with_fixed_generations_needs_more_task_managers(
    cpu, has_fixed_generations, expected_count
):
    harness = build_stateful_job(state_mib=4200, cpu=cpu)
    harness.task_manager_fields = {"has_fixed_generations": has_fixed_generations}
    harness.run_for(4 * MINUTE)
    assert harness.resource_model.min_task_manager_count == expected_count


@pytest.mark.parametrize(
    ("options", "managed_memory_used", "expected_count"),
    [({}, 0, 8), ({"state.backend.type": "rocksdb"}, 1, 1), ({}, 1, 1)],
    ids=["heap", "RocksDB by option", "RocksDB by code"],
)
def test_variation_of_checkpoint_size_counts_as_live_data_only_for_heap_state(
    options, managed_memory_used, expected_count
):
    harness = build_stateful_job(state_mib=0)
    harness.snapshot_fields["options"] = options
    harness.task_manager_fields = {"managed_memory_used": managed_memory_used}
    for size_mib in (1000, 2400) * 4:
        harness.snapshot_fields["checkpoint_health"] = {"state_bytes": size_mib * MIB}
        harness.run_step()
    assert harness.resource_model.min_task_manager_count == expected_count


def test_heap_of_other_jobs_is_no_limit():
    harness = build_stateful_job(slots=3)
    harness.state_heap_bytes = 2000 * MIB
    harness.snapshot_fields["control"] = {"shared": True, "resize": False}
    harness.task_manager_fields = {"free_slots": 0}
    harness.run_for(16 * MINUTE)
    assert harness.resource_model.min_task_manager_count == 1
