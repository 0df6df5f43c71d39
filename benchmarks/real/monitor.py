"""Records the jobs' deployments, Autopilot's job statuses and snapshots, and the host's load."""

import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import Any

import httpx
import msgspec
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks.real.cluster import Cluster
from benchmarks.real.recording import (
    Deployment,
    HostSample,
    StatusSample,
    append_line,
    append_record,
    get_records_path,
    read_records,
)
from deploy.local import LocalError, Process, wait_until
from schemas.messages.snapshot import Snapshot

POLL_INTERVAL_SECONDS = 10
_REQUEST_ERRORS = (httpx.HTTPError, LocalError)


def poll_cluster(cluster: Cluster, root: Path, stop_event: Event) -> None:
    """Block until `stop_event` is set. Raises LocalError if a server has exited."""
    psutil.cpu_percent()
    with httpx.Client(timeout=POLL_INTERVAL_SECONDS, trust_env=False) as http:
        while not stop_event.wait(-time.time() % POLL_INTERVAL_SECONDS):
            check_processes(cluster.processes, root / "logs")
            for name in cluster.services:
                _record_statuses(cluster, name, http)
            free_slots = None
            try:
                for copy, job_id in list(cluster.live_jobs.values()):
                    record_deployment(cluster.flink.request_json, copy.directory, job_id)
                free_slots = cluster.flink.request_json("/overview")["slots-available"]
            except _REQUEST_ERRORS as error:
                print(f"Polling Flink failed: {error}", file=sys.stderr)
            append_record(root, sample_host(cluster.processes, free_slots))


def check_processes(processes: Mapping[str, Process], log_directory: Path) -> None:
    for name, process in processes.items():
        if not process.is_running:
            raise LocalError(f"{name} has exited; its log is in {log_directory}")


def sample_host(processes: Mapping[str, Process], free_slots: int | None = None) -> HostSample:
    pids = {name: process.pid for name, process in processes.items()}
    cpu_seconds = {
        name: sum(psutil.Process(pid).cpu_times()[:2])
        for name, pid in (pids | {"benchmark": None}).items()
    }
    return HostSample(time.time(), psutil.cpu_percent() / 100, free_slots, cpu_seconds)


def record_deployment(request_flink: Callable[[str], Any], directory: Path, job_id: str) -> None:
    """Append a `Deployment` if the job's differs from the last one recorded in `directory`."""
    job = request_flink(f"/jobs/{job_id}")
    parallelism = {vertex["name"]: vertex["parallelism"] for vertex in job["vertices"]}
    exception_entries = request_flink(f"/jobs/{job_id}/exceptions")["exceptionHistory"]["entries"]
    failures = {
        exception_entry["timestamp"]: exception_entry["stacktrace"]
        for exception_entry in exception_entries
    }
    state = job["state"]
    deployment = Deployment(job["timestamps"][state] / 1000, state, parallelism, failures)
    if read_records(directory, Deployment)[-1:] != [deployment]:
        append_record(directory, deployment)


def _record_statuses(cluster: Cluster, service_name: str, http: httpx.Client) -> None:
    try:
        response = http.get(f"{cluster.services[service_name].url}/api/fleet").raise_for_status()
        statuses = {status["job"]: status for status in response.json()["jobs"]}
    except httpx.HTTPError as error:
        print(f"Polling {service_name} failed: {error}", file=sys.stderr)
        statuses = {}
    for name, (copy, _) in list(cluster.live_jobs.items()):
        sample = {"time": time.time(), "service": service_name, "status": statuses.get(name, {})}
        append_line(get_records_path(copy.directory, StatusSample), msgspec.json.encode(sample))


def record_snapshots(cluster: Cluster, stop_event: Event) -> None:
    """Copy each service's metrics topic to files, and pass the first's to the Apache models."""
    names = {f"{service.prefix}.metrics": name for name, service in cluster.services.items()}
    for topic, key, value in follow_topics(cluster.kafka.bootstrap_servers, names, stop_event):
        if live_job := cluster.live_jobs.get(key):
            (copy, job_id), name = live_job, names[topic]
            append_line(copy.directory / f"snapshots.{name}.jsonl", value)
            model = cluster.models.get(copy.autoscaler.name)
            if model and name == next(iter(cluster.services)):
                model.process_snapshot(job_id, Snapshot.model_validate_json(value))


def follow_topics(
    brokers: str, topics: Collection[str], stop_event: Event
) -> Iterator[tuple[str, str, bytes]]:
    """Yield the topic, key and value of each message in Autopilot's `topics`, from their start."""
    settings = {
        "bootstrap.servers": brokers,
        "group.id": "benchmark-snapshots",
        "enable.auto.commit": False,
    }
    with closing(Consumer(settings)) as consumer:
        wait_until(
            lambda: set(topics) <= consumer.list_topics(timeout=30).topics.keys(),
            "Autopilot to create its topics",
        )
        metadata = consumer.list_topics(timeout=30).topics
        consumer.assign(
            [
                TopicPartition(topic, partition, OFFSET_BEGINNING)
                for topic in topics
                for partition in metadata[topic].partitions
            ]
        )
        while not stop_event.is_set():
            message = consumer.poll(1)
            if message is not None and not message.error() and (value := message.value()):
                yield message.topic() or "", (message.key() or b"").decode(), value
