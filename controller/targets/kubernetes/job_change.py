"""One step of a change, based on one reading of the job's resource and of Flink."""

import time
from contextlib import suppress

import structlog

from controller.targets.base import (
    RequestRejectedError,
    RequestSupersededError,
    StateNotRestoredError,
    TargetError,
)
from controller.targets.kubernetes import blockers
from controller.targets.kubernetes.blue_green import ALLOCATION_ANNOTATION, build_saved_allocation
from controller.targets.kubernetes.client import KubernetesClient
from controller.targets.kubernetes.flink_job import FlinkJob
from controller.targets.kubernetes.job_tracker import JobTracker
from controller.targets.kubernetes.patches import (
    LAST_CHANGE_ANNOTATION,
    LastChangeAnnotation,
    SpecPatch,
)
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.restore_point import RestorePoint
from controller.targets.kubernetes.spec import SpecValues
from controller.targets.kubernetes.state_guard import (
    STATE_GUARD_ANNOTATION,
    RestoreMethod,
    StateGuard,
)
from schemas.errors import InputError
from schemas.messages.allocation import JobAllocation

# The operator reacts to a new spec within a second, unless it waits for the job to run.
_UPGRADE_START_TIMEOUT_SECONDS = 15

log = structlog.get_logger()


class JobChange:
    """Every write has the resource's version as a precondition, and may raise `ConflictError`."""

    def __init__(
        self,
        client: KubernetesClient,
        tracker: JobTracker,
        resource: FlinkResource,
        flink_job: FlinkJob | None,
    ) -> None:
        self._client = client
        self.tracker, self.resource, self.flink_job = tracker, resource, flink_job
        try:
            self.last_change = tracker.change_cache.refresh_last_change(resource)
            self._stored_guard = tracker.change_cache.refresh_guard(resource)
        except InputError as error:
            blocker = blockers.build_invalid_resource_blocker(error)
            raise RequestRejectedError(blocker.reason) from None
        guard = tracker.change_cache.record.unwritten_guard or self._stored_guard
        self.guard = guard and guard.with_observation(resource, flink_job)

    @property
    def is_running(self) -> bool:
        return bool(self.flink_job and self.flink_job.details.is_running)

    @property
    def is_state_lost(self) -> bool:
        guard = self.guard
        return bool(
            guard and guard.restore_point.is_lost and not guard.is_overridden(self.resource.spec)
        )

    @property
    def is_state_verified(self) -> bool:
        if not (self.guard and self.flink_job):
            return True
        return self.guard.restore_point.is_restored_by(self.flink_job) is True

    @property
    def is_suspended_by_owner(self) -> bool:
        return self.resource.is_suspended and not (self.guard and self.guard.is_suspending)

    @property
    def needs_restore(self) -> bool:
        """Whether the job is down, and no earlier patch is already restoring it."""
        is_restoring = self.guard is not None and self.guard.method is not RestoreMethod.UPGRADE
        has_failed = self.resource.is_status_current and self.resource.is_failed
        if is_restoring and not (self.is_state_lost or has_failed):
            return False
        return self.select_restore_method() is not RestoreMethod.UPGRADE

    def has_requested(self, allocation: JobAllocation) -> bool:
        """Whether the last change was to `allocation`, and the spec still has its values."""
        last_change = self.last_change
        if not (last_change and last_change.has_target(allocation)):
            return False
        return not last_change.find_overwritten_keys(self.resource.spec)

    def select_restore_method(self, *, can_take_savepoint: bool = True) -> RestoreMethod:
        if self.is_suspended_by_owner:
            return RestoreMethod.UPGRADE
        return self._get_or_create_guard().select_method(
            self.resource,
            self.flink_job,
            has_high_availability=self.tracker.has_high_availability(self.resource),
            can_take_savepoint=can_take_savepoint,
        )

    async def write_change(self, patch: SpecPatch, *, is_redeployment: bool = True) -> None:
        """Write `patch` and a guard. If not `is_redeployment`, the job is unchanged."""
        if self.resource.spec.is_stateless:
            return await self._write_patch(patch.values, None, patch.annotation)
        guard, method = self._get_or_create_guard(), self.select_restore_method()
        is_in_place = (
            not patch.is_resize
            and self.tracker.can_rescale_in_place(self.resource)
            and self.flink_job is not None
            and self.flink_job.details.state in ("CREATED", "RUNNING", "RESTARTING")
            and guard.restore_point.belongs_to_job(self.resource.job_id)
        )
        if (is_in_place or not is_redeployment) and not guard.requires_restore(self.resource):
            method = RestoreMethod.UPGRADE
        guard = guard.with_method(
            method,
            self.resource,
            time.time(),
            self.tracker.job_manager_options if is_redeployment else None,
            is_in_place=is_in_place and not patch.annotation.is_in_place_disabled,
        )
        return await self._write_patch(patch.values, guard, patch.annotation)

    async def record_restore_point(self) -> None:
        """Save the latest state's path. Raises `StateNotRestoredError` on detecting its loss."""
        was_lost = self._stored_guard and self._stored_guard.restore_point.is_lost
        if self.guard and self._stored_guard and self.guard != self._stored_guard:
            if self.resource.is_upgrading and not self.is_state_lost:
                # Operator 1.16 repeats each status write, and reverts to its previous status,
                # without the savepoint, if the resource changes between the repetitions.
                self.tracker.change_cache.record_unwritten_guard(self.guard)
            else:
                await self._write_patch({}, self.guard)
        if not was_lost:
            self.raise_if_state_lost()

    def raise_if_state_lost(self) -> None:
        if self.guard and self.is_state_lost:
            raise StateNotRestoredError(self.guard.restore_point.path or "")

    async def advance_upgrade(self) -> bool:
        """Unblock an upgrade that the operator cannot finish; return True if the spec changed."""
        resource, guard, now = self.resource, self.guard, time.time()
        if guard and guard.method is RestoreMethod.CANCEL:
            if (method := self.select_restore_method()) is RestoreMethod.EXPLICIT:
                await self._write_patch({}, guard.with_method(method, resource, now))
            return True
        if guard and guard.is_suspending:
            if resource.is_status_current:
                await self._write_patch({}, guard.with_resumed_job())
            return True
        if not guard or resource.is_status_current or guard.has_pending_restore(resource):
            return False
        if resource.needs_manual_restore and guard.restore_point.path:
            await self._write_patch({}, guard.with_method(RestoreMethod.EXPLICIT, resource, now))
            return True
        if guard.method is RestoreMethod.LAST_STATE:
            return False  # The operator needs no running job for it.
        has_savepoint_failed = self._has_savepoint_failed()
        is_waiting = (
            now - guard.planned_at > _UPGRADE_START_TIMEOUT_SECONDS and not resource.is_running
        )
        if not (has_savepoint_failed or is_waiting):
            return False
        method = self.select_restore_method(can_take_savepoint=not has_savepoint_failed)
        if method is RestoreMethod.UPGRADE:
            return False
        await self._write_patch({}, guard.with_method(method, resource, now))
        return True

    async def complete_change(self) -> None:
        """Remove the guard. That also makes the operator update its status without delay."""
        if self.resource.parent:
            await self._save_allocation_on_parent()
        if self.guard:
            last_change = self.last_change and self.last_change.with_outcome(
                has_redeployed=bool(self.guard.restore_point.stopped_deployment_id)
                and self.tracker.can_rescale_in_place(self.resource)
            )
            await self._write_patch({}, None, last_change)

    def raise_if_superseded(self) -> None:
        if self.resource.is_releasing:
            raise RequestSupersededError("A blue/green release has replaced the job's deployment")
        if self.guard and self.guard.is_overridden(self.resource.spec):
            raise RequestSupersededError(
                "Another client has chosen the state that the job restores"
            )

    def raise_if_failed(self, last_change: LastChangeAnnotation) -> None:
        resource = self.resource
        if keys := last_change.find_overwritten_keys(resource.spec):
            is_reverted = last_change.find_reverted_keys(resource.spec)
            error_type = RequestRejectedError if is_reverted else RequestSupersededError
            managers = resource.format_field_managers(keys)
            raise error_type(f"{managers} has overwritten Autopilot's value of {', '.join(keys)}")
        if self.is_suspended_by_owner:
            raise RequestRejectedError("The job was suspended during the change.")
        if resource.is_rolled_back:
            raise RequestRejectedError(
                "The job did not become stable, and the Kubernetes operator rolled back the spec."
            )
        # Other errors can be transient, since the operator retries.
        is_spec_invalid = (
            "ValidationException" in (resource.get_field("status", "error") or "")
            and resource.error_message != last_change.previous_error
        )
        has_failed = resource.is_failed or resource.job_manager_status == "ERROR"
        if is_spec_invalid or (resource.is_status_current and has_failed):
            raise RequestRejectedError(blockers.format_operator_error(resource))

    def raise_if_operator_is_rolling_back(self) -> None:
        """A patch would delete the JobManager that the operator's rollback has just created."""
        is_starting = (
            self.resource.is_rolled_back
            and not self.is_running
            and self.select_restore_method() is not RestoreMethod.EXPLICIT
        )
        if is_starting or self.resource.reconciliation_state == "ROLLING_BACK":
            raise TargetError("The Kubernetes operator's own rollback is still in progress.")

    def raise_if_state_is_unknown(self) -> None:
        has_path = self._get_or_create_guard().restore_point.path
        if not (has_path or self.is_running or self.resource.spec.is_stateless):
            raise TargetError("The job is not running, and Flink reports no checkpoint of it.")

    def _has_savepoint_failed(self) -> bool:
        """A forward change of a job in savepoint mode never uses a checkpoint instead."""
        last_change, error_message = self.last_change, self.resource.error_message
        if not (self.guard and last_change and error_message != last_change.previous_error):
            return False
        is_savepoint_optional = last_change.is_rollback or self.guard.has_changed_upgrade_mode
        return is_savepoint_optional and "savepoint" in error_message.lower()

    def _get_or_create_guard(self) -> StateGuard:
        resource, last_change = self.resource, self.last_change
        if self.guard and not self.guard.is_overridden(resource.spec):
            return self.guard
        # Release 0.1.0 wrote no guard, so only the operator knows the savepoint of its resize.
        is_operator_path_current = (
            last_change is not None
            and last_change.is_unguarded_resize
            and last_change.is_deployed(resource)
            and not resource.has_stable_spec
            and resource.deployed_spec.get_lowercase("job.upgradeMode") == "savepoint"
        )
        restore_point = RestorePoint()
        if not is_operator_path_current:
            restore_point = RestorePoint(
                operator_path=resource.upgrade_savepoint_path,
                outdated_path=resource.legacy_savepoint_path,
            )
        guard = self.guard or StateGuard(restore_point=restore_point)
        guard = guard.model_copy(update={"restore_point": restore_point})
        return guard.with_observation(resource, self.flink_job)

    async def _write_patch(
        self,
        values: SpecValues,
        guard: StateGuard | None,
        last_change: LastChangeAnnotation | None = None,
    ) -> None:
        """Replace the resource's guard with `guard`, in one patch with `values`."""
        resource, previous_guard = self.resource, self._stored_guard
        annotations = {STATE_GUARD_ANNOTATION: guard.model_dump_json() if guard else None}
        if last_change:
            annotations[LAST_CHANGE_ANNOTATION] = last_change.model_dump_json()
        if not (guard and previous_guard and guard.has_same_spec_values(previous_guard)):
            release_values = previous_guard.build_release_values(resource) if previous_guard else {}
            values = release_values | (guard.values if guard else {}) | values
        merge_patch = resource.build_merge_patch(resource.spec.diff_values(values), annotations)
        body = await self._client.patch_object(resource.plural, resource.name, merge_patch)
        self.resource = resource.with_body(body)
        self.guard = self._stored_guard = guard
        self.last_change = last_change or self.last_change
        self.tracker.change_cache.record_write(self.last_change, guard)

    async def _save_allocation_on_parent(self) -> None:
        parent = self.resource.owner
        option_keys = self.last_change.options if self.last_change else {}
        with suppress(InputError):  # The job's snapshot reports it.
            text = build_saved_allocation(self.resource, option_keys).model_dump_json()
            merge_patch = {"metadata": {"annotations": {ALLOCATION_ANNOTATION: text}}}
            try:
                await self._client.patch_object(parent.plural, parent.name, merge_patch)
            except RequestRejectedError as error:
                log.warning(f"The next release will reset the allocation of {parent.name}. {error}")
