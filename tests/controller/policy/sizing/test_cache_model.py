import pytest

from controller.policy.model.resource_usage import RecordTime
from controller.policy.sizing.cache_model import CacheModel
from schemas.units import GIB, MINUTE
from tests.support.task_manager_harness import TaskManagerHarness


def build_model(ms_by_gib, current_gib, sample_seconds=10 * MINUTE):
    record_times = {
        gib * GIB: RecordTime(ms / 1000, sample_seconds, 0) for gib, ms in ms_by_gib.items()
    }
    return CacheModel(record_times, current_gib * GIB)


def test_slowdown_is_interpolated_between_observed_sizes():
    model = build_model({2: 3, 4: 1, 8: 1}, current_gib=3)
    slowdowns = [model.get_slowdown(gib * GIB) for gib in (1, 2, 3, 4, 16)]
    assert slowdowns == pytest.approx([3, 3, 2, 1, 1])
    assert model.current_slowdown == pytest.approx(2)


@pytest.mark.parametrize(
    ("ms_by_gib", "sample_seconds"),
    [
        pytest.param({}, 600, id="no observation"),
        pytest.param({2: 1.1, 8: 1}, 600, id="within the daily variation"),
        pytest.param({2: 1, 8: 3}, 600, id="slower with a larger cache"),
        pytest.param({2: 3, 8: 1}, 60, id="too few samples"),
    ],
)
def test_inconclusive_observations_show_no_slowdown(ms_by_gib, sample_seconds):
    model = build_model(ms_by_gib, current_gib=8, sample_seconds=sample_seconds)
    assert not model.is_cache_limited
    assert model.get_slowdown(2 * GIB) == 1


def test_cache_below_every_observed_size_is_assumed_to_be_slower():
    model = build_model({4: 1, 8: 1}, current_gib=8)
    assert [model.get_untested_slowdown(gib * GIB) for gib in (1, 4, 6)] == [2, 1, 1]


@pytest.mark.parametrize(("managed_memory_used", "expected_parallelism"), [(1, 3), (0, 2)])
def test_sizing_allows_for_slowdown_observed_with_less_managed_memory(
    managed_memory_used, expected_parallelism
):
    harness = TaskManagerHarness(mode="monitor", parallelism=2, strategy="predictive")
    harness.task_manager_fields = {"managed_memory_used": managed_memory_used}
    harness.cpu_seconds_per_record, harness.subtask_capacity["count"] = 0.00001, 1000
    harness.run_for(10 * MINUTE)
    harness.restart(read=3, count=3, write=3)
    harness.subtask_capacity["count"] = 3000
    harness.run_for(40 * MINUTE)
    parallelism, _ = harness.context.sizer.size_job({"read": 4000}, 1)
    assert parallelism["count"] == expected_parallelism
