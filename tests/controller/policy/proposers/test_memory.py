import pytest

from controller.policy.constraints.safety import validate_allocation
from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from schemas.units import GIB, HOUR, MIB, MINUTE
from tests.support.snapshot_harness import SnapshotHarness, build_resources

ALL_STRATEGIES = pytest.mark.parametrize("strategy", ["predictive", "adaptive", "stable"])


def create_started_harness(**policy):
    # `min_parallelism` keeps every strategy from scaling the job down.
    harness = SnapshotHarness(operators={"count": {"min_parallelism": 2}}, **policy)
    harness.run_for(2 * harness.step_seconds)
    return harness


def get_process_sizes(change):
    return change.resources.task_manager.memory, change.resources.job_manager.memory


@ALL_STRATEGIES
def test_high_heap_increases_memory_by_half_after_3_minutes(strategy):
    harness = create_started_harness(strategy=strategy)
    harness.heap_ratio = 0.96
    change = harness.run_until_change(5 * MINUTE)
    assert (change.action, change.code, get_process_sizes(change)) == (
        "resize",
        "memory",
        (6 * GIB, 4 * GIB),
    )
    assert change.parallelism == {"read": 1, "count": 2, "write": 1}
    assert "redeploys the job with its state" in change.reason
    assert 3 * MINUTE <= harness.elapsed_seconds <= 3.5 * MINUTE


def test_heap_that_gc_reclaims_causes_no_increase():
    harness = create_started_harness()
    for heap_ratio in (0.99, 0.6) * 3:
        harness.heap_ratio = heap_ratio
        assert harness.run_until_change(2 * MINUTE) is None


@ALL_STRATEGIES
@pytest.mark.parametrize(
    ("ratio_field", "expected_gib"), [("gc_ratio", (6, 4)), ("job_manager_gc_ratio", (4, 6))]
)
def test_high_gc_increases_memory_of_that_process(strategy, ratio_field, expected_gib):
    harness = create_started_harness(strategy=strategy)
    setattr(harness, ratio_field, 0.19)
    assert harness.run_until_change(5 * MINUTE) is None
    setattr(harness, ratio_field, 0.25)
    change = harness.run_until_change(5 * MINUTE)
    assert (change.code, get_process_sizes(change)) == (
        "gc",
        tuple(size_gib * GIB for size_gib in expected_gib),
    )
    assert 3 * MINUTE <= harness.elapsed_seconds <= 4 * MINUTE


@ALL_STRATEGIES
@pytest.mark.parametrize("status", ["RUNNING", "RESTARTING", "FAILED"])
def test_oom_increases_memory_immediately_and_once(strategy, status):
    harness = create_started_harness(strategy=strategy)
    harness.snapshot_fields |= {"oom_count": 1, "status": status}
    assert get_process_sizes(harness.run_step()) == (6 * GIB, 4 * GIB)
    harness.snapshot_fields["status"] = "RUNNING"
    assert harness.run_until_change(20 * MINUTE) is None


def test_oom_counts_of_different_collectors_are_not_compared():
    harness = create_started_harness()
    for collector, oom_count in (("old", 3), ("new", 0), ("old", 3)):
        harness.snapshot_fields |= {"counted_by": collector, "oom_count": oom_count}
        assert harness.run_step().action == "hold"
    harness.snapshot_fields["oom_count"] = 4
    assert harness.run_step().code == "oom"


def test_oom_increases_memory_of_job_never_seen_running():
    harness = SnapshotHarness()
    harness.snapshot_fields |= {"status": "RESTARTING", "oom_count": 3}
    assert harness.run_step().code == "not_running"
    harness.snapshot_fields["oom_count"] = 4
    assert get_process_sizes(harness.run_step())[0] == 6 * GIB


def test_canceled_job_is_not_resized():
    harness = create_started_harness()
    harness.snapshot_fields |= {"status": "CANCELED", "oom_count": 1}
    assert harness.run_until_change(MINUTE) is None


def test_oom_after_increase_causes_further_increase_not_rollback():
    harness = create_started_harness()
    for oom_count in range(1, 14):
        harness.snapshot_fields["oom_count"] = oom_count
        harness.restart()
        harness.run_for(MINUTE)
    assert [get_process_sizes(change)[0] for change in harness.changes] == [6 * GIB, 9 * GIB]


