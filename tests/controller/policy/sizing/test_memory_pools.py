"""An out-of-memory error increases the memory pool that was exhausted."""

import pytest

from controller.policy.diagnosis.diagnose import collect_findings
from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from controller.policy.rules.memory import is_oom_after_memory_increase
from controller.policy.sizing.memory_pools import POOLS_BY_OOM_KIND, increase_heap, increase_pool
from schemas.units import GIB, HOUR, MIB, MINUTE
from tests.support.snapshot_harness import SnapshotHarness

LAYOUT_FIELDS = {
    "metaspace": "metaspace",
    "direct": "off_heap",
    "network": "network",
    "container": "overhead",
}
parametrize_pools = pytest.mark.parametrize(("oom_kind", "field"), LAYOUT_FIELDS.items())
CONFIGURATIONS = [
    (4 * GIB, {}),
    (16 * GIB, {}),
    (1728 * MIB, {"managed.size": "0", "task.off-heap.size": "100m"}),
    (4 * GIB, {"network.max": "128m", "jvm-overhead.max": "256m"}),
    (4 * GIB, {"task.heap.size": "512m"}),
    (4 * GIB, {"flink.size": "2900m"}),
    (4 * GIB, {"task.heap.size": "2g", "managed.size": "512m"}),
]


def add_prefix(options):
    return {TASK_MANAGER_MEMORY_PREFIX + key: value for key, value in options.items()}


def start_job(**policy):
    harness = SnapshotHarness(operators={"count": {"min_parallelism": 2}}, **policy)
    harness.snapshot_fields["options"] = {}
    harness.run_step()
    return harness


def report_oom(harness, oom_kind):
    harness.snapshot_fields |= {
        "oom_count": harness.snapshot_fields["oom_count"] + 1,
        "oom_kind": oom_kind,
    }


def get_layout(harness):
    return compute_memory_layout(
        TASK_MANAGER_MEMORY_PREFIX,
        harness.state.topology.resource_spec.task_manager_memory,
        harness.state.topology.options,
    )


def find_smaller_pools(old_layout, new_layout):
    return [
        field
        for field in old_layout._fields
        if getattr(new_layout, field) < getattr(old_layout, field)
    ]


@parametrize_pools
@pytest.mark.parametrize(("process_size", "options"), CONFIGURATIONS)
def test_pool_doubles_and_no_other_pool_decreases(oom_kind, field, process_size, options):
    options = add_prefix(options)
    config = increase_pool(POOLS_BY_OOM_KIND[oom_kind], process_size, options)
    old_layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, options)
    new_layout = compute_memory_layout(
        TASK_MANAGER_MEMORY_PREFIX, config.process_size, options | config.options
    )
    assert getattr(new_layout, field) >= max(2 * getattr(old_layout, field), 256 * MIB)
    assert find_smaller_pools(old_layout, new_layout) == []
    assert new_layout.heap - old_layout.heap < 2 * MIB


@pytest.mark.parametrize(("process_size", "options"), CONFIGURATIONS)
def test_heap_increase_decreases_no_other_pool(process_size, options):
    options = add_prefix(options)
    config = increase_heap(TASK_MANAGER_MEMORY_PREFIX, process_size, process_size * 3 // 2, options)
    old_layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, options)
    new_layout = compute_memory_layout(
        TASK_MANAGER_MEMORY_PREFIX, config.process_size, options | config.options
    )
    assert new_layout.heap > old_layout.heap
    assert find_smaller_pools(old_layout, new_layout) == []


@parametrize_pools
def test_each_oom_increases_pool_once_and_memory_decrease_preserves_it(oom_kind, field):
    harness = start_job(strategy="stable", step=120)
    pool_sizes = [getattr(get_layout(harness), field)]
    for _ in range(2):
        report_oom(harness, oom_kind)
        assert harness.run_step().code == "oom"
        assert harness.run_until_change(20 * MINUTE) is None
        pool_sizes.append(getattr(get_layout(harness), field))
    assert pool_sizes[0] < pool_sizes[1] <= pool_sizes[2] / 2

    harness.heap_ratio = 0.1
    harness.run_for(6 * HOUR)

    # Unused heap is headroom for native allocations before the container is killed.
    expected_codes = [] if oom_kind == "container" else ["memory_idle"]
    assert [change.code for change in harness.changes[2:]] == expected_codes
    assert getattr(get_layout(harness), field) == pool_sizes[2]


def test_increase_is_clamped_to_limit_and_then_holds():
    harness = start_job(max_memory=f"{12 * 1024 + 2 * 300}m")
    old_layout = get_layout(harness)
    report_oom(harness, "direct")
    assert "limited: max_memory" in harness.run_step().reason
    harness.run_for(20 * MINUTE)
    new_layout = get_layout(harness)
    assert 0 < new_layout.off_heap < 256 * MIB
    assert sum(new_layout) <= 4 * GIB + 300 * MIB
    assert find_smaller_pools(old_layout, new_layout) == []

    report_oom(harness, "direct")
    assert harness.run_step().code == "limit"


def test_native_thread_oom_holds_without_suppressing_other_rules():
    harness = start_job()
    report_oom(harness, "native_thread")
    assert harness.run_until_change(5 * MINUTE) is None
    assert (harness.last_decision.code, harness.last_decision.advice) == ("oom", None)
    assert "native thread, but more memory does not help" in harness.last_decision.reason
    assert "process.size" not in collect_findings(harness.context)[0].fix
    harness.gc_ratio = 0.5
    assert harness.run_until_change(5 * MINUTE).code == "gc"


@pytest.mark.parametrize(("oom_kind", "expected"), [("metaspace", True), ("native_thread", False)])
def test_rollback_is_prevented_only_by_oom_that_more_memory_can_fix(oom_kind, expected):
    harness = start_job()
    report_oom(harness, "metaspace")
    harness.run_for(MINUTE)
    report_oom(harness, oom_kind)
    harness.run_step()
    assert is_oom_after_memory_increase(harness.state) is expected


@parametrize_pools
def test_diagnosis_fix_matches_recommendation_and_increases_pool(oom_kind, field):
    harness = start_job(mode="monitor")
    report_oom(harness, oom_kind)
    allocation = harness.run_step().advice.size
    (finding,) = (finding for finding in collect_findings(harness.context) if finding.code == "oom")
    process_size = allocation.resources.task_manager.memory
    assert f"process.size` to {process_size // MIB}m" in finding.fix
    assert all(f"`{key}: {value}`" in finding.fix for key, value in allocation.options.items())
    new_layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, allocation.options)
    assert getattr(new_layout, field) > getattr(get_layout(harness), field)


def test_recommendation_is_cleared_when_only_pool_option_changes():
    harness = start_job(mode="monitor")
    report_oom(harness, "metaspace")
    assert harness.run_for(MINUTE).advice.code == "oom"
    harness.snapshot_fields["options"] = add_prefix({"jvm-metaspace.size": "512m"})
    assert harness.run_for(MINUTE).advice is None
    assert "oom" not in [finding.code for finding in collect_findings(harness.context)]
