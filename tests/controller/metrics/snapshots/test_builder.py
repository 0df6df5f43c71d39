import tracemalloc

import pytest
from msgspec.structs import replace

from controller.metrics import names
from controller.metrics.jvm import CPU_TIME, HEAP_MAX, HEAP_USED, TOTAL_GC_TIME
from controller.policy.issuing import decide_and_record
from controller.policy.model.job_state import JobState
from schemas.config.policy import Policy
from schemas.reason_codes import ReasonCode
from tests.controller.metrics.harness import START_TIME, BuilderHarness, make_sample, make_scrape


def test_staggered_scrapes_are_interpolated_to_one_timestamp_per_round():
    harness, snapshots = BuilderHarness(), {}
    for time in range(5, 300, 5):
        scrapes = [
            make_scrape(time, index) for index, phase in enumerate((5, 45)) if time % 60 == phase
        ]
        if (snapshot := harness.build_snapshot(time, *scrapes)) and time > 100:
            snapshots[time] = snapshot
    assert list(snapshots) == [125, 185, 245]
    assert snapshots[185].time.timestamp() == START_TIME + 185
    assert snapshots[185].operators[0].records_in == [16_500, 16_500]
    assert snapshots[185].operators[0].pending_records == 330


def test_missing_subtask_is_unknown_when_round_is_overdue():
    harness = BuilderHarness()
    for time in (10, 20):
        assert harness.build_snapshot(time, make_scrape(time, 0), make_scrape(time, 1))
    snapshots = [harness.build_snapshot(time, make_scrape(time, 0)) for time in range(30, 90, 10)]
    assert snapshots[:2] == [None, None]
    source = snapshots[-1].operators[0]
    assert source.records_in == [8000, None]
    assert source.busy_ms == [40_000, None]
    assert source.pending_records is None


def test_job_without_samples_is_published_and_held_for_missing_metrics():
    snapshot = BuilderHarness().build_snapshot(10)
    decision, _ = decide_and_record(snapshot, Policy(), JobState(job="orders"), START_TIME + 10)
    assert decision.code == ReasonCode.MISSING_METRICS
    assert "numRecordsIn" in decision.reason


def test_restart_is_published_immediately_and_terminated_attempt_is_ignored():
    harness = BuilderHarness(1)
    for time in (10, 20):
        harness.build_snapshot(time, make_scrape(time))
    harness.running_since = None
    assert harness.build_snapshot(21).status == "RESTARTING"
    harness.running_since = START_TIME + 22
    assert harness.build_source(23).records_in is None
    assert harness.build_snapshot(25, make_scrape(25, uptime_seconds=20)) is None
    for time in (30, 40, 50):
        old_scrape = make_scrape(time, uptime_seconds=20)
        new_scrape = make_scrape(time, uptime_seconds=time - 22, attempt_id="second")
        assert harness.build_source(time, new_scrape, old_scrape).records_in == [100 * (time - 22)]


def test_values_are_not_interpolated_across_restart_without_attempt_labels():
    harness = BuilderHarness()
    harness.build_snapshot(10, make_scrape(10, 0, attempt_id=""), make_scrape(10, 1, attempt_id=""))
    harness.running_since = START_TIME + 12
    harness.build_snapshot(13)
    early_scrape = make_scrape(20, 0, uptime_seconds=8, attempt_id="")
    late_scrape = make_scrape(25, 1, uptime_seconds=13, attempt_id="")
    assert harness.build_source(25, early_scrape, late_scrape).records_in == [800, None]


def test_samples_of_other_deployment_with_same_job_id_are_excluded():
    harness = BuilderHarness(1)
    other_scrape = make_scrape(10, uptime_seconds=999, attempt_id="other", task_manager_id="tm_9")
    assert harness.build_source(10, make_scrape(10), other_scrape).records_in == [1000]
    for time in range(20, 200, 10):
        concurrent_scrape = make_scrape(time, uptime_seconds=time + 999, attempt_id="concurrent")
        snapshot = harness.build_snapshot(time, make_scrape(time), concurrent_scrape)
        if snapshot and time > 20:
            last_snapshot = snapshot
            assert last_snapshot.operators[0].records_in is None
    assert last_snapshot.time.timestamp() > START_TIME + 150


def test_source_operator_counter_is_used_when_task_counter_is_zero():
    counters = [make_sample(names.RECORDS_IN, 10, 0), make_sample(names.SOURCE_RECORDS_IN, 10, 70)]
    assert BuilderHarness(1).build_source(10, counters, make_scrape(10)[1:]).records_in == [70]


