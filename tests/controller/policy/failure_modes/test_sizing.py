"""Job graphs and limits that naive sizing gets wrong, under every strategy."""

from schemas.units import HOUR, MINUTE
from tests.support.simulation_harness import build_source, build_vertex


def test_fourfold_load_scales_all_vertices_in_one_change(create_harness):
    vertices = [
        build_source(1, capacity=4000),
        build_vertex("a", 3),
        build_vertex("b", 2, "a", ratio=0.5),
    ]
    harness = create_harness(vertices, 2000)
    harness.run_for(5 * MINUTE)
    harness.rate = 8000
    assert len(harness.run_for(9 * MINUTE)) == 1
    assert harness.simulator.backlog == 0


def test_side_output_is_sized_for_its_input_rate(create_harness):
    vertices = [
        build_source(),
        build_vertex("main", 2, ratio=0.99),
        build_vertex("side", 1, ratio=0.01),
    ]
    harness = create_harness(vertices, 10_000)
    harness.run_for(15 * MINUTE)
    assert harness.parallelism["main"] >= 10
    assert harness.parallelism["side"] == 1


def test_join_is_sized_for_both_inputs_in_its_slot_sharing_group(create_harness):
    join_vertex = build_vertex("join", 1, slot_sharing_group="heavy") | {
        "inputs": [{"from": "read", "ratio": 0.1}, {"from": "other", "ratio": 2}]
    }
    harness = create_harness(
        [build_source(1), build_source(1, name="other"), join_vertex, build_vertex("tap", 1)], 6000
    )
    harness.run_for(2 * HOUR)
    assert 7 <= harness.parallelism["join"] <= 32
    assert 4 <= harness.parallelism["tap"] < harness.parallelism["join"]
    assert harness.simulator.backlog == 0


def test_backlog_draining_within_deadline_causes_no_change(create_harness):
    vertices = [build_source(8, capacity=4000), build_vertex("work", 8)]
    harness = create_harness(vertices, 3000, downtime="20m")
    harness.run_for(MINUTE)
    harness.simulator.inject_failure()
    assert not harness.run_for(30 * MINUTE)
    assert harness.last_decision.code == "catching_up"


def test_scale_up_is_limited_to_free_slots(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 4)], 12_000, max_slots=8)
    assert len(harness.run_for(HOUR)) == 1
    assert harness.parallelism["work"] == 8
    assert harness.last_decision.code == "no_slots"


def test_scale_up_is_limited_to_max_cpu(create_harness):
    resources = {"slots_per_task_manager": 4}
    harness = create_harness(
        [build_source(), build_vertex("work", 8)], 20_000, {"max_cpu": 18}, resources=resources
    )
    (change,) = harness.run_for(HOUR)
    assert change.parallelism["work"] == 16
    assert "max_cpu" in change.reason
    assert harness.last_decision.code == "limit"


def test_scale_down_that_releases_no_task_manager_is_skipped(create_harness):
    harness = create_harness(
        [build_source(), build_vertex("a", 16), build_vertex("b", 8, "a", ratio=0.05)], 12_400
    )
    assert not harness.run_for(2 * HOUR)


def test_forward_chain_keeps_equal_parallelism(create_harness):
    vertices = [
        build_source(1),
        build_vertex("a", 4, capacity=20_000),
        build_vertex("b", 4, "a", ship="forward"),
    ]
    harness = create_harness(vertices, 7000)
    changes = harness.run_for(HOUR)
    harness.rate = 500
    changes += harness.run_for(4 * HOUR)
    assert max(change.parallelism["b"] for change in changes) > 7 > harness.parallelism["b"]
    assert all(change.parallelism["a"] == change.parallelism["b"] for change in changes)


def test_neighbors_of_bounded_vertex_are_sized_for_its_throughput(create_harness):
    bounded_vertex = build_vertex("capped", 2, "parse", max_parallelism=5)
    harness = create_harness([build_source(), build_vertex("parse", 2), bounded_vertex], 20_000)
    harness.run_for(HOUR)
    assert harness.parallelism["capped"] == 5
    assert 5 <= harness.parallelism["parse"] <= 9
    assert harness.last_decision.code == "limit"
    assert "capped" in harness.last_decision.reason


def test_vertices_idle_at_similar_times_scale_down_together(create_harness):
    vertices = [build_source(), build_vertex("a", 20), build_vertex("b", 20, capacity=1500)]
    harness = create_harness(
        vertices, lambda seconds: max(3000, 12_000 - 40 * max(0, seconds - 20 * MINUTE))
    )
    changes = harness.run_for(3 * HOUR)
    assert 1 <= len(changes) <= 3
    assert harness.parallelism["a"] <= 7
    assert harness.simulator.result.late_minutes == 0


def test_source_is_sized_by_busiest_subtask_up_to_partition_count(create_harness):
    harness = create_harness([build_source(6, capacity=1000, partitions=12)], 7000)
    assert [change.parallelism["read"] for change in harness.run_for(15 * MINUTE)] == [12]
    harness.rate = 20_000
    assert not harness.run_for(HOUR)
    assert harness.last_decision.code == "partitions"


def test_partition_rounding_never_turns_scale_up_into_scale_down(create_harness):
    harness = create_harness(
        [build_source(22, capacity=1000, partitions=35, max_parallelism=30)], 20_000
    )
    assert not harness.run_for(HOUR)
    assert harness.last_decision.code == "limit"
