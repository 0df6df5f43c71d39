"""The output of `decide` for one snapshot."""

from typing import Literal

from pydantic import AwareDatetime

from schemas.messages.allocation import JobAllocation, Resources
from schemas.messages.base import Message

Origin = Literal["strategy", "schedule", "rollback", "manual"]


class Recommendation(Message):
    """A proposed change that is not issued. The enclosing decision's `reason` states why."""

    size: JobAllocation
    code: str
    reason: str


class Decision(Message):
    """Every action except `hold` is to be issued as a command."""

    job: str | None
    time: AwareDatetime | None
    """Like `job`, null only for an input line of `replay` that is not a valid snapshot."""
    action: Literal["hold", "rescale", "resize"]
    parallelism: dict[str, int] | None = None
    resources: Resources | None = None
    options: dict[str, str] | None = None
    code: str
    """A stable, machine-readable reason code."""
    reason: str
    origin: Origin | None = None
    advice: Recommendation | None = None

    @property
    def allocation(self) -> JobAllocation:
        return JobAllocation(
            parallelism=self.parallelism, resources=self.resources, options=self.options or {}
        )
