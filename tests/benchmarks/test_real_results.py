"""The arithmetic from the real-Flink benchmark's recording to its report."""

import struct
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from benchmarks.real.autoscalers import AUTOSCALERS
from benchmarks.real.completeness import compare_output, compute_expected_output
from benchmarks.real.delay import ProbeLog, compute_delays
from benchmarks.real.goals import check_goals
from benchmarks.real.recording import (
    Completeness,
    Deployment,
    JobCopy,
    Measurement,
    Setup,
    Status,
    StatusSample,
    Submission,
    append_record,
    get_records_path,
)
from benchmarks.real.report import print_report
from benchmarks.real.results import (
    JobResult,
    Results,
    Series,
    compute_slots,
    is_accurate,
    is_overdue,
    load_results,
)
from benchmarks.real.schedule import Durations, plan_trials
from benchmarks.real.workloads import WORKLOADS

COMPLETE = Completeness(10, 0, 0, 0)


def compute_test_delays(probe_passes, times, restore_times=(0,), first_id=0):
    """Four records arrive 10 s apart from time 0. `probe_passes` holds pairs of id and seconds."""
    ids, seconds = np.array(probe_passes).T
    log = ProbeLog(ids, 1000 * seconds, 1000 * np.array(restore_times))
    return compute_delays(np.arange(4) * 10_000, first_id, log, np.array(times, float)).tolist()


def test_delay_is_the_age_of_the_oldest_pending_record():
    probe_passes = [(0, 1), (1, 50), (2, 21), (3, 31)]
    assert compute_test_delays(probe_passes, [5, 12, 40, 51]) == [0, 2, 30, 0]


def test_a_record_that_never_passes_stays_pending():
    assert compute_test_delays([(0, 1), (1, 11), (3, 31)], [100]) == [80]


def test_records_before_the_start_offsets_are_not_pending():
    assert compute_test_delays([(2, 21), (3, 31)], [25], first_id=2) == [0]


def test_a_replayed_record_is_pending_again_from_the_first_restore_after_its_pass():
    probe_passes = [(0, 1), (1, 11), (2, 21), (3, 31), (1, 65), (2, 80), (3, 81)]
    delays = compute_test_delays(probe_passes, [55, 61, 67, 75, 82], restore_times=[0, 60, 70])
    assert delays == [0, 51, 47, 55, 0]


def test_slots_count_the_highest_parallelism_within_the_measured_interval():
    deployments = [
        Deployment(0, "RUNNING", {"a": 1, "b": 1}),
        Deployment(50, "RUNNING", {"a": 2, "b": 1}),
        Deployment(900, "RESTARTING", {"a": -1, "b": -1}),
        Deployment(910, "RUNNING", {"a": 2, "b": 1}),  # A failover is not a rescale.
        Deployment(1900, "RUNNING", {"a": 2, "b": 8}),
        Deployment(3800, "RUNNING", {"a": 1, "b": 1}),
    ]
    assert compute_slots(deployments, Measurement(100, 200, 3700)) == ([2, 8], 5)


@pytest.mark.parametrize(
    ("reported_seconds", "actual_seconds", "age_seconds", "expected"),
    [
        (15, 0, 5, True),
        (16, 0, 5, False),
        (160, 200, 5, True),
        (159, 200, 5, False),
        (None, 0, 5, False),
        (0, 0, 31, False),
    ],
)
def test_sample_is_accurate_within_tolerance_and_max_age(
    reported_seconds, actual_seconds, age_seconds, expected
):
    status = Status(delay=reported_seconds, read_at=datetime.fromtimestamp(100, UTC))
    source_lag = Series(np.array([99.0, 100, 101]), np.array([999.0, actual_seconds, 999]))
    assert is_accurate(StatusSample(100 + age_seconds, "service", status), source_lag) is expected


def test_overdue_requires_a_full_minute_at_twice_the_limit():
    growing_delay = Series(np.arange(300.0), np.arange(300.0))
    assert [is_overdue(growing_delay, time) for time in (179, 180)] == [False, True]
    backfill_delay = Series(np.arange(300.0), np.full(300, 600.0))
    assert [is_overdue(backfill_delay, time) for time in (59, 60)] == [False, True]


def test_output_is_compared_as_a_multiset():
    result = compare_output(np.array([1, 2, 2, 3]), np.array([3, 3, 3, 2, 9]))
    assert result == Completeness(4, missing_count=2, duplicate_count=2, unexpected_count=1)


def test_expected_output_of_the_filter():
    expected = compute_expected_output(WORKLOADS["chained"], np.zeros(31, int), first_id=5)
    assert expected.tolist() == [10, 20, 30]


def test_expected_output_of_the_windowed_top_n():
    timestamps_ms = np.array([19_999] * 104 + [20_000] * 2)
    expected = compute_expected_output(WORKLOADS["top-n"], timestamps_ms, first_id=0)
    # Items 0 to 3 have two records in the first window: ids 0 + 100, 1 + 101, and so on.
    first_window = [100, 102, 104, 106, *range(92, 100)]
    assert sorted(expected) == sorted([*first_window, 104, 105])


