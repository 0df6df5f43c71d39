"""Routes for setting a job's resources manually."""

from fastapi import APIRouter
from pydantic import Field

from autopilot.api.parameters import Actor, JobName, RequestBody, RuntimeDependency
from autopilot.operations import resources
from controller.policy.plans.review import Review
from schemas.config.resource_plan import ResourcePlanFile

router = APIRouter(prefix="/job/resources", tags=["resources"])


class ResourcePlanRequest(RequestBody):
    plan: ResourcePlanFile


class ResourcePlanConfirmation(ResourcePlanRequest):
    revision: int = Field(ge=0)
    """The revision that was read. If the job has been edited since, the response is 409."""
    review: Review
    """From the preview. If the plan's effect has changed since, the response is 409."""


@router.get("")
async def read_resources(
    runtime: RuntimeDependency, job: JobName, form: resources.PlanFormat = "expert"
) -> resources.JobResources:
    """The running job as a resource plan to edit."""
    return await resources.get_resources(runtime, job, form)


@router.post("/preview")
async def preview_resources(
    runtime: RuntimeDependency, job: JobName, body: ResourcePlanRequest
) -> resources.ResourcePlanResult:
    """The plan's changes and cost, and whether it restarts the job. Nothing is applied."""
    return await resources.review_resources(runtime, job, body.plan)


@router.post("/apply", status_code=202)
async def apply_resources(
    runtime: RuntimeDependency, job: JobName, body: ResourcePlanConfirmation, actor: Actor
) -> resources.ResourcePlanResult:
    """Issues the changes that the running job supports. The outcome appears in the history."""
    return await resources.apply_resources(
        runtime, job, body.plan, actor, body.review, body.revision
    )
