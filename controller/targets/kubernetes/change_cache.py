"""The annotations of a job's change, kept for when the resource does not have them.

A client that replaces the whole resource deletes them, and they are not written during an upgrade.
"""

import time

from controller.targets.kubernetes.patches import (
    LAST_CHANGE_ANNOTATION,
    LastChangeAnnotation,
    read_last_change,
)
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.state_guard import STATE_GUARD_ANNOTATION, StateGuard
from schemas.messages.base import Message

# A guard that no step has used for this long has outlived its command, and its path is outdated.
_GUARD_TTL_SECONDS = 60


class ChangeRecord(Message):
    updated_at: float = 0
    resource_uid: str = ""
    last_change: LastChangeAnnotation | None = None
    guard: StateGuard | None = None
    """The guard as it was last written to the resource."""
    unwritten_guard: StateGuard | None = None
    """`guard` with a later restore point."""


class ChangeCache:
    def __init__(self) -> None:
        self.record = ChangeRecord()
        self._guard_expiry_time = 0.0

    def load_record(self, record: ChangeRecord) -> None:
        """Adopt the `record` of the pending command, unless this process has a later one."""
        if record.updated_at >= self.record.updated_at:
            self.record = record
        self._renew_guard()

    def refresh_last_change(self, resource: FlinkResource) -> LastChangeAnnotation | None:
        """An empty annotation clears the last change, but a missing one does not."""
        if resource.uid != self.record.resource_uid:
            self.record = ChangeRecord(resource_uid=resource.uid)
        # Replacing a blue/green child is a release, not a revert.
        if resource.parent or resource.get_annotation(LAST_CHANGE_ANNOTATION) is not None:
            self.record = self.record.model_copy(update={"last_change": read_last_change(resource)})
        return self.record.last_change

    def refresh_guard(self, resource: FlinkResource) -> StateGuard | None:
        guard = resource.parse_annotation(STATE_GUARD_ANNOTATION, StateGuard)
        is_replaced = resource.get_annotation(LAST_CHANGE_ANNOTATION) is None
        if not guard and is_replaced and time.monotonic() < self._guard_expiry_time:
            guard = self.record.guard
        if guard != self.record.guard:
            self._update_record(guard=guard, unwritten_guard=None)
        self._renew_guard()
        return guard

    def record_write(
        self, last_change: LastChangeAnnotation | None, guard: StateGuard | None
    ) -> None:
        self._update_record(last_change=last_change, guard=guard, unwritten_guard=None)
        self._renew_guard()

    def record_unwritten_guard(self, guard: StateGuard) -> None:
        if guard != self.record.unwritten_guard:
            self._update_record(unwritten_guard=guard)

    def _update_record(self, **fields: object) -> None:
        self.record = self.record.model_copy(update={"updated_at": time.time(), **fields})

    def _renew_guard(self) -> None:
        self._guard_expiry_time = time.monotonic() + _GUARD_TTL_SECONDS
