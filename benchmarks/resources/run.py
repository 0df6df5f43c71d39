"""Runs all jobs side by side, and records them."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np

from benchmarks.real.cluster import enter_server
from benchmarks.real.completeness import IntegerTopicReader, compare_output
from benchmarks.real.delay import read_timestamps
from benchmarks.real.load import BatchLoad
from benchmarks.real.monitor import (
    POLL_INTERVAL_SECONDS,
    check_processes,
    follow_topics,
    sample_host,
)
from benchmarks.real.recording import append_line, append_record
from benchmarks.real.run import log_progress
from benchmarks.real.schedule import Durations
from benchmarks.resources.cluster import Cluster, start_cluster
from benchmarks.resources.manifest import build_apache_options, build_manifest, build_policies
from benchmarks.resources.recording import NAMESPACE, Job, PodSample, Setup
from benchmarks.resources.report import format_progress
from benchmarks.resources.results import load_job_result
from benchmarks.resources.workloads import PARTITION_COUNT, PAYLOAD_BYTES, build_record_counter
from deploy.local import wait_until
from deploy.local.autopilot import Autopilot
from deploy.local.custom_resources import FLINK_API_GROUP
from schemas.units import MINUTE

_DEPLOYMENTS_PATH = f"/apis/{FLINK_API_GROUP}/v1beta1/namespaces/{NAMESPACE}/flinkdeployments"
_VERTEX_COUNT = 2
_POD_SAMPLE_SECONDS = 5
_START_TIMEOUT_SECONDS = 10 * MINUTE


def run_benchmark(root: Path, setup: Setup, classpath: str, crd_directory: Path) -> None:
    jobs, stop_event = setup.list_jobs(root), Event()
    with ExitStack() as stack:
        cluster = stack.enter_context(start_cluster(classpath, crd_directory, root / "logs"))
        _deploy_jobs(cluster, jobs)
        autopilot = _start_autoscalers(stack, cluster, root, setup)
        setup.start = time.time()
        append_record(root, setup)
        log_progress(f"The load has started. Autopilot is at {autopilot.url}")
        executor = stack.enter_context(ThreadPoolExecutor(len(jobs) + 5))
        stack.callback(stop_event.set)
        futures = [
            executor.submit(_record_pods, cluster, root, jobs, stop_event),
            executor.submit(_record_deployments, cluster, jobs, stop_event),
            executor.submit(_record_topics, cluster, autopilot, root, stop_event),
            executor.submit(_print_progress, setup, jobs, stop_event),
        ]
        loads = [
            executor.submit(_produce_load, cluster, setup, job, stop_event)
            for job in {job.workload: job for job in jobs}.values()
        ]
        for future in as_completed([*futures, *loads]):
            future.result()
            if all(load.done() and not load.exception() for load in loads):
                break
        log_progress("The load has ended. Checking the counts")
        _record_completeness(cluster, jobs)


def _deploy_jobs(cluster: Cluster, jobs: Sequence[Job]) -> None:
    for name in {job.workload.name for job in jobs}:
        cluster.kafka.create_topic(name, PARTITION_COUNT)
    brokers = cluster.kafka.bootstrap_servers
    for job in jobs:
        cluster.kafka.create_topic(job.name)
        cluster.server.apply(build_manifest(job, brokers, cluster.state_directory))
    log_progress(f"Waiting for {len(jobs)} jobs to start")

    def is_ready(job: Job) -> bool:
        # The adaptive scheduler may start a job before all its TaskManagers have registered.
        return cluster.poll_job(job) == _VERTEX_COUNT * job.workload.parallelism

    for job in jobs:
        wait_until(partial(is_ready, job), f"{job.name} to run", _START_TIMEOUT_SECONDS, 3)


def _start_autoscalers(stack: ExitStack, cluster: Cluster, root: Path, setup: Setup) -> Autopilot:
    """They start with the load, so that neither learns from idle jobs."""
    jobs = setup.list_jobs(root)
    policies = build_policies(setup, jobs)
    (root / "settings.yaml").write_text(json.dumps(policies))
    kubernetes_config = {
        "namespaces": [NAMESPACE],
        "kubeconfig": str(cluster.server.write_kubeconfig()),
        "rest": {"url": cluster.kubelet.proxy.rest_url_template},
    }
    settings = policies | {"kubernetes": kubernetes_config}
    autopilot = Autopilot(None, cluster.kafka, cluster.redis, settings)
    cluster.processes |= enter_server(stack, autopilot, root / "logs")
    patch = {"spec": {"flinkConfiguration": build_apache_options()}}
    for job in jobs:
        if not job.autoscaler.is_autopilot:
            cluster.server.patch_object(f"{_DEPLOYMENTS_PATH}/{job.name}", patch)
    return autopilot


def _produce_load(cluster: Cluster, setup: Setup, job: Job, stop_event: Event) -> None:
    load = BatchLoad(
        cluster.kafka.bootstrap_servers,
        [job.workload.name],
        [1 / PARTITION_COUNT] * PARTITION_COUNT,
        job.batches_path,
        setup.start,
        build_record_counter(job.workload, setup.cycle_seconds, setup.cycle_count),
        PAYLOAD_BYTES,
    )
    with closing(load):
        load.produce_records(setup.end, Durations.batch_interval, stop_event)


def _record_pods(cluster: Cluster, root: Path, jobs: Sequence[Job], stop_event: Event) -> None:
    while not stop_event.is_set():
        check_processes(cluster.processes, root / "logs")
        pods_by_job = cluster.list_pods()
        for job in jobs:
            append_record(job.directory, PodSample(time.time(), pods_by_job[job.name]))
        append_record(root, sample_host(cluster.processes))
        stop_event.wait(-time.time() % _POD_SAMPLE_SECONDS)


def _record_deployments(cluster: Cluster, jobs: Sequence[Job], stop_event: Event) -> None:
    while not stop_event.wait(POLL_INTERVAL_SECONDS):
        for job in jobs:
            cluster.poll_job(job)


def _record_topics(cluster: Cluster, autopilot: Autopilot, root: Path, stop_event: Event) -> None:
    names = {f"{autopilot.prefix}.{name}": name for name in ("metrics", "events")}
    for topic, job_name, value in follow_topics(cluster.kafka.bootstrap_servers, names, stop_event):
        append_line(root / job_name / f"{names[topic]}.jsonl", value)
        if names[topic] == "events" and (event := json.loads(value))["kind"] != "advised":
            log_progress(f"{job_name}: {event['kind']} ({event['code']}): {event['reason']}")


def _print_progress(setup: Setup, jobs: Sequence[Job], stop_event: Event) -> None:
    while not stop_event.wait(MINUTE):
        lines = [format_progress(load_job_result(job, setup)) for job in jobs]
        log_progress("\n  ".join([f"{(time.time() - setup.start) / MINUTE:.0f} min", *lines]))


def _record_completeness(cluster: Cluster, jobs: Sequence[Job]) -> None:
    deadline = time.monotonic() + Durations.drain_timeout
    expected = {job.name: np.arange(len(read_timestamps(job.batches_path))) for job in jobs}
    with closing(IntegerTopicReader(cluster.kafka.bootstrap_servers, expected)) as reader:
        was_complete = False
        while True:
            reader.poll_topics()
            results = [
                compare_output(ids, reader.get_values(name)) for name, ids in expected.items()
            ]
            if was_complete or time.monotonic() > deadline:
                break
            # One more read follows, as a count that is too high may follow the last expected one.
            was_complete = not any(result.missing_count for result in results)
            time.sleep(_POD_SAMPLE_SECONDS)
    for job, result in zip(jobs, results, strict=True):
        append_record(job.directory, result)