def test_failed_increase_is_rolled_back_and_not_retried():
    harness = create_started_harness(step=60)
    harness.heap_ratio = 0.99
    harness.run_until_change(5 * MINUTE)
    harness.snapshot_fields["status"] = "CREATED"
    assert get_process_sizes(harness.run_until_change(15 * MINUTE))[0] == 4 * GIB
    del harness.snapshot_fields["status"]
    assert harness.run_until_change(3 * HOUR) is None
    assert harness.last_decision.code == "setback"


@pytest.mark.parametrize(
    ("policy", "expected_bytes", "expected_cause"),
    [
        ({"max_memory": "14GiB"}, 5 * GIB, "max_memory is 14 GiB"),
        (
            {"strategy": "stable", "advanced": {"resources.memory-scale-up.max": "5g"}},
            5 * GIB,
            "resources.memory-scale-up.max is 5 GiB",
        ),
    ],
)
def test_increase_is_reduced_to_limit_and_keeps_parallelism(policy, expected_bytes, expected_cause):
    harness = create_started_harness(**policy)
    harness.heap_ratio, initial_snapshot = 0.99, harness.build_snapshot()
    change = harness.run_until_change(5 * MINUTE)
    assert (get_process_sizes(change)[0], change.parallelism["count"]) == (expected_bytes, 2)
    assert expected_cause in change.reason
    assert (
        validate_allocation(initial_snapshot, harness.policy, change.allocation, "strategy") is None
    )
    assert harness.run_until_change(20 * MINUTE) is None
    assert (harness.last_decision.code, expected_cause in harness.last_decision.reason) == (
        "limit",
        True,
    )


def test_stable_strategy_limits_process_size_to_16_gib():
    harness = SnapshotHarness(strategy="stable")
    harness.snapshot_fields["resources"], harness.heap_ratio = build_resources("12GiB"), 0.99
    assert get_process_sizes(harness.run_until_change(5 * MINUTE))[0] == 16 * GIB


def test_unreported_resources_are_not_changed():
    harness = SnapshotHarness()
    harness.snapshot_fields["resources"], harness.heap_ratio = None, 0.99
    assert harness.run_until_change(5 * MINUTE) is None
    assert "not reported" in harness.last_decision.reason
    harness = SnapshotHarness()
    harness.snapshot_fields["resources"], harness.heap_ratio = (
        {"task_manager": {"memory": "2g"}},
        0.99,
    )
    resources = harness.run_until_change(5 * MINUTE).resources.model_dump(exclude_none=True)
    assert resources == {"task_manager": {"memory": "3GiB"}}


@pytest.mark.parametrize("control", [{"resize": False}, {"shared": True}])
def test_unresizable_cluster_gets_constant_recommendation_and_still_rescales(control):
    harness = create_started_harness()
    harness.snapshot_fields["control"] = control
    harness.snapshot_fields["oom_count"] = 1
    harness.run_for(10 * MINUTE)
    assert len({decision.advice.model_dump_json() for decision in harness.decisions[2:]}) == 1
    assert harness.last_decision.code == "cannot_resize"
    assert "`taskmanager.memory.process.size: 6144m`" in harness.last_decision.advice.reason
    harness.rate = 1900
    assert harness.run_until_change(10 * MINUTE).action == "rescale"


def test_recommendation_combines_memory_and_parallelism():
    harness = create_started_harness(mode="monitor")
    harness.heap_ratio, harness.rate = 0.99, 1900
    allocation = harness.run_for(10 * MINUTE).advice.size
    assert (allocation.resources.task_manager.memory, allocation.parallelism["count"]) == (
        6 * GIB,
        4,
    )


@ALL_STRATEGIES
def test_gc_time_does_not_reduce_capacity_estimate(strategy):
    harness = create_started_harness(strategy=strategy)
    harness.snapshot_fields["control"] = {"resize": False}
    harness.run_for(10 * MINUTE)
    harness.gc_ratio, harness.subtask_capacity["count"] = 0.5, 500
    assert harness.run_until_change(20 * MINUTE) is None
    assert harness.last_decision.advice.code == "gc"
    assert harness.state.estimates.capacities["count"].subtask_processing_rate > 950


