"""Vertices whose records reach only some of their subtasks."""

import pytest

from controller.policy.model.estimates import ActiveSubtasks
from controller.policy.observation.active_subtasks import get_max_share
from schemas.units import HOUR, MINUTE
from tests.support.simulation_harness import (
    SimulationHarness,
    build_source,
    build_vertex,
    find_vertex,
)

STRATEGIES = ["predictive", "adaptive", "stable"]


def use_fixed_buckets(bucket_count):
    def reassign_records(snapshot):
        vertex = find_vertex(snapshot, "write")
        vertex["inputs"][0]["ship"] = "CUSTOM"
        if not vertex["records_in"]:
            return
        parallelism = vertex["parallelism"]
        shares = [
            len(range(index, bucket_count, parallelism)) / bucket_count
            for index in range(parallelism)
        ]
        clock_ms = vertex["busy_ms"][0] + vertex["idle_ms"][0] + vertex["backpressured_ms"][0]
        for name in ("records_in", "busy_ms"):
            vertex[name] = [sum(vertex[name]) * share for share in shares]
        vertex["idle_ms"] = [max(0, clock_ms - busy_ms) for busy_ms in vertex["busy_ms"]]

    return reassign_records


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_subtasks_beyond_bucket_count_are_removed_in_one_rescale(strategy):
    harness = SimulationHarness(
        strategy, [build_source(), build_vertex("write", 32)], 3000, {"scale_down": {"busy": {}}}
    )
    changes = harness.run_for(2 * HOUR, use_fixed_buckets(5))
    assert [change.parallelism["write"] for change in changes] == [5]


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("rate", [700, 1500])
def test_single_key_vertex_is_scaled_down_to_one_subtask(strategy, rate):
    harness = SimulationHarness(
        strategy, [build_source(1), build_vertex("count", 24, ship="hash", hot_key=1)], rate
    )
    changes = harness.run_for(55 * MINUTE)
    assert [change.parallelism["count"] for change in changes] == [1]


def test_hot_key_vertex_is_scaled_up_to_max_useful_parallelism():
    harness = SimulationHarness(
        "predictive", [build_source(), build_vertex("count", 4, ship="hash", hot_key=0.3)], 2800
    )
    harness.run_for(14 * MINUTE)
    assert 10 <= harness.parallelism["count"] <= 32
    assert not harness.get_reasons("undo")


@pytest.mark.parametrize(("parallelism", "expected"), [(8, 0.5), (4, 0.8), (3, 0.8), (1, 1)])
def test_shares_of_adjacent_subtasks_merge_at_lower_parallelism(parallelism, expected):
    active_subtasks = ActiveSubtasks(8, {0: 0.5, 1: 0.3, 7: 0.2}, 0, 0, 0)
    assert get_max_share(active_subtasks, 128, parallelism) == pytest.approx(expected)
