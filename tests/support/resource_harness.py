"""A monitored `SnapshotHarness` job that cannot be resized, and lists all its TaskManagers."""

import math

from schemas.messages.snapshot import JvmMetrics
from tests.support.snapshot_harness import SnapshotHarness, build_resources


class ResourceHarness(SnapshotHarness):
    def __init__(self, *, cpu=1, memory="4GiB", slots=2, shared=False, **arguments):
        super().__init__(mode="monitor", **arguments)
        self.cpu_cores, self.heap_ratio, self._slots = 0.2, 0.2, slots
        self.task_manager_fields = {}
        self.snapshot_fields["resources"] = build_resources(memory, cpu, slots)
        self.snapshot_fields["control"] = {"resize": False, "shared": shared}

    def build_snapshot(self):
        snapshot = super().build_snapshot()
        fields = snapshot.task_managers[0].model_dump() | self.task_manager_fields
        task_managers = [
            JvmMetrics.model_validate(fields | {"id": f"tm-{index + 1}"})
            for index in range(math.ceil(max(self.parallelism.values()) / self._slots))
        ]
        return snapshot.model_copy(update={"task_managers": task_managers})
