"""Determines whether a job's lag is within `max_delay`, or why that is unknown."""

from typing import Literal, NamedTuple

from controller.policy.context import DecisionContext
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.policy.model.lag import Backlog
from controller.policy.model.messages import render_message
from controller.policy.parameters.observation import NEGLIGIBLE_LAG_RATIO
from schemas.config.policy import Policy

MAX_RESTART_SECONDS = 60.0


class LagStatus(NamedTuple):
    status: Literal["on_time", "late", "unknown"]
    reason: str | None = None
    """Set if `status` is `unknown`."""


def assess_lag_status(state: JobState, policy: Policy) -> LagStatus:
    if state.run.running_since is None:
        return LagStatus("unknown", "not all of the job's tasks are running")
    context = DecisionContext(None, policy, state, state.time, DecisionInputs())
    if context.exceeds_max_delay:
        return LagStatus("late")
    if reason := context.missing_metrics_reason or context.unmeasured_source_reason:
        return LagStatus("unknown", render_message(reason.template))
    for source_id, backlog in state.metrics.backlogs.items():
        if is_lag_uncertain(backlog, policy.max_delay):
            template = (
                t"source {context.graph[source_id].name:vertex} has been busy or backpressured "
                t"for {backlog.get_saturated_seconds():duration}, and its lag gauges may "
                t"underestimate the lag"
            )
            return LagStatus("unknown", render_message(template))
    return LagStatus("on_time")


def get_broker_lag(state: JobState) -> float | None:
    """Return the lag in seconds if the brokers provide it for every source.

    A restarting job consumes nothing and reports no offsets, so its last lag is extrapolated.
    """
    source_lags_seconds = []
    for source_id, backlog in state.metrics.backlogs.items():
        if state.topology.graph[source_id].is_finished:
            continue
        if backlog.broker_lag is None:
            return None
        measured_at, lag_seconds = backlog.broker_lag
        age_seconds, running_since = state.time - measured_at, state.run.running_since
        if running_since is None or running_since > measured_at:
            if age_seconds > MAX_RESTART_SECONDS:
                return None
            lag_seconds += age_seconds if lag_seconds or backlog.recent_rate else 0
        elif backlog.signal != "broker":
            return None
        source_lags_seconds.append(lag_seconds)
    return max(source_lags_seconds, default=None)


def is_lag_uncertain(backlog: Backlog, max_delay: float) -> bool:
    """Without an exact signal, the only upper bound of the lag is the duration of saturation."""
    if backlog.get_saturated_seconds() <= max_delay:
        return False
    if backlog.signal == "event_time_lag":
        return (backlog.lag_seconds or 0) > max_delay * NEGLIGIBLE_LAG_RATIO
    return backlog.signal not in ("broker", "connector_lag")
