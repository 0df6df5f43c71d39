"""The files that the benchmark writes as it runs, and from which the report is computed.

    setup.jsonl, machine.jsonl, logs/
    run-1/TRIAL.batches               the input: int64 pairs of timestamp and record count
    run-1/WORKLOAD.AUTOSCALER.1/       one job: its probe logs, `*.jsonl` of the types below,
                                      and `snapshots.SERVICE.jsonl` for `autopilot replay`

Times are seconds since the epoch, unless a name says otherwise.
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.real.autoscalers import APACHE_DEFAULTS, AUTOSCALERS, Autoscaler
from benchmarks.real.workloads import WORKLOADS, Workload


class Setup(Struct, rename={"autoscalers": "contenders"}):
    flink_version: str
    real_apache: bool
    workloads: list[str]
    autoscalers: list[str]
    run_count: int

    def list_copies(self, root: Path) -> list[JobCopy]:
        """In submission order, which alternates so that no autoscaler is always first."""
        return [
            JobCopy(root, index + 1, WORKLOADS[workload], AUTOSCALERS[autoscaler])
            for index in range(self.run_count)
            for workload in self.workloads
            for autoscaler in self.autoscalers[:: -1 if index % 2 else 1]
        ]


class HostSample(Struct):
    time: float
    cpu_utilization: float
    """Of all cores since the previous sample, from 0 to 1."""
    free_slots: int | None
    cpu_seconds: dict[str, float] = {}
    """Cumulative, by process."""


class Measurement(Struct):
    """Written once the measured interval has ended."""

    start: float
    """When all jobs of the trial had been submitted."""
    step: float
    end: float


class Submission(Struct):
    time: float
    start_timestamp_ms: int
    """The job reads the records with this timestamp or a later one."""


class Deployment(Struct):
    """Written when the job's state, parallelism or exception history changes."""

    time: float
    """When it entered `state`. Flink reports 0 for some states other than RUNNING."""
    state: str
    parallelism: dict[str, int]
    failures: dict[int, str] = {}
    """The exception history: each entry's stack trace, by its time in milliseconds."""


class Status(Struct):
    """The fields of Autopilot's job summary that the report uses. The file has all of them."""

    health: str | None = None
    delay: float | None = None
    delay_signal: str | None = None
    read_at: datetime | None = None


class StatusSample(Struct):
    time: float
    service: str
    status: Status
    """Empty if the service did not respond, or did not list the job."""


class Completeness(Struct):
    expected_count: int
    missing_count: int
    duplicate_count: int
    unexpected_count: int


@dataclass(frozen=True)
class JobCopy:
    """One autoscaler's copy of one workload in one run."""

    root: Path
    run_number: int
    workload: Workload
    autoscaler: Autoscaler

    @property
    def name(self) -> str:
        return f"{self.workload.name}.{self.autoscaler.name}.{self.run_number}"

    @property
    def is_aged(self) -> bool:
        """It runs long before its step, on input of its own. A backfill begins at submission."""
        return self.autoscaler is APACHE_DEFAULTS and not self.workload.history_seconds

    @property
    def trial_name(self) -> str:
        return f"{self.workload.name}-{self.run_number}{'-aged' * self.is_aged}"

    @property
    def directory(self) -> Path:
        return get_run_directory(self.root, self.run_number) / self.name

    @property
    def batches_path(self) -> Path:
        return self.directory.with_name(f"{self.trial_name}.batches")

    @property
    def latency_switch(self) -> Path:
        return self.directory.with_name(f"{self.trial_name}.draining")

    @property
    def input_topics(self) -> dict[str, str]:
        """By table name. The copies of a trial share them."""
        return {table: f"{self.trial_name}-{table}" for table in self.workload.inputs}


_FILE_NAMES: dict[type[Struct], str] = {
    Setup: "setup.jsonl",
    HostSample: "machine.jsonl",
    Measurement: "measurement.jsonl",
    Submission: "submission.jsonl",
    Deployment: "deployment.jsonl",
    StatusSample: "reading.jsonl",
    Completeness: "completeness.jsonl",
}


def get_run_directory(root: Path, run_number: int) -> Path:
    return root / f"run-{run_number}"


def get_records_path(directory: Path, record_type: type[Struct]) -> Path:
    return directory / _FILE_NAMES.get(record_type, f"{record_type.__name__.lower()}.jsonl")


def append_line(path: Path, line: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(line + b"\n")


def append_record(directory: Path, record: Struct) -> None:
    append_line(get_records_path(directory, type(record)), msgspec.json.encode(record))


def read_records[T: Struct](directory: Path, record_type: type[T]) -> list[T]:
    """Ignores an unterminated last line, which a crash may leave."""
    path = get_records_path(directory, record_type)
    file_bytes = path.read_bytes() if path.exists() else b""
    return msgspec.json.Decoder(record_type).decode_lines(file_bytes.rpartition(b"\n")[0])
