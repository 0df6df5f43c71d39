"""The target for a Flink cluster that is accessed only through its REST API."""

from collections import defaultdict
from typing import Any

import httpx

from controller.targets.base import RequestRejectedError
from controller.targets.flink.blockers import build_duplicate_name_blocker
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.cluster_reader import ClusterReader
from controller.targets.flink.rescaler import Rescaler
from controller.targets.flink.responses import ListedJob
from controller.targets.positions import JobPositions
from schemas.config.base import merge_layers
from schemas.config.flink import FlinkClusterConfig
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot

_MAX_JOB_NAME_LENGTH = 1024


class FlinkTarget:
    """Implements `Target`. If `qualify`, job names start with `<cluster>/`."""

    def __init__(
        self,
        cluster: FlinkClusterConfig,
        qualify: bool,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self.name = cluster.label
        self._name_prefix = f"{self.name}/" if qualify else ""
        self._client = FlinkClient(cluster.url, cluster, transport)
        self._reader = ClusterReader(self._client)
        self._rescaler = Rescaler(self._reader)

    async def read_snapshots(self, *, metrics: bool = True) -> list[Snapshot]:
        active_jobs = await self._reader.list_active_jobs()
        ids_by_name = self._group_ids_by_name(active_jobs)
        cluster = await self._reader.read_cluster_state(active_jobs, metrics=metrics)
        oldest_ids = {name: job_ids[0] for name, job_ids in ids_by_name.items()}
        snapshots = await self._reader.read_snapshots(cluster, oldest_ids, metrics=metrics)
        return [_block_if_ambiguous(snapshot, ids_by_name[snapshot.job]) for snapshot in snapshots]

    async def read_snapshot(self, job: str, *, metrics: bool = True) -> Snapshot | None:
        active_jobs = await self._reader.list_active_jobs()
        if not (job_ids := self._group_ids_by_name(active_jobs).get(job)):
            return None
        cluster = await self._reader.read_cluster_state(active_jobs, metrics=metrics)
        snapshot = await self._reader.read_snapshot(cluster, job_ids[0], job, metrics=metrics)
        return snapshot and _block_if_ambiguous(snapshot, job_ids)

    async def read_positions(self, snapshot: Snapshot) -> JobPositions:
        return await self._reader.read_positions(snapshot)

    async def get_annotations(self) -> dict[str, dict[str, Any]]:
        return {}

    async def apply_allocation(self, job: str, allocation: JobAllocation) -> None:
        job_id = await self._find_job_id(job)
        if (allocation.resources or allocation.options) and await self._is_resize(job, allocation):
            raise RequestRejectedError(
                "Flink's REST API cannot change CPU, memory, slots or options. Set them in the"
                " cluster's configuration, and restart it and the job from a savepoint."
            )
        await self._rescaler.request_rescale(job_id, allocation.parallelism)

    async def roll_back_allocation(self, job: str, allocation: JobAllocation) -> None:
        await self.apply_allocation(job, allocation)

    async def advance_change(self, job: str, allocation: JobAllocation) -> bool:
        job_id = await self._find_job_id(job)
        return await self._rescaler.advance_rescale(job_id, allocation.parallelism)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _group_ids_by_name(self, active_jobs: list[ListedJob]) -> dict[str, list[str]]:
        ids_by_name = defaultdict(list)
        for job in active_jobs:
            name = (self._name_prefix + (job.name or job.jid))[:_MAX_JOB_NAME_LENGTH]
            ids_by_name[name].append(job.jid)
        return dict(ids_by_name)

    async def _find_job_id(self, job: str) -> str:
        job_ids = self._group_ids_by_name(await self._reader.list_active_jobs()).get(job)
        if not job_ids:
            raise RequestRejectedError(f"No active job on {self._client.url} is named {job}.")
        if len(job_ids) > 1:
            raise RequestRejectedError(build_duplicate_name_blocker(job_ids).reason)
        return job_ids[0]

    async def _is_resize(self, job: str, allocation: JobAllocation) -> bool:
        snapshot = await self.read_snapshot(job, metrics=False)
        fields = {"resources", "options"}
        current_values = snapshot.model_dump(include=fields) if snapshot else {}
        requested_values = allocation.model_dump(include=fields, exclude_none=True)
        return merge_layers(current_values, requested_values) != current_values


def _block_if_ambiguous(snapshot: Snapshot, job_ids: list[str]) -> Snapshot:
    if len(job_ids) == 1 or not snapshot.control:
        return snapshot
    blocker = build_duplicate_name_blocker(job_ids)
    capabilities = snapshot.control.model_copy(update={"blocker": blocker})
    return snapshot.model_copy(update={"control": capabilities})
