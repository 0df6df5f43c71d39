"""Resolves the job name that a user gives."""

import difflib

from controller.state.control_state import JobControlState, list_overridden_jobs, read_control_state
from controller.state.job_status import list_reported_jobs
from schemas.errors import InputError
from streams.runtime.context import Runtime


class UnknownJobError(InputError):
    """The name matches no job, or several."""


async def resolve_job_name(runtime: Runtime, job_name: str) -> str:
    """Return the full name. `job_name` may omit the cluster if that is unambiguous."""
    store, settings = runtime.store, runtime.settings
    known_jobs = (
        await list_reported_jobs(store) | await list_overridden_jobs(store) | settings.jobs.keys()
    )
    if job_name in known_jobs:
        return job_name
    if len(settings.cluster_names) > 1:
        matches = sorted(job for job in known_jobs if job.partition("/")[2] == job_name)
        if len(matches) > 1:
            raise UnknownJobError(f"{job_name} is ambiguous; write {' or '.join(matches)}")
        if matches:
            return matches[0]
    suggestions = difflib.get_close_matches(job_name, known_jobs, n=1)
    hint = f"did you mean {suggestions[0]}?" if suggestions else "`autopilot status` lists the jobs"
    raise UnknownJobError(f"no job named {job_name} has been seen; {hint}")


async def read_job_control_state(runtime: Runtime, job_name: str) -> JobControlState:
    return await read_control_state(runtime.store, await resolve_job_name(runtime, job_name))
