"""Scheduled plans. Those saved at run time are stored in the job's runtime override."""

import difflib
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from autopilot.operations.context import NoSnapshotError, load_decision_context
from autopilot.operations.convergence import assess_convergence
from autopilot.operations.job_names import resolve_job_name
from autopilot.operations.overrides import read_state_for_update, replace_runtime_override
from autopilot.operations.plan_views import PlanView, build_plan_view, dump_plan
from controller.policy.context import DecisionContext
from controller.policy.plans import recommend
from controller.policy.rules.plans import get_active_plan_name
from controller.state.control_state import JobControlState
from schemas.config.calendar import resolve_timezone_name
from schemas.config.plan import Plan, validate_plan_name
from schemas.config.policy import Mode, Policy
from schemas.errors import AutopilotError, InputError
from streams.runtime.context import Runtime

DEFAULT_MAX_CHANGES = 4


class PlanRejectedError(AutopilotError):
    """The job's mode or its applied plan does not allow the operation."""


class UnknownPlanError(InputError):
    """The job has no plan of that name."""


class SavedPlan(PlanView):
    applied: bool
    awaits_deployment: bool
    """True for a fixed plan that takes effect at the job's next deployment."""
    source: Literal["edit", "settings"]
    """Only a plan that was saved at run time can be deleted."""


class PlanList(BaseModel):
    job: str
    revision: int
    """Of the job's runtime override. Pass it with a change to detect concurrent edits."""
    mode: Mode
    applied: str | None
    plans: list[SavedPlan]

    def get_plan(self, name: str) -> SavedPlan:
        return next(plan for plan in self.plans if plan.name == name)


class PlanRecommendation(BaseModel):
    job: str
    fixed: PlanView
    scheduled: PlanView
    hourly: PlanView
    """The plan that `scheduled` was merged from. It may be edited and passed to `merge_plan`."""
    hours_seen: int
    """The observed hours of the day, out of 24. The others use the fixed plan's allocation."""


class _JobPlans(NamedTuple):
    control_state: JobControlState
    policy: Policy
    context: DecisionContext | None
    """None until a snapshot has arrived."""

    @property
    def job(self) -> str:
        return self.control_state.job

    @property
    def runtime_plans(self) -> dict[str, Any]:
        return dict(self.control_state.override_values.get("plans", {}))

    @property
    def applied_plan_name(self) -> str | None:
        if self.context:
            return get_active_plan_name(self.policy, self.context.state)
        return self.policy.plan if self.policy.mode == "scheduled" else None

    @property
    def fixed_plan_name(self) -> str | None:
        return self.policy.fixed_plan.plan if self.policy.fixed_plan else None

    def get_plan(self, name: str) -> Plan:
        if name in self.policy.plans:
            return self.policy.plans[name]
        suggestions = difflib.get_close_matches(name, self.policy.plans, n=1)
        hint = f"did you mean {suggestions[0]}?" if suggestions else "see `autopilot plan list`"
        raise UnknownPlanError(f"{self.job} has no plan named {name}; {hint}")


async def list_plans(runtime: Runtime, job_name: str) -> PlanList:
    job_plans = await _read_job_plans(runtime, job_name)
    return PlanList(
        job=job_plans.job,
        revision=job_plans.control_state.override_revision,
        mode=job_plans.policy.mode,
        applied=job_plans.applied_plan_name,
        plans=[_build_saved_plan(runtime, job_plans, name) for name in job_plans.policy.plans],
    )


async def get_plan(runtime: Runtime, job_name: str, plan_name: str) -> SavedPlan:
    return _build_saved_plan(runtime, await _read_job_plans(runtime, job_name), plan_name)


async def preview_plan(runtime: Runtime, job_name: str, plan: Plan) -> PlanView:
    """Validate and cost `plan` without saving it."""
    job_plans = await _read_job_plans(runtime, job_name)
    return build_plan_view(None, plan, job_plans.context, runtime.store.get_timestamp())


