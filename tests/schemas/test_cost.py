import pytest

from schemas.cost import Cost, ResourceSpec, count_slots
from schemas.messages.allocation import Resources
from schemas.units import GIB


def test_slot_count_is_the_sum_of_each_groups_highest_parallelism():
    assert count_slots([("default", 2), ("sink", 3), ("default", 8), (None, 1)]) == 12


def test_cost_rounds_up_to_whole_task_managers():
    spec = ResourceSpec(slots=4, task_manager_cpu=2)
    assert spec.get_cost(9) == Cost(3, 3, cpu=7, memory=16 * GIB)
    assert spec.get_cost(0) == Cost(0, 0, cpu=1, memory=4 * GIB)


@pytest.mark.parametrize(("cpu", "memory_gib", "expected_cu"), [(6, 8, 6), (2, 32, 8)])
def test_cu_is_the_larger_of_cpu_and_memory(cpu, memory_gib, expected_cu):
    assert Cost(1, 1, cpu, memory_gib * GIB).cu == expected_cu


def test_unreported_resources_default_to_one_cu_per_slot():
    spec = ResourceSpec.from_resources(Resources(slots_per_task_manager=4))
    assert spec.get_cost(5).cu == 1 + 8
    assert spec.to_single_slot().get_cost(5).cu == 1 + 5
