import pytest

from schemas.units import MIB, MINUTE
from tests.support.task_manager_harness import TaskManagerHarness


def build_job(*, fixed_mib=100, state_mib=0, **policy):
    """Each of 4 TaskManagers has a heap of 1,587 MiB, and may fill 60% of it."""
    harness = TaskManagerHarness(step=60, **{"strategy": "predictive"} | policy)
    harness.fixed_heap_bytes, harness.state_heap_bytes = fixed_mib * MIB, state_mib * MIB
    return harness


def test_heap_state_is_spread_over_more_task_managers_in_place():
    harness = build_job(state_mib=4600)
    change = harness.run_until_change(15 * MINUTE)
    assert (change.action, change.code) == ("rescale", "memory")
    assert "live data fills 79%" in change.reason
    assert 6 <= change.parallelism["count"] <= 7
    assert harness.run_until_change(30 * MINUTE) is None


def test_fixed_live_data_causes_at_most_one_scale_up():
    harness = build_job(fixed_mib=1270)
    harness.run_for(50 * MINUTE)
    assert [change.code for change in harness.changes].count("memory") <= 1
    assert harness.task_manager_count <= 7


@pytest.mark.parametrize(
    "arguments",
    [
        {"state_mib": 3600},
        {"shape": "off"},
        {"scale_up": {"memory": "off"}},
        {"strategy": "adaptive"},
        {"max_cpu": 5},
    ],
    ids=str,
)
def test_heap_state_causes_no_scale_up(arguments):
    harness = build_job(**{"state_mib": 4600} | arguments)
    assert harness.run_until_change(15 * MINUTE) is None
