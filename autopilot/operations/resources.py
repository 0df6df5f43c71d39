"""A job's resources: exported as an editable plan, reviewed, and applied manually."""

from typing import Literal

from pydantic import BaseModel

from autopilot.operations.changes import CommandResult, request_allocation
from autopilot.operations.context import load_decision_context
from autopilot.operations.job_names import resolve_job_name
from autopilot.operations.overrides import read_state_for_update, validate_override
from controller.policy.constraints.safety import validate_allocation
from controller.policy.model.graph import count_slots
from controller.policy.plans.export import export_basic_plan, export_expert_plan
from controller.policy.plans.review import Review, review_plan
from controller.state.control_state import (
    JobControlState,
    OverrideUpdate,
    RevisionConflictError,
    build_override_update,
    save_override_update,
)
from schemas.config.resource_plan import ResourcePlan, ResourcePlanFile
from schemas.reason_codes import ReasonCode
from streams.runtime.context import Runtime

PlanFormat = Literal["basic", "expert", "per-operator"]

_MAX_LISTED_DIFFERENCES = 3


class JobResources(BaseModel):
    job: str
    revision: int
    """Of the job's runtime override, which contains `stored`."""
    stored: dict[str, object] | None
    """An earlier plan, part of which takes effect only at the next submission."""
    plan: dict[str, object]
    """In the format of a resource plan file."""
    cu: float
    task_managers: int
    slots_per_task_manager: int
    """The slots in use."""
    resizable: bool
    """Whether Autopilot can change the job's CPU, memory, slots and options."""


class ResourcePlanResult(BaseModel):
    job: str
    review: Review
    obstacle: str | None = None
    """Why the change cannot be applied now."""
    issued: CommandResult | None = None
    """Null if no command was needed, or if the plan was only reviewed."""


async def get_resources(
    runtime: Runtime, job_name: str, plan_format: PlanFormat = "expert"
) -> JobResources:
    control_state = await read_state_for_update(runtime, job_name)
    context = await load_decision_context(runtime, control_state.job)
    state, stored_plan = context.state, context.policy.resource_plan
    plan: ResourcePlanFile = (
        export_basic_plan(state)
        if plan_format == "basic"
        else export_expert_plan(state, stored_plan, group_per_vertex=plan_format == "per-operator")
    )
    # A shared cluster is billed per slot, so `state.get_cost` would count slots as TaskManagers.
    slot_count = count_slots(context.graph, context.current_parallelism)
    deployed_cost = state.topology.resource_spec.get_cost(slot_count)
    return JobResources(
        job=control_state.job,
        revision=control_state.override_revision,
        stored=stored_plan.dump_set_fields() if stored_plan else None,
        plan={"version": plan.version} | plan.dump_set_fields(),
        cu=state.get_cost().cu,
        task_managers=deployed_cost.task_manager_count,
        slots_per_task_manager=deployed_cost.slots_per_task_manager,
        resizable=state.topology.is_resizable,
    )


async def review_resources(
    runtime: Runtime, job_name: str, plan: ResourcePlan
) -> ResourcePlanResult:
    """Return what applying `plan` would do, without changing anything."""
    job = await resolve_job_name(runtime, job_name)
    context = await load_decision_context(runtime, job)
    review, blocker = review_plan(plan, context), None
    if context.snapshot and review.size:
        blocker = validate_allocation(context.snapshot, context.policy, review.size, "manual")
    return ResourcePlanResult(job=job, review=review, obstacle=blocker.reason if blocker else None)


async def apply_resources(
    runtime: Runtime,
    job_name: str,
    plan: ResourcePlan,
    actor: str,
    confirmed_review: Review | None = None,
    revision: int | None = None,
) -> ResourcePlanResult:
    """Issue the changes that the running job supports; store `plan` if any need a resubmission.

    The command and the stored plan are written atomically.
    """
    control_state = await read_state_for_update(runtime, job_name, revision)
    result = await review_resources(runtime, control_state.job, plan)
    review = result.review
    if confirmed_review and confirmed_review != review:
        raise RevisionConflictError(
            f"{result.job} has changed since the preview; preview the plan again"
        )
    override_update = _build_stored_plan_update(runtime, control_state, plan, review, actor)
    if review.size:
        reason = _describe_change(review, actor)
        result.issued = await request_allocation(
            runtime, control_state, review.size, ReasonCode.MANUAL, reason, override_update
        )
    elif override_update:
        await save_override_update(runtime.store, control_state.job, override_update)
    return result


def _build_stored_plan_update(
    runtime: Runtime, control_state: JobControlState, plan: ResourcePlan, review: Review, actor: str
) -> OverrideUpdate | None:
    override_values = dict(control_state.override_values)
    if not all(difference.applied for difference in review.differences):
        override_values["resource_plan"] = plan.dump_set_fields()
        override_values["resource_plan"].pop("version", None)
        reason = f"{actor} stored a resource plan, part of which waits for a new submission"
    elif plan.operators:
        override_values.pop("resource_plan", None)
        reason = f"{actor} deleted the resource plan that waited for a new submission"
    else:
        return None  # A change of parallelism alone keeps the stored plan.
    if override_values == control_state.override_values:
        return None
    normalized_values, _ = validate_override(runtime, control_state, override_values)
    job, revision = control_state.job, control_state.override_revision
    return build_override_update(runtime.store, job, normalized_values, revision, reason)


def _describe_change(review: Review, actor: str) -> str:
    changes = [
        f"{difference.what} to {difference.planned}"
        for difference in review.differences
        if difference.applied
    ]
    if len(changes) > _MAX_LISTED_DIFFERENCES:
        changes[_MAX_LISTED_DIFFERENCES:] = [f"{len(changes) - _MAX_LISTED_DIFFERENCES} more"]
    summary = f"{actor} set {', '.join(changes)}; {review.cu_now:.4g} -> {review.cu:.4g} CU"
    if review.restarts:
        summary += ", by a restart with its state"
    return ". ".join([summary, *review.notes]).rstrip(".")
