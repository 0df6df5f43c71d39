"""Spec patches that apply an allocation or roll it back.

Each patch also writes the last-change annotation, so any process can confirm or roll back a change.
"""

import hashlib
import json
from typing import Literal, NamedTuple

from pydantic import ConfigDict, Field

from controller.commands.allocations import get_current_allocation
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.spec import (
    FLINK_CONFIG_PREFIX,
    OVERRIDES_KEY,
    Spec,
    SpecValues,
    build_option_values,
    format_overrides,
)
from schemas.messages.allocation import JobAllocation
from schemas.messages.base import Message
from schemas.messages.snapshot import Snapshot
from schemas.units import DAY

LAST_CHANGE_ANNOTATION = "flink-autopilot/last-change"
REVERT_EXPIRY_SECONDS = DAY
AUTOSCALER_ENABLED_OPTIONS = (
    "job.autoscaler.enabled",
    "kubernetes.operator.job.autoscaler.enabled",
)
_AUTOSCALER_KEY_PREFIXES = (
    OVERRIDES_KEY,
    f"{FLINK_CONFIG_PREFIX}taskmanager.memory.",
    "taskManager.resource",
)


class LastChangeAnnotation(Message):
    """Allocations are stored as digests, because annotations are limited in size."""

    model_config = ConfigDict(validate_by_name=True)

    version: Literal[1]
    time: float
    target_digest: str = Field(alias="target")
    previous_digest: str = Field(alias="before")
    options: dict[str, str]
    previous_options: dict[str, str] = Field(alias="options_before")
    old_values: SpecValues = Field(alias="old")
    new_values: SpecValues = Field(alias="new")
    revert_count: int = Field(alias="reverts")
    """The number of consecutive changes that were reverted directly before this one."""
    previous_error: str = Field(alias="error")
    """The error that the operator reported before this change."""
    is_guarded: bool = False
    """False if release 0.1.0 wrote the annotation."""
    is_rollback: bool = False
    is_in_place_disabled: bool = False
    """Whether the last change of parallelism alone redeployed the job."""

    @property
    def is_unguarded_resize(self) -> bool:
        return not self.is_guarded and _is_resize(self.new_values)

    def build_empty_patch(self) -> SpecPatch:
        return SpecPatch({}, self)

    def with_outcome(self, *, has_redeployed: bool) -> LastChangeAnnotation:
        if _is_resize(self.new_values) or self.is_rollback:
            return self
        return self.model_copy(update={"is_in_place_disabled": has_redeployed})

    def has_target(self, allocation: JobAllocation) -> bool:
        is_same_digest = self.target_digest == _compute_digest(allocation)
        return is_same_digest and self.options == allocation.options

    def is_rollback_target(self, allocation: JobAllocation) -> bool:
        return self.previous_digest == _compute_digest(allocation)

    def find_overwritten_keys(self, spec: Spec) -> list[str]:
        """Return the keys that no longer have the values that this change wrote."""
        return list(spec.diff_values(self.new_values))

    def find_reverted_keys(self, spec: Spec) -> list[str]:
        """Return the overwritten keys that have their old values again, or were deleted."""
        changed_values = spec.diff_values(self.old_values)
        return [
            key
            for key in self.find_overwritten_keys(spec)
            if key not in changed_values or key not in spec.values
        ]

    def count_reverts(self, spec: Spec, now: float) -> int:
        is_recent = now - self.time < REVERT_EXPIRY_SECONDS
        return self.revert_count + 1 if is_recent and self.find_reverted_keys(spec) else 0

    def is_deployed(self, resource: FlinkResource) -> bool:
        # The operator's copy of a spec has defaults for absent keys, so deletions are not compared.
        set_values = {key: value for key, value in self.new_values.items() if value is not None}
        return not resource.deployed_spec.diff_values(set_values)


class SpecPatch(NamedTuple):
    values: SpecValues
    annotation: LastChangeAnnotation

    @property
    def is_resize(self) -> bool:
        return _is_resize(self.values)


def read_last_change(resource: FlinkResource) -> LastChangeAnnotation | None:
    return resource.parse_annotation(LAST_CHANGE_ANNOTATION, LastChangeAnnotation)


