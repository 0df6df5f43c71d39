"""Assigns subtasks to slots and TaskManagers, and derives what each of those has to provide."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.job import Job
from controller.simulation.resources.deployment import Deployment
from schemas.cost import get_slots_by_group

FloatArray = NDArray[np.floating[Any]]

# A cache miss reads a block from disk, and then verifies and decompresses it.
_CACHE_MISS_CPU_RATIO = 0.3
_NETWORK_BUFFER_BYTES = 32 * 1024
_BUFFERS_PER_REMOTE_CHANNEL = 2


class Placement:
    """Subtask i of each vertex is in slot i of its group, and slots fill TaskManagers in order.

    Arrays have one element per subtask, in the order of the vertices, unless stated otherwise.
    """

    def __init__(self, job: Job, parallelism: ParallelismByVertex, deployment: Deployment):
        self.job, self.parallelism, self.deployment = job, parallelism, deployment
        subtask_counts = [parallelism[vertex.name] for vertex in job.vertices]
        self.vertex_indexes = np.repeat(np.arange(len(subtask_counts)), subtask_counts)
        self.first_subtask_indexes = np.cumsum([0, *subtask_counts[:-1]])
        """Per vertex."""
        self._slot_indexes = self._assign_slots()
        self.task_manager_indexes = self._slot_indexes // deployment.resource_spec.slots
        self.task_manager_count = int(self.task_manager_indexes.max()) + 1
        self.loads = np.concatenate(list(job.compute_loads(parallelism).values()))
        """Input records per record of the job's traffic."""

        self._working_set_bytes = self._divide_among_subtasks(
            [
                vertex.rocksdb.state * vertex.rocksdb.working_set if vertex.rocksdb else 0
                for vertex in job.model.operators
            ]
        )
        self._compute_record_times()
        self._constant_heap_bytes = job.model.jvm.fixed_heap + self.sum_by_task_manager(
            job.model.jvm.heap_per_subtask
            + self._divide_among_subtasks(
                [vertex.heap.state if vertex.heap else 0 for vertex in job.model.operators]
            )
        )
        self._retained_byte_seconds = self.loads * self.expand_to_subtasks(
            [
                vertex.heap.per_record * vertex.heap.retention if vertex.heap else 0
                for vertex in job.model.operators
            ]
        )
        self.network_ratios = self._compute_network_bytes() / max(
            1, deployment.task_manager_layout.network
        )
        """Per TaskManager, the required fraction of network memory."""

    def expand_to_subtasks(self, values_by_vertex: Sequence[float]) -> FloatArray:
        return np.array(values_by_vertex, float)[self.vertex_indexes]

    def sum_by_task_manager(self, subtask_values: FloatArray) -> FloatArray:
        return np.bincount(self.task_manager_indexes, subtask_values).astype(float, copy=False)

    def compute_live_heap(self, retained_rates: Sequence[float]) -> FloatArray:
        """Return bytes per TaskManager, given the mean traffic over each vertex's `retention`."""
        return self._constant_heap_bytes + self.sum_by_task_manager(
            self._retained_byte_seconds * self.expand_to_subtasks(retained_rates)
        )

    def compute_managed_ratios(self) -> FloatArray:
        """Return the reserved fraction per TaskManager: RocksDB takes all of its slot's share."""
        slot_count = self.deployment.resource_spec.slots
        rocksdb_slots = np.unique(self._slot_indexes[self._working_set_bytes > 0])
        slot_counts = np.bincount(rocksdb_slots // slot_count, minlength=self.task_manager_count)
        return slot_counts / slot_count

    def _assign_slots(self) -> NDArray[np.int_]:
        groups_and_counts = [
            (vertex.slot_sharing_group, self.parallelism[vertex.name])
            for vertex in self.job.model.operators
        ]
        first_slots, slot_count = {}, 0
        for group, group_slot_count in get_slots_by_group(groups_and_counts).items():
            first_slots[group] = slot_count
            slot_count += group_slot_count
        return np.concatenate(
            [first_slots[group] + np.arange(count) for group, count in groups_and_counts]
        )

    def _divide_among_subtasks(self, totals_by_vertex: Sequence[float]) -> FloatArray:
        subtask_counts = np.bincount(self.vertex_indexes)[self.vertex_indexes]
        return np.asarray(self.expand_to_subtasks(totals_by_vertex) / subtask_counts, float)

    def _compute_record_times(self) -> None:
        vertices, background_ratio = self.job.vertices, self.job.model.jvm.background_cpu
        busy_seconds = 1 / self.expand_to_subtasks(
            [vertex.get_subtask_capacity(self.parallelism[vertex.name]) for vertex in vertices]
        )
        # In proportion to the busy time, so that `contention` increases both.
        cpu_seconds = busy_seconds * self.expand_to_subtasks(
            [
                vertex.get_cpu_seconds(background_ratio) * vertex.model.capacity
                for vertex in vertices
            ]
        )
        miss_seconds = self._compute_miss_ratios() * self.expand_to_subtasks(
            [vertex.model.rocksdb.cache_miss if vertex.model.rocksdb else 0 for vertex in vertices]
        )
        miss_cpu_seconds = miss_seconds * _CACHE_MISS_CPU_RATIO
        self.busy_seconds = busy_seconds + miss_seconds
        """Per input record, if a core is always available."""
        self.cpu_seconds = cpu_seconds + miss_cpu_seconds
        """Per input record, in all threads but those of the garbage collector."""
        self.thread_cpu_seconds = (
            np.minimum(cpu_seconds * (1 - background_ratio), busy_seconds) + miss_cpu_seconds
        )
        """The part of `cpu_seconds` that is also in `busy_seconds`."""

    def _compute_miss_ratios(self) -> FloatArray:
        slot_bytes = np.bincount(self._slot_indexes, self._working_set_bytes)[self._slot_indexes]
        return np.maximum(0.0, 1 - self.deployment.block_cache_bytes / np.maximum(slot_bytes, 1.0))

    def _compute_network_bytes(self) -> FloatArray:
        """Return the buffers per TaskManager without which its tasks fail to start."""
        subtask_counts = {
            vertex.name: self.sum_by_task_manager((self.vertex_indexes == index).astype(float))
            for index, vertex in enumerate(self.job.vertices)
        }
        buffer_counts = np.zeros(self.task_manager_count)
        for vertex in self.job.model.operators:
            for edge in vertex.inputs:
                sender_counts, receiver_counts = (
                    subtask_counts[edge.source],
                    subtask_counts[vertex.name],
                )
                sender_total = self.parallelism[edge.source]
                receiver_total = self.parallelism[vertex.name]
                output_channels, remote_channels = receiver_total, sender_total - sender_counts
                if edge.ship in ("forward", "rescale"):
                    output_channels = math.ceil(receiver_total / sender_total)
                    remote_channels = np.minimum(
                        remote_channels, math.ceil(sender_total / receiver_total)
                    )
                buffer_counts += sender_counts * (output_channels + 1)
                buffer_counts += receiver_counts * (
                    remote_channels * _BUFFERS_PER_REMOTE_CHANNEL + 1
                )
        return buffer_counts * _NETWORK_BUFFER_BYTES
