"""Manual changes of a job's allocation. They are issued and executed like a strategy's."""

import asyncio
from contextlib import suppress

from pydantic import BaseModel

from autopilot.operations.context import read_required_snapshot
from autopilot.operations.job_names import read_job_control_state
from autopilot.operations.status import get_job_status
from controller.commands.allocations import get_last_known_allocation
from controller.commands.issuer import ClaimUnconfirmedError, issue_command
from controller.policy.constraints.safety import validate_allocation
from controller.state.connection import StoreError
from controller.state.control_state import (
    JobControlState,
    OverrideUpdate,
    read_control_state,
    save_pause,
)
from controller.state.events import read_history
from controller.state.pending_commands import build_command
from controller.state.workers import list_live_workers
from schemas.errors import AutopilotError
from schemas.messages.allocation import JobAllocation
from schemas.messages.command import Command
from schemas.messages.decision import Recommendation
from schemas.messages.event import Event
from schemas.reason_codes import ReasonCode
from streams.runtime.context import Runtime

_OUTCOME_POLL_INTERVAL_SECONDS = 0.2
_OUTCOME_SEARCH_EVENT_COUNT = 20


class CommandResult(BaseModel):
    command: Command
    outcome: Event | None = None
    """Null while the command is pending."""


async def request_allocation(
    runtime: Runtime,
    control_state: JobControlState,
    target_allocation: JobAllocation,
    code: str,
    reason: str,
    override_update: OverrideUpdate | None = None,
) -> CommandResult:
    """Issue a manual command. It is exempt from cooldowns and pauses, but not from limits."""
    store, job = runtime.store, control_state.job
    snapshot = await read_required_snapshot(runtime, job)
    policy, policy_blocker = control_state.resolve_policy(runtime.settings)
    if blocker := policy_blocker or validate_allocation(
        snapshot, policy, target_allocation, "manual"
    ):
        raise AutopilotError(f"{job} cannot be changed: {blocker.reason}")
    expected_allocation = get_last_known_allocation(
        snapshot, control_state.outcome, target_allocation
    )
    if expected_allocation == target_allocation and not control_state.pending_command:
        raise AutopilotError(f"{job} already has the requested allocation")
    if not any("actuator" in worker.roles for worker in await list_live_workers(store)):
        raise AutopilotError("no actuator is running to execute the change; start `autopilot run`")
    await runtime.kafka_client.ensure_topics()
    command = build_command(
        store, job, "manual", expected_allocation, target_allocation, code, reason
    )
    await issue_command(
        store,
        runtime.kafka_client,
        runtime.settings,
        command,
        snapshot=snapshot,
        control_revision=control_state.revision,
        override_update=override_update,
    )
    return CommandResult(command=command)


async def get_recommendation(runtime: Runtime, job_name: str) -> Recommendation:
    status = await get_job_status(runtime, job_name)
    if status.health in ("held", "silent") or not status.advice:
        raise AutopilotError(f"{status.job} has no current advice: {status.reason}")
    return status.advice


async def apply_recommendation(
    runtime: Runtime, job_name: str, confirmed_allocation: JobAllocation, actor: str
) -> CommandResult:
    """Issue the current recommendation, if it still equals `confirmed_allocation`."""
    recommendation = await get_recommendation(runtime, job_name)
    if recommendation.size != confirmed_allocation:
        raise AutopilotError(
            f"the advice has changed, so no command was issued; it is now: {recommendation.reason}"
        )
    reason = f"{actor} applied the recommendation: {recommendation.reason}"
    control_state = await read_job_control_state(runtime, job_name)
    return await request_allocation(
        runtime, control_state, confirmed_allocation, recommendation.code, reason
    )


async def revert_last_change(runtime: Runtime, job_name: str, actor: str) -> CommandResult:
    """Request the previous allocation, and pause the job so that no strategy changes it again."""
    control_state = await read_job_control_state(runtime, job_name)
    job = control_state.job
    if not (control_state.previous_allocation or control_state.pending_command):
        raise AutopilotError(f"{job} has no previous allocation, as Autopilot has not changed it")
    reason = f"{actor} paused the job to revert a change; `autopilot resume JOB` resumes it"
    await save_pause(runtime.store, job, ReasonCode.REVERTED, reason)
    try:
        control_state = await read_control_state(runtime.store, job)
        previous_allocation = control_state.previous_allocation
        if control_state.pending_command or not previous_allocation:
            raise AutopilotError("a change is in progress; revert it once it has completed")
        reason = f"{actor} reverted the last change"
        return await request_allocation(
            runtime, control_state, previous_allocation.size, ReasonCode.REVERT, reason
        )
    except ClaimUnconfirmedError as error:
        raise ClaimUnconfirmedError(f"{job} is paused; {error}") from None
    except AutopilotError as error:
        raise AutopilotError(f"{job} is paused, but not reverted: {error}") from None


async def wait_for_outcome(
    runtime: Runtime, command: Command, timeout_seconds: float
) -> CommandResult:
    """Return the result of `command`, with no outcome if there is none within the timeout."""
    store = runtime.store
    deadline = store.get_timestamp() + timeout_seconds
    while store.get_timestamp() < deadline:
        # The command is issued, so a Redis outage must not be reported as its failure.
        with suppress(StoreError):
            for event in await read_history(store, command.job, _OUTCOME_SEARCH_EVENT_COUNT):
                if event.command and event.command.id == command.id and event.kind != "issued":
                    return CommandResult(command=command, outcome=event)
        await asyncio.sleep(_OUTCOME_POLL_INTERVAL_SECONDS)
    return CommandResult(command=command)
