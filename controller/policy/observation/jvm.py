"""Tracks the heap, GC and CPU usage of a job's JVMs."""

from msgspec.structs import replace

from controller.policy.model.condition_timers import ConditionTimer
from controller.policy.model.jvm import CpuPeak, JvmState, JvmUsage, LiveHeap
from controller.policy.observation.live_heap import update_live_heap
from controller.policy.parameters.observation import (
    HIGH_TROUGH_TIMEOUT_SECONDS,
    JVM_USAGE_INTERVAL_SECONDS,
    MAX_SAMPLE_GAP_SECONDS,
)
from schemas.config.policy import Policy
from schemas.config.rules import GcAbove, MemoryAbove
from schemas.messages.snapshot import JvmMetrics, Snapshot
from schemas.units import DAY

_DEFAULT_GC_THRESHOLD = GcAbove().above
_DEFAULT_HEAP_THRESHOLD = MemoryAbove().above
_JOB_MANAGER_ID = ""


def update_jvm_state(
    jvm: JvmState, snapshot: Snapshot, policy: Policy, time: float, is_warm: bool
) -> JvmState:
    """All tasks in `snapshot` must be running."""
    task_managers = snapshot.task_managers or []
    if not (task_managers or snapshot.job_manager or jvm.time):
        return jvm
    if time - jvm.time > MAX_SAMPLE_GAP_SECONDS:
        jvm = jvm.reset_usage()
    metrics_by_id = {
        metrics.id or f"#{task_manager_number}": metrics
        for task_manager_number, metrics in enumerate(task_managers, 1)
    }

    threshold = rule.above if (rule := policy.scale_up.memory) else _DEFAULT_HEAP_THRESHOLD
    heaps, high_heap_since, max_live_ratio = {}, {}, None
    for jvm_id, metrics in metrics_by_id.items():
        if heap := update_live_heap(jvm.live_heaps.get(jvm_id), metrics, threshold, time):
            heaps[jvm_id] = heap
            if heap.high_since and heap.live_ratio > threshold:
                high_heap_since[jvm_id] = heap.high_since
            if max_live_ratio is None or heap.live_ratio > max_live_ratio:
                max_live_ratio = heap.live_ratio
    low_heap_timer = None
    if low_rule := policy.scale_down.memory:
        is_complete = bool(heaps) and len(heaps) == len(task_managers)
        low_heap_timer = _update_low_heap_timer(
            jvm.low_heap_timer, heaps, max_live_ratio or 0.0, is_complete, low_rule.below, time
        )

    usage, cpu_peak = jvm.usage, jvm.cpu_peak
    if time - usage.time >= JVM_USAGE_INTERVAL_SECONDS:
        if snapshot.job_manager:
            metrics_by_id[_JOB_MANAGER_ID] = snapshot.job_manager
        usage = _compute_usage(usage, metrics_by_id, policy, time)
        if is_warm and usage.max_cpu_cores is not None and not usage.high_gc_since:
            cpu_peak = _update_cpu_peak(cpu_peak, usage.max_cpu_cores, time)
    return replace(
        jvm,
        time=time,
        max_live_heap_ratio=max_live_ratio,
        high_heap_since=high_heap_since,
        low_heap_timer=low_heap_timer,
        live_heaps=heaps,
        usage=usage,
        cpu_peak=cpu_peak,
    )


def _update_low_heap_timer(
    timer: ConditionTimer | None,
    heaps: dict[str, LiveHeap],
    max_live_ratio: float,
    is_complete: bool,
    threshold: float,
    time: float,
) -> ConditionTimer | None:
    """`is_complete` is whether every TaskManager is in `heaps`."""
    is_low = max_live_ratio < threshold
    if not is_low and any(
        heap.is_reported and heap.live_ratio >= threshold for heap in heaps.values()
    ):
        return None
    timeout_seconds = HIGH_TROUGH_TIMEOUT_SECONDS if is_complete else MAX_SAMPLE_GAP_SECONDS
    if timer and time - timer.observed_at > timeout_seconds:
        timer = None
    peak_ratio = max(max_live_ratio, timer.peak_value if timer else 0)
    if is_complete and is_low:
        return ConditionTimer(timer.since if timer else time, time, peak_ratio)
    return timer and replace(timer, peak_value=peak_ratio)


def _compute_usage(
    previous_usage: JvmUsage, metrics_by_id: dict[str, JvmMetrics], policy: Policy, time: float
) -> JvmUsage:
    elapsed_ms = (time - previous_usage.time) * 1000
    counters, gc_ratios, cpu_cores = {}, {}, []
    for jvm_id, metrics in metrics_by_id.items():
        gc_ms, cpu_ms = counters[jvm_id] = metrics.gc_ms, metrics.cpu_ms
        previous_gc_ms, previous_cpu_ms = previous_usage.counters.get(jvm_id, (None, None))
        if previous_gc_ms is not None and gc_ms is not None and gc_ms >= previous_gc_ms:
            gc_ratios[jvm_id] = min(1.0, (gc_ms - previous_gc_ms) / elapsed_ms)
        if jvm_id == _JOB_MANAGER_ID:
            continue
        if previous_cpu_ms is not None and cpu_ms is not None and cpu_ms >= previous_cpu_ms:
            cpu_cores.append((cpu_ms - previous_cpu_ms) / elapsed_ms)
    threshold = policy.scale_up.gc.above if policy.scale_up.gc else _DEFAULT_GC_THRESHOLD
    job_manager_gc_ratio = gc_ratios.pop(_JOB_MANAGER_ID, None)
    is_job_manager_gc_high = (job_manager_gc_ratio or 0) > threshold
    return JvmUsage(
        time,
        counters,
        max(gc_ratios.values(), default=None),
        job_manager_gc_ratio,
        max(cpu_cores, default=None),
        {
            jvm_id: previous_usage.high_gc_since.get(jvm_id, time)
            for jvm_id, gc_ratio in gc_ratios.items()
            if gc_ratio > threshold
        },
        (previous_usage.job_manager_high_gc_since or time) if is_job_manager_gc_high else None,
    )


def _update_cpu_peak(peak: CpuPeak | None, cores: float, time: float) -> CpuPeak:
    if peak is None or time - peak.since >= 2 * DAY:
        return CpuPeak(time, cores)
    if time - peak.since >= DAY:
        return CpuPeak(time, cores, peak.current_day_cores)
    return replace(peak, current_day_cores=cores) if cores > peak.current_day_cores else peak
