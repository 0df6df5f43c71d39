"""Records the peak of live data at each TaskManager count, one window of samples at a time."""

from controller.policy.model.job_state import JobState
from controller.policy.model.resource_usage import HeapWindow, Peak, update_peak
from controller.policy.parameters.resources import (
    OBSERVATION_EXPIRY_SECONDS,
    SHORT_TROUGH_RATIO,
    TYPICAL_HEAP_BYTES_PER_STATE_BYTE,
)
from schemas.messages.snapshot import Snapshot


def add_heap_sample(window: HeapWindow | None, state: JobState, snapshot: Snapshot) -> HeapWindow:
    window, heaps = window or HeapWindow(state.time), state.metrics.jvm.live_heaps
    min_ratios, ratio_sum = {}, window.ratio_sum
    max_reported_ratio, size_range = window.max_reported_ratio, window.state_bytes_range
    for id, heap in heaps.items():
        min_ratios[id] = min(heap.live_ratio, window.min_ratios.get(id, 1))
        ratio_sum += heap.live_ratio
        if heap.is_reported:
            max_reported_ratio = max(max_reported_ratio, heap.live_ratio)
    if snapshot.checkpoint_health and (size := snapshot.checkpoint_health.state_bytes):
        size_range = (
            (min(size, size_range[0]), max(size, size_range[1])) if size_range else (size, size)
        )
    sample_count = window.sample_count + len(heaps)
    return HeapWindow(
        window.start, min_ratios, ratio_sum, sample_count, max_reported_ratio, size_range
    )


def estimate_live_ratio(
    window: HeapWindow, state: JobState, task_manager_count: int
) -> float | None:
    """Return the fullest heap's peak. Troughs miss short-lived state, which checkpoints show."""
    if not window.min_ratios:
        return None
    ratio, topology = max(window.min_ratios.values()), state.topology
    # A job may set its backend in code, so reserved managed memory is taken for RocksDB too.
    backend = topology.options.get("state.backend.type", "").lower()
    is_state_on_heap = "hashmap" in backend or not (
        state.estimates.resources.memory.uses_managed_memory
        or "rocksdb" in backend
        or "forst" in backend
    )
    if window.state_bytes_range and topology.memory_layout and is_state_on_heap:
        min_bytes, max_bytes = window.state_bytes_range
        transient_bytes = (max_bytes - min_bytes) * TYPICAL_HEAP_BYTES_PER_STATE_BYTE
        ratio += transient_bytes / task_manager_count / topology.memory_layout.total_heap
    mean_ratio = window.ratio_sum / window.sample_count
    return min(1, max(ratio, mean_ratio * SHORT_TROUGH_RATIO, window.max_reported_ratio))


def record_heap_peak(
    peaks: dict[int, Peak], window: HeapWindow, state: JobState, task_manager_count: int
) -> dict[int, Peak]:
    if (ratio := estimate_live_ratio(window, state, task_manager_count)) is None:
        return peaks
    min_time = state.time - OBSERVATION_EXPIRY_SECONDS
    return {count: peak for count, peak in peaks.items() if peak.time > min_time} | {
        task_manager_count: update_peak(peaks.get(task_manager_count), ratio, state.time)
    }
