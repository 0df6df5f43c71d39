"""Checks that a scale-down has not reduced the job's throughput."""

from msgspec.structs import replace

from controller.policy.model.changes import Change
from controller.policy.model.estimates import CapacityEstimate, ScaleDownCheck
from controller.policy.model.graph import get_parallelism
from controller.policy.model.job_state import Estimates, JobState
from controller.policy.model.lag import Backlog
from controller.policy.model.window import LoadByVertex
from controller.policy.observation.capacity import CapacityModel, set_fetch_limit
from controller.policy.parameters.observation import (
    MAX_RECOVERY_FACTOR,
    MIN_THROUGHPUT_RATIO,
    MIN_WINDOW_RECORDS,
    SCALE_DOWN_CHECK_SECONDS,
    WINDOW_SECONDS,
)


def update_scale_down_check(
    state: JobState, loads: LoadByVertex, previous_backlogs: dict[str, Backlog]
) -> Estimates:
    estimates, change = state.estimates, state.changes.latest
    if change and change.origin == "strategy" and change.issued_at > estimates.checked_change_at:
        estimates = replace(
            estimates,
            scale_down_check=_start_check(change, previous_backlogs),
            checked_change_at=change.issued_at,
        )
    check, running_since = estimates.scale_down_check, state.run.running_since
    if check is None or running_since is None:
        return estimates
    age_seconds = state.time - running_since
    if state.changes.pending or age_seconds < WINDOW_SECONDS:
        return estimates
    parallelism = get_parallelism(state.topology.graph)
    is_active = age_seconds < SCALE_DOWN_CHECK_SECONDS or check.has_failed(state.time)
    if parallelism == check.target and is_active:
        return replace(estimates, scale_down_check=_measure_throughput(check, state, loads))
    if parallelism == check.previous and check.low_rates:
        estimates = replace(estimates, capacities=_record_fetch_limits(check, state, loads))
    return replace(estimates, scale_down_check=None)


def _start_check(change: Change, backlogs: dict[str, Backlog]) -> ScaleDownCheck | None:
    """`backlogs` are those of the snapshot at which `change` was decided."""
    previous_parallelism, target_parallelism = (
        change.previous.parallelism,
        change.target.parallelism,
    )
    if change.target.resource_spec.slots != change.previous.resource_spec.slots:
        return None  # A change of shape has a check of its own.
    if target_parallelism == previous_parallelism or any(
        target_parallelism[vertex_id] > previous_parallelism[vertex_id]
        for vertex_id in target_parallelism
    ):
        return None
    baseline_rates = {}
    for source_id, backlog in backlogs.items():
        rate = min(backlog.baseline_rate, backlog.recent_rate or 0, backlog.recent_throughput)
        if not backlog.batch_period_seconds and rate * WINDOW_SECONDS >= MIN_WINDOW_RECORDS:
            baseline_rates[source_id] = rate
    return ScaleDownCheck(previous_parallelism, target_parallelism, baseline_rates)


def _measure_throughput(
    check: ScaleDownCheck, state: JobState, loads: LoadByVertex
) -> ScaleDownCheck:
    backlogs, is_warm = state.metrics.backlogs, state.run.is_warm(state.time)
    low_rates = {}
    for source_id, baseline_rate in check.baseline_rates.items():
        if (load := loads[source_id]) is None:
            return check
        backlog = backlogs[source_id]
        # Where a gauge shows no backlog, it is the arrival rate that has dropped.
        may_be_lagging = backlog.record_count is None or (
            backlog.caught_up_at != backlog.time and load.arrival_rate >= load.input_rate
        )
        is_warming_up = backlog.saturated_since is not None and not is_warm
        is_throughput_low = 0 < load.input_rate < baseline_rate * MIN_THROUGHPUT_RATIO
        if may_be_lagging and is_throughput_low and not is_warming_up:
            low_rates[source_id] = load.input_rate
    if any(
        rate <= check.low_rates.get(source_id, 0) * MAX_RECOVERY_FACTOR
        for source_id, rate in low_rates.items()
    ):
        return check
    return replace(
        check,
        low_since=state.time if low_rates else None,
        low_rates=low_rates,
        was_saturated=any(
            backlogs[source_id].saturated_since is not None for source_id in low_rates
        ),
    )


def _record_fetch_limits(
    check: ScaleDownCheck, state: JobState, loads: LoadByVertex
) -> dict[str, CapacityEstimate]:
    """If the rollback restored a source's throughput, the lower throughput was its capacity."""
    capacities = dict(state.estimates.capacities)
    for source_id, low_rate in check.low_rates.items():
        load, estimate = loads[source_id], capacities.get(source_id)
        if (
            load
            and estimate
            and check.target[source_id] < check.previous[source_id]
            and not check.was_saturated
            and load.input_rate * MIN_THROUGHPUT_RATIO > low_rate
        ):
            model = CapacityModel(state.topology.graph[source_id], estimate)
            subtask_rate = low_rate * model.get_max_subtask_share(check.target[source_id])
            capacities[source_id] = set_fetch_limit(estimate, subtask_rate, state.time)
    return capacities