async def merge_plan(runtime: Runtime, job_name: str, plan: Plan, max_changes: int) -> PlanView:
    """Merge the daily periods of `plan` down to `max_changes`, without saving the result."""
    context = await load_decision_context(runtime, await resolve_job_name(runtime, job_name))
    merged_plan = recommend.merge_plan(plan, context.state, max_changes)
    return build_plan_view(None, merged_plan, context, context.now)


async def recommend_plans(
    runtime: Runtime, job_name: str, max_changes: int = DEFAULT_MAX_CHANGES, timezone: str = "UTC"
) -> PlanRecommendation:
    timezone = _validate_argument(resolve_timezone_name, timezone)
    job = await resolve_job_name(runtime, job_name)
    context = await load_decision_context(runtime, job, should_wait_for_rates=True)
    progress = await assess_convergence(runtime, context)
    if not progress.converged:
        raise PlanRejectedError(f"{job} has no recommended plans: {progress.reason}")
    recommendation = recommend.recommend_plans(context, timezone)
    merged_plan = recommend.merge_plan(recommendation.hourly, context.state, max_changes)
    return PlanRecommendation(
        job=job,
        fixed=build_plan_view(None, recommendation.fixed, context, context.now),
        scheduled=build_plan_view(None, merged_plan, context, context.now),
        hourly=build_plan_view(None, recommendation.hourly, context, context.now),
        hours_seen=recommendation.observed_hour_count,
    )


async def save_plan(
    runtime: Runtime,
    job_name: str,
    plan_name: str,
    plan: Plan,
    actor: str,
    *,
    should_apply: bool = False,
    revision: int | None = None,
) -> PlanList:
    """Create or replace a plan that is not applied. `should_apply` atomically applies it too."""
    job_plans = await _read_job_plans(runtime, job_name, revision)
    plan_name = _validate_argument(validate_plan_name, plan_name)
    if plan_name == job_plans.applied_plan_name:
        raise PlanRejectedError(
            f"{plan_name} is applied; stop it first with `autopilot plan stop`, or use another name"
        )
    _validate_periods(runtime, job_plans, plan)
    replaced_plan, context = job_plans.policy.plans.get(plan_name), job_plans.context
    # Only a converged job can have received a recommendation.
    is_newly_recommended = plan.recommended and not (replaced_plan and replaced_plan.recommended)
    if is_newly_recommended and not (
        context and (await assess_convergence(runtime, context)).converged
    ):
        plan = plan.model_copy(update={"recommended": False})
    updates: dict[str, Any] = {"plans": job_plans.runtime_plans | {plan_name: dump_plan(plan)}}
    if plan.is_fixed:
        saved_at = runtime.store.get_datetime().isoformat()
        updates["fixed_plan"] = {"plan": plan_name, "saved_at": saved_at}
    elif job_plans.fixed_plan_name == plan_name:
        updates["fixed_plan"] = None
    if should_apply:
        updates |= _build_apply_updates(runtime, job_plans, plan_name, plan)
    reason = f"{actor} {'saved and applied' if should_apply else 'saved'} the plan {plan_name}"
    return await _update_override(runtime, job_plans, updates, reason)


async def apply_plan(
    runtime: Runtime, job_name: str, plan_name: str, actor: str, revision: int | None = None
) -> PlanList:
    """Switch the job to the plan. Its agent then issues the active period's allocation."""
    job_plans = await _read_job_plans(runtime, job_name, revision)
    plan = job_plans.get_plan(plan_name)
    _validate_periods(runtime, job_plans, plan)
    updates = _build_apply_updates(runtime, job_plans, plan_name, plan)
    reason = f"{actor} applied the plan {plan_name}"
    return await _update_override(runtime, job_plans, updates, reason)


