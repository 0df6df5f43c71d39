"""Missing and misleading metrics, under every strategy."""

from datetime import timedelta

import pytest

from schemas.units import HOUR, MINUTE
from tests.support.simulation_harness import COUNTERS, build_source, build_vertex, find_vertex

OVERSIZED_VERTICES = [build_source(), build_vertex("work", 16)]


def test_oversized_job_scales_down_with_valid_metrics(create_harness):
    harness = create_harness(OVERSIZED_VERTICES, 1000)
    assert len(harness.run_for(HOUR)) == 1
    assert harness.parallelism["work"] == 2
    assert harness.simulator.result.late_minutes == 0


def test_job_is_held_until_all_tasks_run(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 8)], 5000)
    harness.run_for(MINUTE)
    harness.rate = 20_000

    def clear_start_time(snapshot):
        snapshot["running_since"] = None

    assert not harness.run_for(8 * MINUTE, clear_start_time)
    assert harness.last_decision.code == "not_running"


def test_future_start_time_does_not_block_decisions(create_harness):
    def postdate_start_time(snapshot):
        if snapshot["running_since"]:
            snapshot["running_since"] += timedelta(days=1)

    harness = create_harness(OVERSIZED_VERTICES, 1000)
    assert len(harness.run_for(HOUR, postdate_start_time)) == 1
    assert harness.parallelism["work"] == 2


def test_catch_up_after_failure_causes_no_scale_up(create_harness):
    harness = create_harness(
        [build_source(), build_vertex("work", 9)], 5000, {"max_delay": "3m"}, downtime="90s"
    )
    harness.run_for(5 * MINUTE)
    harness.simulator.inject_failure()
    assert not harness.run_for(8 * MINUTE)
    assert harness.simulator.backlog == 0


def drop_record_counts(snapshot):
    find_vertex(snapshot, "work")["records_in"] = None


def zero_record_counts(snapshot):
    for vertex in snapshot["operators"]:
        vertex["records_in"] = vertex["records_out"] = [0] * vertex["parallelism"]


def set_source_counts_to_nan(snapshot):
    find_vertex(snapshot, "read").update(records_in=["NaN"] * 2, records_out=["NaN"] * 2)


def drop_subtask_values(snapshot):
    for counter in COUNTERS:
        find_vertex(snapshot, "work")[counter][:2] = [None, None]


def truncate_counter_lists(snapshot):
    for counter in COUNTERS:
        del find_vertex(snapshot, "work")[counter][:2]


def drop_busy_time(snapshot):
    find_vertex(snapshot, "work")["busy_ms"] = None


def drop_pending_records(snapshot):
    find_vertex(snapshot, "read")["pending_records"] = None


@pytest.mark.parametrize(
    "mutate_snapshot",
    [
        drop_record_counts,
        set_source_counts_to_nan,
        drop_subtask_values,
        truncate_counter_lists,
        drop_busy_time,
        drop_pending_records,
    ],
)
def test_missing_metrics_block_scale_down(create_harness, mutate_snapshot):
    harness = create_harness(OVERSIZED_VERTICES, 1000)
    harness.run_for(MINUTE)
    assert not harness.run_for(HOUR, mutate_snapshot)
    assert harness.last_decision.code == "missing_metrics"


def test_busy_job_with_zero_record_counts_is_not_scaled_down(create_harness):
    harness = create_harness([build_source(1), build_vertex("work", 10)], 7500)
    assert not harness.run_for(2 * HOUR, zero_record_counts)


def test_frozen_metrics_block_scale_down(create_harness):
    harness = create_harness(OVERSIZED_VERTICES, 1000)
    harness.run_for(MINUTE)
    frozen_vertices = harness.simulator.take_snapshot().model_dump()["operators"]
    assert not harness.run_for(
        2 * HOUR, lambda snapshot: snapshot.update(operators=frozen_vertices)
    )
    assert "stale" in harness.last_decision.reason


def test_legacy_source_keeps_parallelism_while_others_scale(create_harness):
    def imitate_legacy_source(snapshot):
        source = find_vertex(snapshot, "read")
        source.update(busy_ms=["NaN"] * 3, records_in=[0] * 3, pending_records=None)

    harness = create_harness([build_source(3), build_vertex("work", 32)], 5000)
    harness.run_for(HOUR, imitate_legacy_source)
    assert harness.parallelism["read"] == 3
    assert 6 <= harness.parallelism["work"] <= 10


