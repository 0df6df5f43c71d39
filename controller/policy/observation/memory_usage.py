"""Records the live heap by TaskManager count, and the time per record by RocksDB cache size."""

from msgspec.structs import replace

from controller.policy.model.job_state import JobState
from controller.policy.model.resource_usage import (
    CpuUsage,
    MemoryUsage,
    RecordTime,
    ResourceUsage,
    update_peak,
)
from controller.policy.observation.heap_peaks import add_heap_sample, record_heap_peak
from controller.policy.parameters.observation import (
    CAPACITY_DECAY_SECONDS,
    MIN_CONTENTION_UTILIZATION,
)
from controller.policy.parameters.resources import HEAP_WINDOW_SECONDS, OBSERVATION_EXPIRY_SECONDS
from schemas.messages.snapshot import Snapshot


def update_memory_usage(
    usage: ResourceUsage, cpu: CpuUsage, state: JobState, snapshot: Snapshot, elapsed_seconds: float
) -> MemoryUsage:
    memory, time, task_managers = usage.memory, state.time, snapshot.task_managers or []
    uses_managed_memory, network_ratio = memory.uses_managed_memory, None
    for metrics in task_managers:
        if metrics.managed_memory_used is not None:
            uses_managed_memory = uses_managed_memory or metrics.managed_memory_used > 0
        if metrics.network_memory_used is not None:
            network_ratio = max(network_ratio or 0, metrics.network_memory_used)
    state_bytes, checkpoints = memory.state_bytes, snapshot.checkpoint_health
    if checkpoints and checkpoints.state_bytes is not None:
        state_bytes = update_peak(state_bytes, checkpoints.state_bytes, time)
    heap_window = None
    heap_peaks, record_times = memory.heap_peaks, memory.record_times
    count = usage.task_manager_count
    if not usage.is_exclusive:
        heap_peaks = {}
    elif len(task_managers) < count:
        heap_window = memory.heap_window
    elif state.run.is_warm(time):
        heap_window = add_heap_sample(memory.heap_window, state, snapshot)
        if time - heap_window.start >= HEAP_WINDOW_SECONDS:
            heap_peaks, heap_window = record_heap_peak(heap_peaks, heap_window, state, count), None
        layout = state.topology.memory_layout
        if uses_managed_memory and layout and not cpu.is_contended:
            cache_bytes = count * layout.managed
            record_times = _update_record_times(record_times, state, cache_bytes, elapsed_seconds)
    return replace(
        memory,
        heap_window=heap_window,
        has_fixed_generations=task_managers[0].has_fixed_generations,
        heap_peaks=heap_peaks,
        state_bytes=state_bytes,
        uses_managed_memory=uses_managed_memory,
        network_ratio=network_ratio,
        record_times=record_times,
    )


def _update_record_times(
    record_times: dict[int, RecordTime], state: JobState, cache_bytes: int, elapsed_seconds: float
) -> dict[int, RecordTime]:
    source_rate = busy_subtask_count = 0.0
    for id, vertex in state.topology.graph.items():
        if (load := state.metrics.windows[id].load) is None:
            return record_times
        if not vertex.inputs:
            source_rate += load.input_rate
        elif vertex.is_keyed:
            busy_subtask_count += (load.mean_utilization or 0) * vertex.parallelism
    if not source_rate or busy_subtask_count < MIN_CONTENTION_UTILIZATION:
        return record_times
    previous_time = record_times.get(cache_bytes) or RecordTime(0, 0, 0)
    weight = elapsed_seconds / (previous_time.sample_seconds + elapsed_seconds)
    min_time = state.time - OBSERVATION_EXPIRY_SECONDS
    return {size: entry for size, entry in record_times.items() if entry.observed_at > min_time} | {
        cache_bytes: RecordTime(
            busy_subtask_count / source_rate * weight + previous_time.seconds * (1 - weight),
            min(previous_time.sample_seconds + elapsed_seconds, CAPACITY_DECAY_SECONDS),
            state.time,
        )
    }
