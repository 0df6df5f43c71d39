"""Runs `decide` for each snapshot and for each job without snapshots, and issues its changes."""

import asyncio
from contextlib import suppress

import structlog

from controller.commands.allocations import get_current_allocation, get_last_known_allocation
from controller.commands.issuer import issue_command
from controller.policy.decide import DecisionResult, decide
from controller.policy.issuing import block_decision, record_issued
from controller.state.connection import StoreError, build_store_blocker
from controller.state.job_status import read_snapshot
from controller.state.pending_commands import ClaimRejectedError, build_command
from controller.state.records import PendingCommand, UnsupportedFormatError
from controller.state.workers import JOB_RETENTION_SECONDS
from schemas.errors import AutopilotError
from schemas.messages.command import Command
from schemas.messages.decision import Decision
from schemas.messages.snapshot import Blocker, Snapshot
from schemas.reason_codes import ReasonCode
from schemas.units import DAY, MINUTE, format_duration
from streams.agent.backfill import Backfill
from streams.agent.cached_job import CachedJob
from streams.agent.job_cache import JobCache
from streams.agent.status_reporter import StatusReporter
from streams.runtime import instrumentation
from streams.runtime.context import Runtime

MAX_CLOCK_SKEW_SECONDS = 3 * MINUTE
"""A snapshot further from Redis's clock is dropped."""
MAX_SNAPSHOT_AGE_SECONDS = MINUTE
"""A snapshot further from Redis's clock is observed, but leads to no command."""
_UNLIST_TIMEOUT_SECONDS = DAY
_MAX_STALE_JOBS_PER_TICK = 100

_UNEXPECTED_ERROR = Blocker(
    code=ReasonCode.ERROR, reason="the decision failed unexpectedly; see the agent's log"
)
_STALE_SNAPSHOT = Blocker(
    code=ReasonCode.STALE,
    reason=f"the snapshot's time is more than {format_duration(MAX_SNAPSHOT_AGE_SECONDS)} "
    "from Redis's clock",
)
_UNKNOWN_ALLOCATION = Blocker(
    code=ReasonCode.NO_METRICS, reason="the job's current allocation is unknown"
)

log = structlog.get_logger()


