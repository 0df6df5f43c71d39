import pytest

from controller.policy.model.messages import render_message
from tests.support.contexts import build_context
from tests.support.simulation_harness import build_source, build_vertex


def test_input_rates_follow_edge_selectivities():
    vertices = [
        build_source(),
        build_vertex("filter", 4),
        build_vertex("sink", 2, "filter", ratio=0.25),
    ]
    input_rates = build_context(vertices, 2000).sizer.get_input_rates({"read": 8000})
    assert input_rates == pytest.approx({"read": 8000, "filter": 8000, "sink": 2000}, rel=0.01)


@pytest.mark.parametrize(
    ("rate", "utilization", "expected"),
    [(3900, 1, 4), (3900, 0.5, 8), (4100, 0.5, 9), (10, 0.5, 1)],
)
def test_parallelism_is_minimum_that_meets_target_utilization(rate, utilization, expected):
    sizer = build_context([build_source(), build_vertex("work", 4)], 2000).sizer
    assert sizer.size_job({"read": rate}, utilization) == ({"read": 1, "work": expected}, None)


def test_keyed_vertex_is_sized_by_subtask_with_most_key_groups():
    vertex = build_vertex("count", 4, ship="hash", max_parallelism=12)
    sizer = build_context([build_source(), vertex], 2000).sizer
    # At parallelism 5, a subtask has 3 of the 12 key groups, as at 4.
    assert sizer.size_job({"read": 4500}, 1).parallelism["count"] == 6


def test_source_parallelism_is_divisor_of_partition_count():
    sizer = build_context([build_source(2, capacity=1000, partitions=16)], 1000).sizer
    assert sizer.size_job({"read": 5000}, 1).parallelism == {"read": 8}


def test_bounded_vertex_is_reported_and_throttles_downstream_sizing():
    vertices = [build_source(), build_vertex("a", 2, max_parallelism=3), build_vertex("b", 2, "a")]
    parallelism, shortfall = build_context(vertices, 1000).sizer.size_job({"read": 20_000}, 0.8)
    assert parallelism == {"read": 1, "a": 3, "b": 4}
    assert shortfall.code == "limit"
    assert '"a" cannot exceed parallelism 3' in render_message(shortfall.template)


def test_vertex_without_input_rate_keeps_parallelism():
    sizer = build_context([build_source(), build_vertex("work", 8)], 1000).sizer
    assert sizer.size_vertices({"read": 1000}, 0.8) == {"read": 1, "work": 8}