def test_lagging_job_under_gc_is_resized_or_else_rescaled():
    for is_resizable, expected_action in ((True, "resize"), (False, "rescale")):
        harness = SnapshotHarness()
        harness.snapshot_fields["control"] = {"resize": is_resizable}
        harness.gc_ratio, harness.subtask_capacity["count"], harness.pending_records = (
            0.5,
            500,
            300_000,
        )
        assert harness.run_until_change(10 * MINUTE).action == expected_action


@pytest.mark.parametrize(("ratio_field", "value"), [("gc_ratio", 0.4), ("heap_ratio", 0.99)])
def test_memory_pressure_blocks_scale_down(ratio_field, value):
    harness = SnapshotHarness(
        count=4, scale_down={"busy": {"for": "2m"}}, scale_up={"gc": "off", "memory": "off"}
    )
    harness.rate = 100
    setattr(harness, ratio_field, value)
    assert harness.run_until_change(10 * MINUTE) is None
    assert harness.last_decision.code == "memory_pressure"


@pytest.mark.parametrize(
    ("strategy", "hours"), [("predictive", 25), ("adaptive", 25), ("stable", 4)]
)
def test_decrease_removes_only_unused_heap(strategy, hours):
    harness = create_started_harness(strategy=strategy, step=240)
    harness.heap_ratio = 0.2
    change = harness.run_until_change(26 * HOUR)
    assert hours * HOUR <= harness.elapsed_seconds <= hours * HOUR + 10 * MINUTE
    old_layout, new_layout = (
        compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, 4 * GIB, {}),
        compute_memory_layout(
            TASK_MANAGER_MEMORY_PREFIX, get_process_sizes(change)[0], change.options
        ),
    )
    assert new_layout._replace(heap=old_layout.heap) == old_layout
    used_bytes = 0.2 * (old_layout.heap + old_layout.framework_heap)
    assert 0.4 < used_bytes / (new_layout.heap + new_layout.framework_heap) < 0.65


def test_decreases_are_spaced_and_stop_at_minimum_size():
    harness = SnapshotHarness(strategy="stable", step=240)
    harness.snapshot_fields |= {
        "resources": build_resources("8GiB"),
        "options": {f"{TASK_MANAGER_MEMORY_PREFIX}managed.size": "0"},
    }
    harness.heap_ratio = 0.25
    harness.run_for(30 * HOUR)
    change_times = [change.time.timestamp() for change in harness.changes]
    assert len(change_times) > 1
    assert change_times[1] - change_times[0] >= 4 * HOUR
    harness = SnapshotHarness(strategy="stable", step=240)
    harness.snapshot_fields["resources"], harness.heap_ratio = build_resources("1850m"), 0.01
    harness.run_for(12 * HOUR)
    assert [get_process_sizes(change)[0] for change in harness.changes] == [1639 * MIB]


def test_unknown_heap_or_earlier_oom_blocks_decrease():
    harness = create_started_harness(strategy="stable", step=240)
    harness.heap_ratio = None
    assert harness.run_until_change(5 * HOUR) is None
    harness.heap_ratio, harness.snapshot_fields["oom_count"] = 0.1, 1
    assert harness.run_step().code == "oom"
    assert harness.run_until_change(9 * HOUR) is None


def test_cpu_changes_only_with_restart_and_within_limit():
    for max_cpu, expected_cores in ((64, 1.5), (3.5, 1.25)):
        # That rule would answer this CPU utilization with a scale-up.
        harness = create_started_harness(max_cpu=max_cpu, scale_up={"busy": "off"})
        harness.cpu_cores = 0.95
        assert harness.run_until_change(10 * MINUTE) is None
        harness.snapshot_fields["oom_count"] = 1
        assert harness.run_step().resources.task_manager.cpu == expected_cores
    harness = create_started_harness()
    harness.cpu_cores, harness.rate = 0.95, 1900
    assert harness.run_until_change(10 * MINUTE).action == "rescale"


@pytest.mark.parametrize(("hours", "expected_cores"), [(3, 1), (25, 0.5)])
def test_cpu_decrease_requires_a_day_of_samples(hours, expected_cores):
    harness = create_started_harness(step=240)
    harness.cpu_cores = 0.2
    harness.run_for(hours * HOUR)
    harness.save_and_load()
    harness.job_manager_gc_ratio = 0.5
    assert harness.run_until_change(HOUR).resources.task_manager.cpu == expected_cores
