"""The message on the commands topic."""

from typing import Literal

from pydantic import ConfigDict, Field

from schemas.messages.allocation import JobAllocation
from schemas.messages.base import Message
from schemas.messages.decision import Origin
from schemas.messages.fields import Name, Timestamp


class Command(Message):
    """An idempotent change request: `target` is absolute, and `assumes` is its precondition."""

    model_config = ConfigDict(validate_by_name=True)

    version: Literal[1]
    id: Name
    job: Name
    issued_at: Timestamp
    expires_at: Timestamp
    """Execution must not start after this time."""
    origin: Origin
    expected_allocation: JobAllocation = Field(alias="assumes")
    """The command is dropped unless the job has this allocation."""
    target: JobAllocation
    code: str
    reason: str