async def stop_plan(
    runtime: Runtime, job_name: str, actor: str, revision: int | None = None
) -> PlanList:
    """Switch the job to monitor mode. It keeps its allocation."""
    job_plans = await _read_job_plans(runtime, job_name, revision)
    plan_name = job_plans.applied_plan_name or job_plans.policy.plan
    if not plan_name:
        raise PlanRejectedError(f"{job_plans.job} has no applied plan; see `autopilot plan list`")
    updates: dict[str, Any] = {"plan": None, "plan_applied_at": None, "fixed_plan": None}
    if job_plans.applied_plan_name:
        updates["mode"] = "monitor"
    reason = f"{actor} stopped the plan {plan_name}"
    return await _update_override(runtime, job_plans, updates, reason)


async def delete_plan(
    runtime: Runtime, job_name: str, plan_name: str, actor: str, revision: int | None = None
) -> PlanList:
    job_plans = await _read_job_plans(runtime, job_name, revision)
    job_plans.get_plan(plan_name)
    if plan_name in (job_plans.applied_plan_name, job_plans.policy.plan):
        raise PlanRejectedError(f"{plan_name} is applied; stop it first with `autopilot plan stop`")
    if plan_name not in job_plans.runtime_plans:
        raise PlanRejectedError(
            f"{plan_name} is defined in the settings file or an annotation; remove it there"
        )
    remaining_plans = {
        name: plan for name, plan in job_plans.runtime_plans.items() if name != plan_name
    }
    updates: dict[str, Any] = {"plans": remaining_plans}
    if job_plans.fixed_plan_name == plan_name:
        updates["fixed_plan"] = None
    reason = f"{actor} deleted the plan {plan_name}"
    return await _update_override(runtime, job_plans, updates, reason)


def _build_saved_plan(runtime: Runtime, job_plans: _JobPlans, plan_name: str) -> SavedPlan:
    plan, is_applied = job_plans.get_plan(plan_name), plan_name == job_plans.applied_plan_name
    return SavedPlan(
        **dict(build_plan_view(plan_name, plan, job_plans.context, runtime.store.get_timestamp())),
        applied=is_applied,
        awaits_deployment=plan_name == job_plans.fixed_plan_name and not is_applied,
        source="edit" if plan_name in job_plans.runtime_plans else "settings",
    )


def _build_apply_updates(
    runtime: Runtime, job_plans: _JobPlans, plan_name: str, plan: Plan
) -> dict[str, Any]:
    applied_plan_name = job_plans.applied_plan_name
    if applied_plan_name and applied_plan_name != plan_name:
        raise PlanRejectedError(
            f"the plan {applied_plan_name} is applied; stop it first with `autopilot plan stop`"
        )
    if job_plans.policy.mode == "autopilot" and not plan.recommended:
        raise PlanRejectedError(
            "Autopilot and scheduled tuning exclude each other; stop Autopilot first with "
            "`autopilot mode JOB monitor`"
        )
    now = runtime.store.get_datetime().isoformat()
    return {"mode": "scheduled", "plan": plan_name, "plan_applied_at": now, "fixed_plan": None}


def _validate_periods(runtime: Runtime, job_plans: _JobPlans, plan: Plan) -> None:
    plan_view = build_plan_view(None, plan, job_plans.context, runtime.store.get_timestamp())
    for period in plan_view.periods:
        if period.fault:
            raise InputError(f"the period {period.when}: {period.fault}")


def _validate_argument(validator: Callable[[str], str], value: str) -> str:
    try:
        return validator(value)
    except ValueError as error:
        raise InputError(str(error)) from None


async def _read_job_plans(
    runtime: Runtime, job_name: str, revision: int | None = None
) -> _JobPlans:
    control_state = await read_state_for_update(runtime, job_name, revision)
    policy, blocker = control_state.resolve_policy(runtime.settings)
    if blocker:
        raise AutopilotError(blocker.reason)
    try:
        context = await load_decision_context(runtime, control_state.job)
    except NoSnapshotError:
        context = None
    return _JobPlans(control_state, policy, context)


async def _update_override(
    runtime: Runtime, job_plans: _JobPlans, updates: dict[str, Any], reason: str
) -> PlanList:
    control_state = job_plans.control_state
    override_values = control_state.override_values | updates
    await replace_runtime_override(runtime, control_state, override_values, reason)
    return await list_plans(runtime, control_state.job)
