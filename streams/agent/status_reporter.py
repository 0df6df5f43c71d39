"""Writes each job's latest decision and metrics to Redis and Prometheus, in batches."""

from itertools import islice

import numpy as np

from controller.policy.model import history
from controller.policy.status.gauges import JobGauges, compute_gauges
from controller.policy.status.lag_status import LagStatus, assess_lag_status, get_broker_lag
from controller.state.job_status import StatusReport, write_reports
from controller.state.records import JobStatus, Saving, build_event, to_datetime
from schemas.messages.decision import Decision
from schemas.messages.event import Event
from schemas.units import HOUR, MINUTE, WEEK
from streams.agent.cached_job import CachedJob
from streams.runtime.context import Runtime
from streams.runtime.instrumentation import JOB_METRICS

INACTIVITY_TIMEOUT_SECONDS = HOUR
"""A job with no snapshot for this long leaves the CU budget, and its Prometheus series end."""
# A flapping recommendation would evict all other events from the history.
_MIN_RECOMMENDATION_INTERVAL_SECONDS = MINUTE
# Per batch, since snapshot processing waits meanwhile.
_MAX_CHANGED_REPORTS = 100
_MAX_UNCHANGED_REPORTS = 15


class StatusReporter:
    """A job whose action or code has changed is reported ahead of the others."""

    def __init__(self, runtime: Runtime) -> None:
        self._store = runtime.store
        self._changed_jobs: dict[str, CachedJob] = {}
        self._unchanged_jobs: dict[str, CachedJob] = {}
        JOB_METRICS.clock = runtime.store.get_timestamp
        JOB_METRICS.interval = runtime.settings.interval

    def record_decision(self, job: CachedJob, decision: Decision) -> None:
        previous_decision, job.decision = job.decision, decision
        is_unchanged = (
            previous_decision
            and previous_decision.code == decision.code
            and previous_decision.action == decision.action
        )
        (self._unchanged_jobs if is_unchanged else self._changed_jobs)[job.name] = job

    def remove_job(self, name: str) -> None:
        self._dequeue_job(name)
        JOB_METRICS.remove_job(name)

    async def write_batch(self) -> None:
        batch = dict(islice(self._changed_jobs.items(), _MAX_CHANGED_REPORTS))
        batch.update(islice(self._unchanged_jobs.items(), _MAX_UNCHANGED_REPORTS))
        for name in batch:
            self._dequeue_job(name)
        now = self._store.get_timestamp()
        reports = [_build_report(job, now) for job in batch.values() if job.is_reportable]
        if reports:
            await write_reports(self._store, reports)
        for report in reports:
            _record_written_report(batch[report.job], report, now)

    async def write_all(self) -> None:
        while self._changed_jobs or self._unchanged_jobs:
            await self.write_batch()

    def _dequeue_job(self, name: str) -> None:
        self._changed_jobs.pop(name, None)
        self._unchanged_jobs.pop(name, None)


def _build_report(job: CachedJob, now: float) -> StatusReport:
    gauges = compute_gauges(job.state)
    status = _build_status(job, gauges, now)
    # A command's CU reservation stays until a snapshot shows the resulting allocation.
    control_state, outcome = job.control_state, job.control_state.outcome
    is_outcome_unobserved = (
        outcome and job.snapshot_time and job.snapshot_time <= outcome.time and status.cu
    )
    should_keep_stored_cu = (
        control_state.pending_command or is_outcome_unobserved or job.format_blocker
    )
    return StatusReport(
        job=job.name,
        status=status,
        gauges=gauges,
        encoded_snapshot=job.encoded_snapshot,
        event=_build_recommendation_event(job, status.decision, now),
        control_revision=None if should_keep_stored_cu else control_state.revision,
        cu=status.cu,
    )


