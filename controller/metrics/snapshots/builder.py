"""Builds snapshots from samples and job graphs, without I/O or a clock.

A graph is a snapshot that was read without metrics. Samples that match no graph are dropped, so
memory use is bounded by the size of the watched jobs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client import Counter

from controller.metrics.samples import Sample
from controller.metrics.snapshots.job import (
    MAX_CLOCK_SKEW_SECONDS,
    MAX_SAMPLE_AGE_SECONDS,
    JobSamples,
)
from controller.metrics.snapshots.jvm import JvmSamples
from schemas.messages.snapshot import Snapshot

_GRAPH_TTL_INTERVALS = 3
_MIN_GRAPH_TTL_SECONDS = 30
_OUT_OF_RANGE_SAMPLES = Counter(
    "autopilot_ingest_untimely_samples", "Samples dropped for a timestamp too old or in the future."
)


class SnapshotBuilder:
    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._jobs_by_cluster: dict[str, dict[tuple[str, str], JobSamples]] = {}
        """The inner key is the job's id and name."""
        self._jobs_by_id: dict[str, dict[str, JobSamples]] = defaultdict(dict)
        """The inner key is the job's name: jobs of different clusters may share an id."""
        self._jvm_samples = JvmSamples()
        self._last_cleanup_time = 0.0

    def set_graphs(self, cluster: str, graphs: Iterable[Snapshot], now: float) -> None:
        """Replace the jobs of `cluster` for which snapshots are built."""
        previous_jobs, jobs = self._jobs_by_cluster.get(cluster, {}), {}
        for graph in graphs:
            job_id = graph.job_id or ""
            if job := previous_jobs.pop((job_id, graph.job), None):
                job.set_graph(graph, now)
            job = job or JobSamples(graph, self._interval_seconds, now)
            jobs[job_id, graph.job] = self._jobs_by_id[job_id][graph.job] = job
        for job_id, job_name in previous_jobs:
            del self._jobs_by_id[job_id][job_name]
            if not self._jobs_by_id[job_id]:
                del self._jobs_by_id[job_id]
        self._jobs_by_cluster[cluster] = jobs

    def add_samples(self, samples: list[Sample], now: float) -> None:
        min_time, max_time = now - MAX_SAMPLE_AGE_SECONDS, now + MAX_CLOCK_SKEW_SECONDS
        samples_by_job = defaultdict(list)
        for sample in samples:
            if min_time <= sample.time <= max_time:
                samples_by_job[sample.job_id].append(sample)
        if dropped_count := len(samples) - sum(map(len, samples_by_job.values())):
            _OUT_OF_RANGE_SAMPLES.inc(dropped_count)
        for sample in samples_by_job.pop("", []):
            self._jvm_samples.add_sample(sample)
        for job_id, job_samples in samples_by_job.items():
            for job in self._jobs_by_id.get(job_id, {}).values():
                job.add_samples(job_samples)

    def build_due_snapshots(self, now: float) -> Iterator[tuple[str, Snapshot]]:
        """Yield each due snapshot with its cluster. A job whose graph has expired yields none."""
        if now - self._last_cleanup_time > MAX_SAMPLE_AGE_SECONDS:
            self._jvm_samples.delete_expired_processes(now - MAX_SAMPLE_AGE_SECONDS)
            self._last_cleanup_time = now
        ttl_seconds = max(_GRAPH_TTL_INTERVALS * self._interval_seconds, _MIN_GRAPH_TTL_SECONDS)
        for cluster, jobs in list(self._jobs_by_cluster.items()):
            for job in list(jobs.values()):
                is_current = job.graph_read_at >= now - ttl_seconds
                if is_current and (snapshot := job.build_snapshot(self._jvm_samples, now)):
                    yield cluster, snapshot
