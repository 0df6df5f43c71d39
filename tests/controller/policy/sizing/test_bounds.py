import pytest

from controller.policy.model.changes import FailedChange, ResolvedAllocation
from controller.policy.model.graph import build_graph
from controller.policy.model.messages import render_message
from controller.policy.sizing.bounds import get_max_slots, get_parallelism_bounds
from schemas.config.policy import Policy
from schemas.cost import ResourceSpec
from schemas.units import DAY, GIB, HOUR
from tests.support.snapshot_harness import SnapshotHarness

RESOURCE_SPEC = ResourceSpec(4, 2, 8 * GIB, 1, 4 * GIB)


def get_bounds(policy=None, vertex_fields=None, failed_change=None, now=0):
    """Of `read` (64 partitions) -> `count` (parallelism 8, at most 128) -> `write`."""
    harness = SnapshotHarness(count=8, **policy or {})
    harness.vertex_fields |= vertex_fields or {}
    graph = build_graph(harness.build_snapshot(), {}, harness.policy)
    return get_parallelism_bounds(graph, harness.policy, failed_change, now)


@pytest.mark.parametrize(
    ("policy", "id", "expected_range", "expected_cause"),
    [
        ({}, "count", (1, 128), "its max parallelism in Flink is 128"),
        ({}, "read", (1, 64), "it has only 64 partitions to read"),
        ({"max_parallelism": 64}, "read", (1, 64), "it has only 64 partitions to read"),
        ({"min_parallelism": 2, "max_parallelism": 6}, "count", (2, 6), "max_parallelism is 6"),
        (
            {"operators": {"count": {"max_parallelism": 5}}},
            "count",
            (1, 5),
            "its max_parallelism is 5",
        ),
        ({"operators": {"count": {"pinned": True}}}, "count", (8, 8), "it is pinned"),
        ({"min_parallelism": 100}, "read", (64, 64), "it has only 64 partitions to read"),
    ],
)
def test_lowest_upper_bound_applies(policy, id, expected_range, expected_cause):
    lower_bound, upper_bound = get_bounds(policy)[id]
    assert (lower_bound, upper_bound.value) == expected_range
    assert render_message(upper_bound.cause) == expected_cause


def test_forward_chain_shares_its_lowest_upper_bound():
    forward_edge = {"write": {"inputs": [{"from": "count", "ship": "FORWARD"}], "parallelism": 8}}
    upper_bound = get_bounds({"operators": {"write": {"max_parallelism": 10}}}, forward_edge)[
        "count"
    ].upper
    assert upper_bound.value == 10
    assert 'FORWARD edges link it to "write"' in render_message(upper_bound.cause)


def test_pinned_vertex_overrides_max_parallelism_of_its_forward_chain():
    forward_edge = {"write": {"inputs": [{"from": "count", "ship": "FORWARD"}], "parallelism": 8}}
    policy = {"max_parallelism": 5, "operators": {"count": {"pinned": True}}}
    bounds = get_bounds(policy, forward_edge)
    assert [bounds[id].clamp(1) for id in ("count", "write")] == [8, 8]


@pytest.mark.parametrize(
    ("target_parallelism", "has_crashed", "now", "expected_range"),
    [
        (16, True, HOUR - 1, (1, 8)),
        (16, True, HOUR, (1, 12)),
        (16, True, DAY, (1, 128)),
        (16, False, HOUR, (1, 128)),
        (2, True, HOUR - 1, (8, 128)),
        (2, True, HOUR, (5, 128)),
    ],
)
def test_failed_change_restricts_its_direction_during_backoff(
    target_parallelism, has_crashed, now, expected_range
):
    previous_allocation, failed_allocation = (
        ResolvedAllocation({"read": 1, "count": parallelism, "write": 1}, RESOURCE_SPEC)
        for parallelism in (8, target_parallelism)
    )
    failed_change = FailedChange(0, previous_allocation, failed_allocation, has_crashed, 1)
    lower_bound, upper_bound = get_bounds(failed_change=failed_change, now=now)["count"]
    assert (lower_bound, upper_bound.value) == expected_range


@pytest.mark.parametrize(
    ("policy", "current_slots", "cu_quota", "expected_slots", "expected_cause"),
    [
        ({"max_cpu": 10}, 4, None, 16, "max_cpu is 10"),
        ({"max_memory": "20GiB"}, 4, None, 8, "max_memory is 20 GiB"),
        ({"max_cpu": 10}, 400, None, 16, "max_cpu is 10"),
        ({}, 400, None, 400, "max_cpu is 64"),
        ({}, 4, 7, 12, "the fleet's budget leaves this job 7 CU"),
        ({}, 20, 7, 20, "the fleet's budget leaves this job 7 CU"),
        ({"max_cpu": 2}, 4, None, 0, "max_cpu is 2"),
    ],
)
def test_max_slots_are_whole_task_managers_within_limits(
    policy, current_slots, cu_quota, expected_slots, expected_cause
):
    current_cost = RESOURCE_SPEC.get_cost(current_slots)
    budget = get_max_slots(Policy(**policy), RESOURCE_SPEC, current_cost, cu_quota)
    assert (budget.value, render_message(budget.cause)) == (expected_slots, expected_cause)