def build_result(autoscaler, lag_violation_seconds=0, rescale_count=1, workload="join", **changes):
    copy = JobCopy(Path(), 1, WORKLOADS[workload], AUTOSCALERS[autoscaler])
    result = JobResult(
        copy, lag_violation_seconds, 0, [1] * (rescale_count + 1), 0, completeness=COMPLETE
    )
    return replace(result, **changes)


def get_outcomes(*jobs):
    setup = Setup("2.4.0", True, ["join"], [job.copy.autoscaler.name for job in jobs], 1)
    return [goal.is_met for goal in check_goals(Results(setup, list(jobs), []))]


@pytest.mark.parametrize(
    ("lag_violation_seconds", "rescale_count", "expected"),
    [(50, 3, [True, True]), (51, 3, [False, True]), (0, 4, [True, False])],
)
def test_goals_use_the_baseline_with_the_least_time_over_the_limit(
    lag_violation_seconds, rescale_count, expected
):
    outcomes = get_outcomes(
        build_result("autopilot", lag_violation_seconds, rescale_count),
        build_result("apache-defaults", 400, 1),
        build_result("apache-fast", 100, 3),
    )
    assert outcomes[:2] == expected


def test_goals_without_a_baseline_or_an_overdue_job_are_not_tested():
    assert get_outcomes(build_result("autopilot")) == [None, None, True, True, None]


def test_a_failure_or_an_unchecked_output_misses_its_goal():
    job = build_result("autopilot", failures=["NoSuchElementException"], completeness=None)
    assert get_outcomes(job)[2:4] == [False, False]


@pytest.mark.parametrize(("workload", "expected"), [("join", True), ("files", False)])
def test_only_at_least_once_sinks_may_duplicate(workload, expected):
    job = build_result("autopilot", workload=workload, completeness=Completeness(10, 0, 1, 0))
    assert job.is_complete is expected


@pytest.mark.parametrize(
    ("accurate_count", "inaccurate_count", "expected"),
    [(95, 5, True), (94, 6, False), (0, 0, False)],
)
def test_accuracy_goal_requires_95_percent(accurate_count, inaccurate_count, expected):
    job = build_result(
        "autopilot-broker", accuracy=Counter({True: accurate_count, False: inaccurate_count})
    )
    assert get_outcomes(job)[-1] is expected


@pytest.mark.parametrize(
    ("service", "expected"), [("autopilot", False), ("autopilot-broker", True)]
)
def test_health_goal_counts_the_samples_of_baseline_jobs_without_the_broker(service, expected):
    samples = Counter({("autopilot", "late"): 9, (service, "healthy"): 1})
    baseline_job = build_result("apache-fast", overdue_health=samples)
    assert get_outcomes(build_result("autopilot"), baseline_job)[-1] is expected


def test_report_covers_finished_jobs_of_a_truncated_recording(tmp_path, capsys):
    """One record arrives at 1000 s and passes at 1200 s. The second run never ends."""
    copy = JobCopy(tmp_path, 1, WORKLOADS["hot-partition"], AUTOSCALERS["autopilot"])
    append_record(tmp_path, Setup("2.4.0", False, ["hot-partition"], ["autopilot"], 2))
    append_record(copy.directory, Measurement(1000, 1100, 1360))
    for record in (
        Submission(990, 990_000),
        Deployment(991, "RUNNING", {"source": 10}),
        StatusSample(1150, "autopilot", Status("healthy")),
        StatusSample(1190, "autopilot", Status("healthy")),
        COMPLETE,
    ):
        append_record(copy.directory, record)
    with get_records_path(copy.directory, StatusSample).open("a") as file:
        file.write('{"time": 12')
    copy.batches_path.write_bytes(struct.pack("<qq", 1_000_000, 1))
    (copy.directory / "work").mkdir()
    (copy.directory / "work" / "991000-1.bin").write_bytes(struct.pack(">iq", 0, 1_200_000) + b"0")

    assert not print_report(load_results(tmp_path))

    report = capsys.readouterr().out
    assert "1 of 2 jobs were measured" in report
    assert "| autopilot | 139 s | 199 s | 0 | 1.00 | 0 | 1 of 1 |" in report
    assert "| 1 of 1 samples | MISSED |" in report


def test_default_schedule_ages_apache_jobs_and_shifts_the_phase():
    copies = Setup("2.4.0", True, list(WORKLOADS), list(AUTOSCALERS), 3).list_copies(Path())
    trials = plan_trials(0, copies, Durations())
    assert sum(len(trial.copies) for trial in trials) == 3 * 7 * 4
    aged_trials = [trial for trial in trials if trial.copies[0].is_aged]
    assert len(aged_trials) == 3 * 6
    assert all(trial.step - trial.start >= 21 * 60 for trial in aged_trials)
    for group, interval_seconds in product((aged_trials, trials[: -len(aged_trials)]), (10, 30)):
        assert len({round((trial.step - trial.start) % interval_seconds) for trial in group}) == 3
    assert max(trial.end for trial in trials) < 60 * 60
