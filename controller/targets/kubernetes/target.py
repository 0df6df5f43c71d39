"""The target for one namespace of jobs that the Flink Kubernetes Operator manages."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import structlog
from pydantic import ValidationError

from controller.targets.base import RequestRejectedError, TargetError
from controller.targets.kubernetes import blockers
from controller.targets.kubernetes.change_cache import ChangeRecord
from controller.targets.kubernetes.change_manager import ChangeManager
from controller.targets.kubernetes.client import ConflictError, KubernetesClient
from controller.targets.kubernetes.discovery import list_job_resources
from controller.targets.kubernetes.drift import DriftCheck, find_drift, read_expected_allocation
from controller.targets.kubernetes.events import EventRecorder, ResourceEvent
from controller.targets.kubernetes.flink_clusters import FlinkClusters
from controller.targets.kubernetes.job_change import JobChange
from controller.targets.kubernetes.oom_counter import OomKillWatcher
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.snapshot_reader import SnapshotReader
from controller.targets.positions import JobPositions
from schemas.config.settings import Settings
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot

_MAX_PATCH_ATTEMPTS = 5

log = structlog.get_logger()


class KubernetesTarget:
    """Implements `ResumableTarget`. With several clusters, job names start with `<namespace>/`."""

    def __init__(self, settings: Settings, namespace: str) -> None:
        assert settings.kubernetes
        config = settings.kubernetes
        self.name, self._label_selector = namespace, config.labels
        self._client = KubernetesClient(config, namespace)
        self._clusters = FlinkClusters(config.rest, namespace)
        self._oom_watcher = OomKillWatcher(self._client)
        self._event_recorder = EventRecorder(self._client)
        self._reader = SnapshotReader(settings, namespace, self._client, self._clusters)
        self._changes = ChangeManager(
            config, self._client, self._clusters, self._reader, self._event_recorder
        )
        self._cluster_by_job: dict[str, FlinkResource] = {}
        self._logged_warnings: set[str] = set()

    async def read_snapshots(self, *, metrics: bool = True) -> list[Snapshot]:
        resources = await self._list_all_resources()
        oom_kills, warnings = None, set()
        try:
            oom_kills = await self._oom_watcher.read_kills()
        except TargetError as error:
            warnings.add(f"Cannot detect OOMKilled TaskManager pods. {error}")
        if watch_error := self._oom_watcher.watch_error:
            warnings.add(f"OOMKilled pods that are deleted at once may be missed. {watch_error}")
        snapshots, errors = await self._reader.read_snapshots(resources, oom_kills, metrics=metrics)
        if errors and not any(snapshot.job_id for snapshot in snapshots):
            raise errors[0]
        warnings.update(map(str, errors))
        for warning in warnings - self._logged_warnings:
            log.warning(warning, namespace=self.name)
        self._logged_warnings = warnings
        return snapshots

    async def read_snapshot(self, job: str, *, metrics: bool = True) -> Snapshot | None:
        resources = await self._list_resources(job)
        snapshots, errors = await self._reader.read_snapshots(resources, None, metrics=metrics)
        if errors:
            raise errors[0]
        return snapshots[0] if snapshots else None

    async def read_positions(self, snapshot: Snapshot) -> JobPositions:
        if not (cluster := self._cluster_by_job.get(snapshot.job)):
            return JobPositions({})
        return await self._clusters.get_reader(cluster).read_positions(snapshot)

    async def get_annotations(self) -> dict[str, dict[str, Any]]:
        return {
            job: tracker.annotation_policy
            for job, tracker in self._reader.trackers.items()
            if tracker.annotation_policy
        }

    async def apply_allocation(self, job: str, allocation: JobAllocation) -> None:
        await self._run_step(job, lambda change: self._changes.apply_allocation(change, allocation))

    async def roll_back_allocation(self, job: str, allocation: JobAllocation) -> None:
        await self._run_step(
            job, lambda change: self._changes.roll_back_allocation(change, allocation)
        )

    async def advance_change(self, job: str, allocation: JobAllocation) -> bool:
        return await self._run_step(
            job, lambda change: self._changes.advance_change(change, allocation)
        )

    def dump_change_state(self, job: str) -> str | None:
        record = self._reader.get_job_tracker(job).change_cache.record
        return record.model_dump_json() if record.guard else None

    def load_change_state(self, job: str, change_state: str) -> None:
        # Another release may have written it. The annotations then remain as the only source.
        with suppress(ValidationError):
            record = ChangeRecord.model_validate_json(change_state)
            self._reader.get_job_tracker(job).change_cache.load_record(record)

    async def release_abandoned_guard(self, job: str) -> None:
        """Call this under the job's lease, while it has no pending command."""
        await self._run_step(job, self._changes.release_abandoned_guard)

    async def read_resources(self) -> dict[str, FlinkResource]:
        """Return the resource of each job, by job name."""
        resources = reversed(await self._list_all_resources())
        return {self._reader.get_job_name(resource): resource for resource in resources}

    async def check_drift(
        self, resource: FlinkResource, checked_deployment_key: str = ""
    ) -> DriftCheck | None:
        """Return None if the job cannot be checked yet, or is `checked_deployment_key`."""
        expected_allocation = read_expected_allocation(resource)
        is_empty = expected_allocation == JobAllocation(parallelism={})
        if is_empty or resource.is_releasing or not resource.is_deployed:
            return None
        flink_job = await self._clusters.read_job(resource)
        if not (flink_job and flink_job.details.is_running):
            return None
        # A release can replace a child's spec without redeploying it.
        generation = resource.get_field("metadata", "generation") if resource.parent else 0
        deployment_key = f"{flink_job.deployment_id}/{generation}"
        if deployment_key == checked_deployment_key:
            return None
        snapshot = await self._reader.read_snapshot(resource)
        requested_parallelism = await self._clusters.read_requested_parallelism(resource)
        if not (snapshot.running_since and snapshot.operators):
            return None
        if self._reader.get_tracker(resource).is_operator_autoscaler_enabled(resource):
            return None  # Its overrides replace the spec's.
        drift = find_drift(resource, snapshot, expected_allocation, requested_parallelism)
        return DriftCheck(deployment_key, drift)

    async def record_event(self, job: str, event: ResourceEvent) -> None:
        """Best effort: Kubernetes errors are not raised."""
        with suppress(TargetError):
            await self._event_recorder.record_event(await self._read_resource(job), event)

    async def aclose(self) -> None:
        await self._oom_watcher.aclose()
        await self._clusters.close_clients()
        await self._client.aclose()

    async def _run_step[Result](
        self, job: str, run_step: Callable[[JobChange], Awaitable[Result]]
    ) -> Result:
        # The operator's status updates also change the resourceVersion, so conflicts are retried.
        for _ in range(_MAX_PATCH_ATTEMPTS):
            resource = await self._read_resource(job)
            flink_job = await self._clusters.read_job(resource)
            change = JobChange(
                self._client, self._reader.get_tracker(resource), resource, flink_job
            )
            with suppress(ConflictError):
                return await run_step(change)
        raise TargetError(
            f"Cannot patch {job}: resourceVersion conflict on all {_MAX_PATCH_ATTEMPTS} attempts."
        )

    async def _list_all_resources(self) -> list[FlinkResource]:
        """Also drop the state of every job and cluster that no longer exists."""
        resources = await list_job_resources(self._client, self._label_selector)
        self._reader.prune_caches(resources)
        self._cluster_by_job = {
            self._reader.get_job_name(resource): resource.cluster
            for resource in reversed(resources)
            if resource.cluster
        }
        cluster_names = {cluster.name for cluster in self._cluster_by_job.values()}
        await self._clusters.close_clients(except_clusters=cluster_names)
        return resources

    async def _list_resources(self, job: str) -> list[FlinkResource]:
        name = job.removeprefix(self._reader.job_prefix)
        return await list_job_resources(self._client, self._label_selector, name)

    async def _read_resource(self, job: str) -> FlinkResource:
        resources = await self._list_resources(job)
        if not resources:
            raise RequestRejectedError(
                f"No Flink resource named {job} matches the `kubernetes` settings."
            )
        if len(resources) > 1:
            raise RequestRejectedError(blockers.DUPLICATE_NAME_BLOCKER.reason)
        return resources[0]