def build_patch(
    resource: FlinkResource,
    snapshot: Snapshot,
    allocation: JobAllocation,
    last_change: LastChangeAnnotation | None,
    now: float,
    *,
    should_take_over: bool,
) -> SpecPatch | None:
    """Return the patch that applies `allocation`, or None if the spec already has it."""
    takeover_values = _build_takeover_values(resource) if should_take_over else {}
    spec = resource.spec.with_values(takeover_values)
    values = build_option_values(allocation.options)
    if allocation.resources:
        current_resources = spec.parse_resources(snapshot.resources)
        values |= spec.build_resize_values(current_resources, allocation.resources)
    overrides = spec.overrides
    requested_parallelism = {
        vertex_id: overrides.get(vertex_id, parallelism)
        for vertex_id, parallelism in snapshot.parallelism.items()
    }
    if not spec.diff_values(values) and requested_parallelism == allocation.parallelism:
        return None
    # Every vertex is listed: a redeployment resets an unlisted one to the initial parallelism.
    values[OVERRIDES_KEY] = format_overrides(allocation.parallelism)
    new_values = spec.diff_values(values)
    current_allocation = get_current_allocation(snapshot, allocation)
    annotation = LastChangeAnnotation(
        version=1,
        time=now,
        target_digest=_compute_digest(allocation),
        previous_digest=_compute_digest(current_allocation),
        options=allocation.options,
        previous_options=current_allocation.options,
        old_values={key: spec.values.get(key) for key in new_values},
        new_values=new_values,
        revert_count=last_change.count_reverts(resource.spec, now) if last_change else 0,
        previous_error=resource.error_message,
        is_guarded=True,
        is_in_place_disabled=bool(last_change and last_change.is_in_place_disabled),
    )
    return SpecPatch(takeover_values | new_values, annotation)


def build_rollback_patch(
    resource: FlinkResource,
    last_change: LastChangeAnnotation,
    allocation: JobAllocation,
    now: float,
) -> SpecPatch:
    """Restore the old values and delete added options. Works while Flink is unreachable."""
    values = dict(last_change.old_values)
    if allocation.options != last_change.previous_options:
        values |= build_option_values(allocation.options)
    # If the change was never deployed, the exact old spec is restored, so that nothing restarts.
    if last_change.is_deployed(resource):
        values[OVERRIDES_KEY] = format_overrides(allocation.parallelism)
    new_values = resource.spec.diff_values(values)
    annotation = LastChangeAnnotation(
        version=1,
        time=now,
        target_digest=_compute_digest(allocation),
        previous_digest=last_change.target_digest,
        options=allocation.options,
        previous_options=last_change.options,
        old_values={key: resource.spec.values.get(key) for key in new_values},
        new_values=new_values,
        revert_count=last_change.revert_count,
        previous_error=resource.error_message,
        is_guarded=True,
        is_rollback=True,
        is_in_place_disabled=last_change.is_in_place_disabled,
    )
    return SpecPatch(new_values, annotation)


def build_partial_rollback_patch(
    resource: FlinkResource, last_change: LastChangeAnnotation, allocation: JobAllocation
) -> SpecPatch:
    """Roll back the keys that another client has not overwritten.

    A partly reverted change may fail to start, as with the old process memory and a larger heap.
    """
    overwritten_keys = last_change.find_overwritten_keys(resource.spec)
    values = {
        key: value for key, value in last_change.old_values.items() if key not in overwritten_keys
    }
    if OVERRIDES_KEY in values:
        values[OVERRIDES_KEY] = format_overrides(allocation.parallelism)
    return SpecPatch(resource.spec.diff_values(values), last_change)


def _is_resize(values: SpecValues) -> bool:
    """Whether `values` has a key that always redeploys the job."""
    autoscaler_keys = {FLINK_CONFIG_PREFIX + option for option in AUTOSCALER_ENABLED_OPTIONS}
    return bool(values.keys() - {OVERRIDES_KEY, *autoscaler_keys})


def _build_takeover_values(resource: FlinkResource) -> SpecValues:
    """Disable the operator's autoscaler and copy its changes into the spec.

    It stores them outside the spec, and discards them when it is disabled.
    """
    spec_values, deployed_values = resource.spec.values, resource.deployed_spec.values
    values = {
        key: deployed_values.get(key)
        for key in {*spec_values, *deployed_values}
        if key.startswith(_AUTOSCALER_KEY_PREFIXES)
    }
    enabled_key, legacy_key = (FLINK_CONFIG_PREFIX + key for key in AUTOSCALER_ENABLED_OPTIONS)
    values[enabled_key] = "false"
    if legacy_key in spec_values:
        values[legacy_key] = "false"
    return resource.spec.diff_values(values)


def _compute_digest(allocation: JobAllocation) -> str:
    text = json.dumps(allocation.model_dump(mode="json", exclude={"options"}), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
