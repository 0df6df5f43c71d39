"""Compares candidate shapes by their mean cost over the job's traffic history."""

from string.templatelib import Template
from typing import NamedTuple

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.job_state import Topology
from controller.policy.parameters.resources import (
    SHAPE_HEADROOM_FACTOR,
)
from controller.policy.rules.catch_up import get_catch_up_deadline
from controller.policy.rules.shape.candidates import ShapeCandidates
from controller.policy.rules.shape.evaluation import ShapeEvaluator
from controller.policy.rules.shape.layout import Shape, build_shape
from controller.policy.rules.shape.traffic import summarize_traffic
from controller.policy.sizing.cpu_model import CpuFit, fit_daily_cpu
from schemas.cost import ResourceSpec

_TASK_MANAGER_FIELDS = {"slots", "task_manager_cpu", "task_manager_memory"}


class ShapeRecommendation(NamedTuple):
    resource_spec: ResourceSpec
    options: dict[str, str]
    parallelism: ParallelismByVertex
    """For the current arrival rate."""
    current_cu: float
    """Like `cu`, the mean over the traffic history if the job is rescaled with its load."""
    cu: float
    cpu_fit: CpuFit
    requirement: Template | None
    """Why the current shape must be replaced even at a higher cost."""
    off_peak_rate: float
    """The arrival rate is below this for three quarters of the time."""
    has_whole_cycle: bool

    @property
    def saving_ratio(self) -> float:
        return 1 - self.cu / self.current_cu


def is_shape_optimized(context: DecisionContext) -> bool:
    """Return whether the strategy chooses the shape, which replaces the rules that trim it."""
    policy, state = context.policy, context.state
    return bool(
        policy.shape
        and policy.strategy == "predictive"
        and state.estimates.resources.cpu.daily.rate_square
        and not state.topology.is_shared_cluster
        and state.metrics.jvm.live_heaps
        and state.topology.memory_layout
        and _is_shape_reported(state.topology)
    )


def recommend_shape(context: DecisionContext) -> ShapeRecommendation | None:
    """Return the cheapest shape within the bounds, or None if that is the current one."""
    config, state = context.policy.shape, context.state
    if not (config and (traffic := summarize_traffic(state, config.interval))):
        return None
    if not (evaluator := _build_evaluator(context, traffic.state_factor)):
        return None
    candidates = ShapeCandidates(context, config, evaluator, traffic)
    if not (shape := candidates.find_cheapest_shape()):
        return None
    recommendation = ShapeRecommendation(
        shape.resource_spec,
        shape.options,
        _size_for_redeployment(context, evaluator, shape),
        evaluator.get_mean_cu(evaluator.current_shape, candidates.rates),
        evaluator.get_mean_cu(shape, candidates.rates),
        evaluator.cpu_fit,
        candidates.requirement,
        traffic.rates[len(traffic.rates) * 3 // 4],
        traffic.has_whole_cycle,
    )
    is_cheaper = recommendation.cu < recommendation.current_cu
    is_new = shape.resource_spec != state.topology.resource_spec or shape.options
    return recommendation if is_new and (is_cheaper or recommendation.requirement) else None


def size_shape(
    context: DecisionContext, resource_spec: ResourceSpec, options: dict[str, str]
) -> ParallelismByVertex | None:
    """Return the parallelism at which to deploy an earlier recommendation now."""
    topology = context.state.topology
    shape = build_shape(
        replace(topology, options=topology.options | options), resource_spec, None, 0
    )
    evaluator = _build_evaluator(context)
    if not (shape and evaluator):
        return None
    if evaluator.get_min_count(shape) > evaluator.get_max_count(resource_spec):
        return None
    return _size_for_redeployment(context, evaluator, shape)


def _is_shape_reported(topology: Topology) -> bool:
    return _TASK_MANAGER_FIELDS.isdisjoint(topology.unreported_resources)


def _build_evaluator(context: DecisionContext, state_factor: float = 1) -> ShapeEvaluator | None:
    topology, usage = context.state.topology, context.state.estimates.resources
    if (
        not (_is_shape_reported(topology) and topology.memory_layout)
        or context.missing_metrics_reason
    ):
        return None
    model, cpu_fit = context.sizer.resource_model, fit_daily_cpu(usage.cpu)
    if not (model and model.heap and cpu_fit and context.sizer.input_ratios):
        return None
    current_shape = Shape(topology.resource_spec, {}, topology.memory_layout)
    return ShapeEvaluator(context, model, cpu_fit, current_shape, state_factor)


def _size_for_redeployment(
    context: DecisionContext, evaluator: ShapeEvaluator, shape: Shape
) -> ParallelismByVertex:
    """Leave room for the backlog that the redeployment itself causes."""
    state, lost_seconds = context.state, context.state.changes.timing.redeployment_seconds
    catch_up_ratio = lost_seconds / get_catch_up_deadline(state, context.policy.max_delay)
    baseline_rate = sum(backlog.baseline_rate for backlog in state.metrics.backlogs.values())
    rate = max(state.arrival_rate or 0, baseline_rate) * (
        SHAPE_HEADROOM_FACTOR + catch_up_ratio / 2
    )
    (count,) = evaluator.find_counts(shape, [rate])
    return evaluator.get_parallelism(shape.resource_spec, count)
