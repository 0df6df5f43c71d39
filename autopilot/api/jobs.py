"""Routes for one job's status, policy and manual changes."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from autopilot.api.parameters import Actor, JobName, RequestBody, RuntimeDependency
from autopilot.operations import changes, diagnosis, pause, plots, policy, status
from controller.state.events import MAX_HISTORY_LENGTH
from schemas.messages.allocation import JobAllocation

router = APIRouter(prefix="/job", tags=["job"])


class PolicyEdit(RequestBody):
    revision: int = Field(ge=0)
    """The revision that was read. If the job has been edited since, the response is 409."""
    set: dict[str, Any] = Field(default_factory=dict, examples=[{"max_delay": "2m"}])
    """Values by key, as `GET /api/job/policy` lists them."""
    unset: list[str] = Field(default_factory=list)
    """Keys to remove from the runtime edit."""


class AdviceConfirmation(RequestBody):
    size: JobAllocation
    """The job's `advice.size`, as it was read. If it has changed, the response is 409."""


@router.get("")
async def read_job(runtime: RuntimeDependency, job: JobName) -> status.JobDetail:
    """The job's metrics, its vertices, and the latest decision with its reason."""
    return await status.get_job_status(runtime, job)


@router.get("/history")
async def read_history(
    runtime: RuntimeDependency,
    job: JobName,
    limit: Annotated[int, Query(ge=1, le=MAX_HISTORY_LENGTH)] = 50,
) -> status.EventHistory:
    """Advice, changes with their outcomes, pauses and edits."""
    return await status.get_history(runtime, job, limit)


@router.get("/plots")
async def read_plots(
    runtime: RuntimeDependency,
    job: JobName,
    minutes: Annotated[int, Query(ge=5, le=plots.MAX_PLOT_MINUTES)] = 360,
) -> plots.Plots:
    """Arrival rate, lag and CU of the last minutes, with the changes and the forecast."""
    return await plots.get_job_plots(runtime, job, minutes)


@router.get("/diagnosis")
async def read_diagnosis(runtime: RuntimeDependency, job: JobName) -> diagnosis.Diagnosis:
    """The job's problems, each with its fix."""
    return await diagnosis.diagnose_job(runtime, job)


@router.get("/policy")
async def read_policy(runtime: RuntimeDependency, job: JobName) -> policy.PolicyView:
    """Each effective value, and its value in each layer: default, settings, annotation, edit."""
    return await policy.read_policy(runtime, job)


@router.patch("/policy")
async def edit_policy(
    runtime: RuntimeDependency, job: JobName, edit: PolicyEdit, actor: Actor
) -> policy.PolicyView:
    """Applies all changes or none. `{"set": {"mode": "autopilot"}}` turns Autopilot on."""
    return await policy.edit_policy(runtime, job, edit.set, edit.unset, edit.revision, actor)


@router.post("/pause")
async def pause_job(runtime: RuntimeDependency, job: JobName, actor: Actor) -> pause.PauseState:
    """Pauses scaling of the job. Advice continues."""
    return await pause.pause_scaling(runtime, job, actor)


@router.post("/resume")
async def resume_job(runtime: RuntimeDependency, job: JobName, actor: Actor) -> pause.PauseState:
    """Lifts the job's own pause, not the fleet's."""
    return await pause.resume_scaling(runtime, job, actor)


@router.post("/advice/apply", status_code=202)
async def apply_advice(
    runtime: RuntimeDependency, job: JobName, confirmation: AdviceConfirmation, actor: Actor
) -> changes.CommandResult:
    """Issues the recommended allocation once. The outcome appears in the history."""
    return await changes.apply_recommendation(runtime, job, confirmation.size, actor)


@router.post("/revert", status_code=202)
async def revert_job(
    runtime: RuntimeDependency, job: JobName, actor: Actor
) -> changes.CommandResult:
    """Pauses the job, and issues the allocation that it had before its last change."""
    return await changes.revert_last_change(runtime, job, actor)