class JobReconciler:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._settings = runtime.store, runtime.settings
        self._kafka_client = runtime.kafka_client
        self._reporter = StatusReporter(runtime)
        self._cache = JobCache(runtime, self._reporter)
        self.backfill = Backfill(runtime, self._cache.jobs)
        # Serializes snapshots, timer ticks and rebalances.
        self._lock = asyncio.Lock()
        self._has_assignment = False
        self._store_blocker: Blocker | None = build_store_blocker("Redis has not been read yet")
        """Set from a failed request to Redis until the next successful poll."""

    async def process_snapshot(
        self, snapshot: Snapshot, encoded_snapshot: bytes, partition: int
    ) -> None:
        async with self._lock:
            job = await self._get_or_load_job(snapshot.job, partition)
            if job is None:
                return
            now = self._store.get_timestamp()
            age_seconds = now - snapshot.time.timestamp()
            if abs(age_seconds) > MAX_CLOCK_SKEW_SECONDS:
                self._drop_skewed_snapshot(job, age_seconds, now)
                return
            if job.snapshot_time:
                if snapshot.time <= job.snapshot_time:
                    instrumentation.DROPPED_SNAPSHOTS.labels("repeated").inc()
                    return
                job.snapshot_interval_seconds = (snapshot.time - job.snapshot_time).total_seconds()
            job.partition, job.received_at, job.snapshot_time = partition, now, snapshot.time
            job.clock_skew_blocker = None
            if snapshot.operators:
                job.encoded_snapshot = encoded_snapshot
            if not job.format_blocker:
                job.state = self.backfill.update_history(job.state, snapshot, now)
            blocker = _STALE_SNAPSHOT if abs(age_seconds) > MAX_SNAPSHOT_AGE_SECONDS else None
            try:
                await self._reconcile_job(job, snapshot, now, blocker)
            except Exception:
                self._record_hold(job, _UNEXPECTED_ERROR, now)
                raise

    async def run_periodic_tasks(self) -> None:
        cache, fleet = self._cache, self._settings.fleet
        try:
            poll_result = await self._store.poll_changes(
                cache.last_poll.revision if cache.last_poll else None,
                include_cu=fleet.max_cu is not None,
            )
            async with self._lock:
                await cache.apply_poll_result(poll_result)
                self._store_blocker = None
                if self._has_assignment:
                    await cache.load_assigned_jobs()
                    await self._reconcile_stale_jobs()
                    await self._reporter.write_batch()
                    await cache.save_due_jobs()
        except AutopilotError as error:
            self._store_blocker = build_store_blocker(error)
            raise
        if cache.is_full:
            raise AutopilotError(
                f"this agent has reached its limit of {fleet.max_jobs} jobs, and drops the "
                "snapshots of further jobs; start another agent, or raise `fleet.max_jobs`"
            )

    async def assign_partitions(self, partitions: set[int]) -> None:
        async with self._lock:
            self._cache.assign_partitions(partitions)
            self._has_assignment = True

    async def revoke_partitions(self) -> None:
        """Save all jobs. They stay cached, since most partitions are assigned back."""
        async with self._lock:
            self._has_assignment = False
            if not self._store_blocker:
                with suppress(StoreError):
                    await self._cache.save_all_jobs()
                    await self._reporter.write_all()

    async def _get_or_load_job(self, name: str, partition: int) -> CachedJob | None:
        if job := self._cache.jobs.get(name):
            return job
        if not (self._store_blocker or self._cache.is_full):
            try:
                return await self._cache.load_job(name, partition)
            except StoreError as error:
                self._store_blocker = build_store_blocker(error)
        cause = "redis_away" if self._store_blocker else "too_many_jobs"
        instrumentation.DROPPED_SNAPSHOTS.labels(cause).inc()
        return None

    def _drop_skewed_snapshot(self, job: CachedJob, age_seconds: float, now: float) -> None:
        instrumentation.DROPPED_SNAPSHOTS.labels("clock_skew").inc()
        skew = f"{format_duration(abs(age_seconds))} {'behind' if age_seconds > 0 else 'ahead of'}"
        reason = (
            f"snapshots are dropped, since their time is {skew} Redis's clock; "
            "synchronize the clocks, or let the agents catch up"
        )
        if not job.clock_skew_blocker:
            log.warning(reason, job=job.name)
        job.clock_skew_blocker = Blocker(code=ReasonCode.CLOCK_SKEW, reason=reason)
        last_time = job.snapshot_time
        if not last_time or now - last_time.timestamp() > self._get_snapshot_timeout(job):
            job.received_at = now
            self._record_hold(job, job.clock_skew_blocker, now)

    def _get_snapshot_timeout(self, job: CachedJob) -> float:
        """Allow for a producer that publishes less often than `settings.interval`."""
        observed_timeout = min(2.5 * job.snapshot_interval_seconds, MAX_CLOCK_SKEW_SECONDS)
        return max(3 * self._settings.interval, observed_timeout)

    async def _reconcile_stale_jobs(self) -> None:
        """Decide without a snapshot for the jobs whose snapshots have stopped or are dropped."""
        now, interval_seconds = self._store.get_timestamp(), self._settings.interval
        stale_jobs = [
            job
            for job in self._cache.jobs.values()
            if now - job.decided_at > interval_seconds
            and (job.clock_skew_blocker or now - job.received_at > self._get_snapshot_timeout(job))
        ]
        for job in stale_jobs[:_MAX_STALE_JOBS_PER_TICK]:
            is_scheduled = job.policy.mode == "scheduled"
            timeout_seconds = JOB_RETENTION_SECONDS if is_scheduled else _UNLIST_TIMEOUT_SECONDS
            if now - job.received_at > timeout_seconds:
                await self._cache.unlist_job(job)
                continue
            try:
                await self._reconcile_job(job, None, now, None)
            except Exception:
                if not job.decision or job.decision.code != ReasonCode.ERROR:
                    log.exception("the decision for a job without snapshots failed", job=job.name)
                self._record_hold(job, _UNEXPECTED_ERROR, now)

    async def _reconcile_job(
        self, job: CachedJob, snapshot: Snapshot | None, now: float, blocker: Blocker | None
    ) -> None:
        job.decided_at = now
        if job.format_blocker:
            self._record_hold(job, job.format_blocker, now)
            return
        inputs = job.build_inputs(self._find_fleet_blocker() or blocker, self._get_cu_quota(job))
        result = decide(snapshot, job.policy, job.state, now, inputs)
        decision, job.state = result.decision, result.state
        if decision.action != "hold" and (
            rejection := await self._try_issue_change(job, snapshot, result)
        ):
            if rejection.code == ReasonCode.CONFLICT:
                self._cache.handle_state_conflict(job)
                return
            decision = block_decision(result, rejection)
        if decision.action == "hold" and (blocker := job.policy_blocker or job.clock_skew_blocker):
            decision = job.build_hold(blocker, now)
        self._record_decision(job, decision)

    def _record_hold(self, job: CachedJob, blocker: Blocker, now: float) -> None:
        self._record_decision(job, job.build_hold(blocker, now))

    def _record_decision(self, job: CachedJob, decision: Decision) -> None:
        # A slow Redis delays snapshots, which would otherwise be attributed to Flink or the clocks.
        if latency_warning := self._store.latency_warning:
            reason = f"{decision.reason} ({latency_warning})"
            decision = decision.model_copy(update={"reason": reason})
        self._reporter.record_decision(job, decision)

    def _find_fleet_blocker(self) -> Blocker | None:
        last_poll = self._cache.last_poll
        if self._store_blocker:
            return self._store_blocker
        return last_poll.fleet_pause.blocker if last_poll and last_poll.fleet_pause else None

    def _get_cu_quota(self, job: CachedJob) -> float | None:
        max_cu, last_poll = self._settings.fleet.max_cu, self._cache.last_poll
        if max_cu is None or last_poll is None or last_poll.fleet_cu is None:
            return None
        return max(max_cu - last_poll.fleet_cu, 0) + (job.reported_cu or 0)

    async def _try_issue_change(
        self, job: CachedJob, snapshot: Snapshot | None, result: DecisionResult
    ) -> Blocker | None:
        """Return the blocker if the change in `result` was not issued."""
        try:
            latest_snapshot = snapshot or await read_snapshot(self._store, job.name)
            if latest_snapshot is None:
                return _UNKNOWN_ALLOCATION
            command = self._build_command(job, result.decision, latest_snapshot, bool(snapshot))
            state = record_issued(result, command.id)
            await issue_command(
                self._store,
                self._kafka_client,
                self._settings,
                command,
                snapshot=latest_snapshot,
                control_revision=job.control_state.revision,
                state_update=job.stored_state.encode_update(state),
            )
        except ClaimRejectedError as error:
            if error.blocker.code == ReasonCode.OUTDATED:
                with suppress(StoreError):
                    await self._cache.refresh_control_states([job.name])
            return error.blocker
        except UnsupportedFormatError as error:
            return error.blocker
        except StoreError as error:
            self._store_blocker = build_store_blocker(error)
            return self._store_blocker
        job.state, job.stored_state = state, job.stored_state.build_successor(state)
        job.last_recommendation = None
        pending_command = PendingCommand(command=command, since=command.issued_at)
        job.control_state = job.control_state._replace(pending_command=pending_command)
        instrumentation.COMMANDS.labels("issued").inc()
        log.info(f"change issued: {command.reason}", job=job.name, command=command.id)
        return None

    def _build_command(
        self, job: CachedJob, decision: Decision, snapshot: Snapshot, is_snapshot_current: bool
    ) -> Command:
        target, origin = decision.allocation, decision.origin or "strategy"
        expected_allocation = (
            get_current_allocation(snapshot, target)
            if is_snapshot_current
            else get_last_known_allocation(snapshot, job.control_state.outcome, target)
        )
        return build_command(
            self._store,
            job.name,
            origin,
            expected_allocation,
            target,
            decision.code,
            decision.reason,
        )
