"""A job's pending command: claimed by the issuer, then updated and completed by an actuator."""

import uuid
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import NamedTuple

from pydantic_core import to_json

from controller.state.client import RedisArgument, StateStore
from controller.state.control_state import OverrideUpdate
from controller.state.lease import LeaseUnavailableError, acquire_lease
from controller.state.records import (
    FLEET,
    Pause,
    PendingCommand,
    PreviousAllocation,
    build_event,
    decode_record,
    decode_supported_records,
    encode_record,
)
from schemas.config.fleet import FleetConfig
from schemas.errors import AutopilotError
from schemas.messages.allocation import JobAllocation
from schemas.messages.command import Command
from schemas.messages.decision import Origin
from schemas.messages.event import Event
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode

COMMAND_TTL = timedelta(minutes=2)

# By the script's reply: the code, and a message with fields of `ClaimConditions`.
_REJECTIONS = {
    b"state_lost": (ReasonCode.STATE_LOST, "Redis has lost its data; see `autopilot status`"),
    b"pending": (ReasonCode.PENDING, "another change of this job is in progress; wait for it"),
    b"paused": (ReasonCode.PAUSED, "the job has just been paused"),
    b"outdated": (ReasonCode.OUTDATED, "the job's policy or allocation has just changed; retry"),
    b"conflict": (ReasonCode.CONFLICT, "another agent has written this job's state"),
    b"fleet_busy": (
        ReasonCode.FLEET_BUSY,
        "{max_fleet_changes} changes are in progress; wait, or raise `fleet.max_changes`",
    ),
    b"cluster_busy": (
        ReasonCode.FLEET_BUSY,
        "{max_cluster_changes} changes are in progress on cluster {cluster}, the limit per "
        "cluster; wait, or raise `fleet.max_changes`",
    ),
    b"fleet_budget": (
        ReasonCode.FLEET_BUDGET,
        "the fleet would exceed its budget of {max_fleet_cu:g} CU; raise `fleet.max_cu`",
    ),
}


class ClaimConditions(NamedTuple):
    """The conditions that the claim script checks, atomically with storing the command."""

    epoch: str | None
    control_revision: int
    ignores_pause: bool
    max_fleet_changes: int
    cluster: str
    max_cluster_changes: int | None
    max_fleet_cu: float | None
    current_cu: float
    target_cu: float


class ClaimRejectedError(AutopilotError):
    """A condition of the claim is not met, and nothing was written."""

    def __init__(self, blocker: Blocker) -> None:
        super().__init__(blocker.reason)
        self.blocker = blocker


def build_command(
    store: StateStore,
    job: str,
    origin: Origin,
    expected_allocation: JobAllocation,
    target: JobAllocation,
    code: str,
    reason: str,
) -> Command:
    now = store.get_datetime()
    return Command(
        version=1,
        id=uuid.uuid4().hex,
        job=job,
        issued_at=now,
        expires_at=now + COMMAND_TTL,
        origin=origin,
        expected_allocation=expected_allocation,
        target=target,
        code=code,
        reason=reason,
    )


async def claim_command(
    store: StateStore,
    command: Command,
    conditions: ClaimConditions,
    state_update: Sequence[RedisArgument],
    override_update: OverrideUpdate | None,
) -> None:
    """Atomically make `command` pending, reserve its CU and apply both updates.

    Repeating a successful claim has no effect. Raises `ClaimRejectedError`.
    """
    job, issued_at, condition_fields = command.job, command.issued_at, conditions._asdict()
    records = (
        PendingCommand(command=command, since=issued_at),
        build_event(job, issued_at, "issued", command.code, command.reason, command=command),
        *(override_update or (None, None)),
    )
    reply = await store.run_script(
        "claim_command",
        job,
        command.id,
        to_json(condition_fields),
        *map(encode_record, records),
        *state_update,
    )
    if isinstance(reply, bytes):
        code, message = _REJECTIONS[reply]
        raise ClaimRejectedError(Blocker(code=code, reason=message.format_map(condition_fields)))


async def read_pending_command(store: StateStore, job: str) -> PendingCommand | None:
    encoded_command = await store.execute_command("HGET", "slot", job)
    return decode_record(PendingCommand, encoded_command, f"the pending command of {job}")


async def read_pending_commands(store: StateStore) -> list[PendingCommand]:
    return decode_supported_records(PendingCommand, await store.execute_command("HVALS", "slot"))


def acquire_job_lease(store: StateStore, job: str) -> AbstractAsyncContextManager[str]:
    """Yield the token that `update_pending_command` and `complete_command` require."""
    return acquire_lease(store, f"job:{job}")


async def update_pending_command(
    store: StateStore, token: str, pending_command: PendingCommand, revision: int | None = None
) -> None:
    """`revision`, if given, must still be the later of the job's and the fleet's revisions."""
    is_updated = await store.run_script(
        "update_pending_command",
        pending_command.command.job,
        token,
        encode_record(pending_command),
        "" if revision is None else revision,
    )
    if not is_updated:
        raise LeaseUnavailableError


async def complete_command(
    store: StateStore,
    token: str,
    outcome: Event,
    previous_allocation: JobAllocation | None,
    fleet: FleetConfig,
) -> None:
    """Replace the pending command with its `outcome`.

    `previous_allocation` is restored by `autopilot revert`; None keeps the stored one.
    """
    reason = (
        f"changes of {fleet.pause_after_failures} different jobs failed in a row, most recently of "
        f"{outcome.job}; see `autopilot history`, then run `autopilot resume --all`"
    )
    fleet_pause = Pause(time=outcome.time, code=ReasonCode.FAILURES, reason=reason)
    is_completed = await store.run_script(
        "complete_command",
        outcome.job or FLEET,
        token,
        outcome.kind,
        encode_record(outcome),
        encode_record(previous_allocation and PreviousAllocation(size=previous_allocation)),
        fleet.pause_after_failures,
        encode_record(fleet_pause),
        encode_record(fleet_pause.build_event(FLEET)),
    )
    if not is_completed:
        raise LeaseUnavailableError
