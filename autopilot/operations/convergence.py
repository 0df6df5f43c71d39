"""The stable strategy's progress towards convergence."""

from datetime import datetime

from pydantic import ConfigDict, Field

from autopilot.operations.context import load_decision_context
from autopilot.operations.job_names import resolve_job_name
from controller.policy.context import DecisionContext
from controller.policy.rules.convergence import update_convergence
from controller.policy.rules.plans import get_active_plan_name
from controller.state.job_status import read_status
from controller.state.records import to_datetime
from schemas.messages.base import Message
from schemas.reason_codes import ReasonCode
from schemas.units import format_duration
from streams.runtime.context import Runtime

# Keeps `expected_at` within the range of `datetime`.
_MAX_REMAINING_SECONDS = 10**9


class ConvergenceProgress(Message):
    model_config = ConfigDict(validate_by_name=True)

    converged: bool
    ratio: float | None = Field(default=None, alias="share")
    """From 0 to 1. Null unless the stable strategy is active."""
    expected_at: datetime | None = Field(default=None, alias="due")
    """When the job converges if nothing changes."""
    reason: str


async def get_convergence_progress(runtime: Runtime, job_name: str) -> ConvergenceProgress:
    context = await load_decision_context(runtime, await resolve_job_name(runtime, job_name))
    return await assess_convergence(runtime, context)


async def assess_convergence(runtime: Runtime, context: DecisionContext) -> ConvergenceProgress:
    policy, state, now = context.policy, context.state, context.now
    if policy.strategy != "stable" or policy.mode == "off" or get_active_plan_name(policy, state):
        reason = "only the stable strategy converges; set `strategy: stable`, and stop any plan"
        return ConvergenceProgress(converged=False, reason=reason)
    status = await read_status(runtime.store, state.job)
    # Like the stable strategy, this ignores the delay in network buffers.
    is_lagging = (state.lag_seconds or 0) > policy.max_delay
    convergence = update_convergence(
        state.strategy_state.convergence, state.changes, policy, is_lagging, now
    )
    # The status is newer than the stored state.
    if convergence.is_converged or (status and status.decision.code == ReasonCode.CONVERGED):
        return ConvergenceProgress(converged=True, ratio=1, reason="the job has converged")
    convergence_time = convergence.get_convergence_time(policy)
    if is_lagging:
        reason = "lag exceeds `max_delay`; `autopilot diagnose` shows the cause"
    else:
        reason = (
            f"the job has not converged; about {format_duration(convergence_time - now)} remaining"
        )
    return ConvergenceProgress(
        converged=False,
        ratio=min(1, (now - convergence.since) / max(convergence_time - convergence.since, 1)),
        expected_at=to_datetime(min(convergence_time, now + _MAX_REMAINING_SECONDS)),
        reason=reason,
    )