def test_vertex_without_task_clock_determines_snapshot_time():
    harness = BuilderHarness()
    for time in (10, 20, 30):
        records_out = [
            make_sample(names.RECORDS_OUT, time - 4 * index, time - 4 * index, index)
            for index in (0, 1)
        ]
        records_in = [replace(sample, metric=names.RECORDS_IN) for sample in records_out]
        snapshot = harness.build_snapshot(time, records_out, records_in)
    assert snapshot.time.timestamp() == START_TIME + 26
    assert snapshot.operators[0].records_out == [26, 26]


@pytest.mark.parametrize(("uptime_seconds", "expected_pending_records"), [(0, 10), (10, None)])
def test_pending_records_gauge_is_optional_only_before_first_record(
    uptime_seconds, expected_pending_records
):
    scrape_without_gauge = make_scrape(
        10, 1, uptime_seconds=uptime_seconds, has_pending_records=False
    )
    source = BuilderHarness().build_source(10, make_scrape(10, 0), scrape_without_gauge)
    assert source.pending_records == expected_pending_records


def test_partition_count_is_unknown_until_no_new_partition_appears():
    harness, partition_counts = BuilderHarness(1), []
    for time in range(10, 70, 10):
        offsets = [
            make_sample("currentOffset", time, 1, series_key=f"orders {partition}")
            for partition in range(3 if time == 10 else 4)
        ]
        partition_counts.append(harness.build_source(time, make_scrape(time), offsets).partitions)
    assert partition_counts == [None, None, None, None, 4, 4]


def test_jvm_samples_are_matched_by_process_and_counters_are_emitted_once():
    def make_jvm_samples(values_by_metric, **process_fields):
        return [
            make_sample(metric, 10, value, job_id="", vertex_id="", **process_fields)
            for metric, value in values_by_metric.items()
        ]

    harness = BuilderHarness(1)
    job_manager_fields = {"task_manager_id": "", "origin": "manager"}
    snapshot = harness.build_snapshot(
        10,
        make_scrape(10),
        make_jvm_samples({HEAP_USED: 25, HEAP_MAX: 100, TOTAL_GC_TIME: 40, CPU_TIME: 7e9}),
        make_jvm_samples({HEAP_USED: 99}, origin="another host"),
        make_jvm_samples({TOTAL_GC_TIME: 3}, **job_manager_fields),
        [make_sample(names.RESTART_COUNT, 10, 0, vertex_id="", **job_manager_fields)],
    )
    expected = {"id": "tm-1", "memory_used": 0.25, "heap_bytes": 100, "gc_ms": 40, "cpu_ms": 7000}
    assert snapshot.task_managers[0].model_dump(exclude_none=True) == expected
    assert snapshot.job_manager.gc_ms == 3
    (task_manager,) = harness.build_snapshot(20, make_scrape(20)).task_managers
    assert (task_manager.memory_used, task_manager.gc_ms) == (0.25, None)


def test_sample_with_future_timestamp_does_not_block_snapshots():
    harness = BuilderHarness(1)
    assert harness.build_source(10, make_scrape(5000), make_scrape(10)).records_in == [1000]
    assert harness.build_source(20, make_scrape(20)).records_in == [2000]


def test_job_manager_clock_skew_does_not_block_later_snapshots():
    harness = BuilderHarness(1)
    harness.clock_skew_seconds = 3600
    assert harness.build_snapshot(60).time.timestamp() == START_TIME + 3660
    harness.clock_skew_seconds = 0
    assert harness.build_source(70, make_scrape(70)).records_in == [7000]


def test_no_snapshot_is_built_while_graph_is_expired():
    harness = BuilderHarness(1)
    harness.builder.add_samples(make_scrape(40), START_TIME + 40)
    assert not list(harness.builder.build_due_snapshots(START_TIME + 40))
    assert harness.build_source(41).records_in == [4000]


def test_vertex_with_high_parallelism_is_summarized():
    scrapes = (make_scrape(10, index) for index in range(5000))
    source = BuilderHarness(5000).build_source(10, *scrapes)
    assert source.records_in is None
    assert (source.summary.subtasks, source.summary.records_in) == (5000, 5_000_000)


def test_memory_is_bounded_over_time_attempts_and_unknown_jobs():
    harness = BuilderHarness()

    def measure_memory_after(times):
        for time in times:
            harness.build_snapshot(
                time,
                make_scrape(time, job_id=f"j{time}x"),
                make_scrape(time, vertex_id=f"o{time}"),
                make_scrape(time, 0),
                make_scrape(time, 1, attempt_id=str(time)),
                make_scrape(time, 2 + time),
                [
                    make_sample(
                        TOTAL_GC_TIME, time, 1, job_id="", vertex_id="", task_manager_id=f"tm{time}"
                    )
                ],
            )
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        baseline_bytes = measure_memory_after(range(10, 2000, 10))
        assert measure_memory_after(range(2000, 8000, 10)) - baseline_bytes < 50_000
    finally:
        tracemalloc.stop()
