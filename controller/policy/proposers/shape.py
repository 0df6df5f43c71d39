"""Redeploys a job on a cheaper TaskManager shape, and reverts that if it harms the job."""

from string.templatelib import Template

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.changes import Change
from controller.policy.model.messages import render_message
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.model.strategy_state import (
    ShapeCheck,
    ShapePlan,
    ShapeState,
)
from controller.policy.parameters.predictive import (
    MAX_RESTART_OVERRUN_RATIO,
    MAX_SCALE_DOWN_LAG_RATIO,
    PLANNING_INTERVAL_SECONDS,
    RESCALE_PENALTY_SECONDS,
)
from controller.policy.parameters.resources import (
    CPU_SATURATION_SECONDS,
    EVALUATIONS_PER_INTERVAL,
    MAX_SHAPE_CHECKPOINT_FAILURES,
    MAX_SHAPE_GC_SECONDS,
    MAX_SHAPE_LATE_SECONDS,
    MIN_LAG_DECREASE_RATIO,
    MIN_PARTIAL_CYCLE_SAVING_RATIO,
    MIN_SHAPE_SAVING_RATIO,
    REDEPLOYMENT_PENALTY_FACTOR,
    SHAPE_CHECK_SECONDS,
    SHAPE_PAYBACK_SECONDS,
)
from controller.policy.rules.catch_up import check_lag_blocks_scale_down
from controller.policy.rules.shape.bounds import get_shape_bounds
from controller.policy.rules.shape.search import (
    ShapeRecommendation,
    is_shape_optimized,
    recommend_shape,
    size_shape,
)
from schemas.config.shape import ShapeConfig
from schemas.reason_codes import ReasonCode


def propose_shape_change(
    context: DecisionContext, shape_state: ShapeState
) -> tuple[Proposal | None, ShapeState]:
    if shape_state.check:
        proposal, shape_state = check_shape_change(context, shape_state)
        if proposal:
            return proposal, shape_state
    state, config = context.state, context.policy.shape
    since, overloaded_since = state.estimates.resources.since, _find_lasting_overload(context)
    if not (config and since and is_shape_optimized(context)):
        return None, shape_state
    harm_count = sum(shape.has_harmed_job for shape in shape_state.get_rejected_shapes(context.now))
    is_due = state.time - since >= config.interval * 2**harm_count and _is_settled(context)
    if not (is_due or overloaded_since):
        return None, shape_state
    plan = shape_state.plan
    if (
        state.time - shape_state.evaluated_at >= config.interval / EVALUATIONS_PER_INTERVAL
        or shape_state.evaluated_at < max(since, overloaded_since or 0)
        or (plan and not _is_allowed(plan, config, context))
    ):
        plan = _create_plan(context)
        shape_state = replace(shape_state, evaluated_at=state.time, plan=plan)
    elif plan and state.time - plan.sized_at >= PLANNING_INTERVAL_SECONDS:
        parallelism = size_shape(context, plan.resource_spec, plan.options)
        plan = replace(plan, parallelism=parallelism, sized_at=state.time) if parallelism else None
        shape_state = replace(shape_state, plan=plan)
    if plan is None:
        return None, shape_state
    if plan.max_rate is not None and not (is_due and (state.arrival_rate or 0) <= plan.max_rate):
        return None, shape_state
    reasons = (Reason(ReasonCode.SHAPE, t"{plan.message}"),)
    return Proposal(
        ProposalKind.SHAPE, reasons, plan.parallelism, plan.resource_spec, plan.options
    ), shape_state


def check_shape_change(
    context: DecisionContext, shape_state: ShapeState
) -> tuple[Proposal | None, ShapeState]:
    """No change may be pending."""
    state, check = context.state, shape_state.check
    if check is None:
        return None, shape_state
    change, failed_change = check.change, state.changes.failed_change
    target_spec = change.target.resource_spec
    if (
        failed_change
        and failed_change.target == change.target
        and failed_change.failed_at >= change.issued_at
    ):
        has_crashed = failed_change.has_crashed
        shape_state = shape_state.reject_shape(target_spec, context.now, has_harmed_job=has_crashed)
        return None, replace(shape_state, check=None)
    is_expired = context.now - change.issued_at > SHAPE_CHECK_SECONDS
    # A change of options alone leaves the spec as it was.
    is_reverted = state.topology.resource_spec == change.previous.resource_spec and (
        change.previous_options.items() <= state.topology.options.items()
    )
    if is_expired or is_reverted or state.topology.resource_spec != target_spec:
        return None, replace(shape_state, check=None)
    if harm := _find_harm(context, check):
        return _build_revert(context, change, harm), shape_state
    return None, replace(shape_state, check=_track_lag(context, check))


def _find_lasting_overload(context: DecisionContext) -> float | None:
    """Return since when CPU has been too short. The shape may then be what limits the job."""
    state, cpu = context.state, context.state.estimates.resources.cpu
    if not (cpu.is_overloaded and cpu.saturated_since) or state.strategy_state.shape.check:
        return None
    is_lasting = state.time - cpu.saturated_since >= CPU_SATURATION_SECONDS
    return cpu.saturated_since if is_lasting else None


