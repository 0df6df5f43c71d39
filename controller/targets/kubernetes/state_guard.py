"""Temporary spec values that keep the Kubernetes operator from dropping a job's state.

The operator upgrades a job that is not running from HA metadata, also in its own rollback. That
metadata has no checkpoint until the job has started once, so the job then starts empty. The guard
is written in the same patch as a change, so it holds while no Autopilot process is alive.
"""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Literal

from controller.targets.kubernetes.flink_job import FlinkJob
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.restore_point import RestorePoint
from controller.targets.kubernetes.spec import FLINK_CONFIG_PREFIX, Spec, SpecValues
from schemas.messages.base import Message

STATE_GUARD_ANNOTATION = "flink-autopilot/state-guard"
_OPERATOR_PREFIX = f"{FLINK_CONFIG_PREFIX}kubernetes.operator."
_ROLLBACK_KEY = f"{_OPERATOR_PREFIX}deployment.rollback.enabled"
_FALLBACK_KEY = f"{_OPERATOR_PREFIX}job.upgrade.last-state-fallback.enabled"
_CANCEL_KEY = f"{_OPERATOR_PREFIX}job.upgrade.last-state.job-cancel.enabled"
_UPGRADE_MODE_KEY = "job.upgradeMode"
_SAVEPOINT_PATH_KEY = "job.initialSavepointPath"
_NONCE_KEY = "job.savepointRedeployNonce"
_JOB_STATE_KEY = "job.state"
_CHECKPOINT_DIRECTORY_OPTIONS = ("execution.checkpointing.dir", "state.checkpoints.dir")
_SAVEPOINT_DIRECTORY_OPTIONS = ("execution.checkpointing.savepoint-dir", "state.savepoints.dir")
_SAVEPOINT_DIRECTORY_KEY = f"{FLINK_CONFIG_PREFIX}state.savepoints.dir"


class RestoreMethod(StrEnum):
    UPGRADE = auto()
    """The operator stops the running job with its state. In savepoint mode it waits for that."""
    LAST_STATE = auto()
    """The operator restores the latest checkpoint, which it can find."""
    CANCEL = auto()
    """The operator cancels the job, so no later checkpoint deletes the latest. EXPLICIT follows."""
    EXPLICIT = auto()
    """The operator redeploys from the recorded path."""


