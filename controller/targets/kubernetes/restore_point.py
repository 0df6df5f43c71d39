"""Tracks a job's latest savepoint or checkpoint across the redeployments of one change."""

from controller.targets.kubernetes.flink_job import FlinkJob
from schemas.messages.base import Message


class RestorePoint(Message):
    path: str | None = None
    checkpoint_id: int = 0
    """A lower bound of the id of `path`. Ids continue across a restore, and else restart at 1."""
    deployment_id: str = ""
    """The deployment that completed or restored `path`; empty if that one has been stopped."""
    stopped_deployment_id: str = ""
    """A deployment whose checkpoints are older than `path`, or lack the job's state."""
    operator_path: str = ""
    """The last seen `upgradeSavepointPath`. It can be weeks old, so only a new value is used."""
    outdated_path: str = ""
    """A savepoint from before the change, which the status shows again if it loses a later one."""
    is_lost: bool = False
    """Whether a deployment has started without this state."""

    def belongs_to_job(self, job_id: str) -> bool:
        """Whether the job `job_id` has had this state, and so may have later checkpoints."""
        return self.deployment_id.startswith(f"{job_id}/")

    def is_restored_by(self, flink_job: FlinkJob) -> bool | None:
        """Return None if Flink's statistics do not show it yet."""
        if not self.path or flink_job.deployment_id == self.deployment_id:
            return True
        if not flink_job.has_current_statistics:
            return None
        if not flink_job.checkpoints:
            return True  # Flink serves no statistics for a job without periodic checkpoints.
        restored_checkpoint = flink_job.checkpoints.restored
        return restored_checkpoint is not None and restored_checkpoint.id >= self.checkpoint_id

    def with_observation(self, operator_path: str, flink_job: FlinkJob | None) -> RestorePoint:
        """Return the restore point after reading the operator's status and Flink's statistics."""
        if self.is_lost:
            return self
        restore_point = self._with_operator_path(operator_path)
        if not flink_job or flink_job.deployment_id == restore_point.stopped_deployment_id:
            return restore_point
        is_restored = restore_point.is_restored_by(flink_job)
        if is_restored is False:
            update = {"is_lost": True, "stopped_deployment_id": flink_job.deployment_id}
            return restore_point.model_copy(update=update | {"deployment_id": ""})
        if not (is_restored and (checkpoint := flink_job.latest_checkpoint)):
            return restore_point
        if restore_point.deployment_id not in ("", flink_job.deployment_id):
            update = {"stopped_deployment_id": restore_point.deployment_id}
            restore_point = restore_point.model_copy(update=update)
        return restore_point.model_copy(
            update={
                "path": checkpoint.external_path,
                "checkpoint_id": checkpoint.id,
                "deployment_id": flink_job.deployment_id,
            }
        )

    def _with_operator_path(self, operator_path: str) -> RestorePoint:
        if operator_path in ("", self.operator_path, self.outdated_path):
            return self
        return self.model_copy(
            update={
                "path": operator_path,
                "operator_path": operator_path,
                "deployment_id": "",
                "stopped_deployment_id": self.deployment_id or self.stopped_deployment_id,
            }
        )
