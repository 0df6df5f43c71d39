"""Updates a running job's `Estimates` from its latest metrics."""

from msgspec.structs import replace

from controller.policy.model.estimates import ActiveSubtasks, CapacityEstimate
from controller.policy.model.graph import Vertex
from controller.policy.model.job_state import JobState
from controller.policy.model.lag import Backlog
from controller.policy.model.window import LoadByVertex, VertexLoad
from controller.policy.observation.active_subtasks import update_active_subtasks
from controller.policy.observation.capacity import (
    is_capacity_overestimated,
    is_fetch_limited,
    update_capacity_estimate,
    update_fetch_limit,
)
from controller.policy.observation.scale_down_check import update_scale_down_check
from controller.policy.observation.scale_up_evaluation import update_evaluations
from controller.policy.observation.selectivity import update_selectivities
from controller.policy.observation.sliding_window import get_recent_load
from controller.policy.observation.warmup import get_warmup_end, update_warmup_loss
from controller.policy.parameters.observation import (
    LAGGING_DELAY_RATIO,
    LAGGING_DELAY_SECONDS,
    MAX_WARMUP_SAMPLE_SECONDS,
    MIN_ESTABLISHED_SAMPLE_SECONDS,
    NEGLIGIBLE_LAG_RATIO,
)


def update_estimates(
    state: JobState, previous_backlogs: dict[str, Backlog], elapsed_seconds: float, max_delay: float
) -> JobState:
    estimates, loads, lag_seconds = state.estimates, state.loads, state.excess_lag_seconds
    is_lagging = lag_seconds > min(max_delay * LAGGING_DELAY_RATIO, LAGGING_DELAY_SECONDS)
    has_backlog = lag_seconds > max_delay * NEGLIGIBLE_LAG_RATIO
    if not estimates.capacities:
        estimates = replace(estimates, warmup_ends_at=get_warmup_end(state))
        state = replace(state, estimates=estimates)
    estimates = replace(
        estimates,
        capacities=_update_capacities(state, loads, elapsed_seconds, is_lagging, has_backlog),
        selectivities=update_selectivities(
            estimates.selectivities, state.topology.graph, loads, elapsed_seconds
        ),
        active_subtasks=_update_all_active_subtasks(state, loads),
    )
    state = replace(state, estimates=estimates)
    # These apply only after a restart or a change, and read the updated capacities.
    if estimates.warmup_loss_seconds is not None:
        state = update_warmup_loss(state, loads, estimates.warmup_loss_seconds, elapsed_seconds)
    if estimates.scale_up_evaluations or estimates.throughput_limits:
        state = replace(state, estimates=update_evaluations(state, loads, is_lagging))
    if state.changes.latest or estimates.scale_down_check:
        state = replace(state, estimates=update_scale_down_check(state, loads, previous_backlogs))
    return state


def _update_capacities(
    state: JobState,
    loads: LoadByVertex,
    elapsed_seconds: float,
    is_lagging: bool,
    has_backlog: bool,
) -> dict[str, CapacityEstimate]:
    estimates, time, is_warm = state.estimates, state.time, state.run.is_warm(state.time)
    # GC time and the wait for a CPU count as busy time, and would look like a slower vertex.
    is_gc_high = bool(state.metrics.jvm.usage.high_gc_since)
    is_cpu_contended = estimates.resources.cpu.is_contended
    capacities = dict(estimates.capacities)
    for vertex_id, vertex in state.topology.graph.items():
        load, estimate = loads[vertex_id], capacities.get(vertex_id)
        limit = estimates.throughput_limits.get(vertex_id)
        # Above its throughput limit a vertex only waits longer, which does not show its capacity.
        is_above_limit = limit and time < limit.retry_at and vertex.parallelism > limit.parallelism
        if load is None or is_above_limit or (estimate and is_gc_high):
            continue
        is_established = estimate and estimate.sample_seconds >= MIN_ESTABLISHED_SAMPLE_SECONDS
        if is_established and (is_cpu_contended or not is_warm):
            continue
        estimate = update_capacity_estimate(estimate, vertex, load, elapsed_seconds, is_lagging)
        if estimate is None:
            continue
        if (has_backlog or is_lagging or estimate.fetch_limit) and not is_cpu_contended:
            estimate = _measure_fetch_limit(
                state, estimate, vertex, load, is_lagging, has_backlog and is_warm
            )
        if time < estimates.warmup_ends_at:
            # A cold start's processing rate is soon outdated, and its stalls are no window firings.
            sample_seconds = min(estimate.sample_seconds, MAX_WARMUP_SAMPLE_SECONDS)
            estimate = replace(estimate, sample_seconds=sample_seconds, max_burst_seconds=0.0)
        capacities[vertex_id] = estimate
    return capacities


def _measure_fetch_limit(
    state: JobState,
    estimate: CapacityEstimate,
    vertex: Vertex,
    load: VertexLoad,
    is_lagging: bool,
    is_warm_with_backlog: bool,
) -> CapacityEstimate:
    """A backlog reveals a capacity that is lower than busy time suggests."""
    is_at_capacity = (
        is_lagging
        and not vertex.inputs
        and state.metrics.backlogs[vertex.id].residual_backlog is None
        and is_fetch_limited(load)
    )
    if is_warm_with_backlog and not (is_at_capacity or vertex.is_finished):
        recent_load = get_recent_load(state.metrics.windows[vertex.id], vertex.parallelism)
        if is_capacity_overestimated(estimate, vertex, recent_load):
            load, is_at_capacity = recent_load, True
    return update_fetch_limit(estimate, vertex, load, state.time, is_at_capacity)


def _update_all_active_subtasks(state: JobState, loads: LoadByVertex) -> dict[str, ActiveSubtasks]:
    previous_subtasks_by_vertex, windows = state.estimates.active_subtasks, state.metrics.windows
    arrival_rate, running_since = state.arrival_rate, state.run.running_since
    if arrival_rate is None or not running_since:
        return previous_subtasks_by_vertex
    subtasks_by_vertex = {}
    for vertex_id, vertex in state.topology.graph.items():
        active_subtasks = previous_subtasks_by_vertex.get(vertex_id)
        if (
            (active_subtasks or vertex.parallelism > 1)
            and loads[vertex_id]
            and not vertex.is_finished
        ):
            window = windows[vertex_id]
            active_subtasks = update_active_subtasks(
                active_subtasks, vertex, window, running_since, arrival_rate
            )
        if active_subtasks:
            subtasks_by_vertex[vertex_id] = active_subtasks
    return subtasks_by_vertex
