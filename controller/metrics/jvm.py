"""The JVM metrics that snapshots use, and their conversion to `JvmMetrics`.

Names are spelled as Flink's REST API spells them, relative to `Status.JVM.`, or to `Status.` for
Flink's own memory pools.
"""

from collections.abc import Collection, Mapping

from schemas.messages.snapshot import JvmMetrics

HEAP_USED = "Memory.Heap.Used"
HEAP_MAX = "Memory.Heap.Max"
TOTAL_GC_TIME = "GarbageCollector.All.Time"
CPU_TIME = "CPU.Time"
_MANAGED_MEMORY_METRICS = ("Flink.Memory.Managed.Used", "Flink.Memory.Managed.Total")
_NETWORK_MEMORY_METRICS = ("Shuffle.Netty.UsedMemory", "Shuffle.Netty.TotalMemory")


def _format_gc_times(*collectors: str) -> tuple[str, ...]:
    return tuple(f"GarbageCollector.{collector}.Time" for collector in collectors)


# With ZGC and Shenandoah, TOTAL_GC_TIME includes the concurrent `*_Cycles`.
_CONCURRENT_GC_PAUSES = _format_gc_times(
    "ZGC_Pauses", "ZGC_Minor_Pauses", "ZGC_Major_Pauses", "Shenandoah_Pauses"
)
# G1, Parallel and Serial report only pauses. `G1_Concurrent_GC` is the remark and cleanup pauses.
_G1_PAUSES = _format_gc_times("G1_Young_Generation", "G1_Old_Generation", "G1_Concurrent_GC")
_FIXED_GENERATION_PAUSES = _format_gc_times(
    "PS_Scavenge", "PS_MarkSweep", "Copy", "MarkSweepCompact"
)
_OTHER_GC_PAUSES = (*_G1_PAUSES, *_FIXED_GENERATION_PAUSES)
# The young pools of each old generation. Eden is empty after a collection.
_YOUNG_POOLS = {
    "G1_Old_Gen": "G1_Survivor_Space",
    "PS_Old_Gen": "PS_Survivor_Space",
    "Tenured_Gen": "Survivor_Space",
    "ZGC_Old_Generation": "ZGC_Young_Generation",
    "Shenandoah_Old_Gen": "Shenandoah_Young_Gen",
}
_WHOLE_HEAP_POOLS = ("ZHeap", "Shenandoah")
_POOL_USED = "Memory.Pool.{}.Used"
_POOL_COLLECTION_USED = "Memory.Pool.{}.CollectionUsed"
# A ratio of the maximum heap. Objects promoted since the last old collection may be garbage.
_MAX_UNCOLLECTED_OLD_RATIO = 0.05

_JVM_METRICS = (
    *(HEAP_USED, HEAP_MAX, TOTAL_GC_TIME, CPU_TIME, *_CONCURRENT_GC_PAUSES, *_OTHER_GC_PAUSES),
    *map(_POOL_USED.format, _YOUNG_POOLS),
    *map(_POOL_COLLECTION_USED.format, (*_YOUNG_POOLS, *_YOUNG_POOLS.values(), *_WHOLE_HEAP_POOLS)),
)
JOB_MANAGER_METRICS_BY_ID = {f"Status.JVM.{name}": name for name in _JVM_METRICS}
TASK_MANAGER_METRICS_BY_ID = JOB_MANAGER_METRICS_BY_ID | {
    f"Status.{name}": name for name in (*_MANAGED_MEMORY_METRICS, *_NETWORK_MEMORY_METRICS)
}


def build_jvm(process: JvmMetrics, values_by_metric: Mapping[str, float]) -> JvmMetrics:
    """`process` has the fields that are not metrics: `id`, `cpu_limit` and `free_slots`."""
    heap_bytes, cpu_nanoseconds = values_by_metric.get(HEAP_MAX), values_by_metric.get(CPU_TIME)
    pause_times_ms = [values_by_metric[name] for name in select_gc_pause_metrics(values_by_metric)]

    def get_heap_ratio(byte_count: float | None) -> float | None:
        return round(byte_count / heap_bytes, 4) if byte_count is not None and heap_bytes else None

    return JvmMetrics(
        id=process.id,
        memory_used=get_heap_ratio(values_by_metric.get(HEAP_USED)),
        live_memory_used=get_heap_ratio(_get_live_bytes(values_by_metric)),
        heap_bytes=heap_bytes,
        gc_ms=sum(pause_times_ms) if pause_times_ms else None,
        cpu_ms=None if cpu_nanoseconds is None else cpu_nanoseconds // 1e6,
        has_fixed_generations=_has_fixed_generations(values_by_metric),
        cpu_limit=process.cpu_limit,
        managed_memory_used=_get_pool_usage(*map(values_by_metric.get, _MANAGED_MEMORY_METRICS)),
        network_memory_used=_get_pool_usage(*map(values_by_metric.get, _NETWORK_MEMORY_METRICS)),
        free_slots=process.free_slots,
    )


def select_gc_pause_metrics(reported_names: Collection[str]) -> list[str]:
    """Return the metrics of `reported_names` whose sum is the total pause time."""
    for candidate_names in (_CONCURRENT_GC_PAUSES, (TOTAL_GC_TIME,), _OTHER_GC_PAUSES):
        if names := [name for name in candidate_names if name in reported_names]:
            return names
    return []


def _has_fixed_generations(reported_names: Collection[str]) -> bool | None:
    """Return None if no metric names the collector."""
    if any(name in reported_names for name in _FIXED_GENERATION_PAUSES):
        return True
    if any(name in reported_names for name in (*_G1_PAUSES, *_CONCURRENT_GC_PAUSES)):
        return False
    return None


def _get_pool_usage(used_bytes: float | None, total_bytes: float | None) -> float | None:
    """Not rounded, since 0 means that nothing uses the pool."""
    if used_bytes is None or total_bytes is None:
        return None
    return used_bytes / total_bytes if total_bytes else 0.0


def _get_live_bytes(values_by_metric: Mapping[str, float]) -> float | None:
    """Return None unless a collection of the old generation still describes the heap.

    A pool's CollectionUsed is 0 until its first collection, and young collections do not update
    the old generation's, however much they promote.
    """
    for pool in _WHOLE_HEAP_POOLS:
        if live_bytes := values_by_metric.get(_POOL_COLLECTION_USED.format(pool)):
            return live_bytes
    for old_pool, young_pool in _YOUNG_POOLS.items():
        if old_live_bytes := values_by_metric.get(_POOL_COLLECTION_USED.format(old_pool)):
            old_used_bytes = values_by_metric.get(_POOL_USED.format(old_pool))
            young_live_bytes = values_by_metric.get(_POOL_COLLECTION_USED.format(young_pool))
            if old_used_bytes is None or young_live_bytes is None:
                return None
            tolerance_bytes = _MAX_UNCOLLECTED_OLD_RATIO * values_by_metric.get(HEAP_MAX, 0)
            is_current = abs(old_used_bytes - old_live_bytes) <= tolerance_bytes
            return old_live_bytes + young_live_bytes if is_current else None
    return None
