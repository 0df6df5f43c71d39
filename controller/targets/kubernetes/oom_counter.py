"""Counts a job's out-of-memory errors across its deployments."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from controller.targets.base import TargetError
from controller.targets.kubernetes.client import PODS, KubernetesClient, KubernetesObject
from controller.targets.kubernetes.resource import get_nested
from schemas.messages.snapshot import OomKind, Snapshot

_TASK_MANAGER_SELECTOR = (
    "component=taskmanager,type in (flink-native-kubernetes,flink-standalone-kubernetes)"
)
_FLINK_CONTAINER_NAME = "flink-main-container"

type OomKills = set[tuple[str, str]]
"""Pairs of a pod's uid and the time at which its container was killed."""


class OomKillWatcher:
    """Lists and watches pods, because Flink deletes a terminated TaskManager pod at once."""

    def __init__(self, client: KubernetesClient) -> None:
        self._client = client
        self._kills_by_cluster: dict[str, OomKills] = defaultdict(set)
        self._resource_version = ""
        self._watch_task: asyncio.Task[None] | None = None
        self.watch_error: TargetError | None = None

    async def read_kills(self) -> dict[str, OomKills]:
        """Return the kills that pods report now or reported since the last call, by cluster."""
        pods, list_version = await self._client.list_versioned_objects(PODS, _TASK_MANAGER_SELECTOR)
        if not self._watch_task or self._watch_task.done():
            # Resuming from the previous list replays the events since the last watch ended.
            watch = self._watch_pods(self._resource_version or list_version)
            self._watch_task = asyncio.create_task(watch)
        self._resource_version = list_version
        for pod in pods:
            self._record_kills(pod)
        kills_by_cluster, self._kills_by_cluster = self._kills_by_cluster, defaultdict(set)
        return kills_by_cluster

    async def aclose(self) -> None:
        if self._watch_task:
            self._watch_task.cancel()
            await asyncio.wait([self._watch_task])

    async def _watch_pods(self, resource_version: str) -> None:
        try:
            async for pod in self._client.watch_objects(
                PODS, _TASK_MANAGER_SELECTOR, resource_version
            ):
                self._record_kills(pod)
                self.watch_error = None
        except TargetError as error:
            self.watch_error = error

    def _record_kills(self, pod: KubernetesObject) -> None:
        for container in get_nested(pod, "status", "containerStatuses") or []:
            if container["name"] != _FLINK_CONTAINER_NAME:
                continue
            for state_field in ("state", "lastState"):
                termination = get_nested(container, state_field, "terminated") or {}
                if termination.get("reason") == "OOMKilled":
                    kill = (pod["metadata"]["uid"], termination.get("finishedAt") or "")
                    self._kills_by_cluster[get_nested(pod, "metadata", "labels", "app")].add(kill)


@dataclass
class OomCounter:
    total_count: int = 0
    latest_kind: OomKind | None = None
    _kills: OomKills = field(default_factory=set)
    _job_id: str | None = None
    _flink_count: int = 0
    _unmatched_kill_count: int = 0
    """Kills that pods have reported and Flink has not. It is negative if Flink is ahead."""

    def update_count(self, kills: OomKills | None, snapshot: Snapshot | None) -> None:
        """None means unknown. A kill that both report counts once, whichever is first."""
        new_kill_count = new_flink_count = 0
        if kills is not None:
            new_kill_count, self._kills = len(kills - self._kills), kills
        if snapshot:
            flink_count = int(snapshot.oom_count or 0)
            was_reset = snapshot.job_id != self._job_id or flink_count < self._flink_count
            new_flink_count = flink_count if was_reset else flink_count - self._flink_count
            self._job_id, self._flink_count = snapshot.job_id, flink_count
        unmatched_count = self._unmatched_kill_count
        if snapshot and snapshot.oom_kind == "container":
            self._unmatched_kill_count += new_kill_count - new_flink_count
            new_flink_count -= min(new_flink_count, max(0, unmatched_count))
        else:
            self._unmatched_kill_count += new_kill_count
        new_kill_count -= min(new_kill_count, max(0, -unmatched_count))
        if new_kill_count:
            self.latest_kind = "container"
        elif snapshot and new_flink_count:
            self.latest_kind = snapshot.oom_kind
        self.total_count += max(new_kill_count, new_flink_count)
