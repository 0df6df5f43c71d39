"""The message on the dead-letter topic."""

from typing import Literal

from schemas.messages.base import Message


class DeadLetter(Message):
    """A message that could not be processed."""

    version: Literal[1]
    topic: str
    partition: int
    offset: int
    cause: str
    length: int
    """The size of the original message in bytes."""
    content: str
    """Its first 64 KiB. Bytes that are not valid UTF-8 are escaped as `\\xNN`."""
