"""What a run records, outside the processes under test. Times are local, in epoch seconds."""

from dataclasses import dataclass, field
from typing import Literal

from schemas.messages.command import Command
from schemas.messages.event import Event

type AccessType = Literal["sent", "confirmed", "read"]


@dataclass
class RescaleRequest:
    """A request that Flink accepted."""

    time: float
    job: str
    parallelism: dict[str, int]
    worker: str


@dataclass
class SnapshotRecord:
    """A snapshot on the metrics topic."""

    job: str
    snapshot_time: float
    produced_at: float


@dataclass
class SettingAccess:
    """A write or a read of a setting through the API."""

    time: float
    setting: str
    type: AccessType
    value: str


@dataclass
class DataLoss:
    """The interval from a Redis data loss to the request that resumes the fleet."""

    start: float
    end: float


@dataclass
class HealthProbe:
    """The result of probing `/healthz` while the worker was stalled."""

    worker: str
    fault: str
    failed_after_seconds: float | None


@dataclass
class Round:
    faults: list[str]
    started_at: float
    recovered_at: float
    resumed_at: float | None = None
    """When every job had a new decision, and a new plan had then reached Flink."""
    failure_reason: str = ""
    load_average: float = 0

    @property
    def resume_seconds(self) -> float | None:
        return None if self.resumed_at is None else self.resumed_at - self.recovered_at


@dataclass
class Recording:
    seed: int
    rounds: list[Round] = field(default_factory=list)
    requests: list[RescaleRequest] = field(default_factory=list)
    commands: dict[str, Command] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    snapshots: list[SnapshotRecord] = field(default_factory=list)
    setting_accesses: list[SettingAccess] = field(default_factory=list)
    data_losses: list[DataLoss] = field(default_factory=list)
    probes: list[HealthProbe] = field(default_factory=list)
    input_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Records in the input topic, by job and key."""
    output_counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Records that the job counted, by job and key."""
