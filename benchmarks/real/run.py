"""Executes the trials on one cluster."""

import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from threading import Event, Lock

import httpx
import numpy as np

from benchmarks.real.cluster import Cluster, start_cluster
from benchmarks.real.completeness import OutputReader, compare_output, compute_expected_output
from benchmarks.real.delay import read_timestamps
from benchmarks.real.load import BatchLoad, create_step_load
from benchmarks.real.monitor import poll_cluster, record_deployment, record_snapshots
from benchmarks.real.recording import (
    JobCopy,
    Measurement,
    Setup,
    Submission,
    append_line,
    append_record,
)
from benchmarks.real.schedule import Durations, Trial, plan_trials
from benchmarks.real.statements import build_job
from deploy.local import LocalError

_DRAIN_POLL_SECONDS = 5
# Planning SQL takes a core, so the trials submit one job at a time.
_SUBMISSION_LOCK = Lock()


class RunAbortedError(Exception):
    """The benchmark was interrupted, or another of its threads failed."""


def run_benchmark(
    root: Path, setup: Setup, durations: Durations, apache_classpath: str | None
) -> None:
    append_record(root, setup)
    copies = setup.list_copies(root)
    stop_event = Event()
    with (
        start_cluster(copies, apache_classpath, root / "logs") as cluster,
        ThreadPoolExecutor(len(copies) + 2) as executor,
    ):
        try:
            urls = {name: service.url for name, service in cluster.services.items()}
            log_progress(f"Flink is at {cluster.flink.url}, and Autopilot at {urls}")
            monitors = [
                executor.submit(poll_cluster, cluster, root, stop_event),
                executor.submit(record_snapshots, cluster, stop_event),
            ]
            runs = [
                executor.submit(TrialRunner(cluster, trial, stop_event).execute, durations)
                for trial in plan_trials(time.time(), copies, durations)
            ]
            for future in as_completed([*runs, *monitors]):
                future.result()
                if all(map(Future.done, runs)):
                    break
            for future in runs:
                future.result()
        except httpx.TransportError as error:
            raise LocalError(f"Flink did not respond to {error.request.url}: {error!r}") from None
        finally:
            stop_event.set()


class TrialRunner:
    """One step of one workload's load."""

    def __init__(self, cluster: Cluster, trial: Trial, stop_event: Event) -> None:
        self._cluster, self._trial, self._stop_event = cluster, trial, stop_event
        self._copies = trial.copies
        self._brokers = cluster.kafka.bootstrap_servers
        self._start_timestamps_ms: dict[str, int] = {}

    def execute(self, durations: Durations) -> None:
        try:
            self._sleep_until(self._trial.start)
            with closing(self._create_load()) as load:
                measurement = self._measure_step(load, durations.batch_interval)
                for copy in self._copies:
                    append_record(copy.directory, measurement)
                with closing(OutputReader(self._brokers, self._copies)) as reader:
                    self._drain_jobs(load, reader, time.time() + durations.drain_timeout)
            log_progress(f"{self._copies[0].trial_name}: finished")
        except RunAbortedError:
            pass

    def _create_load(self) -> BatchLoad:
        copy = self._copies[0]
        for topic in copy.input_topics.values():
            self._cluster.kafka.create_topic(topic, copy.workload.partition_count)
        start_time = time.time() - copy.workload.history_seconds
        return create_step_load(self._brokers, copy, start_time, self._trial.step)

    def _measure_step(self, load: BatchLoad, batch_interval_seconds: float) -> Measurement:
        _, _, step_time, end_time = self._trial
        with ThreadPoolExecutor(1) as executor:
            producer = executor.submit(
                load.produce_records, end_time, batch_interval_seconds, self._stop_event
            )
            try:
                for copy in self._copies:
                    self._submit_job(copy)
                measurement = Measurement(time.time(), step_time, end_time)
                if measurement.start > step_time:
                    raise LocalError(
                        f"{copy.name} was submitted after its step. "
                        "Free the machine's CPU, or raise --warmup."
                    )
                producer.result()
            except BaseException:
                self._stop_event.set()  # Ends the producer.
                raise
        self._sleep_until(end_time)
        return measurement

    def _submit_job(self, copy: JobCopy) -> None:
        if copy.workload.sink != "files":
            self._cluster.kafka.create_topic(copy.name)
        with _SUBMISSION_LOCK:
            self._sleep_until(0)
            start_ms = 0 if copy.workload.history_seconds else int(1000 * time.time())
            job = build_job(self._cluster.flink, self._brokers, copy, start_ms)
            job.submit()
        append_record(copy.directory, Submission(time.time(), start_ms))
        self._start_timestamps_ms[copy.name] = start_ms
        self._cluster.live_jobs[copy.name] = (copy, job.id)

    def _drain_jobs(self, load: BatchLoad, reader: OutputReader, deadline: float) -> None:
        """Turn the simulated latency off, so that even a job that is far behind drains quickly."""
        self._copies[0].latency_switch.touch()
        pending_jobs = []
        for copy in self._copies:
            timestamps_ms = read_timestamps(copy.batches_path)
            first_id = int(np.searchsorted(timestamps_ms, self._start_timestamps_ms[copy.name]))
            pending_jobs.append(
                (copy, compute_expected_output(copy.workload, timestamps_ms, first_id))
            )
        while pending_jobs and not self._stop_event.wait(_DRAIN_POLL_SECONDS):
            if self._copies[0].workload.is_windowed:
                load.advance_watermarks()
            reader.poll_topics()
            is_timed_out = time.time() > deadline
            finished_names = {
                copy.name
                for copy, expected in pending_jobs
                if is_timed_out
                or not compare_output(expected, reader.get_output(copy)).missing_count
            }
            for name in finished_names:
                self._cancel_job(name)
            reader.poll_topics()  # Duplicates may follow the last expected record.
            for copy, expected in pending_jobs:
                if copy.name in finished_names:
                    append_record(copy.directory, compare_output(expected, reader.get_output(copy)))
            pending_jobs = [
                pending_job
                for pending_job in pending_jobs
                if pending_job[0].name not in finished_names
            ]

    def _cancel_job(self, name: str) -> None:
        copy, job_id = self._cluster.live_jobs.pop(name)
        record_deployment(self._cluster.flink.request_json, copy.directory, job_id)
        self._cluster.flink.cancel_job(job_id)
        if service := self._cluster.services.get(copy.autoscaler.name):
            for event in service.get_history(name):
                append_line(copy.directory / "history.jsonl", event.model_dump_json().encode())

    def _sleep_until(self, wake_time: float) -> None:
        if self._stop_event.wait(wake_time - time.time()):
            raise RunAbortedError


def log_progress(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)
