"""A job's slot count, and its cost in TaskManagers and compute units (CU)."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from schemas.messages.allocation import ProcessResources, Resources
from schemas.units import GIB

GIB_PER_CU = 4


def get_slots_by_group[Group](vertices: Iterable[tuple[Group, int]]) -> dict[Group, int]:
    """Return each group's highest parallelism, given (slot-sharing group, parallelism) pairs."""
    slots_by_group: dict[Group, int] = {}
    for group, parallelism in vertices:
        if parallelism > slots_by_group.get(group, 0):
            slots_by_group[group] = parallelism
    return slots_by_group


def count_slots[Group](vertices: Iterable[tuple[Group, int]]) -> int:
    """Return the slots that a job needs, given (slot-sharing group, parallelism) pairs."""
    return sum(get_slots_by_group(vertices).values())


class Cost(NamedTuple):
    """`cpu` (cores) and `memory` (bytes) are totals that include the JobManager."""

    task_manager_count: int
    slots_per_task_manager: int
    cpu: float
    memory: int

    @property
    def cu(self) -> float:
        return max(self.cpu, self.memory / GIB / GIB_PER_CU)


class ResourceSpec(NamedTuple):
    """`Resources` with unreported values defaulted to 1 CU per slot and 1 CU for the JobManager.

    Stored job state depends on the names and the order of these fields.
    """

    slots: int = 1
    """Slots per TaskManager."""
    task_manager_cpu: float = 1
    task_manager_memory: int = GIB_PER_CU * GIB
    job_manager_cpu: float = 1
    job_manager_memory: int = GIB_PER_CU * GIB

    @classmethod
    def from_resources(cls, resources: Resources | None) -> ResourceSpec:
        if resources is None:
            return cls()
        slots = resources.slots_per_task_manager or 1
        return cls(
            slots,
            *_get_cpu_and_memory(resources.task_manager, default_cpu=slots),
            *_get_cpu_and_memory(resources.job_manager, default_cpu=1),
        )

    def to_single_slot(self) -> ResourceSpec:
        """Return a spec with one slot per TaskManager: a session cluster is billed per slot."""
        return self._replace(
            slots=1,
            task_manager_cpu=self.task_manager_cpu / self.slots,
            task_manager_memory=max(1, self.task_manager_memory // self.slots),
        )

    def to_resources(self) -> Resources:
        return Resources(
            slots_per_task_manager=self.slots,
            task_manager=ProcessResources(
                cpu=self.task_manager_cpu, memory=f"{self.task_manager_memory}b"
            ),
            job_manager=ProcessResources(
                cpu=self.job_manager_cpu, memory=f"{self.job_manager_memory}b"
            ),
        )

    def get_cost(self, slot_count: int) -> Cost:
        """Return the cost of the JobManager plus the TaskManagers that `slot_count` requires."""
        task_manager_count = math.ceil(slot_count / self.slots)
        return Cost(
            task_manager_count,
            math.ceil(slot_count / task_manager_count) if task_manager_count else 0,
            self.job_manager_cpu + task_manager_count * self.task_manager_cpu,
            self.job_manager_memory + task_manager_count * self.task_manager_memory,
        )


def _get_cpu_and_memory(process: ProcessResources | None, default_cpu: int) -> tuple[float, int]:
    cpu = (process and process.cpu) or default_cpu
    return cpu, (process and process.memory) or round(cpu * GIB_PER_CU * GIB)
