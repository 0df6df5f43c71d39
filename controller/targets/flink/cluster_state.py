"""The options, slots and JVM metrics that a cluster's jobs share during one poll."""

import asyncio
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import quote

from controller.metrics.jvm import JOB_MANAGER_METRICS_BY_ID, TASK_MANAGER_METRICS_BY_ID, build_jvm
from controller.targets.flink.client import FlinkClient, NotFoundError
from controller.targets.flink.options import FlinkOptions
from controller.targets.flink.responses import TaskManager
from schemas.messages.allocation import ProcessResources, Resources
from schemas.messages.snapshot import JvmMetrics
from schemas.units import serialize_bytes

_MEMORY_PREFIX = "taskmanager.memory."
_SEGMENT_SIZE_OPTION = f"{_MEMORY_PREFIX}segment-size"
_OPTIONS_BY_MEMORY_COMPONENT = {
    "frameworkHeap": ["framework.heap.size"],
    "frameworkOffHeap": ["framework.off-heap.size"],
    "taskOffHeap": ["task.off-heap.size"],
    "managedMemory": ["managed.size"],
    "networkMemory": ["network.min", "network.max"],
    "jvmMetaspace": ["jvm-metaspace.size"],
    "jvmOverhead": ["jvm-overhead.min", "jvm-overhead.max"],
    "totalProcessMemory": ["process.size"],
}


@dataclass
class ClusterState:
    client: FlinkClient
    options: FlinkOptions
    task_managers: dict[str, TaskManager]
    free_slots: int
    job_count: int
    _jvm_tasks: dict[str | None, asyncio.Task[JvmMetrics]] = field(default_factory=dict)

    def describe_job_manager(self) -> JvmMetrics:
        return JvmMetrics(cpu_limit=self.options.get_job_manager_cpu_limit())

    def describe_task_manager(self, task_manager_id: str, job_slot_count: int) -> JvmMetrics:
        """Return the fields that need no metrics. The job uses `job_slot_count` of its slots."""
        if not (task_manager := self.task_managers.get(task_manager_id)):
            return JvmMetrics(id=task_manager_id)
        slot_count = task_manager.slots_number
        # Flink's count lacks the slots that a job has stopped using, until `slot.idle.timeout`.
        free_count = slot_count - job_slot_count if self.job_count == 1 else task_manager.free_slots
        cpu_limit = None
        if hardware := task_manager.hardware:
            cpu_limit = self.options.get_task_manager_cpu_limit(slot_count, hardware.cpu_cores)
        return JvmMetrics(
            id=task_manager_id, cpu_limit=cpu_limit, free_slots=free_count and max(free_count, 0)
        )

    def read_jvm(self, process: JvmMetrics) -> asyncio.Task[JvmMetrics]:
        """Add the metrics to a described `process`, with one request for all jobs."""
        if process.id not in self._jvm_tasks:
            self._jvm_tasks[process.id] = asyncio.create_task(self._fetch_jvm(process))
        return self._jvm_tasks[process.id]

    def get_resources(self, task_manager_ids: Collection[str]) -> Resources:
        job_manager = ProcessResources(
            cpu=self.options.get_pod_cores("jobmanager")
            or self.options.get_positive_float("yarn.appmaster.vcores"),
            memory=self.options.get_bytes("jobmanager.memory.process.size"),
        )
        if not (task_manager := self._find_typical_task_manager(task_manager_ids)):
            return Resources(job_manager=job_manager)
        pod_cores = self.options.get_pod_cores("taskmanager")
        return Resources(
            slots_per_task_manager=task_manager.slots_number,
            task_manager=ProcessResources(
                # `cpu_cores` is the configured cores or else the slot count, never the host's.
                cpu=pod_cores or task_manager.total_resource.cpu_cores,
                memory=task_manager.memory_configuration.get("totalProcessMemory"),
            ),
            job_manager=job_manager,
        )

    def get_job_options(self, task_manager_ids: Collection[str]) -> dict[str, str]:
        """Return the JobManager's options, with the TaskManagers' memory layout if it differs."""
        options = self.options.snapshot_options
        task_manager = self._find_typical_task_manager(task_manager_ids)
        memory_layout = task_manager.memory_configuration if task_manager else {}
        if not memory_layout or any(
            self.options.get_bytes(_MEMORY_PREFIX + option) == memory_layout.get(component)
            for option, component in (
                ("process.size", "totalProcessMemory"),
                ("flink.size", "totalFlinkMemory"),
            )
        ):
            return options
        memory_options = {
            _MEMORY_PREFIX + option: serialize_bytes(size_bytes)
            for component, component_options in _OPTIONS_BY_MEMORY_COMPONENT.items()
            if (size_bytes := memory_layout.get(component)) is not None
            for option in component_options
        }
        return {
            key: value
            for key, value in options.items()
            if key == _SEGMENT_SIZE_OPTION or not key.startswith(_MEMORY_PREFIX)
        } | memory_options

    def _find_typical_task_manager(self, task_manager_ids: Collection[str]) -> TaskManager | None:
        """Return one of the most common size among `task_manager_ids`, or else in the cluster."""
        candidates = [
            self.task_managers[task_manager_id]
            for task_manager_id in task_manager_ids
            if task_manager_id in self.task_managers
        ] or list(self.task_managers.values())
        counts_by_size = Counter(map(_get_memory_and_slots, candidates))

        def get_sort_key(task_manager: TaskManager) -> tuple[int, tuple[int, int]]:
            memory_and_slots = _get_memory_and_slots(task_manager)
            return counts_by_size[memory_and_slots], memory_and_slots

        return max(candidates, key=get_sort_key, default=None)

    async def _fetch_jvm(self, process: JvmMetrics) -> JvmMetrics:
        path, metrics_by_id = "/jobmanager/metrics", JOB_MANAGER_METRICS_BY_ID
        if process.id:
            path = f"/taskmanagers/{quote(process.id, safe='')}/metrics"
            metrics_by_id = TASK_MANAGER_METRICS_BY_ID
        try:
            values_by_id = await self.client.read_metrics(path, metrics_by_id)
        except NotFoundError:
            values_by_id = {}
        values_by_name = {
            name: values_by_id[metric_id]
            for metric_id, name in metrics_by_id.items()
            if metric_id in values_by_id
        }
        return build_jvm(process, values_by_name)


def _get_memory_and_slots(task_manager: TaskManager) -> tuple[int, int]:
    memory_bytes = task_manager.memory_configuration.get("totalProcessMemory")
    return memory_bytes or 0, task_manager.slots_number
