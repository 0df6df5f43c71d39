"""Measures jobs' source lag in the background, and adds the results to their snapshots."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import structlog

from controller.targets.base import Target, TargetError
from controller.targets.positions import JobPositions
from schemas.config.settings import Settings
from schemas.messages.snapshot import BrokerLag, Snapshot
from streams.source_lag.client import Partition
from streams.source_lag.cluster import SourceCluster
from streams.source_lag.partition import PartitionTracker
from streams.source_lag.source import SourceTracker

MAX_PROBES_PER_ROUND = 128
_MAX_WAIT_SECONDS = 2.0
_MIN_RESULT_TTL_SECONDS = 15
_JOB_TTL_SECONDS = 600

log = structlog.get_logger()


@dataclass
class JobLag:
    trackers: dict[str, SourceTracker] = field(default_factory=dict)
    lags: dict[str, BrokerLag] = field(default_factory=dict)
    """The lag by vertex id, as of `measured_at`."""
    measured_at: float = field(default_factory=time.monotonic)
    is_measuring: bool = False
    logged_errors: set[str] = field(default_factory=set)


class LagMonitor:
    """Makes no request for a job that no `source_kafka` entry applies to."""

    def __init__(self, settings: Settings) -> None:
        self.jobs: dict[str, JobLag] = {}
        self._clusters = [SourceCluster(source_config) for source_config in settings.source_kafka]
        self._wait_seconds = min(_MAX_WAIT_SECONDS, settings.interval / 4)
        self._result_ttl_seconds = max(_MIN_RESULT_TTL_SECONDS, 1.5 * settings.interval)
        self._tasks: set[asyncio.Task[None]] = set()
        self._slow_targets: set[str] = set()

    async def add_broker_lag(self, target: Target, snapshots: list[Snapshot]) -> list[Snapshot]:
        """Start a measurement, and wait briefly for it unless the previous one was slow."""
        if not self._clusters:
            return snapshots
        task = asyncio.create_task(self._measure_in_background(target, snapshots))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if target.name not in self._slow_targets:
            await asyncio.wait([task], timeout=self._wait_seconds)
        return [self.attach_results(snapshot) for snapshot in snapshots]

    def attach_results(self, snapshot: Snapshot) -> Snapshot:
        job = self.jobs.get(snapshot.job)
        if not job or time.monotonic() - job.measured_at > self._result_ttl_seconds:
            return snapshot
        vertices = [
            vertex.model_copy(update={"broker_lag": job.lags[vertex.id]})
            if vertex.id in job.lags
            else vertex
            for vertex in snapshot.operators
        ]
        return snapshot.model_copy(update={"operators": vertices})

    async def measure_lag(self, target: Target, snapshots: Sequence[Snapshot]) -> bool:
        """Skip jobs that are being measured already. Return whether any job was measured."""
        min_measurement_time = time.monotonic() - _JOB_TTL_SECONDS - self._result_ttl_seconds
        self.jobs = {
            name: job for name, job in self.jobs.items() if job.measured_at > min_measurement_time
        }
        batch = [
            (snapshot, job)
            for snapshot in snapshots
            if self.list_clusters(target.name, snapshot.job)
            and not (job := self.jobs.setdefault(snapshot.job, JobLag())).is_measuring
        ]
        for _, job in batch:
            job.is_measuring = True
        try:
            await self._measure_batch(target, batch)
        finally:
            for _, job in batch:
                job.is_measuring = False
        return bool(batch)

    def list_clusters(self, flink_cluster: str, job: str) -> list[SourceCluster]:
        return [
            cluster
            for cluster in self._clusters
            if cluster.settings.matches_job(flink_cluster, job)
        ]

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(cluster.aclose() for cluster in self._clusters))

    async def _measure_in_background(self, target: Target, snapshots: list[Snapshot]) -> None:
        start_time = time.monotonic()
        try:
            if not await self.measure_lag(target, snapshots):
                return
        except Exception:
            log.exception("measuring source lag failed unexpectedly", cluster=target.name)
        if time.monotonic() - start_time > self._wait_seconds:
            self._slow_targets.add(target.name)
        else:
            self._slow_targets.discard(target.name)
        for snapshot in snapshots:
            # A cluster logs its own outage, once for all jobs.
            has_outage = any(
                cluster.error for cluster in self.list_clusters(target.name, snapshot.job)
            )
            if not has_outage and (job := self.jobs.get(snapshot.job)):
                errors = {tracker.error for tracker in job.trackers.values() if tracker.error}
                for error in errors - job.logged_errors:
                    log.warning(f"source lag is not read from brokers: {error}", job=snapshot.job)
                job.logged_errors |= errors

    async def _measure_batch(self, target: Target, batch: list[tuple[Snapshot, JobLag]]) -> None:
        # Positions first, so that none can exceed its partition's end offset.
        position_reads = await asyncio.gather(
            *(_read_positions(target, snapshot) for snapshot, _ in batch)
        )
        topics_by_cluster: dict[SourceCluster, set[str]] = defaultdict(set)
        for (snapshot, _), (positions, _) in zip(batch, position_reads, strict=True):
            topic_names = {
                topic.name
                for source in positions.sources.values()
                for topic, _ in source.partitions
            }
            for cluster in self.list_clusters(target.name, snapshot.job) if topic_names else []:
                topics_by_cluster[cluster] |= topic_names
        cluster_offsets = await asyncio.gather(
            *(
                cluster.read_offsets(topic_names)
                for cluster, topic_names in topics_by_cluster.items()
            )
        )
        offsets_by_cluster = dict(zip(topics_by_cluster, cluster_offsets, strict=True))
        for (snapshot, job), (positions, read_time) in zip(batch, position_reads, strict=True):
            clusters = self.list_clusters(target.name, snapshot.job)
            candidate_offsets = {cluster: offsets_by_cluster.get(cluster) for cluster in clusters}
            vertices = {vertex.id: vertex for vertex in snapshot.operators}
            for vertex_id, source in positions.sources.items():
                tracker = job.trackers.setdefault(vertex_id, SourceTracker())
                tracker.update(
                    snapshot,
                    vertices.get(vertex_id),
                    positions,
                    source,
                    read_time,
                    candidate_offsets,
                )
            await asyncio.sleep(0)
        updated_jobs = [
            (job, {vertex_id: job.trackers[vertex_id] for vertex_id in positions.sources})
            for (_, job), (positions, _) in zip(batch, position_reads, strict=True)
        ]
        sources = [source for _, trackers in updated_jobs for source in trackers.values()]
        await asyncio.gather(*(probe_partitions(cluster, sources) for cluster in topics_by_cluster))
        for job, trackers in updated_jobs:
            job.lags = {
                vertex_id: lag
                for vertex_id, tracker in trackers.items()
                if (lag := tracker.get_lag())
            }
            job.measured_at = time.monotonic()


async def _read_positions(target: Target, snapshot: Snapshot) -> tuple[JobPositions, float]:
    try:
        return await target.read_positions(snapshot), time.time()
    except TargetError:  # Reading the job's snapshot reports the Flink error.
        return JobPositions({}), time.time()


async def probe_partitions(cluster: SourceCluster, sources: Sequence[SourceTracker]) -> None:
    """Probe up to MAX_PROBES_PER_ROUND partitions, unknown and highest lags first."""
    probe_plans = [
        (*plan, tracker, source)
        for source in sources
        for partition_cluster, tracker in source.list_partitions()
        if partition_cluster is cluster and (plan := tracker.plan_probe(source.sample_time))
    ]
    probe_plans.sort(key=itemgetter(0), reverse=True)
    selected_probes: dict[Partition, tuple[int, list[PartitionTracker]]] = {}
    for _, offset, tracker, _ in probe_plans:
        if tracker.partition not in selected_probes and len(selected_probes) < MAX_PROBES_PER_ROUND:
            selected_probes[tracker.partition] = offset, []
        if tracker.partition in selected_probes and selected_probes[tracker.partition][0] == offset:
            selected_probes[tracker.partition][1].append(tracker)
    probes = await cluster.probe_records(
        {key: offset for key, (offset, _) in selected_probes.items()}
    )
    probed_trackers = set()
    for partition, probe in probes.items():
        offset, trackers = selected_probes[partition]
        for tracker in trackers:
            tracker.record_probe(offset, probe)
            probed_trackers.add(tracker)
    for _, _, tracker, source in probe_plans:
        if tracker not in probed_trackers:
            tracker.skip_constant_gap(is_source_idle=source.is_idle)
