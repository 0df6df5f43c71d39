"""Kubernetes Events on a job's resource, which `kubectl describe` lists."""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from controller.targets.base import TargetError
from controller.targets.kubernetes.client import (
    EVENTS,
    FIELD_MANAGER,
    ConflictError,
    KubernetesClient,
)
from controller.targets.kubernetes.resource import FlinkResource
from schemas.messages.event import Event
from schemas.reason_codes import ReasonCode

_MAX_MESSAGE_CHARACTERS = 1024
_MAX_NAME_PREFIX_CHARACTERS = 200
_REASON_BY_KIND = {
    "issued": "ChangeIssued",
    "applied": "ChangeApplied",
    "failed": "ChangeFailed",
    "dropped": "ChangeDropped",
}
_NORMAL_REASONS = ("ChangeIssued", "ChangeApplied")

log = structlog.get_logger()


class ResourceEvent(NamedTuple):
    reason: str
    message: str
    deduplication_key: str
    """Of all events with one `reason` and key, Kubernetes stores only the first."""


def convert_history_event(event: Event) -> ResourceEvent | None:
    """Return None unless `event` is part of a change."""
    reason = _REASON_BY_KIND.get(event.kind)
    if event.kind == "noted" and event.code == ReasonCode.NOT_RESTORED:
        reason = "StateNotRestored"
    if not reason:
        return None
    return ResourceEvent(reason, f"{event.code}: {event.reason}", event.time.isoformat())


class EventRecorder:
    def __init__(self, client: KubernetesClient) -> None:
        self._client = client
        self._last_warning = ""

    async def record_event(self, resource: FlinkResource, event: ResourceEvent) -> None:
        """Best effort: a failure is logged once, and never raised."""
        owner = resource.owner
        identity = f"{owner.uid} {event.reason} {event.deduplication_key}"
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        timestamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "metadata": {"name": f"{owner.name[:_MAX_NAME_PREFIX_CHARACTERS]}.{digest}"},
            "involvedObject": {
                **{key: owner.get_field(key) for key in ("apiVersion", "kind")},
                **{key: owner.get_field("metadata", key) for key in ("namespace", "name", "uid")},
            },
            "type": "Normal" if event.reason in _NORMAL_REASONS else "Warning",
            "reason": event.reason,
            "message": event.message[:_MAX_MESSAGE_CHARACTERS],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
        }
        try:
            with suppress(ConflictError):
                await self._client.create_object(EVENTS, body)
        except TargetError as error:
            if str(error) != self._last_warning:
                self._last_warning = str(error)
                log.warning(f"Cannot write a Kubernetes Event. {error}")
