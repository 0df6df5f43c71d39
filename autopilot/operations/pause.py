"""Pausing and resuming the scaling of a job or of the fleet."""

from pydantic import BaseModel

from autopilot.operations.job_names import resolve_job_name
from controller.state.control_state import delete_pause, read_control_states, save_pause
from controller.state.records import FLEET, Pause
from schemas.reason_codes import ReasonCode
from streams.runtime.context import Runtime


class PauseState(BaseModel):
    job: str | None
    """Null for the fleet."""
    changed: bool
    paused: Pause | None
    """The job's own pause, or else the fleet's."""


async def pause_scaling(runtime: Runtime, job_name: str | None, actor: str) -> PauseState:
    """Pause a job, or the fleet if `job_name` is None. A change in progress is completed."""
    job = FLEET if job_name is None else await resolve_job_name(runtime, job_name)
    scope, argument = ("the job", "JOB") if job else ("the fleet", "--all")
    reason = f"{actor} paused {scope}; `autopilot resume {argument}` resumes it"
    has_changed = await save_pause(runtime.store, job, ReasonCode.PAUSED, reason)
    pause = await read_effective_pause(runtime, job)
    return PauseState(job=job or None, changed=has_changed, paused=pause)


async def resume_scaling(runtime: Runtime, job_name: str | None, actor: str) -> PauseState:
    """Resume a job, or the fleet if `job_name` is None. Each pause is independent of the other."""
    job = FLEET if job_name is None else await resolve_job_name(runtime, job_name)
    reason = f"{actor} resumed {'the job' if job else 'the fleet'}"
    has_changed = await delete_pause(runtime.store, job, reason)
    pause = await read_effective_pause(runtime, job)
    return PauseState(job=job or None, changed=has_changed, paused=pause)


async def read_effective_pause(runtime: Runtime, job: str) -> Pause | None:
    job_control_state, fleet_control_state = await read_control_states(runtime.store, [job, FLEET])
    return job_control_state.pause or fleet_control_state.pause
