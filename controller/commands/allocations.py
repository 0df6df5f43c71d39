"""Compares a job's snapshot with the allocation in a command."""

from schemas.messages.allocation import JobAllocation
from schemas.messages.event import Event
from schemas.messages.snapshot import Snapshot


def get_current_allocation(snapshot: Snapshot, target: JobAllocation) -> JobAllocation:
    """Return the job's current values for everything that `target` sets."""
    options = snapshot.options or {}
    return JobAllocation(
        parallelism=snapshot.parallelism,
        resources=snapshot.resources if target.resources else None,
        options={key: options[key] for key in target.options if key in options},
    )


def get_last_known_allocation(
    snapshot: Snapshot, outcome: Event | None, target: JobAllocation
) -> JobAllocation:
    """Like `get_current_allocation`, but prefer an `outcome` that is newer than `snapshot`."""
    if outcome and outcome.size and outcome.time > snapshot.time:
        return outcome.size
    return get_current_allocation(snapshot, target)


def has_allocation(snapshot: Snapshot, allocation: JobAllocation) -> bool:
    has_resources = allocation.resources in (None, snapshot.resources)
    return has_resources and snapshot.parallelism == allocation.parallelism
