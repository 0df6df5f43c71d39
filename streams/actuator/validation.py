"""Validates a command against the job's current state, immediately before it is applied."""

from datetime import datetime

from controller.commands.allocations import has_allocation
from controller.policy.constraints.safety import validate_allocation
from controller.state.control_state import JobControlState
from controller.state.records import Pause
from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.messages.allocation import JobAllocation
from schemas.messages.command import Command
from schemas.messages.snapshot import Blocker, Snapshot
from schemas.reason_codes import ReasonCode

_MODES_BY_ORIGIN = {
    "strategy": ("autopilot",),
    "schedule": ("scheduled",),
    "rollback": ("autopilot", "scheduled"),
}


def validate_command(
    command: Command,
    snapshot: Snapshot | None,
    control_state: JobControlState,
    fleet_pause: Pause | None,
    settings: Settings,
    now: datetime,
) -> Blocker | None:
    policy, policy_error = control_state.resolve_policy(settings)
    if now > command.expires_at:
        return Blocker(code=ReasonCode.EXPIRED, reason="the command expired before it was started")
    pause = control_state.pause or fleet_pause
    if blocker := policy_error or _check_pause_and_mode(command, policy, pause):
        return blocker
    if snapshot is None:
        return Blocker(code=ReasonCode.GONE, reason="the job was not found on its cluster")
    if not has_allocation(snapshot, command.expected_allocation):
        reason = "the job's allocation has changed since the command was issued"
        return Blocker(code=ReasonCode.STALE, reason=reason)
    return validate_allocation(snapshot, policy, command.target, command.origin)


def _check_pause_and_mode(command: Command, policy: Policy, pause: Pause | None) -> Blocker | None:
    if command.origin == "manual":
        return None
    if pause:
        return Blocker(code=ReasonCode.PAUSED, reason=pause.reason)
    if policy.mode not in _MODES_BY_ORIGIN[command.origin]:
        return Blocker(code=ReasonCode.MODE, reason=f"the job's mode is now {policy.mode}")
    return None


def is_partial_scale_up(snapshot: Snapshot, previous: JobAllocation, target: JobAllocation) -> bool:
    """Whether the job runs between `previous` and `target`, as it does with too few slots."""
    actual, old, new = snapshot.parallelism, previous.parallelism, target.parallelism
    return (
        snapshot.status == "RUNNING"
        and snapshot.running_since is not None
        and target.resources is None
        and actual.keys() == old.keys() == new.keys()
        and actual != new
        and all(min(old[vertex], new[vertex]) <= actual[vertex] <= new[vertex] for vertex in actual)
        and any(actual[vertex] > old[vertex] for vertex in actual)
    )
