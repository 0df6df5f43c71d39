"""Reduces a recording, which may be unfinished, to metrics per job."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from benchmarks.real.delay import Floats, compute_delays, read_probe_log, read_timestamps
from benchmarks.real.recording import Completeness, Deployment, read_records
from benchmarks.resources.recording import Job, Pod, PodSample, Setup
from benchmarks.resources.workloads import MAX_DELAY_SECONDS
from schemas.cost import Cost
from schemas.units import HOUR

_OOM_MESSAGE = b"java.lang.OutOfMemoryError"


@dataclass(frozen=True)
class JobResult:
    job: Job
    samples: list[PodSample]
    end: float
    """Of the load, or of an unfinished recording."""
    delays: Floats
    """In seconds, for each second of the load."""
    parallelisms: list[tuple[int, ...]]
    """Of each vertex: at the start, and after each change."""
    failure_count: int
    oom_count: int
    """Pods that logged an OutOfMemoryError, or whose resident memory exceeded their request."""
    completeness: Completeness | None

    @property
    def late_seconds(self) -> int:
        return int(np.sum(self.delays > MAX_DELAY_SECONDS))

    @property
    def rescale_count(self) -> int:
        return len(self.parallelisms) - 1

    @property
    def redeployment_count(self) -> int:
        pods = (pod for sample in self.samples if sample.time <= self.end for pod in sample.pods)
        return len({pod.name for pod in pods if not pod.is_task_manager}) - 1

    @property
    def has_exact_counts(self) -> bool:
        """The sink writes at least once, so a repeated count is not an error."""
        result = self.completeness
        return result is not None and not (result.missing_count or result.unexpected_count)

    def compute_cu_hours(self, start: float, *, task_managers_only: bool = False) -> float:
        """Each sample holds until the next."""
        return sum(
            compute_cu(pod for pod in sample.pods if pod.is_task_manager or not task_managers_only)
            * max(0, min(next_sample.time, self.end) - max(sample.time, start))
            / HOUR
            for sample, next_sample in pairwise(self.samples)
        )


def compute_cu(pods: Iterable[Pod]) -> float:
    pods = list(pods)
    cores = sum(pod.requested_cores for pod in pods)
    return Cost(0, 0, cores, sum(pod.requested_bytes for pod in pods)).cu


def list_parallelisms(deployments: Sequence[Deployment], setup: Setup) -> list[tuple[int, ...]]:
    running = [deployment for deployment in deployments if deployment.state == "RUNNING"]
    initial = [deployment for deployment in running if deployment.time <= setup.start][-1:]
    later = [deployment for deployment in running if setup.start < deployment.time <= setup.end]
    values = (tuple(deployment.parallelism.values()) for deployment in initial + later)
    return [parallelism for parallelism, _ in groupby(values)]


def load_job_result(job: Job, setup: Setup) -> JobResult:
    samples = read_records(job.directory, PodSample)
    deployments = read_records(job.directory, Deployment)
    end = min(setup.end, samples[-1].time)
    # In this order, every probed id has a timestamp, even while the load runs.
    probe_log = read_probe_log(job.probe_directory)
    timestamps_ms = read_timestamps(job.batches_path)
    oom_pod_names = {
        path.parent.name for path in job.list_log_paths() if _OOM_MESSAGE in path.read_bytes()
    } | {
        pod.name
        for sample in samples
        for pod in sample.pods
        if (pod.resident_bytes or 0) > pod.requested_bytes
    }
    return JobResult(
        job,
        samples,
        end,
        compute_delays(timestamps_ms, 0, probe_log, np.arange(setup.start, end)),
        list_parallelisms(deployments, setup),
        failure_count=len({time for deployment in deployments for time in deployment.failures}),
        oom_count=len(oom_pod_names),
        completeness=next(iter(read_records(job.directory, Completeness)), None),
    )
