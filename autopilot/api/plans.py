"""Routes for scheduled plans and for the stable strategy's recommendations."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from autopilot.api.parameters import Actor, JobName, RequestBody, RuntimeDependency
from autopilot.operations import convergence, plans
from autopilot.operations.plan_views import PlanView
from schemas.config.plan import Plan

router = APIRouter(prefix="/job", tags=["plans"])

PlanName = Annotated[str, Query(max_length=200, description="The plan's name.")]
Revision = Annotated[
    int,
    Query(ge=0, description="The revision that was read; 409 if the job has been edited since."),
]


class PlanRequest(RequestBody):
    plan: Plan


class MergeRequest(PlanRequest):
    max_changes: int = Field(description="From 2 to 5.")


@router.get("/plans")
async def list_plans(runtime: RuntimeDependency, job: JobName) -> plans.PlanList:
    """The job's plans, each with its weekly timeline, its next triggers and its cost."""
    return await plans.list_plans(runtime, job)


@router.put("/plans")
async def save_plan(
    runtime: RuntimeDependency,
    job: JobName,
    name: PlanName,
    revision: Revision,
    body: PlanRequest,
    actor: Actor,
    apply: bool = False,
) -> plans.PlanList:
    """Creates or replaces a plan. With `apply`, atomically applies it too."""
    return await plans.save_plan(
        runtime, job, name, body.plan, actor, should_apply=apply, revision=revision
    )


@router.delete("/plans")
async def delete_plan(
    runtime: RuntimeDependency, job: JobName, name: PlanName, revision: Revision, actor: Actor
) -> plans.PlanList:
    """Deletes a plan. An applied plan must be stopped first."""
    return await plans.delete_plan(runtime, job, name, actor, revision)


@router.post("/plans/apply")
async def apply_plan(
    runtime: RuntimeDependency, job: JobName, name: PlanName, revision: Revision, actor: Actor
) -> plans.PlanList:
    """Scales the job to the plan's active period, and follows the plan from then on."""
    return await plans.apply_plan(runtime, job, name, actor, revision)


@router.post("/plans/stop")
async def stop_plan(
    runtime: RuntimeDependency, job: JobName, revision: Revision, actor: Actor
) -> plans.PlanList:
    """Switches the job to monitor mode. It keeps its allocation."""
    return await plans.stop_plan(runtime, job, actor, revision)


@router.post("/plans/preview")
async def preview_plan(runtime: RuntimeDependency, job: JobName, body: PlanRequest) -> PlanView:
    """Validates a plan and computes its cost, without saving it."""
    return await plans.preview_plan(runtime, job, body.plan)


@router.post("/plans/merge/preview")
async def merge_plan(runtime: RuntimeDependency, job: JobName, body: MergeRequest) -> PlanView:
    """Merges daily periods down to `max_changes`, without saving the result."""
    return await plans.merge_plan(runtime, job, body.plan, body.max_changes)


@router.get("/convergence")
async def read_convergence(
    runtime: RuntimeDependency, job: JobName
) -> convergence.ConvergenceProgress:
    """The stable strategy's progress towards convergence."""
    return await convergence.get_convergence_progress(runtime, job)


@router.get("/recommendation")
async def recommend_plans(
    runtime: RuntimeDependency,
    job: JobName,
    max_changes: int = plans.DEFAULT_MAX_CHANGES,
    timezone: str = "UTC",
) -> plans.PlanRecommendation:
    """A fixed and a scheduled plan, once the stable strategy has converged."""
    return await plans.recommend_plans(runtime, job, max_changes, timezone)
