"""Issues every command, whether an agent or a user requests it."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Protocol

from controller.policy.sizing.cost import get_allocation_cost
from controller.state.client import RedisArgument, StateStore
from controller.state.connection import StoreError
from controller.state.control_state import OverrideUpdate
from controller.state.pending_commands import ClaimConditions, claim_command
from controller.state.records import encode_record
from schemas.config.settings import Settings
from schemas.messages.command import Command
from schemas.messages.snapshot import Snapshot


class CommandProducer(Protocol):
    def enqueue_message(self, topic: Literal["commands"], key: str, value: bytes, /) -> object:
        """Queue a message without waiting for its delivery."""


class ClaimUnconfirmedError(StoreError):
    """Redis did not reply to the claim, so the command may or may not be pending."""


async def issue_command(
    store: StateStore,
    producer: CommandProducer,
    settings: Settings,
    command: Command,
    *,
    snapshot: Snapshot,
    control_revision: int,
    state_update: Sequence[RedisArgument] = (),
    override_update: OverrideUpdate | None = None,
) -> None:
    """Claim `command` in Redis, atomically with both updates, and notify the actuators.

    The claim is the commit point. An actuator executes a pending command even if its message is
    lost, so a delivery failure is not an error. `control_revision` is the revision of the control
    state that `command` is based on. Raises `ClaimRejectedError` or `ClaimUnconfirmedError`.
    """
    conditions = ClaimConditions(
        epoch=store.epoch or None,
        control_revision=control_revision,
        ignores_pause=command.origin == "manual",
        max_fleet_changes=settings.fleet.max_changes,
        cluster=command.job.partition("/")[0],
        max_cluster_changes=_get_max_cluster_changes(settings),
        max_fleet_cu=settings.fleet.max_cu,
        current_cu=get_allocation_cost(snapshot, command.expected_allocation).cu,
        target_cu=get_allocation_cost(snapshot, command.target).cu,
    )
    send_claim = partial(claim_command, store, command, conditions, state_update, override_update)
    try:
        await send_claim()
    except StoreError:
        # Only the reply may have been lost. The claim is idempotent, so a retry finds out.
        try:
            await send_claim()
        except StoreError as error:
            raise ClaimUnconfirmedError(
                f"the change of {command.job} is unconfirmed and may still be applied, so check "
                f"`autopilot history` before retrying: {error}"
            ) from None
    producer.enqueue_message("commands", command.job, encode_record(command))


def _get_max_cluster_changes(settings: Settings) -> int | None:
    """Keep one change available to other clusters, since a cluster may be slow or unreachable."""
    max_changes = settings.fleet.max_changes
    return max_changes - 1 if max_changes > 1 and len(settings.cluster_names) > 1 else None
