"""Checks that each scale-up increased capacity, and records a throughput limit if it did not."""

from typing import NamedTuple

from msgspec.structs import replace

from controller.policy.model.changes import get_retry_time
from controller.policy.model.estimates import CapacityEstimate, ScaleUpEvaluation, ThroughputLimit
from controller.policy.model.graph import Vertex
from controller.policy.model.job_state import Estimates, JobState
from controller.policy.model.window import LoadByVertex, RateByVertex, VertexLoad
from controller.policy.observation.capacity import CapacityModel, is_fetch_limited
from controller.policy.observation.change_tracking import count_attempts
from controller.policy.observation.selectivity import propagate_rates
from controller.policy.parameters.observation import (
    EVALUATION_CONFIRMATION_SECONDS,
    EVALUATION_START_SECONDS,
    EVALUATION_TIMEOUT_SECONDS,
    MAX_LIMIT_THROUGHPUT_FACTOR,
    MAX_WARMUP_GROWTH_FACTOR,
    MIN_CONCLUSIVE_UTILIZATION,
    MIN_EVALUATED_GAIN_FACTOR,
    MIN_EVALUATED_UTILIZATION,
    MIN_LIMIT_THROUGHPUT_FACTOR,
    MIN_SKEW_FACTOR,
    NEGLIGIBLE_GAIN_RATIO,
    SATURATED_UTILIZATION,
    SUFFICIENT_GAIN_RATIO,
    USEFUL_CAPACITY_RATIO,
    WARMUP_SECONDS,
)


class _IneffectiveScaleUp(NamedTuple):
    useful_parallelism: int
    capacity: float


def start_evaluation(
    vertex: Vertex, estimate: CapacityEstimate, target_parallelism: int
) -> ScaleUpEvaluation | None:
    """Return None unless the expected capacity gain is large enough to measure."""
    if target_parallelism <= vertex.parallelism:
        return None
    model = CapacityModel(vertex, estimate)
    min_capacity = model(vertex.parallelism) * MIN_EVALUATED_GAIN_FACTOR
    is_measurable = model(target_parallelism) >= min_capacity
    return ScaleUpEvaluation(estimate, target_parallelism) if is_measurable else None


def update_evaluations(state: JobState, loads: LoadByVertex, is_lagging: bool) -> Estimates:
    assert state.run.running_since is not None
    estimates, time = state.estimates, state.time
    limits = _expire_outdated_limits(state, loads)
    if state.changes.pending or not estimates.scale_up_evaluations:
        return replace(estimates, throughput_limits=limits)
    age_seconds = time - state.run.running_since
    if estimates.resources.cpu.is_contended and age_seconds >= EVALUATION_START_SECONDS:
        # CPU limits the job, which says nothing about a vertex's throughput with more of it.
        return replace(estimates, scale_up_evaluations={}, throughput_limits=limits)
    required_rates = _get_required_rates(state, loads)
    evaluations, capacities = {}, dict(estimates.capacities)
    for vertex_id, evaluation in estimates.scale_up_evaluations.items():
        vertex, load = state.topology.graph[vertex_id], loads[vertex_id]
        if vertex.parallelism != evaluation.parallelism:
            continue
        if load is None:
            evaluations[vertex_id] = evaluation
            continue
        is_at_capacity = is_lagging and not vertex.inputs and is_fetch_limited(load)
        required_rate = required_rates.get(vertex_id, 0)
        result = _evaluate_scale_up(
            evaluation, vertex, load, required_rate, age_seconds, is_at_capacity
        )
        if isinstance(result, ScaleUpEvaluation):
            evaluations[vertex_id] = result
        elif result:
            limits[vertex_id] = _create_limit(result, vertex, load, limits.get(vertex_id), time)
            if result.useful_parallelism < vertex.parallelism:
                capacities[vertex_id] = evaluation.baseline
    return replace(
        estimates, scale_up_evaluations=evaluations, throughput_limits=limits, capacities=capacities
    )


