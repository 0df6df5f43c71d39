"""Applies, confirms and rolls back the changes of a namespace's jobs."""

import time
from contextlib import suppress

from controller.targets.base import RequestRejectedError, TargetError, UnschedulableError
from controller.targets.kubernetes import blockers
from controller.targets.kubernetes.client import KubernetesClient
from controller.targets.kubernetes.events import EventRecorder, ResourceEvent
from controller.targets.kubernetes.flink_clusters import FlinkClusters
from controller.targets.kubernetes.job_change import JobChange
from controller.targets.kubernetes.patches import (
    build_partial_rollback_patch,
    build_patch,
    build_rollback_patch,
)
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.scheduling import find_scheduling_failure
from controller.targets.kubernetes.snapshot_reader import SnapshotReader
from controller.targets.kubernetes.state_guard import RestoreMethod
from schemas.config.kubernetes import KubernetesConfig
from schemas.cost import ResourceSpec
from schemas.messages.allocation import JobAllocation, Resources
from schemas.messages.snapshot import Snapshot
from schemas.units import MIB


class ChangeManager:
    def __init__(
        self,
        config: KubernetesConfig,
        client: KubernetesClient,
        clusters: FlinkClusters,
        snapshot_reader: SnapshotReader,
        event_recorder: EventRecorder,
    ) -> None:
        self._config, self._client, self._clusters = config, client, clusters
        self._snapshot_reader, self._event_recorder = snapshot_reader, event_recorder

    async def apply_allocation(
        self, change: JobChange, allocation: JobAllocation, *, is_rollback: bool = False
    ) -> None:
        resource, tracker = change.resource, change.tracker
        tracker.rescaled_deployment_id = None
        if change.has_requested(allocation):
            return
        snapshot = await self._snapshot_reader.read_snapshot(resource, use_cache=False)
        assert snapshot.control
        if blocker := snapshot.control.blocker or (
            None
            if is_rollback
            else blockers.find_status_blocker(resource, is_job_running=change.is_running)
        ):
            raise RequestRejectedError(blocker.reason)
        _validate_allocation(resource, snapshot, allocation)
        patch = build_patch(
            resource,
            snapshot,
            allocation,
            change.last_change,
            time.time(),
            should_take_over=tracker.is_operator_autoscaler_enabled(resource),
        )
        if not patch:
            return
        is_redeployment = patch.is_resize or snapshot.control.rescale == "restart"
        if is_redeployment and not is_rollback:
            change.raise_if_state_is_unknown()
            await self._check_scheduling(resource, snapshot, allocation)
        await change.write_change(patch)

    async def roll_back_allocation(self, change: JobChange, allocation: JobAllocation) -> None:
        change.tracker.rescaled_deployment_id = None
        await change.record_restore_point()
        change.raise_if_superseded()
        resource, last_change = change.resource, change.last_change
        if change.has_requested(allocation) and not change.is_state_lost:
            return
        change.raise_if_operator_is_rolling_back()
        if last_change and change.has_requested(allocation):
            await change.write_change(last_change.build_empty_patch())
        elif not (last_change and last_change.is_rollback_target(allocation)):
            await self.apply_allocation(change, allocation, is_rollback=True)
        elif not last_change.find_overwritten_keys(resource.spec):
            # After the operator's own rollback, the job may be starting without its state.
            is_redeployment = last_change.is_deployed(resource) or resource.is_rolled_back
            patch = build_rollback_patch(resource, last_change, allocation, time.time())
            await change.write_change(patch, is_redeployment=is_redeployment)
        else:
            patch = build_partial_rollback_patch(resource, last_change, allocation)
            if patch.values or change.needs_restore:
                await change.write_change(patch)
        if change.resource is not resource:
            await self._record_rollback_event(change)

    async def advance_change(self, change: JobChange, allocation: JobAllocation) -> bool:
        change.raise_if_superseded()
        await change.record_restore_point()
        change.raise_if_state_lost()
        last_change = change.last_change
        if last_change and last_change.has_target(allocation):
            change.raise_if_failed(last_change)
        if await change.advance_upgrade() or not change.resource.is_deployed:
            return False
        is_requested = last_change and change.has_requested(allocation)
        if last_change and is_requested and not last_change.is_deployed(change.resource):
            return False
        if not await self._advance_job(change, allocation):
            return False
        await change.complete_change()
        return True

    async def release_abandoned_guard(self, change: JobChange) -> None:
        """Remove a guard that outlived its command, once the job has restored its state."""
        resource = change.resource
        if not change.guard or change.is_suspended_by_owner:
            return
        await change.record_restore_point()
        if change.is_state_lost or change.guard.is_overridden(resource.spec):
            # The loss has been reported. Without a command, nothing may discard the new state.
            is_finished = resource.is_deployed
        else:
            is_upgrading = await change.advance_upgrade() or not resource.is_deployed
            is_finished = not is_upgrading and change.is_running and change.is_state_verified
        if is_finished:
            await change.complete_change()

    async def _advance_job(self, change: JobChange, allocation: JobAllocation) -> bool:
        """Return True once Flink runs the job with `allocation` and with its state."""
        flink_job = change.flink_job
        if flink_job and flink_job.details.state == "CREATED":
            # A request that precedes the job's start saves a restart and Flink's cooldown.
            with suppress(TargetError):
                await self._request_parallelism(change, allocation)
            return False
        if flink_job and not (change.is_running and change.is_state_verified):
            return False
        # Without `flink_job`, this raises the cause if the operator reports a healthy job.
        snapshot = await self._snapshot_reader.read_snapshot(change.resource)
        if not (flink_job and snapshot.running_since):
            return False
        if snapshot.parallelism == allocation.parallelism:
            return _has_requested_resources(change.tracker.flink_resources, allocation)
        rescaler = self._clusters.get_rescaler(change.resource)
        try:
            await rescaler.advance_rescale(change.resource.job_id, allocation.parallelism)
        except RequestRejectedError:
            if not await self._request_parallelism(change, allocation):
                raise
        return False

    async def _request_parallelism(self, change: JobChange, allocation: JobAllocation) -> bool:
        """Flink 2 ignores the overrides when it starts a job. Return False if already requested."""
        assert change.flink_job
        resource, deployment_id = change.resource, change.flink_job.deployment_id
        if change.tracker.rescaled_deployment_id == deployment_id:
            return False
        try:
            rescaler = self._clusters.get_rescaler(resource)
            await rescaler.request_rescale(resource.job_id, allocation.parallelism)
        except RequestRejectedError as error:
            raise RequestRejectedError(
                "The Kubernetes operator deployed the spec, but Flink runs the job at a"
                f" different parallelism, as Flink 2 does after a restart (FLINK-38770). {error}"
            ) from None
        change.tracker.rescaled_deployment_id = deployment_id
        return True

    async def _check_scheduling(
        self, resource: FlinkResource, snapshot: Snapshot, allocation: JobAllocation
    ) -> None:
        if resource.is_session_job:
            return
        if failure := await find_scheduling_failure(
            self._client,
            resource,
            snapshot,
            allocation,
            should_check_nodes=self._config.check_nodes,
        ):
            raise UnschedulableError(f"the change was not started, because {failure}")

    async def _record_rollback_event(self, change: JobChange) -> None:
        message = "Rolling back to the previous allocation"
        if change.guard and change.guard.method is RestoreMethod.EXPLICIT:
            message += f", with the state in {change.guard.restore_point.path}"
        generation = str(change.resource.get_field("metadata", "generation"))
        event = ResourceEvent("RollbackStarted", message, f"{change.resource.uid}/{generation}")
        await self._event_recorder.record_event(change.resource, event)


def _validate_allocation(
    resource: FlinkResource, snapshot: Snapshot, allocation: JobAllocation
) -> None:
    if snapshot.parallelism.keys() != allocation.parallelism.keys():
        raise RequestRejectedError("The job's vertices have changed since the command was issued.")
    changes_cluster = allocation.options or allocation.resources not in (None, snapshot.resources)
    if resource.is_session_job and changes_cluster:
        raise RequestRejectedError(
            "A session cluster's CPU, memory, slots and options apply to all its jobs, and changing"
            " them restarts each job without a savepoint. Change them in its FlinkDeployment."
        )


def _has_requested_resources(flink_resources: Resources | None, allocation: JobAllocation) -> bool:
    """Compare slots and TaskManager memory. For CPU, Flink reports only the configured value."""
    if not (allocation.resources and flink_resources):
        return True
    current_spec, requested_resources = (
        ResourceSpec.from_resources(flink_resources),
        allocation.resources,
    )
    requested_memory = requested_resources.task_manager and requested_resources.task_manager.memory
    return requested_resources.slots_per_task_manager in (None, current_spec.slots) and (
        not requested_memory or abs(requested_memory - current_spec.task_manager_memory) < MIB
    )
