"""The processes of one job, which outlive its restarts until it is redeployed."""

import math
import random
from typing import Any

import numpy as np

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.job import Job
from controller.simulation.resources.deployment import Deployment, build_deployment
from controller.simulation.resources.execution import SharedExecution
from controller.simulation.resources.jvms import JvmGroup
from controller.simulation.resources.placement import Placement
from schemas.messages.snapshot import CheckpointHealth, OomKind

# Serialized state has no object headers, references or hash table entries.
_CHECKPOINT_BYTES_PER_HEAP_BYTE = 0.5


class Cluster:
    """After `start_execution`, call `update_memory` before any other method."""

    def __init__(self, job: Job, initial_rate: float):
        self._job, self._jvm_model = job, job.model.jvm
        # Per vertex, an exponential moving average of the traffic over its `retention`.
        self._retained_rates = [initial_rate] * len(job.vertices)
        self._deployment_count = 0
        self._latest_oom_kind: OomKind | None = None
        self.redeploy(build_deployment(job.resource_spec, job.model.options))

    @property
    def can_run(self) -> bool:
        lacks_managed_memory = (
            any(self._managed_ratios) and not self.deployment.task_manager_layout.managed
        )
        return not (self._find_oom_kind() or lacks_managed_memory)

    def redeploy(self, deployment: Deployment) -> None:
        self.deployment, spec = deployment, deployment.resource_spec
        self._resources = spec.to_resources()
        self._deployment_count += 1
        self._task_managers = JvmGroup(
            f"taskmanager-{self._deployment_count}",
            deployment.task_manager_heap_bytes,
            spec.task_manager_cpu,
        )
        self._job_manager = JvmGroup(
            f"jobmanager-{self._deployment_count}",
            deployment.job_manager_layout.heap,
            spec.job_manager_cpu,
        )
        self._job_manager.set_live_heap(np.array([float(self._jvm_model.job_manager_heap)]))

    def start_execution(
        self, parallelism: ParallelismByVertex, rng: random.Random
    ) -> SharedExecution:
        self._placement = Placement(self._job, parallelism, self.deployment)
        self._managed_ratios: list[float] = self._placement.compute_managed_ratios().tolist()
        self._network_ratios: list[float] = self._placement.network_ratios.tolist()
        self._execution = SharedExecution(self._placement, self._task_managers, rng)
        return self._execution

    def update_memory(self) -> None:
        self._task_managers.set_live_heap(self._placement.compute_live_heap(self._retained_rates))
        state_bytes = 0.0
        for vertex, retained_rate in zip(self._job.vertices, self._retained_rates, strict=True):
            if heap := vertex.model.heap:
                record_count = retained_rate * vertex.input_ratio * heap.retention
                heap_bytes = heap.state + heap.per_record * record_count
                state_bytes += heap_bytes * _CHECKPOINT_BYTES_PER_HEAP_BYTE
            if vertex.model.rocksdb:
                state_bytes += vertex.model.rocksdb.state
        self._checkpoint_health = CheckpointHealth(
            completed=1, failures_in_a_row=0, state_bytes=round(state_bytes)
        )

    def record_oom(self) -> bool:
        """Return whether a lack of memory keeps the job from running."""
        oom_kind = self._find_oom_kind()
        self._latest_oom_kind = oom_kind or self._latest_oom_kind
        return oom_kind is not None

    def advance(self, seconds: float, traffic_rate: float, is_running: bool) -> None:
        """If `is_running`, the execution must have processed the same step."""
        self._task_managers.advance(
            seconds, self._execution.used_cores if is_running else self._jvm_model.idle_cpu
        )
        self._job_manager.advance(seconds, self._jvm_model.job_manager_cpu)
        for index, vertex in enumerate(self._job.vertices):
            if heap := vertex.model.heap:
                weight = -math.expm1(-seconds / heap.retention)
                self._retained_rates[index] += weight * (traffic_rate - self._retained_rates[index])

    def get_snapshot_fields(self) -> dict[str, Any]:
        task_managers = self._task_managers.get_metrics()
        for metrics, managed_ratio, network_ratio in zip(
            task_managers, self._managed_ratios, self._network_ratios, strict=True
        ):
            metrics["managed_memory_used"] = managed_ratio
            metrics["network_memory_used"] = min(1.0, network_ratio)
        return {
            "resources": self._resources,
            "options": self.deployment.options,
            "task_managers": task_managers,
            "job_manager": self._job_manager.get_metrics()[0],
            "checkpoint_health": self._checkpoint_health,
            "oom_kind": self._latest_oom_kind,
        }

    def _find_oom_kind(self) -> OomKind | None:
        if max(self._network_ratios) > 1:
            return "network"
        if self._task_managers.is_out_of_memory or self._job_manager.is_out_of_memory:
            return "heap"
        return None
