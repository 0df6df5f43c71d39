"""Whether a job is running, and since when."""

from msgspec import Struct

from controller.policy.parameters.observation import WARMUP_SECONDS


class RunState(Struct, frozen=True):
    status: str = "UNKNOWN"
    running_since: float | None = None
    """When the last task began to run; None unless all tasks are running."""
    last_running_at: float | None = None
    reports_start_time: bool = False
    """Its snapshots have a `running_since`, so one without it means that tasks are starting."""

    def is_warm(self, time: float) -> bool:
        return self.running_since is not None and time - self.running_since >= WARMUP_SECONDS

    def has_restarted_since(self, previous_run: RunState) -> bool:
        return (
            self.running_since != previous_run.running_since
            and previous_run.last_running_at is not None
        )