def test_lagging_source_with_low_busy_time_stays_scaled_up(create_harness):
    def understate_busy_time(snapshot):
        source = find_vertex(snapshot, "read")
        if source["busy_ms"]:
            idle_and_busy_ms = zip(source["idle_ms"], source["busy_ms"], strict=True)
            source["idle_ms"] = [idle_ms + 0.85 * busy_ms for idle_ms, busy_ms in idle_and_busy_ms]
            source["busy_ms"] = [0.15 * busy_ms for busy_ms in source["busy_ms"]]

    harness = create_harness(
        [build_source(4, capacity=2000), build_vertex("work", 2, capacity=10_000)], 10_000
    )
    harness.run_for(20 * MINUTE, understate_busy_time)
    assert harness.simulator.backlog == 0
    late_minutes = harness.simulator.result.late_minutes
    harness.run_for(3 * HOUR, understate_busy_time)
    assert harness.parallelism["read"] > 5
    assert harness.simulator.result.late_minutes == late_minutes


def test_counter_reset_discards_only_its_interval(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 8)], 6000)
    harness.run_for(30 * MINUTE)
    initial_counters = find_vertex(harness.simulator.take_snapshot().model_dump(), "work")

    def reset_counters(snapshot):
        for counter in COUNTERS:
            find_vertex(snapshot, "work")[counter][0] -= initial_counters[counter][0]

    assert not harness.run_for(30 * MINUTE, reset_counters)
    assert harness.state.loads["work"].input_rate == pytest.approx(6000, rel=0.01)


def test_job_without_input_scales_down_to_minimum(create_harness):
    harness = create_harness([build_source(16), build_vertex("work", 16)], 0)
    assert len(harness.run_for(2 * HOUR)) == 1
    assert harness.parallelism == {"read": 1, "work": 1}


def test_outage_holds_for_1_hour_and_keeps_capacity_estimate(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 16)], 12_000)
    harness.run_for(20 * MINUTE)
    harness.rate = 0
    assert not harness.run_for(59 * MINUTE)
    assert harness.last_decision.code == "outage"
    harness.run_for(5 * HOUR)
    assert harness.parallelism["work"] == 1
    assert harness.state.estimates.capacities["work"].subtask_processing_rate == pytest.approx(
        1000, rel=0.05
    )


def test_timer_output_does_not_affect_selectivity(create_harness):
    def add_timer_output(snapshot):
        seconds = harness.simulator.elapsed_seconds
        find_vertex(snapshot, "window")["records_out"] = [200 * seconds]
        find_vertex(snapshot, "sink").update(
            records_in=[200 * seconds], busy_ms=[200 * seconds], idle_ms=[800 * seconds]
        )

    harness = create_harness(
        [build_source(1), build_vertex("window", 1), build_vertex("sink", 1, "window")], 0.01
    )
    harness.run_for(20 * MINUTE, add_timer_output)
    harness.rate = 600
    harness.applies_changes = False
    assert all(
        change.parallelism["sink"] <= 2 for change in harness.run_for(20 * MINUTE, add_timer_output)
    )


def test_newly_reported_backlog_does_not_count_as_arrivals(create_harness):
    def add_pending_records(snapshot):
        find_vertex(snapshot, "read")["pending_records"] = 3_000_000

    harness = create_harness([build_source(), build_vertex("work", 8)], 5000)
    harness.run_for(10 * MINUTE, drop_pending_records)
    harness.applies_changes = False
    for _ in range(6):
        harness.run_for(10, add_pending_records)
        assert harness.state.arrival_rate == pytest.approx(5000, rel=0.01)


def test_job_without_backlog_metric_scales_up(create_harness):
    harness = create_harness([build_source(), build_vertex("work", 2)], 4000)
    harness.run_for(2 * HOUR, drop_pending_records)
    assert harness.parallelism["work"] > 4
    assert harness.simulator.backlog == 0


def test_finished_source_keeps_parallelism_while_others_scale(create_harness):
    def mark_source_finished(snapshot):
        find_vertex(snapshot, "table").update(dict.fromkeys(COUNTERS), finished=True)

    table_source = build_source(2, name="table", traffic_weight=1e-9)
    join_vertex = build_vertex("join", 2) | {"inputs": ["read", "table"]}
    harness = create_harness([build_source(), table_source, join_vertex], 5000)
    harness.run_for(HOUR, mark_source_finished)
    assert harness.parallelism["table"] == 2
    assert harness.parallelism["join"] > 5


def test_periodic_window_firing_blocks_scale_down(create_harness):
    def add_window_firings(snapshot):
        seconds, vertex = harness.simulator.elapsed_seconds, find_vertex(snapshot, "work")
        firing_ms = (seconds // 600 * 30 + max(0, seconds % 600 - 570)) * 950
        vertex["busy_ms"] = [50 * seconds + firing_ms] * 16
        vertex["idle_ms"] = [950 * seconds - firing_ms] * 16

    harness = create_harness(
        OVERSIZED_VERTICES,
        1000,
        {"advanced": {"slot-usage-detector.scale-up.sample-interval": "11m"}},
    )
    harness.applies_changes = False
    assert all(
        change.parallelism["work"] == 16 for change in harness.run_for(3 * HOUR, add_window_firings)
    )
