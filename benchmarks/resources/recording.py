"""The files that the benchmark writes as it runs, and from which the report is computed.

    setup.jsonl, machine.jsonl, logs/
    settings.yaml                     Autopilot's policies, for `autopilot replay --config`
    WORKLOAD.batches                  the input, which both autoscalers' jobs read
    WORKLOAD-AUTOSCALER/              one job: `probe/`, `podsample.jsonl`, `deployment.jsonl`,
                                      `completeness.jsonl`, and Autopilot's topics in
                                      `metrics.jsonl` (the snapshots) and `events.jsonl`

Times are seconds since the epoch.
"""

from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from benchmarks.real.autoscalers import APACHE_FAST, AUTOPILOT, Autoscaler
from benchmarks.resources.workloads import WORKLOADS, Workload

AUTOSCALERS = (AUTOPILOT, APACHE_FAST)
NAMESPACE = "benchmark"


class Setup(Struct):
    flink_version: str
    workloads: list[str]
    cycle_seconds: float
    cycle_count: int
    start: float = 0
    """When the load started. The setup is recorded then."""

    @property
    def end(self) -> float:
        return self.start + self.cycle_count * self.cycle_seconds

    def list_jobs(self, root: Path) -> list[Job]:
        return [
            Job(root, WORKLOADS[name], autoscaler)
            for name in self.workloads
            for autoscaler in AUTOSCALERS
        ]


class Pod(Struct):
    name: str
    is_task_manager: bool
    requested_cores: float
    requested_bytes: int
    cpu_seconds: float | None = None
    """Cumulative. None while its container does not run."""
    resident_bytes: int | None = None


class PodSample(Struct):
    """All pods of a job, including pending and terminating ones."""

    time: float
    pods: list[Pod]


@dataclass(frozen=True)
class Job:
    """One autoscaler's copy of one workload."""

    root: Path
    workload: Workload
    autoscaler: Autoscaler

    @property
    def name(self) -> str:
        """Of its FlinkDeployment, its consumer group and its output topic."""
        return f"{self.workload.name}-{self.autoscaler.name}"

    @property
    def directory(self) -> Path:
        return self.root / self.name

    @property
    def probe_directory(self) -> Path:
        return self.directory / "probe"

    @property
    def batches_path(self) -> Path:
        return self.root / f"{self.workload.name}.batches"

    def list_log_paths(self) -> list[Path]:
        return list(self.root.glob(f"logs/{NAMESPACE}/{self.name}-*/container.log"))
