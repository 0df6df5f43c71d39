"""The message on the events topic."""

from typing import Literal

from schemas.messages.allocation import JobAllocation
from schemas.messages.base import Message
from schemas.messages.command import Command
from schemas.messages.fields import Name, Timestamp


class Event(Message):
    """One entry of a job's history."""

    version: Literal[1]
    job: Name | None
    """Null for a fleet-wide event."""
    time: Timestamp
    kind: Literal[
        "advised", "issued", "applied", "failed", "dropped", "paused", "resumed", "edited", "noted"
    ]
    """A command is `issued`, and ends as `applied`, as `failed` (it was executed, and the job does
    not run at its target) or as `dropped` (the job was not modified)."""
    code: str
    reason: str
    command: Command | None = None
    size: JobAllocation | None = None
    """The job's allocation after a command's outcome, or the recommended allocation."""
