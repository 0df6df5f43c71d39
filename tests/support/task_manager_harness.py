"""A `SnapshotHarness` whose TaskManagers report CPU and memory use from known constants.

    harness = TaskManagerHarness(parallelism=8, cpu=1, slots=1)
    harness.cpu_seconds_per_record = 0.002
    harness.run_for(10 * MINUTE)

`rate` is the throughput. A test that saturates the CPU sets the rate that it allows, and
`backlog_growth_rate` to the remainder.
"""

import math
from collections import Counter

from controller.policy.model.flink_memory import compute_memory_layout
from schemas.cost import ResourceSpec
from schemas.messages.allocation import Resources
from schemas.messages.snapshot import JvmMetrics
from schemas.units import MIB
from tests.support.snapshot_harness import SnapshotHarness, build_resources


class TaskManagerHarness(SnapshotHarness):
    def __init__(self, *, parallelism=4, cpu=1, memory="4GiB", slots=1, step=30, **policy):
        super().__init__(step=step, **policy)
        self.snapshot_fields["resources"] = build_resources(memory, cpu, slots)
        self.subtask_capacity = dict.fromkeys(self.parallelism, 4000)
        self.backlog_growth_rate = 0
        self.idle_cores, self.cpu_seconds_per_record = 0.03, 0.0002
        self.first_task_manager_weight = 1  # Its records, as a multiple of another's.
        self.fixed_heap_bytes, self.state_heap_bytes = 100 * MIB, 0
        self.job_manager_cores, self.job_manager_heap_bytes = 0.05, 100 * MIB
        self.fixed_task_manager_count = None
        self.task_manager_fields = {}
        self._cpu_ms = Counter()
        self.restart(age_seconds=600, **dict.fromkeys(self.parallelism, parallelism))

    @property
    def resource_spec(self):
        resources = Resources.model_validate(self.snapshot_fields["resources"])
        return ResourceSpec.from_resources(resources)

    @property
    def options(self):
        return self.snapshot_fields.get("options", {})

    @property
    def task_manager_count(self):
        required_count = math.ceil(max(self.parallelism.values()) / self.resource_spec.slots)
        return self.fixed_task_manager_count or required_count

    @property
    def resource_model(self):
        return self.context.sizer.resource_model

    def build_snapshot(self):
        snapshot, spec = super().build_snapshot(), self.resource_spec
        layout = compute_memory_layout(
            "taskmanager.memory.", spec.task_manager_memory, self.options
        )
        gc_ms, job_manager_gc_ms, _ = self._jvm_counters
        # Only the TaskManagers with a subtask of the keyed vertex hold state.
        keyed_count = math.ceil(self.parallelism["count"] / spec.slots)
        task_managers = []
        for index in range(self.task_manager_count):
            state_bytes = self.state_heap_bytes / keyed_count if index < keyed_count else 0
            fields = {
                "id": f"tm-{index + 1}",
                "live_memory_used": (self.fixed_heap_bytes + state_bytes) / layout.total_heap,
                "gc_ms": gc_ms,
                "cpu_ms": self._cpu_ms[index],
            }
            task_managers.append(JvmMetrics.model_validate(fields | self.task_manager_fields))
        job_manager_layout = compute_memory_layout(
            "jobmanager.memory.", spec.job_manager_memory, self.options
        )
        job_manager = JvmMetrics(
            live_memory_used=self.job_manager_heap_bytes / job_manager_layout.heap,
            gc_ms=job_manager_gc_ms,
            cpu_ms=self._cpu_ms["job_manager"],
        )
        processes = {"task_managers": task_managers, "job_manager": job_manager}
        return snapshot.model_copy(
            update={name: processes[name] for name in processes.keys() - self.snapshot_fields}
        )

    def _advance_counters(self):
        super()._advance_counters()
        self.pending_records += self.backlog_growth_rate * self.step_seconds
        step_ms = self.step_seconds * 1000
        max_cores = self.task_manager_fields.get("cpu_limit") or self.resource_spec.task_manager_cpu
        weights = [self.first_task_manager_weight] + [1] * (self.task_manager_count - 1)
        for index, weight in enumerate(weights):
            cores = self.rate * self.cpu_seconds_per_record * weight / sum(weights)
            self._cpu_ms[index] += min(self.idle_cores + cores, max_cores) * step_ms
        self._cpu_ms["job_manager"] += self.job_manager_cores * step_ms
