"""The state and the checkpoints of one deployment of a job, from Flink's REST API."""

from typing import NamedTuple

from controller.targets.base import TargetError
from controller.targets.flink.client import FlinkClient, NotFoundError
from controller.targets.flink.responses import (
    Checkpoint,
    Checkpoints,
    Job,
    LatestCheckpoints,
    RestoredCheckpoint,
)

# Flink caches checkpoint statistics for 3 s by default, so they can predate the job's start.
_STATISTICS_DELAY_MS = 10_000


class FlinkJob(NamedTuple):
    details: Job
    checkpoints: LatestCheckpoints | None
    """None if Flink serves no statistics, as while the job waits for slots."""

    @property
    def deployment_id(self) -> str:
        """A last-state upgrade keeps the job id, but not the start time."""
        return f"{self.details.jid}/{self.details.start_time}"

    @property
    def latest_checkpoint(self) -> Checkpoint | RestoredCheckpoint | None:
        """The checkpoint or savepoint from which Flink would recover the job."""
        if not self.checkpoints:
            return None
        return self.checkpoints.completed or self.checkpoints.restored

    @property
    def has_current_statistics(self) -> bool:
        """Whether `checkpoints` is recent enough to show what the job restored."""
        if self.latest_checkpoint:
            return True
        uptime_ms = self.details.now - self.details.timestamps.get("RUNNING", 0)
        return self.details.is_running and uptime_ms > _STATISTICS_DELAY_MS

    @property
    def has_final_statistics(self) -> bool:
        """Whether the job has ended, and `checkpoints` was read from Flink since then."""
        details = self.details
        if details.state not in ("CANCELED", "FAILED", "FINISHED"):
            return False
        return details.now - details.timestamps.get(details.state, 0) > _STATISTICS_DELAY_MS


async def read_flink_job(client: FlinkClient, job_id: str) -> FlinkJob | None:
    """Return None if Flink is unreachable or does not know `job_id`."""
    try:
        details = await client.get(f"/jobs/{job_id}", Job)
    except TargetError:
        return None
    try:
        statistics = await client.get(f"/jobs/{job_id}/checkpoints", Checkpoints)
    except TargetError as error:
        # A running job without statistics has no periodic checkpoints, and cannot be verified.
        is_transient = details.is_running and not isinstance(error, NotFoundError)
        return None if is_transient else FlinkJob(details, None)
    return FlinkJob(details, statistics.latest)
