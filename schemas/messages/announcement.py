"""The message on the announcements topic: an expected increase in load."""

from typing import Literal, Self

from pydantic import Field, model_validator

from schemas.messages.base import Message
from schemas.messages.fields import Name, Timestamp


class Announcement(Message):
    version: Literal[1]
    job: Name
    start: Timestamp
    end: Timestamp
    factor: float = Field(gt=1, le=1000)
    """The expected arrival rate, as a multiple of the normal rate."""
    note: str = Field("", max_length=200)

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.end <= self.start:
            raise ValueError("end should be after start")
        return self
