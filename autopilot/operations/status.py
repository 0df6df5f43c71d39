"""The status of the fleet and of each job, and their event history."""

from datetime import datetime
from typing import Any

import msgspec
from pydantic import BaseModel

from autopilot.operations.config_summary import (
    JobConfigSummary,
    LastAction,
    read_config_summaries,
    summarize_config,
)
from autopilot.operations.job_names import resolve_job_name
from controller.policy.status.gauges import ResourceGauges
from controller.state.connection import build_store_blocker
from controller.state.control_state import read_control_states
from controller.state.events import read_history
from controller.state.job_health import HealthStatus, JobHealth, assess_health, is_stale
from controller.state.job_status import read_gauges, read_status, read_statuses
from controller.state.policy_layers import PolicySource
from controller.state.records import FLEET, JobStatus, Pause, Saving, UnsupportedFormatError, Worker
from controller.state.workers import list_live_workers
from schemas.config.policy import Mode, Strategy
from schemas.messages.command import Command
from schemas.messages.decision import Recommendation
from schemas.messages.event import Event
from schemas.reason_codes import ReasonCode
from streams.runtime.context import Runtime

_MIN_BOTTLENECK_UTILIZATION = 0.5
# Fields that `JobSummary` copies from `JobStatus`: always, and only while it is not stale.
_STATUS_FIELDS = ("read_at", "cu", "flink_status", "saving")
_METRIC_FIELDS = ("arrivals", "backlog", "delay", "delay_signal", "buffer_delay")


class JobSummary(BaseModel):
    job: str
    mode: Mode
    mode_source: PolicySource
    strategy: Strategy
    plan: str | None
    health: HealthStatus
    health_reason: str | None = None
    """Why `health` is `unknown`."""
    max_delay: float
    paused: Pause | None
    """The job's own pause, or else the fleet's."""
    last_action: LastAction | None
    code: str
    reason: str
    """Of the latest decision, including a hold."""
    advice: Recommendation | None = None
    read_at: datetime | None = None
    arrivals: float | None = None
    backlog: float | None = None
    delay: float | None = None
    delay_signal: str | None = None
    """The metric that `delay` is derived from."""
    buffer_delay: float | None = None
    """Seconds in network buffers. It counts towards `max_delay`, in addition to `delay`."""
    cu: float | None = None
    flink_status: str | None = None
    saving: Saving | None = None


class VertexStatus(BaseModel):
    id: str
    name: str
    parallelism: int
    inputs: list[str]
    rate: float | None
    busy: float | None
    busiest: float | None
    backpressured: float | None
    capacity: float | None


class JobDetail(JobSummary):
    time: datetime
    pending: Command | None
    outcome: Event | None
    """The outcome of the latest command."""
    operators: list[VertexStatus]
    bottleneck: str | None
    """The id of the vertex with the highest subtask utilization, if that is at least 50%."""
    resource_usage: ResourceGauges | None = None


class FleetStatus(BaseModel):
    time: datetime
    paused: Pause | None
    cu: float
    max_cu: float | None
    workers: list[Worker]
    jobs: list[JobSummary]


class EventHistory(BaseModel):
    job: str | None
    events: list[Event]
    """Oldest first, including the fleet's events."""


async def get_fleet_status(runtime: Runtime) -> FleetStatus:
    store = runtime.store
    statuses = await read_statuses(store)
    fleet, *configs = await read_config_summaries(runtime, [FLEET, *sorted(statuses)])
    jobs = [
        _summarize_job(runtime, config, fleet.pause, statuses[config.job]) for config in configs
    ]
    await _apply_write_error(runtime, jobs)
    return FleetStatus(
        time=store.get_datetime(),
        paused=fleet.pause,
        cu=sum(job.cu or 0 for job in jobs),
        max_cu=runtime.settings.fleet.max_cu,
        workers=await list_live_workers(store),
        jobs=jobs,
    )


async def get_job_status(runtime: Runtime, job_name: str) -> JobDetail:
    store, job = runtime.store, await resolve_job_name(runtime, job_name)
    fleet, control_state = await read_control_states(store, [FLEET, job])
    config = summarize_config(control_state, runtime.settings)
    summary = _summarize_job(runtime, config, fleet.pause, await read_status(store, job))
    await _apply_write_error(runtime, [summary])
    gauges = await read_gauges(store, job)
    vertices = gauges.vertices if gauges else []
    utilization = {
        vertex.id: vertex.max_subtask_utilization or vertex.mean_utilization or 0
        for vertex in vertices
    }
    candidate_ids = [id for id in utilization if utilization[id] >= _MIN_BOTTLENECK_UTILIZATION]
    return JobDetail(
        **dict(summary),
        time=store.get_datetime(),
        pending=control_state.active_command,
        outcome=control_state.outcome,
        operators=msgspec.to_builtins(vertices),
        bottleneck=max(candidate_ids, key=utilization.__getitem__, default=None),
        resource_usage=gauges.resource_usage if gauges and summary.health != "silent" else None,
    )


async def get_history(runtime: Runtime, job_name: str | None, limit: int) -> EventHistory:
    job = await resolve_job_name(runtime, job_name) if job_name else None
    events = await read_history(runtime.store, FLEET, limit)
    if job:
        events += await read_history(runtime.store, job, limit)
    events.sort(key=lambda event: event.time, reverse=True)
    return EventHistory(job=job, events=events[:limit][::-1])


async def _apply_write_error(runtime: Runtime, summaries: list[JobSummary]) -> None:
    """While Redis rejects writes, an agent cannot store that as its jobs' reason."""
    if error := await runtime.store.find_write_error():
        blocker = build_store_blocker(error)
        for summary in summaries:
            summary.code, summary.reason = blocker.code, blocker.reason


def _summarize_job(
    runtime: Runtime,
    config: JobConfigSummary,
    fleet_pause: Pause | None,
    status: JobStatus | UnsupportedFormatError | None,
) -> JobSummary:
    now, interval_seconds = runtime.store.get_timestamp(), runtime.settings.interval
    fields: dict[str, Any]
    if isinstance(status, JobStatus):
        names = _STATUS_FIELDS + (() if is_stale(status, now, interval_seconds) else _METRIC_FIELDS)
        decision = status.decision
        fields = {name: getattr(status, name) for name in names}
        fields |= {"code": decision.code, "reason": decision.reason, "advice": decision.advice}
    elif status:
        fields = dict(status.blocker)
    else:
        fields = {"code": ReasonCode.UNSEEN, "reason": "no snapshot of this job has arrived"}
    if config.policy_blocker:
        fields |= dict(config.policy_blocker)
        health = JobHealth("held")
    else:
        health = assess_health(status, now, interval_seconds, config.max_delay)
    return JobSummary(
        job=config.job,
        mode=config.mode,
        mode_source=config.mode_source,
        strategy=config.strategy,
        plan=config.plan,
        health=health.value,
        health_reason=health.reason,
        max_delay=config.max_delay,
        paused=config.pause or fleet_pause,
        last_action=config.last_action,
        **fields,
    )