class StateGuard(Message):
    version: Literal[1] = 1
    planned_at: float = 0
    """The time at which `method` and `values` were chosen."""
    method: RestoreMethod = RestoreMethod.UPGRADE
    restore_point: RestorePoint
    values: SpecValues = {}  # noqa: RUF012
    original_values: SpecValues = {}  # noqa: RUF012
    """The spec's own value for each key of `values`."""
    owner_nonce: int | None = None
    """The spec's own `savepointRedeployNonce`."""

    @property
    def is_suspending(self) -> bool:
        """True before an explicit restore: with method CANCEL, or see `_build_explicit_values`."""
        return _JOB_STATE_KEY in self.values

    @property
    def has_changed_upgrade_mode(self) -> bool:
        return _UPGRADE_MODE_KEY in self.values

    def has_same_spec_values(self, other_guard: StateGuard) -> bool:
        """Whether the guards differ at most in what has been observed since they were planned."""
        return (self.planned_at, self.values) == (other_guard.planned_at, other_guard.values)

    def has_pending_restore(self, resource: FlinkResource) -> bool:
        """Whether the operator has yet to deploy this guard's explicit restore."""
        deployed_nonce = resource.deployed_spec.values.get(_NONCE_KEY)
        has_new_nonce = resource.spec.values.get(_NONCE_KEY) not in (None, deployed_nonce)
        return self.is_suspending or (self.method is RestoreMethod.EXPLICIT and has_new_nonce)

    def requires_restore(self, resource: FlinkResource) -> bool:
        is_forgotten = resource.needs_manual_restore and self.restore_point.path is not None
        return self.restore_point.is_lost or is_forgotten or self.has_pending_restore(resource)

    def is_overridden(self, spec: Spec) -> bool:
        """Whether another client has since chosen which state the job starts from."""
        known_nonces = (None, self.owner_nonce, self.values.get(_NONCE_KEY))
        return spec.is_stateless or spec.values.get(_NONCE_KEY) not in known_nonces

    def build_release_values(self, resource: FlinkResource) -> SpecValues:
        """Return the original values, except for keys that another client has changed."""
        changed_keys = set(resource.spec.diff_values(self.values))
        if _SAVEPOINT_DIRECTORY_KEY in resource.deployed_spec.values:
            changed_keys.add(_SAVEPOINT_DIRECTORY_KEY)  # Removing it would restart the job.
        return {
            key: value for key, value in self.original_values.items() if key not in changed_keys
        }

    def with_method(
        self,
        method: RestoreMethod,
        resource: FlinkResource,
        now: float,
        savepoint_options: Mapping[str, str] | None = None,
        *,
        is_in_place: bool = False,
    ) -> StateGuard:
        """`savepoint_options`, the JobManager's options, make a last-state job take a savepoint."""
        spec = resource.spec.with_values(self.build_release_values(resource))
        values: SpecValues = {_ROLLBACK_KEY: "false", _FALLBACK_KEY: "false"}
        restore_point, owner_nonce = self.restore_point, spec.values.get(_NONCE_KEY)
        if method is RestoreMethod.EXPLICIT:
            values |= _build_explicit_values(restore_point, owner_nonce, now)
            restore_point = restore_point.model_copy(update={"is_lost": False})
        elif method is RestoreMethod.LAST_STATE:
            # Cancelling a job that waits for slots leaves the operator without its checkpoint.
            values |= {_UPGRADE_MODE_KEY: "last-state", _CANCEL_KEY: "false"}
        elif method is RestoreMethod.CANCEL:
            values |= {_UPGRADE_MODE_KEY: "last-state", _JOB_STATE_KEY: "suspended"}
        elif savepoint_options is not None:
            savepoint_values = _build_savepoint_mode_values(spec, savepoint_options)
            # The operator may fall back to an upgrade. A new directory would force one.
            if not (is_in_place and _SAVEPOINT_DIRECTORY_KEY in savepoint_values):
                values |= savepoint_values
        values = spec.diff_values(values)
        return StateGuard(
            planned_at=now,
            method=method,
            restore_point=restore_point,
            values=values,
            original_values={key: spec.values.get(key) for key in values},
            owner_nonce=owner_nonce,
        )

    def with_resumed_job(self) -> StateGuard:
        """Return the guard for the second step of an explicit restore."""
        keys = self.values.keys() - {_JOB_STATE_KEY, _NONCE_KEY}
        return self.model_copy(
            update={
                "values": {key: self.values[key] for key in keys},
                "original_values": {key: self.original_values[key] for key in keys},
            }
        )

    def with_observation(self, resource: FlinkResource, flink_job: FlinkJob | None) -> StateGuard:
        operator_path = resource.upgrade_savepoint_path
        restore_point = self.restore_point
        # The operator echoes `initialSavepointPath`, which may be outdated.
        is_echo = operator_path in (
            self.values.get(_SAVEPOINT_PATH_KEY),
            self.original_values.get(_SAVEPOINT_PATH_KEY),
        )
        # It reads a cancelled job's checkpoint at once, when Flink may still cache an earlier one.
        has_flink_checkpoint = flink_job is not None and flink_job.latest_checkpoint is not None
        if is_echo or (self.method is RestoreMethod.CANCEL and has_flink_checkpoint):
            restore_point = restore_point.model_copy(update={"operator_path": operator_path})
        restore_point = restore_point.with_observation(operator_path, flink_job)
        return self.model_copy(update={"restore_point": restore_point})

    def select_method(
        self,
        resource: FlinkResource,
        flink_job: FlinkJob | None,
        *,
        has_high_availability: bool,
        can_take_savepoint: bool = True,
    ) -> RestoreMethod:
        """Return how the next redeployment gets the job's latest state."""
        restore_point = self.restore_point
        flink_state = flink_job.details.state if flink_job else None
        if self.method is RestoreMethod.CANCEL and not _has_stopped(resource, flink_job):
            return RestoreMethod.CANCEL
        if self.requires_restore(resource):
            return RestoreMethod.EXPLICIT
        if flink_job and flink_job.details.is_running:
            return RestoreMethod.UPGRADE if can_take_savepoint else RestoreMethod.LAST_STATE
        # An explicit restore marks the spec as stable before the job has started.
        has_started = restore_point.belongs_to_job(resource.job_id) or (
            resource.has_stable_spec and self.method is not RestoreMethod.EXPLICIT
        )
        if resource.is_failed or flink_state == "FAILED" or not has_started:
            return RestoreMethod.EXPLICIT if restore_point.path else RestoreMethod.UPGRADE
        if flink_state in ("FINISHED", "CANCELLING", "CANCELED"):
            return RestoreMethod.UPGRADE  # The operator is about to record a later path.
        if has_high_availability:
            return RestoreMethod.LAST_STATE
        if flink_job and flink_job.latest_checkpoint and restore_point.path:
            return RestoreMethod.CANCEL
        return RestoreMethod.UPGRADE


def _has_stopped(resource: FlinkResource, flink_job: FlinkJob | None) -> bool:
    """Whether the job can complete no further checkpoint, and its latest one has been reported."""
    if flink_job and not flink_job.has_final_statistics:
        return False
    is_suspended = resource.deployed_spec.get_lowercase("job.state") == "suspended"
    return is_suspended or resource.needs_manual_restore


def _build_explicit_values(
    restore_point: RestorePoint, owner_nonce: int | None, now: float
) -> SpecValues:
    """Any new nonce redeploys from the path, and removing the nonce changes nothing.

    If the spec has its own nonce, writing that back later would redeploy from an outdated path.
    So the job is first suspended under a new nonce, and then resumed under its own.
    """
    values = {_SAVEPOINT_PATH_KEY: restore_point.path, _NONCE_KEY: round(now * 1000)}
    return values if owner_nonce is None else values | {_JOB_STATE_KEY: "suspended"}


def _build_savepoint_mode_values(spec: Spec, job_manager_options: Mapping[str, str]) -> SpecValues:
    """If a job fails for lack of slots, Flink deletes the only reference to its last checkpoint."""

    def get_directory(options: tuple[str, ...]) -> str | None:
        directories = (
            spec.values.get(FLINK_CONFIG_PREFIX + option) or job_manager_options.get(option)
            for option in options
        )
        return next(filter(None, directories), None)

    values: SpecValues = {_UPGRADE_MODE_KEY: "savepoint"}
    is_savepoint_mode = not spec.diff_values(values)
    if is_savepoint_mode or get_directory(_SAVEPOINT_DIRECTORY_OPTIONS):
        return values
    if checkpoint_directory := get_directory(_CHECKPOINT_DIRECTORY_OPTIONS):
        return values | {_SAVEPOINT_DIRECTORY_KEY: f"{checkpoint_directory.rstrip('/')}/savepoints"}
    return {}