def _get_required_rates(state: JobState, loads: LoadByVertex) -> RateByVertex:
    arrival_rates = {
        source_id: load.arrival_rate
        for source_id in state.metrics.backlogs
        if (load := loads[source_id])
    }
    graph, selectivities = state.topology.graph, state.estimates.selectivities
    return propagate_rates(arrival_rates, graph, selectivities, loads)


def _evaluate_scale_up(
    evaluation: ScaleUpEvaluation,
    vertex: Vertex,
    load: VertexLoad,
    required_rate: float,
    age_seconds: float,
    is_at_capacity: bool,
) -> ScaleUpEvaluation | _IneffectiveScaleUp | None:
    """Return the evaluation while it continues, and None if it succeeded or timed out."""
    utilization = 1.0 if is_at_capacity else load.max_subtask_utilization
    if age_seconds > EVALUATION_TIMEOUT_SECONDS:
        return None
    if (
        age_seconds < EVALUATION_START_SECONDS
        or utilization is None
        or utilization < MIN_EVALUATED_UTILIZATION
        or load.input_rate <= 0
    ):
        return evaluation
    model = CapacityModel(vertex, evaluation.baseline)
    previous_parallelism, parallelism = evaluation.baseline.parallelism, evaluation.parallelism
    previous_capacity, capacity = model(previous_parallelism), load.input_rate / utilization
    gain_ratio = (capacity - previous_capacity) / max(model(parallelism) - previous_capacity, 1e-9)
    if gain_ratio >= SUFFICIENT_GAIN_RATIO:
        return None
    if age_seconds < WARMUP_SECONDS or utilization < MIN_CONCLUSIVE_UTILIZATION:
        return replace(evaluation, shortfall=None)
    shortfall = evaluation.shortfall
    if shortfall is None or capacity > shortfall[1] * MAX_WARMUP_GROWTH_FACTOR:
        return replace(evaluation, shortfall=(age_seconds, capacity))
    if age_seconds - shortfall[0] < EVALUATION_CONFIRMATION_SECONDS:
        return evaluation
    if gain_ratio < NEGLIGIBLE_GAIN_RATIO or capacity < required_rate:
        useful_rate = capacity * USEFUL_CAPACITY_RATIO
        parallelism = model.find_min_parallelism(useful_rate, previous_parallelism, parallelism)
    return _IneffectiveScaleUp(parallelism, capacity)


def _create_limit(
    scale_up: _IneffectiveScaleUp,
    vertex: Vertex,
    load: VertexLoad,
    previous_limit: ThroughputLimit | None,
    time: float,
) -> ThroughputLimit:
    attempt_count = count_attempts(previous_limit, time)
    max_even_utilization = (load.mean_utilization or 0) * MIN_SKEW_FACTOR
    return ThroughputLimit(
        parallelism=scale_up.useful_parallelism,
        max_rate=scale_up.capacity,
        attempted_parallelism=vertex.parallelism,
        is_skewed=(load.max_subtask_utilization or 0) > max_even_utilization,
        detected_at=time,
        attempt_count=attempt_count,
        retry_at=get_retry_time(time, attempt_count),
    )


def _expire_outdated_limits(state: JobState, loads: LoadByVertex) -> dict[str, ThroughputLimit]:
    limits, time = dict(state.estimates.throughput_limits), state.time
    if state.run.is_warm(time):
        for vertex_id, limit in state.estimates.throughput_limits.items():
            load = loads[vertex_id]
            if load and time < limit.retry_at and _is_limit_outdated(limit, load, time):
                limits[vertex_id] = replace(limit, retry_at=time)
    return limits


def _is_limit_outdated(limit: ThroughputLimit, load: VertexLoad, time: float) -> bool:
    """Whether the vertex's capacity is now far above or far below `limit.max_rate`."""
    return load.input_rate > limit.max_rate * MAX_LIMIT_THROUGHPUT_FACTOR or (
        (load.max_subtask_utilization or 0) >= SATURATED_UTILIZATION
        and time - limit.detected_at > EVALUATION_TIMEOUT_SECONDS
        and 0 < load.input_rate < limit.max_rate * MIN_LIMIT_THROUGHPUT_FACTOR
    )
