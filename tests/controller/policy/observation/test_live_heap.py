"""The heap rules evaluate live data, and ignore garbage."""

import random

import pytest

from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from schemas.units import GIB, HOUR, MINUTE
from tests.support.snapshot_harness import SnapshotHarness

SCALE_DOWN_AFTER_2_HOURS = {"memory": {"for": "2h"}}


def run_with_heap(harness, duration_seconds, get_jvm_metrics):
    """Run until the first change. `get_jvm_metrics` returns a TaskManager's metrics by time."""
    for elapsed_seconds in range(0, int(duration_seconds), harness.step_seconds):
        harness.snapshot_fields["task_managers"] = [get_jvm_metrics(elapsed_seconds)]
        if harness.run_step().action != "hold":
            return harness.last_decision
    return None


def build_sawtooth(live_ratio, garbage_ratio, period_seconds):
    return lambda seconds: {
        "memory_used": live_ratio + garbage_ratio * (seconds % period_seconds) / period_seconds,
        "gc_ms": 5 * (seconds // period_seconds),
    }


def build_frequent_collections(live_ratio, garbage_ratio):
    """Each sample falls at a random phase between two collections."""
    generator = random.Random(0)
    return lambda seconds: {
        "memory_used": live_ratio + garbage_ratio * generator.random(),
        "gc_ms": seconds,
    }


def get_heap_ratio(change):
    """Return the heap size after `change` over that of a 4 GiB TaskManager."""
    previous_layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, 4 * GIB, {})
    new_layout = compute_memory_layout(
        TASK_MANAGER_MEMORY_PREFIX, change.resources.task_manager.memory, change.options
    )
    return (new_layout.heap + new_layout.framework_heap) / (
        previous_layout.heap + previous_layout.framework_heap
    )


@pytest.mark.parametrize(
    "get_jvm_metrics",
    [
        build_sawtooth(0.1, 0.6, 50 * MINUTE),
        build_sawtooth(0.1, 0.6, 70),
        build_frequent_collections(0.1, 0.6),
        lambda _: {"memory_used": 0.97, "live_memory_used": 0.1},
        lambda seconds: (
            build_sawtooth(0.1, 0.6, 50 * MINUTE)(seconds)
            | {"live_memory_used": 0.1 if seconds < 30 * MINUTE else None}
        ),
    ],
    ids=["rare", "every_70s", "frequent", "reported", "no_longer_reported"],
)
def test_garbage_does_not_block_memory_reduction(get_jvm_metrics):
    change = run_with_heap(
        SnapshotHarness(scale_down=SCALE_DOWN_AFTER_2_HOURS), 2.2 * HOUR, get_jvm_metrics
    )
    assert change.code == "memory_idle"
    assert 0.1 / 0.65 < get_heap_ratio(change) < 0.75


@pytest.mark.parametrize(
    "get_jvm_metrics",
    [
        build_sawtooth(0.35, 0.5, 10 * MINUTE),
        lambda seconds: {"memory_used": 0.1 if seconds < HOUR else 0.5},
        lambda seconds: {"live_memory_used": 0.4 if seconds == HOUR else 0.1},
    ],
    ids=["troughs", "without_gc_metric", "reported"],
)
def test_live_data_above_threshold_blocks_memory_reduction(get_jvm_metrics):
    assert (
        run_with_heap(
            SnapshotHarness(scale_down=SCALE_DOWN_AFTER_2_HOURS), 2.5 * HOUR, get_jvm_metrics
        )
        is None
    )


def test_memory_reduction_keeps_headroom_for_peak_live_data():
    def get_jvm_metrics(seconds):
        return {"memory_used": 0.55 if seconds % HOUR > 56 * MINUTE else 0.05, "gc_ms": seconds}

    change = run_with_heap(
        SnapshotHarness(scale_down=SCALE_DOWN_AFTER_2_HOURS), 2.2 * HOUR, get_jvm_metrics
    )
    assert 0.55 / get_heap_ratio(change) < 0.9


@pytest.mark.parametrize(
    "get_jvm_metrics",
    [
        lambda seconds: build_sawtooth(0.6, 0.39, 2 * HOUR)(seconds + 110 * MINUTE),
        build_frequent_collections(0.6, 0.39),
        lambda _: {"memory_used": 0.99, "live_memory_used": 0.5},
    ],
    ids=["rare", "frequent", "reported"],
)
def test_garbage_does_not_count_as_memory_pressure(get_jvm_metrics):
    harness = SnapshotHarness(count=4, scale_down={"busy": {"for": "8m"}})
    harness.rate = 100
    assert run_with_heap(harness, 10 * MINUTE, get_jvm_metrics).action == "rescale"
    assert "memory_pressure" not in {decision.code for decision in harness.decisions}


@pytest.mark.parametrize(
    "get_jvm_metrics",
    [
        build_frequent_collections(0.96, 0.03),
        lambda seconds: {"memory_used": 0.97 if seconds else 0.5},
        lambda _: {"live_memory_used": 0.97},
    ],
    ids=["troughs", "without_gc_metric", "reported"],
)
def test_live_data_above_threshold_increases_memory_after_3_minutes(get_jvm_metrics):
    harness = SnapshotHarness()
    assert run_with_heap(harness, 3.5 * MINUTE, get_jvm_metrics).code == "memory"
    assert len(harness.decisions) * harness.step_seconds >= 3 * MINUTE
