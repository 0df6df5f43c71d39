"""A generational garbage collector, and the counters of a group of equally sized JVMs."""

from typing import Any

import numpy as np

from controller.simulation.resources.placement import FloatArray
from schemas.units import GIB, MIB

MAX_LIVE_HEAP_RATIO = 0.98
"""Above this, the JVM throws an OutOfMemoryError."""

_ALLOCATED_BYTES_PER_CPU_SECOND = 200 * MIB
_PROMOTED_RATIO = 0.001
_YOUNG_COLLECTION_CPU_SECONDS = 0.01
_FULL_COLLECTION_CPU_SECONDS_PER_BYTE = 1 / GIB
# The live ratio to this power is the fraction of collections that are full: 1% at 70%, 28% at 90%.
_FULL_COLLECTION_EXPONENT = 12
# G1's defaults: G1MaxNewSizePercent and InitiatingHeapOccupancyPercent.
_MAX_YOUNG_RATIO, _OLD_COLLECTION_RATIO = 0.6, 0.45
# Both are fractions of the heap that is not live. G1 keeps the reserve free for evacuation.
_MIN_OLD_GARBAGE_RATIO = _RESERVE_RATIO = 0.1


class JvmGroup:
    """Arrays have one element per JVM."""

    def __init__(self, id_prefix: str, heap_bytes: int, cpu_limit: float):
        self._id_prefix, self._heap_bytes, self._cpu_limit = id_prefix, heap_bytes, cpu_limit
        self._ids: list[str] = []
        self._started_count = 0
        self._cpu_seconds: FloatArray = np.zeros(0)
        self._pause_seconds: FloatArray = np.zeros(0)
        self._reported_pause_seconds: FloatArray = np.zeros(0)
        self._young_garbage_bytes: FloatArray = np.zeros(0)
        self._old_garbage_bytes: FloatArray = np.zeros(0)

    def set_live_heap(self, live_bytes: FloatArray) -> None:
        """Also start or stop the last JVMs, so that there is one per element of `live_bytes`."""
        if len(live_bytes) != len(self._ids):
            self._set_count(len(live_bytes))
        heap_bytes = self._heap_bytes
        self.is_out_of_memory = bool(live_bytes.max() > heap_bytes * MAX_LIVE_HEAP_RATIO)
        self._live_bytes = live_bytes = np.minimum(live_bytes, heap_bytes * MAX_LIVE_HEAP_RATIO)
        free_bytes = heap_bytes - live_bytes
        self._max_old_garbage_bytes = np.maximum(
            heap_bytes * _OLD_COLLECTION_RATIO - live_bytes, free_bytes * _MIN_OLD_GARBAGE_RATIO
        )
        self._max_young_garbage_bytes = np.minimum(
            heap_bytes * _MAX_YOUNG_RATIO,
            free_bytes * (1 - _RESERVE_RATIO) - self._max_old_garbage_bytes,
        )
        full_ratios = (live_bytes / heap_bytes) ** _FULL_COLLECTION_EXPONENT
        collection_seconds = (
            _YOUNG_COLLECTION_CPU_SECONDS
            + full_ratios * live_bytes * _FULL_COLLECTION_CPU_SECONDS_PER_BYTE
        )
        self.gc_overheads: FloatArray = (
            _ALLOCATED_BYTES_PER_CPU_SECOND / self._max_young_garbage_bytes * collection_seconds
        )
        """The collector's CPU time per CPU time of all other threads."""

    def get_pause_ratios(self, cores: FloatArray | float) -> FloatArray:
        """Return the fraction of time in pauses, while threads other than the GC's use `cores`."""
        overheads = self.gc_overheads
        return np.minimum(cores * overheads / self._cpu_limit, overheads / (1 + overheads))

    def advance(self, seconds: float, cores: FloatArray | float) -> None:
        """`cores` is the usage of all threads but the collector's."""
        self._cpu_seconds += np.minimum(cores * (1 + self.gc_overheads), self._cpu_limit) * seconds
        self._pause_seconds += self.get_pause_ratios(cores) * seconds
        allocated_bytes = cores * (seconds * _ALLOCATED_BYTES_PER_CPU_SECOND)
        collection_counts, self._young_garbage_bytes = np.divmod(
            self._young_garbage_bytes + allocated_bytes, self._max_young_garbage_bytes
        )
        self._old_garbage_bytes += allocated_bytes * _PROMOTED_RATIO
        self._old_garbage_bytes %= self._max_old_garbage_bytes
        np.copyto(self._reported_pause_seconds, self._pause_seconds, where=collection_counts > 0)

    def get_metrics(self) -> list[dict[str, Any]]:
        """Return the fields of each `JvmMetrics`. Like Flink, it does not report the live heap."""
        used_bytes = self._live_bytes + self._young_garbage_bytes + self._old_garbage_bytes
        return [
            {
                "id": jvm_id,
                "memory_used": min(1.0, jvm_used_bytes / self._heap_bytes),
                "heap_bytes": self._heap_bytes,
                "gc_ms": pause_seconds * 1e3,
                "cpu_ms": cpu_seconds * 1e3,
            }
            for jvm_id, jvm_used_bytes, pause_seconds, cpu_seconds in zip(
                self._ids,
                used_bytes.tolist(),
                self._reported_pause_seconds.tolist(),
                self._cpu_seconds.tolist(),
                strict=True,
            )
        ]

    def _set_count(self, jvm_count: int) -> None:
        del self._ids[jvm_count:]
        new_count = jvm_count - len(self._ids)
        self._ids += [
            f"{self._id_prefix}-{self._started_count + index + 1}" for index in range(new_count)
        ]
        self._started_count += new_count

        def resize_array(values: FloatArray) -> FloatArray:
            return np.pad(values[:jvm_count], (0, new_count))

        self._cpu_seconds = resize_array(self._cpu_seconds)
        self._pause_seconds = resize_array(self._pause_seconds)
        self._reported_pause_seconds = resize_array(self._reported_pause_seconds)
        self._young_garbage_bytes = resize_array(self._young_garbage_bytes)
        self._old_garbage_bytes = resize_array(self._old_garbage_bytes)