def _is_settled(context: DecisionContext) -> bool:
    """A saving is never urgent, so it waits until nothing else is going on."""
    state = context.state
    return (
        state.run.is_warm(state.time)
        and not (context.inputs.announcements or state.estimates.scale_up_evaluations)
        and not check_lag_blocks_scale_down(context, MAX_SCALE_DOWN_LAG_RATIO)
        and not context.scale_down_blocker
        and not _count_checkpoint_failures(context)
    )


def _is_allowed(plan: ShapePlan, config: ShapeConfig, context: DecisionContext) -> bool:
    """The policy may have been edited since `plan` was made."""
    spec, current_spec = plan.resource_spec, context.state.topology.resource_spec
    keeps_job_manager = spec.get_cost(0) == current_spec.get_cost(0)
    return get_shape_bounds(config, current_spec).includes(spec) and (
        config.job_manager or keeps_job_manager
    )


def _create_plan(context: DecisionContext) -> ShapePlan | None:
    recommendation = recommend_shape(context)
    if not (
        recommendation and (recommendation.requirement or _repays_restart(context, recommendation))
    ):
        return None
    cpu_ms = recommendation.cpu_fit.seconds_per_record * 1000
    cause = recommendation.requirement or t"a record takes {cpu_ms:.2g} ms of CPU"
    message = render_message(
        t"{cause}, and the job's traffic costs {recommendation.cu:.3g} CU on average with this "
        t"shape, against {recommendation.current_cu:.3g}"
    )
    max_rate = None if recommendation.requirement else recommendation.off_peak_rate
    spec, options, parallelism, *_ = recommendation
    return ShapePlan(spec, options, message, parallelism, context.state.time, max_rate)


def _repays_restart(context: DecisionContext, recommendation: ShapeRecommendation) -> bool:
    """A restart that alone exceeds `max_delay` needs a larger saving."""
    lost_seconds = context.state.changes.timing.redeployment_seconds
    max_delay = context.policy.max_delay
    overrun_ratio = min(max(0, lost_seconds / max_delay - 1), MAX_RESTART_OVERRUN_RATIO)
    penalty_seconds = RESCALE_PENALTY_SECONDS * REDEPLOYMENT_PENALTY_FACTOR * (1 + overrun_ratio)
    min_ratio = (
        MIN_SHAPE_SAVING_RATIO if recommendation.has_whole_cycle else MIN_PARTIAL_CYCLE_SAVING_RATIO
    )
    return recommendation.saving_ratio >= max(min_ratio, penalty_seconds / SHAPE_PAYBACK_SECONDS)


def _find_harm(context: DecisionContext, check: ShapeCheck) -> Template | None:
    state = context.state
    jvm, time = state.metrics.jvm, state.time
    if jvm.oom_at and jvm.oom_at > check.change.issued_at:
        return t"the job has run out of memory"
    if not state.run.is_warm(time):
        return None
    pressure_times = (
        *jvm.usage.high_gc_since.values(),
        *jvm.high_heap_since.values(),
        jvm.usage.job_manager_high_gc_since or time,
    )
    if time - min(pressure_times) >= MAX_SHAPE_GC_SECONDS:
        return t"the job has been short of heap"
    if _count_checkpoint_failures(context) >= MAX_SHAPE_CHECKPOINT_FAILURES:
        return t"the job's checkpoints have been failing"
    if check.late_since and time - check.late_since[0] >= MAX_SHAPE_LATE_SECONDS:
        return t"the job has not caught up"
    return None


def _count_checkpoint_failures(context: DecisionContext) -> int:
    health = context.snapshot.checkpoint_health if context.snapshot else None
    return (health and health.failures_in_a_row) or 0


def _track_lag(context: DecisionContext, check: ShapeCheck) -> ShapeCheck:
    state, late_since = context.state, check.late_since
    if not state.run.is_warm(state.time):
        return check
    usage = state.estimates.resources
    # Any other bottleneck, such as a sink that is down, would be one under every shape.
    is_shape_limited = usage.cpu.saturated_since or usage.memory.uses_managed_memory
    if not (context.exceeds_max_delay and is_shape_limited):
        return replace(check, late_since=None)
    lag_seconds = state.excess_lag_seconds
    since, peak_seconds = late_since or (state.time, lag_seconds)
    if lag_seconds < peak_seconds * (1 - MIN_LAG_DECREASE_RATIO):
        since, peak_seconds = state.time, lag_seconds
    return replace(check, late_since=(since, max(peak_seconds, lag_seconds)))


def _build_revert(context: DecisionContext, change: Change, harm: Template) -> Proposal:
    """The load may have risen since the previous shape ran."""
    spec, parallelism = change.previous.resource_spec, change.previous.parallelism
    if sized_parallelism := size_shape(context, spec, change.previous_options):
        parallelism = {id: max(parallelism[id], sized_parallelism[id]) for id in parallelism}
    reason = Reason(ReasonCode.SHAPE_REVERT, t"{harm} since its change of shape")
    return Proposal(
        ProposalKind.SHAPE_REVERT, (reason,), parallelism, spec, change.previous_options
    )
