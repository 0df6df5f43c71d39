"""Records a job's arrival rate, lag and CU, and corrects the rates that are only known later."""

from msgspec.structs import replace

from controller.policy.model.history import (
    CatchUp,
    MinuteAggregate,
    record_sample,
    set_arrival_rate,
)
from controller.policy.model.job_state import History, JobState
from controller.policy.model.lag import Backlog
from controller.policy.parameters.observation import MAX_SAMPLE_GAP_SECONDS

_EMPTY_BACKLOG = Backlog()


def update_history(
    state: JobState, previous_backlogs: dict[str, Backlog], elapsed_seconds: float
) -> History:
    history, is_rate_reliable = state.history, True
    for source_id, backlog in state.metrics.backlogs.items():
        previous_backlog = previous_backlogs.get(source_id, _EMPTY_BACKLOG)
        if history.catch_up and (
            previous_backlog.deployed_at != state.topology.deployed_at
            or state.time - previous_backlog.time > MAX_SAMPLE_GAP_SECONDS
        ):
            history = replace(history, catch_up=None)  # The records read meanwhile are unknown.
        if backlog.batch_period_seconds and not previous_backlog.batch_period_seconds:
            history = _smooth_batches(history, state, backlog.batch_cycles[0].start)
        is_rate_reliable = is_rate_reliable and backlog.is_rate_reliable
    if history.catch_up or not is_rate_reliable:
        history = _update_catch_up(history, state, elapsed_seconds, is_rate_reliable)
    return append_sample(history, state)


def append_sample(history: History, state: JobState) -> History:
    arrival_rate = state.arrival_rate
    for backlog in state.metrics.backlogs.values():
        # Neither an estimate nor an upstream outage predicts the traffic at this hour tomorrow.
        if not backlog.is_rate_reliable or backlog.is_in_outage(state.time):
            arrival_rate = None
    lag_seconds = state.lag_seconds if state.run.running_since else None
    cu = state.topology.current_cost.cu
    chunks, minute = record_sample(
        history.chunks, history.current_minute, state.time, arrival_rate, lag_seconds, cu
    )
    return History(chunks=chunks, current_minute=minute, catch_up=history.catch_up)


def _smooth_batches(history: History, state: JobState, start: float) -> History:
    """Replace the batches that were recorded since `start` with the steady rate they require."""
    if (arrival_rate := state.arrival_rate) is None:
        return history
    chunks = set_arrival_rate(history.chunks, start, state.time, arrival_rate)
    minute = MinuteAggregate(history.current_minute.start)
    return replace(history, chunks=chunks, current_minute=minute)


def _update_catch_up(
    history: History, state: JobState, elapsed_seconds: float, is_rate_reliable: bool
) -> History:
    """Count the records read while the arrival rate is estimated, and record their mean after."""
    backlogs = state.metrics.backlogs.values()
    if not history.catch_up and all(backlog.saturated_since is None for backlog in backlogs):
        return history
    if state.is_backfilling or any(backlog.batch_period_seconds for backlog in backlogs):
        return replace(history, catch_up=None)
    catch_up = history.catch_up or CatchUp(state.time - elapsed_seconds, 0.0)
    throughput = sum(backlog.recent_throughput for backlog in backlogs)
    catch_up = CatchUp(catch_up.start, catch_up.records_read + throughput * elapsed_seconds)
    if not is_rate_reliable:
        return replace(history, catch_up=catch_up)
    # Every record that arrived since the job began to lag has now been read.
    arrival_rate = catch_up.get_mean_throughput(state.time)
    chunks = set_arrival_rate(history.chunks, catch_up.start, state.time, arrival_rate)
    return replace(history, chunks=chunks, catch_up=None)
