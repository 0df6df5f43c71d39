"""The JSON records that are stored in Redis."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from schemas.errors import AutopilotError
from schemas.messages.allocation import JobAllocation
from schemas.messages.announcement import Announcement
from schemas.messages.base import Message
from schemas.messages.command import Command
from schemas.messages.decision import Decision
from schemas.messages.event import Event
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode

FLEET = ""
"""The job name that stands for the whole fleet."""


class UnsupportedFormatError(AutopilotError):
    """A stored value has an unknown format. It is never overwritten, and its job is held."""

    def __init__(self, description: str) -> None:
        super().__init__(
            f"Redis holds {description} in a format that this release does not support; "
            "run the release that wrote it, or delete that value"
        )
        self.blocker = Blocker(code=ReasonCode.UNREADABLE, reason=str(self))


class Record(Message):
    version: Literal[1] = 1


class Pause(Record):
    time: datetime
    code: str
    reason: str

    @property
    def blocker(self) -> Blocker:
        return Blocker(code=ReasonCode.PAUSED, reason=self.reason)

    def build_event(self, job: str) -> Event:
        return build_event(job, self.time, "paused", self.code, self.reason)


class PolicyOverride(Record):
    """A partial policy: an annotation, or the edits made at run time."""

    revision: int = 0
    """Incremented by each edit, for optimistic locking."""
    policy: dict[str, Any]


class Announcements(Record):
    model_config = ConfigDict(validate_by_name=True)

    entries: tuple[Announcement, ...] = Field(alias="expected")


class PendingCommand(Record):
    """The only command of a job that may be executed, and its progress."""

    command: Command
    phase: Literal["issued", "requesting", "requested", "undoing"] = "issued"
    since: datetime
    """The time at which `phase` began."""
    before: JobAllocation | None = None
    """The job's allocation when execution began."""
    failure: tuple[str, str] | None = None
    """The code and the reason of the failure that is being rolled back."""
    change_state: str | None = None
    """What the target needs to resume the change in another process; opaque to the store."""


class PreviousAllocation(Record):
    size: JobAllocation


class Saving(Message):
    """CU savings relative to peak CU, over the observed minutes of the last week."""

    cu_hours: float
    peak_cu: float
    hours: float


class JobStatus(Record):
    """The latest decision and metrics of a job, as reported by its agent."""

    model_config = ConfigDict(validate_by_name=True)

    partition: int
    """The job's partition of the metrics topic. The agent that is assigned it owns the job."""
    received_at: datetime = Field(alias="heard_at")
    """The arrival time of the latest snapshot, usable or not."""
    read_at: datetime | None = None
    """The time of the latest usable snapshot."""
    mode: str
    decision: Decision
    arrivals: float | None = None
    backlog: float | None = None
    delay: float | None = None
    cu: float | None = None
    flink_status: str | None = None
    saving: Saving | None = None
    lag_status: Literal["on_time", "late", "unknown"] | None = None
    """Whether the job meets `max_delay`. None in a status of release 0.1.0."""
    unknown_reason: str | None = None
    delay_signal: str | None = None
    """The metric that `delay` is derived from."""
    buffer_delay: float | None = None
    """Seconds in network buffers, in addition to `delay`."""
    invalid_policy: bool = False
    """The job's annotation or runtime override is invalid, so the job is held."""


class Worker(Record):
    """The heartbeat of a running process."""

    name: str
    time: datetime
    roles: list[str]
    problems: list[str]


class SharedSettings(Record):
    """The settings that affect decisions, from the service that started last."""

    settings: dict[str, Any]


def to_datetime(epoch_seconds: float) -> datetime:
    return datetime.fromtimestamp(epoch_seconds, UTC)


def build_event(
    job: str, time: datetime, kind: Any, code: str, reason: str, **fields: Any
) -> Event:
    return Event(
        version=1, job=job or None, time=time, kind=kind, code=code, reason=reason, **fields
    )


def encode_record(record: BaseModel | None) -> bytes:
    return b"" if record is None else record.model_dump_json().encode()


def decode_record[Model: BaseModel](
    model: type[Model], encoded_record: bytes | None, description: str
) -> Model | None:
    try:
        return model.model_validate_json(encoded_record) if encoded_record else None
    except ValidationError:
        raise UnsupportedFormatError(description) from None


def decode_supported_records[Model: BaseModel](
    model: type[Model], encoded_records: Iterable[bytes]
) -> list[Model]:
    """Decode each record, skipping those in an unsupported format."""
    records = []
    for encoded_record in encoded_records:
        with suppress(ValidationError):
            records.append(model.model_validate_json(encoded_record))
    return records
