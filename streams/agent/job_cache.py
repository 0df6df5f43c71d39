"""The jobs of an agent's partitions, synchronized with Redis without a request per snapshot."""

from itertools import islice

import structlog

from controller.state.client import PollResult
from controller.state.control_state import read_control_states
from controller.state.job_state import save_state
from controller.state.job_status import delete_job_status, read_statuses
from controller.state.records import JobStatus
from streams.agent.cached_job import SAVE_INTERVAL_SECONDS, CachedJob, read_job
from streams.agent.status_reporter import StatusReporter
from streams.runtime import instrumentation
from streams.runtime.context import Runtime

# Per timer tick, since snapshot processing waits meanwhile.
_MAX_LOADS_PER_TICK = 100
_MAX_SAVES_PER_TICK = 30

log = structlog.get_logger()


class JobCache:
    def __init__(self, runtime: Runtime, reporter: StatusReporter) -> None:
        self.jobs: dict[str, CachedJob] = {}
        self.last_poll: PollResult | None = None
        self._store, self._settings, self._reporter = runtime.store, runtime.settings, reporter
        self._partitions: set[int] = set()
        self._load_queue: dict[str, int] | None = {}
        """The partition of each job to load. None until the assigned jobs have been listed."""

    @property
    def is_full(self) -> bool:
        return len(self.jobs) >= self._settings.fleet.max_jobs

    def assign_partitions(self, partitions: set[int]) -> None:
        self._partitions, self._load_queue = partitions, None
        for job in list(self.jobs.values()):
            if job.partition not in partitions:
                self._evict_job(job)

    async def load_job(self, name: str, partition: int) -> CachedJob:
        self.jobs[name] = await read_job(self._store, self._settings, name, partition)
        return self.jobs[name]

    async def load_assigned_jobs(self) -> None:
        """Load jobs without waiting for a snapshot, since a scheduled trigger may be due."""
        if self._load_queue is None:
            self._load_queue = {
                name: status.partition
                for name, status in (await read_statuses(self._store)).items()
                if isinstance(status, JobStatus) and status.partition in self._partitions
            }
        for name, partition in list(islice(self._load_queue.items(), _MAX_LOADS_PER_TICK)):
            if name not in self.jobs and not self.is_full:
                await self.load_job(name, partition)
            del self._load_queue[name]

    async def apply_poll_result(self, poll_result: PollResult) -> None:
        if self.last_poll and self.last_poll.epoch != poll_result.epoch:
            await self.refresh_control_states(list(self.jobs))
            for job in list(self.jobs.values()):
                await self._recover_from_data_loss(job)
        else:
            await self.refresh_control_states(poll_result.changed_jobs)
        self.last_poll = poll_result

    async def refresh_control_states(self, names: list[str]) -> None:
        if cached_names := [name for name in names if name in self.jobs]:
            for control_state in await read_control_states(self._store, cached_names):
                self.jobs[control_state.job].set_control_state(control_state, self._settings)

    async def save_due_jobs(self) -> None:
        now = self._store.get_timestamp()
        due_jobs = (job for job in self.jobs.values() if job.next_save_at <= now)
        for job in list(islice(due_jobs, _MAX_SAVES_PER_TICK)):
            job.next_save_at = now + SAVE_INTERVAL_SECONDS
            await self._save_job(job)

    async def save_all_jobs(self) -> None:
        for job in list(self.jobs.values()):
            await self._save_job(job)

    async def unlist_job(self, job: CachedJob) -> None:
        """Save and evict an inactive job, and delete its status."""
        await self._save_job(job)
        if job.name in self.jobs and job.is_reportable:
            await delete_job_status(self._store, job.name)
        self._evict_job(job)

    def handle_state_conflict(self, job: CachedJob) -> None:
        """Discard the cached state, and reload the job if its partition is still assigned."""
        instrumentation.STATE_CONFLICTS.inc()
        log.warning("state revision conflict; using the state in Redis", job=job.name)
        self._evict_job(job)
        if self._load_queue is not None and job.partition in self._partitions:
            self._load_queue[job.name] = job.partition

    def _evict_job(self, job: CachedJob) -> None:
        self.jobs.pop(job.name, None)
        self._reporter.remove_job(job.name)

    async def _recover_from_data_loss(self, job: CachedJob) -> None:
        """Rewrite the cached state, with its cooldowns and history, unless Redis's is newer."""
        stored_job = await read_job(self._store, self._settings, job.name, job.partition)
        is_unreadable = job.format_blocker or stored_job.format_blocker
        if is_unreadable or stored_job.state.time > job.state.time:
            self._evict_job(job)
            self.jobs[job.name] = stored_job
        else:
            job.stored_state, job.next_save_at = stored_job.stored_state, 0

    async def _save_job(self, job: CachedJob) -> None:
        if job.state is job.stored_state.state:
            return
        if stored_state := await save_state(self._store, job.stored_state, job.state):
            job.stored_state = stored_state
        else:
            self.handle_state_conflict(job)
