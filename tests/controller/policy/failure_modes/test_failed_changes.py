"""Changes that fail or gain no throughput, under every strategy."""

import pytest

from schemas.units import HOUR, MINUTE
from tests.support.simulation_harness import build_source, build_vertex, find_vertex


def test_scale_up_against_external_limit_is_reverted_and_retried(create_harness):
    external_limits = [{"rate": 5000}, {"rate": None, "after": "90m"}]
    harness = create_harness(
        [build_source(), build_vertex("sink", 5, outside_cap=external_limits)], 7000
    )
    scale_up, revert = harness.run_for(50 * MINUTE)
    assert scale_up.parallelism["sink"] > 7
    assert (revert.code, revert.parallelism["sink"]) == ("undo", 5)
    assert "sink" in revert.reason and "external I/O" in revert.reason
    assert harness.last_decision.code == "ceiling"
    assert [change.code for change in harness.run_for(40 * MINUTE)][1:] == ["undo"]
    harness.run_for(4 * HOUR)
    assert harness.simulator.backlog == 0


@pytest.mark.parametrize(
    "report_busy_ms", [lambda _: None, lambda busy_ms: busy_ms / 2], ids=["none", "half"]
)
def test_unreliable_first_samples_do_not_pass_evaluation(create_harness, report_busy_ms):
    def distort_first_samples(snapshot):
        sink, running_since = find_vertex(snapshot, "sink"), snapshot["running_since"]
        if (
            running_since
            and sink["parallelism"] > 5
            and (snapshot["time"] - running_since).seconds < 25
        ):
            busy_ms = sink["busy_ms"]
            sink["busy_ms"] = [report_busy_ms(value_ms) for value_ms in busy_ms]
            sink["idle_ms"] = [value_ms - (report_busy_ms(value_ms) or 0) for value_ms in busy_ms]

    harness = create_harness([build_source(), build_vertex("sink", 5, outside_cap=5000)], 7000)
    _, revert = harness.run_for(50 * MINUTE, distort_first_samples)
    assert (revert.code, revert.parallelism["sink"]) == ("undo", 5)


def test_partly_effective_scale_up_is_partly_reverted(create_harness):
    harness = create_harness([build_source(), build_vertex("sink", 2, outside_cap=6000)], 16_000)
    harness.run_for(50 * MINUTE)
    assert harness.parallelism["sink"] in (6, 7)


def test_hot_key_is_reported_without_scale_up(create_harness):
    harness = create_harness(
        [build_source(), build_vertex("count", 4, ship="hash", hot_key=0.6)], 2500
    )
    assert not harness.run_for(55 * MINUTE)
    assert harness.last_decision.code == "skew"
    assert "count" in harness.last_decision.reason and "hot key" in harness.last_decision.reason


def test_contended_vertex_is_not_scaled_up_repeatedly(create_harness):
    harness = create_harness([build_source(), build_vertex("lock", 4, contention=0.9)], 3000)
    harness.run_for(55 * MINUTE)
    assert harness.parallelism["lock"] <= 6
    assert "lock" in harness.get_reasons("undo")[0]


def test_long_warmup_does_not_revert_scale_up(create_harness):
    harness = create_harness(
        [build_source(), build_vertex("work", 8)], 9000, warm_up="6m", cold_speed=0.4
    )
    harness.run_for(2 * HOUR)
    assert not harness.get_reasons("undo")
    assert harness.simulator.backlog == 0


def test_failing_scale_up_is_rolled_back_and_not_retried_for_a_day(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 4)], 6000, fails_above_slots=7)
    scale_up, rollback = harness.run_for(30 * MINUTE)
    assert (rollback.code, rollback.parallelism["work"]) == ("rollback", 4)
    assert (rollback.time - scale_up.time).total_seconds() < 15 * MINUTE
    assert harness.simulator.is_running
    assert harness.last_decision.code == "setback"
    later_changes = harness.run_for(12 * HOUR)
    assert all(
        change.parallelism["work"] < scale_up.parallelism["work"] for change in later_changes
    )
    assert 4 < harness.parallelism["work"] <= 7


def test_failing_scale_down_is_rolled_back(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 16)], 1000, fails_below_slots=8)
    scale_down, rollback = harness.run_for(HOUR)
    assert scale_down.parallelism["work"] < 8
    assert rollback.parallelism["work"] == harness.parallelism["work"] == 16


def test_restart_loop_after_change_causes_rollback(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 4)], 6000)
    while harness.parallelism["work"] == 4:
        harness.run_for(10)
    for _ in range(4):
        harness.run_for(40)
        harness.simulator.inject_failure()
    assert harness.get_reasons("rollback")


def test_unapplied_change_is_reported_and_backed_off(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 2)], 6000)
    harness.applies_changes = False
    assert len(harness.run_for(HOUR)) == 1
    assert harness.last_decision.code == "setback"
    assert "never reached" in harness.last_decision.reason


def test_external_change_blocks_scale_down_for_4_hours(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 2)], 1000)
    harness.run_for(MINUTE)
    harness.simulator.rescale({"work": 16})
    assert not harness.run_for(4 * HOUR)
    assert harness.last_decision.code == "outside_change"
    assert harness.run_for(30 * MINUTE)


def test_new_topology_keeps_only_traffic_history(create_harness):
    def change_vertex_id(snapshot):
        snapshot["operators"][1]["id"] = "new sink"

    harness = create_harness([build_source(), build_vertex("sink", 5, outside_cap=5000)], 7000)
    harness.run_for(30 * MINUTE)
    previous_state = harness.state
    harness.run_for(10, change_vertex_id)
    assert previous_state.estimates.throughput_limits and previous_state.estimates.capacities
    assert not (
        harness.state.estimates.throughput_limits
        or harness.state.estimates.capacities
        or harness.state.changes.pending
    )
    assert all(
        harness.state.history.chunks[start_time].startswith(rows)
        for start_time, rows in previous_state.history.chunks.items()
    )
