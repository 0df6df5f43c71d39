"""The interface between the control loop and the systems that run jobs."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from controller.targets.positions import JobPositions
from schemas.errors import AutopilotError
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot


class TargetError(AutopilotError):
    """A request to the cluster failed; a retry may succeed."""


class RequestRejectedError(TargetError):
    """The cluster rejected the request. The job is unchanged, and a retry would fail too."""


class RequestSupersededError(RequestRejectedError):
    """Another client's request replaced this one, and must not be rolled back."""


class UnschedulableError(RequestRejectedError):
    """The allocation's pods could not be scheduled, so it was not requested."""


class StateNotRestoredError(TargetError):
    """The job was redeployed without its state. A rollback restores it from `restore_path`."""

    def __init__(self, restore_path: str) -> None:
        super().__init__(f"the job was redeployed without its state, which is in {restore_path}")
        self.restore_path = restore_path


class AllocationDrift(NamedTuple):
    """A job that a restart or a release has reset from `allocation`."""

    snapshot: Snapshot
    allocation: JobAllocation
    reason: str


class Target(Protocol):
    """One Flink cluster or Kubernetes namespace. Each `job` parameter is a fully qualified name."""

    name: str

    async def read_snapshots(self, *, metrics: bool = True) -> list[Snapshot]:
        """Return a snapshot of each active job; without counters or lag unless `metrics`."""

    async def read_snapshot(self, job: str, *, metrics: bool = True) -> Snapshot | None:
        """Return None if no active job has that name."""

    async def read_positions(self, snapshot: Snapshot) -> JobPositions:
        """Return the Kafka source positions of a job that `read_snapshots` returned."""

    async def get_annotations(self) -> dict[str, dict[str, Any]]:
        """Return the partial policy in each job's annotations, as of the last `read_snapshots`."""

    async def apply_allocation(self, job: str, allocation: JobAllocation) -> None:
        """Request `allocation`. Idempotent."""

    async def roll_back_allocation(self, job: str, allocation: JobAllocation) -> None:
        """Request the `allocation` that preceded the last change, even if the job is down."""

    async def advance_change(self, job: str, allocation: JobAllocation) -> bool:
        """Take any step that the applied change needs; return True once all tasks run with it.

        Called about once per second. Raises `RequestRejectedError` once the change can no longer
        succeed, `RequestSupersededError` if another allocation has been requested, and
        `StateNotRestoredError` if the job runs without its state.
        """

    async def aclose(self) -> None: ...


@runtime_checkable
class ResumableTarget(Target, Protocol):
    """A target that knows more about a change than the cluster could tell the next actuator."""

    def dump_change_state(self, job: str) -> str | None:
        """Return the text to store with the job's pending command."""

    def load_change_state(self, job: str, change_state: str) -> None: ...
