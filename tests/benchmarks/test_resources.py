"""The arithmetic from the resource benchmark's recording to its report."""

import struct

import numpy as np
import pytest

from benchmarks.real.recording import Completeness, Deployment, append_record
from benchmarks.resources.recording import Pod, PodSample, Setup
from benchmarks.resources.report import print_report
from benchmarks.resources.results import compute_cu, load_job_result
from benchmarks.resources.workloads import WORKLOADS, build_record_counter
from schemas.units import GIB, HOUR

SETUP = Setup("2.4.0", ["io"], cycle_seconds=HOUR, cycle_count=2, start=1000)
EXACT = Completeness(1, 0, 5, 0)


def build_pods(task_manager_count, cores=1, job_manager_name="jm-1", resident_bytes=None):
    task_managers = [
        Pod(f"tm-{index}", True, cores, 2 * GIB, resident_bytes=resident_bytes)
        for index in range(task_manager_count)
    ]
    return [Pod(job_manager_name, False, cores, 2 * GIB), *task_managers]


def record_job(job, second_cycle_pods, delay_seconds=1, completeness=EXACT):
    """Record 5 CU in the first cycle, and one record that arrives at the start."""
    for hours, pods in enumerate([build_pods(4), second_cycle_pods, second_cycle_pods, []]):
        append_record(job.directory, PodSample(SETUP.start + hours * HOUR, pods))
    append_record(job.directory, Deployment(0, "RUNNING", {"source": 8, "count": 8}))
    append_record(job.directory, completeness)
    start_ms = int(1000 * SETUP.start)
    job.batches_path.write_bytes(struct.pack("<qq", start_ms, 1))
    job.probe_directory.mkdir()
    probe_entry = struct.pack(">iq", 0, start_ms + 1000 * delay_seconds)
    (job.probe_directory / "0-0.bin").write_bytes(probe_entry)


def test_cu_is_the_larger_of_total_cores_and_total_memory():
    assert compute_cu(build_pods(2)) == 3
    assert compute_cu(build_pods(2, cores=0.25)) == 1.5


def test_cost_covers_only_the_requested_interval_and_pods(tmp_path):
    job, _ = SETUP.list_jobs(tmp_path)
    record_job(job, build_pods(1, cores=0.5, job_manager_name="jm-2"))
    result = load_job_result(job, SETUP)
    assert result.compute_cu_hours(SETUP.start) == 6
    assert result.compute_cu_hours(SETUP.start + HOUR / 2) == 3.5
    assert result.compute_cu_hours(SETUP.start + HOUR, task_managers_only=True) == 0.5
    assert result.redeployment_count == 1


def test_only_parallelism_changes_during_the_load_are_rescales(tmp_path):
    job, _ = SETUP.list_jobs(tmp_path)
    record_job(job, build_pods(1))
    for time, state, parallelism in [
        (900, "RUNNING", 6),
        (2000, "RESTARTING", 1),
        (2010, "RUNNING", 4),
        (3000, "RUNNING", 4),
        (SETUP.end + 1, "RUNNING", 2),
    ]:
        append_record(job.directory, Deployment(time, state, {"count": parallelism}))
    assert load_job_result(job, SETUP).parallelisms == [(6,), (4,)]


def test_a_logged_out_of_memory_error_counts_for_its_job_only(tmp_path):
    jobs = SETUP.list_jobs(tmp_path)
    log_path = tmp_path / "logs/benchmark/io-autopilot-taskmanager-1-1/container.log"
    log_path.parent.mkdir(parents=True)
    log_path.write_text("java.lang.OutOfMemoryError: Java heap space")
    for job in jobs:
        record_job(job, build_pods(1))
    assert [load_job_result(job, SETUP).oom_count for job in jobs] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "missed_goal"),
    [
        ({}, None),
        ({"second_cycle_pods": build_pods(3)}, "At most 0.6"),
        ({"delay_seconds": 200}, "No more time"),
        ({"completeness": Completeness(1, 1, 0, 0)}, "Exact counts"),
        ({"completeness": Completeness(1, 0, 0, 1)}, "Exact counts"),
        ({"second_cycle_pods": build_pods(1, resident_bytes=3 * GIB)}, "No out-of-memory"),
    ],
)
def test_the_report_names_each_missed_goal(tmp_path, capsys, arguments, missed_goal):
    our_job, apache_job = SETUP.list_jobs(tmp_path)
    record_job(our_job, **{"second_cycle_pods": build_pods(1)} | arguments)
    record_job(apache_job, build_pods(4))
    assert print_report(tmp_path, SETUP) == (missed_goal is None)
    missed_rows = [line for line in capsys.readouterr().out.splitlines() if "MISSED" in line]
    assert [missed_goal in row for row in missed_rows] == [True] * bool(missed_goal)


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_the_load_reaches_its_peak_rate_and_lasts_all_cycles(workload):
    count_due_records = build_record_counter(workload, cycle_seconds=960, cycle_count=2)
    rates = np.diff([count_due_records(second) for second in range(1921)])
    assert 0.95 * workload.peak_rate < rates.max() <= workload.peak_rate
    assert 0 < rates.min() < 0.25 * workload.peak_rate