def _build_status(job: CachedJob, gauges: JobGauges, now: float) -> JobStatus:
    assert job.decision
    state, stale_reason = job.state, _find_stale_reason(job)
    lag_status = (
        LagStatus("unknown", stale_reason) if stale_reason else assess_lag_status(state, job.policy)
    )
    # Incomplete metrics would otherwise be shown as a low, current lag.
    has_lag = lag_status.status != "unknown"
    lag_seconds, lag_signal = (gauges.lag_seconds, state.lag_signal) if has_lag else (None, None)
    if not stale_reason and (broker_lag_seconds := get_broker_lag(state)) is not None:
        lag_seconds, lag_signal = broker_lag_seconds, "broker"
    return JobStatus(
        partition=job.partition,
        received_at=to_datetime(job.received_at),
        read_at=job.snapshot_time,
        mode=job.policy.mode,
        decision=job.decision,
        arrivals=None if stale_reason else gauges.arrival_rate,
        backlog=gauges.backlog if has_lag else None,
        delay=lag_seconds,
        cu=gauges.cu if _is_active(job, now) else None,
        flink_status=gauges.status,
        saving=_get_cu_savings(job),
        lag_status=lag_status.status,
        unknown_reason=lag_status.reason,
        delay_signal=lag_signal,
        buffer_delay=state.metrics.buffer_delay_seconds if has_lag else None,
        invalid_policy=job.policy_blocker is not None,
    )


def _record_written_report(job: CachedJob, report: StatusReport, now: float) -> None:
    job.encoded_snapshot, job.reported_cu = b"", report.cu
    if report.event:
        job.last_recommendation, job.last_recommendation_at = report.status.decision.advice, now
    if _is_active(job, now):
        JOB_METRICS.statuses[job.name] = report.status
        JOB_METRICS.resource_usages[job.name] = report.gauges.resource_usage
    else:
        JOB_METRICS.remove_job(job.name)


def _is_active(job: CachedJob, now: float) -> bool:
    return now - job.received_at < INACTIVITY_TIMEOUT_SECONDS


def _find_stale_reason(job: CachedJob) -> str | None:
    """Return why `job.state` does not describe the job's current condition, if it does not."""
    if job.clock_skew_blocker:
        return job.clock_skew_blocker.reason
    if job.decided_at > job.received_at or not job.snapshot_time:
        return "the job's snapshots have stopped arriving"
    if job.state.time < job.snapshot_time.timestamp():
        return "the latest snapshot could not be processed; see the agent's log"
    return None


def _get_cu_savings(job: CachedJob) -> Saving | None:
    """Return the CU savings of `job`, cached per minute of its history."""
    minute_start = job.state.history.current_minute.start
    if minute_start != job.saving_minute:
        job.saving = _compute_cu_savings(job.state.history.chunks, minute_start)
        job.saving_minute = minute_start
    return job.saving


def _compute_cu_savings(chunks: history.HistoryChunks, end_time: int) -> Saving | None:
    cu = history.get_series(chunks, end_time - WEEK, end_time).cu
    observed_cu = cu[~np.isnan(cu)]
    if not observed_cu.size:
        return None
    peak_cu, step_hours = float(observed_cu.max()), history.STEP_SECONDS / HOUR
    return Saving(
        cu_hours=float((peak_cu - observed_cu).sum()) * step_hours,
        peak_cu=peak_cu,
        hours=observed_cu.size * step_hours,
    )


def _build_recommendation_event(job: CachedJob, decision: Decision, now: float) -> Event | None:
    """Return an event if `decision` recommends another allocation than the last one recorded."""
    recommendation, previous_recommendation = decision.advice, job.last_recommendation
    if not recommendation or (
        previous_recommendation and previous_recommendation.size == recommendation.size
    ):
        return None
    if now - job.last_recommendation_at < _MIN_RECOMMENDATION_INTERVAL_SECONDS:
        return None
    return build_event(
        job.name,
        to_datetime(now),
        "advised",
        recommendation.code,
        recommendation.reason,
        size=recommendation.size,
    )
