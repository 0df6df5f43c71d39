"""Polls the jobs of one cluster. Jobs are identified by Flink's job id."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress

import structlog
from pydantic import ValidationError

from controller.targets.base import TargetError
from controller.targets.flink.client import FlinkClient, NotFoundError, gather_all
from controller.targets.flink.cluster_state import ClusterState
from controller.targets.flink.job_reader import JobReader
from controller.targets.flink.options import FlinkOptions
from controller.targets.flink.responses import JobList, ListedJob, Option, Overview, TaskManagers
from controller.targets.positions import JobPositions
from schemas.messages.snapshot import Snapshot

log = structlog.get_logger()
_FETCH_DURATION_SECONDS = 0.5  # The JobManager's time to fetch the TaskManagers' metrics.
_MAX_FETCH_WAIT_RATIO = 0.15  # A ratio of Flink's fetch interval.
_FETCH_MARGIN_SECONDS = 0.005

type _RunKey = tuple[str, int, int]
"""A job's id, last modification time and task count."""


class ClusterReader:
    def __init__(self, client: FlinkClient) -> None:
        self.client = client
        self._job_readers: dict[str, JobReader] = {}
        self._slot_counts: dict[_RunKey, int] = {}
        self._refresh_lock = asyncio.Lock()
        self._refreshed_at = -math.inf
        self._deferred_refresh_options: FlinkOptions | None = None
        """The options of the latest poll, if that poll did not refresh Flink's metrics."""

    def get_job_reader(self, job_id: str) -> JobReader:
        if job_id not in self._job_readers:
            self._job_readers[job_id] = JobReader(self.client, job_id)
        return self._job_readers[job_id]

    async def list_active_jobs(self) -> list[ListedJob]:
        """Return the non-terminal jobs, oldest first, and evict the readers of all others."""
        jobs = (await self.client.get("/jobs/overview", JobList)).jobs
        active_jobs = sorted((job for job in jobs if job.is_active), key=lambda job: job.start_time)
        for job_id in self._job_readers.keys() - {job.jid for job in active_jobs}:
            del self._job_readers[job_id]
        return active_jobs

    async def read_options(self) -> FlinkOptions:
        return (await self._read_overview())[1]

    async def read_cluster_state(
        self, active_jobs: list[ListedJob], *, metrics: bool
    ) -> ClusterState:
        """Start a poll. If `metrics`, Flink's metric store is up to date on return."""
        overview, options = await self._read_overview()
        self._deferred_refresh_options = None if metrics else options
        if metrics and active_jobs:
            await self._refresh_metrics(options)
        response = await self.client.get("/taskmanagers", TaskManagers)
        # A TaskManager is listed without slots between its registration and its first slot report.
        task_managers = {
            task_manager.id: task_manager
            for task_manager in response.taskmanagers
            if task_manager.slots_number
        }
        # Flink counts a slot as allocated for about a minute after a job stops using it.
        used_slot_count = await self._count_used_slots(active_jobs)
        free_slot_count = max(overview.slots_available, overview.slots_total - used_slot_count)
        return ClusterState(
            self.client, options, task_managers, int(free_slot_count), len(active_jobs)
        )

    async def read_snapshot(
        self, cluster: ClusterState, job_id: str, job_name: str, *, metrics: bool
    ) -> Snapshot | None:
        """Return None if the job no longer exists."""
        reader = self.get_job_reader(job_id)
        try:
            return await reader.read_snapshot(job_name, cluster, metrics=metrics)
        except NotFoundError as error:
            if any(job.jid == job_id for job in await self.list_active_jobs()):
                raise TargetError(f"{job_name} changed while it was being read. {error}") from None
            return None
        except ValidationError as error:
            detail = error.errors()[0]
            field_path = ".".join(map(str, detail["loc"]))
            raise TargetError(
                f"The snapshot of {job_name} is invalid: {field_path}: {detail['msg']}"
            ) from None

    async def read_snapshots(
        self, cluster: ClusterState, job_ids: Mapping[str, str], *, metrics: bool
    ) -> list[Snapshot]:
        """Read the jobs in `job_ids`, a map of names to ids. Raises only if none is readable."""
        errors: list[TargetError] = []

        async def read_job(job_name: str) -> Snapshot | None:
            try:
                job_id = job_ids[job_name]
                return await self.read_snapshot(cluster, job_id, job_name, metrics=metrics)
            except TargetError as error:
                log.warning("job_unreadable", job=job_name, cause=str(error))
                errors.append(error)
                return None

        snapshots = [snapshot for snapshot in await gather_all(map(read_job, job_ids)) if snapshot]
        if errors and not snapshots:
            raise errors[0]
        return snapshots

    async def read_positions(self, snapshot: Snapshot) -> JobPositions:
        if not snapshot.job_id:
            return JobPositions({})
        if self._deferred_refresh_options:
            await self._refresh_metrics(self._deferred_refresh_options)
        return await self.get_job_reader(snapshot.job_id).position_reader.read_positions(snapshot)

    async def _read_overview(self) -> tuple[Overview, FlinkOptions]:
        overview = await self.client.get("/overview", Overview)
        options = await self.client.get("/jobmanager/config", list[Option])
        values_by_key = {option.key: option.value for option in options}
        return overview, FlinkOptions(values_by_key, overview.flink_version)

    async def _refresh_metrics(self, options: FlinkOptions) -> None:
        """Flink serves a request from its last metrics fetch, and only then starts the next."""
        async with self._refresh_lock:
            wait_seconds = self._refreshed_at + options.fetch_interval_seconds - time.monotonic()
            if wait_seconds > options.fetch_interval_seconds * _MAX_FETCH_WAIT_RATIO:
                return
            # Without this wait, a poll just before the next fetch would repeat the last values.
            await asyncio.sleep(max(wait_seconds + _FETCH_MARGIN_SECONDS, 0))
            await self.client.read_metrics("/jobmanager/metrics", ["numRunningJobs"])
            self._refreshed_at = time.monotonic()
            await asyncio.sleep(_FETCH_DURATION_SECONDS)

    async def _count_used_slots(self, active_jobs: list[ListedJob]) -> float:
        """Return infinity if the slot count of any job is unknown."""
        cached_slot_counts = self._slot_counts
        slot_counts: dict[_RunKey, int] = {}

        async def count_job_slots(listed_job: ListedJob) -> None:
            task_count = listed_job.tasks["total"]
            run_key = listed_job.jid, listed_job.last_modification, task_count
            if run_key in cached_slot_counts:
                slot_counts[run_key] = cached_slot_counts[run_key]
                return
            with suppress(TargetError):
                job = await self.get_job_reader(listed_job.jid).read_details()
                # Flink caches the details, so they may describe the previous run.
                if job.is_running and sum(job.parallelism.values()) == task_count:
                    slot_counts[run_key] = job.count_slots(job.parallelism)

        await gather_all(map(count_job_slots, active_jobs))
        self._slot_counts = slot_counts
        return sum(slot_counts.values()) if len(slot_counts) == len(active_jobs) else math.inf
