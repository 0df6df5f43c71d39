"""Updates what is known of a running job's CPU and memory use."""

import math

from msgspec.structs import replace

from controller.policy.model.job_state import JobState, Topology
from controller.policy.model.resource_usage import (
    CpuMoments,
    JobManagerUsage,
    MemoryUsage,
    ResourceUsage,
    update_peak,
)
from controller.policy.observation.cpu_usage import update_cpu_usage
from controller.policy.observation.live_heap import update_live_heap
from controller.policy.observation.memory_usage import update_memory_usage
from controller.policy.parameters.observation import MAX_SAMPLE_GAP_SECONDS
from schemas.messages.snapshot import JvmMetrics, Snapshot
from schemas.units import MINUTE


def update_resource_usage(
    state: JobState, previous_topology: Topology, snapshot: Snapshot, elapsed_seconds: float
) -> ResourceUsage:
    """`state` includes the metrics of `snapshot`."""
    usage, topology, task_managers = (
        state.estimates.resources,
        state.topology,
        snapshot.task_managers,
    )
    if not task_managers or "slots" in topology.unreported_resources:
        return usage if usage.since is None else clear_run_usage(usage)
    if usage.since is None or _is_new_deployment(topology, previous_topology):
        usage = _start_observation(usage, state.time)
    usage = _update_placement(usage, topology, task_managers)
    cpu = update_cpu_usage(usage, state, task_managers)
    memory = update_memory_usage(usage, cpu, state, snapshot, elapsed_seconds)
    job_manager = usage.job_manager
    if snapshot.job_manager and state.run.is_warm(state.time):
        job_manager = _update_job_manager(job_manager, snapshot.job_manager, state.time)
    return replace(usage, cpu=cpu, memory=memory, job_manager=job_manager)


def clear_run_usage(usage: ResourceUsage) -> ResourceUsage:
    """Discard what describes only the current run, and keep what has been learned."""
    if usage.cpu.counters is None and usage.memory.heap_window is None:
        return usage
    cpu = replace(
        usage.cpu,
        utilization=None,
        saturated_since=None,
        is_overloaded=False,
        is_contended=False,
        latest=CpuMoments(),
        counters=None,
        mean_cores={},
        mean_seconds=0.0,
    )
    return replace(
        usage,
        cpu=cpu,
        memory=replace(usage.memory, heap_window=None),
        job_manager=replace(usage.job_manager, cpu_counter=None),
    )


def _is_new_deployment(topology: Topology, previous_topology: Topology) -> bool:
    return topology is not previous_topology and (
        topology.deployed_at != previous_topology.deployed_at
        or topology.resource_spec != previous_topology.resource_spec
        or topology.memory_layout != previous_topology.memory_layout
    )


def _start_observation(usage: ResourceUsage, time: float) -> ResourceUsage:
    """Ratios of another heap, or of another release's, do not apply."""
    memory = MemoryUsage(
        state_bytes=usage.memory.state_bytes, record_times=usage.memory.record_times
    )
    job_manager = JobManagerUsage(peak_cores=usage.job_manager.peak_cores)
    cpu = replace(usage.cpu, overload=None)
    return replace(usage, since=time, cpu=cpu, memory=memory, job_manager=job_manager)


def _update_placement(
    usage: ResourceUsage, topology: Topology, task_managers: list[JvmMetrics]
) -> ResourceUsage:
    """A producer may list only some TaskManagers, which then stand for all."""
    slot_count = topology.slot_count
    slots = topology.resource_spec.slots
    count = max(len(task_managers), math.ceil(slot_count / slots))
    unused_slots = free_slots = count * slots - slot_count
    is_exclusive = not topology.is_shared_cluster
    if not is_exclusive and all(metrics.free_slots is not None for metrics in task_managers):
        free_slots = sum(metrics.free_slots or 0 for metrics in task_managers)
        is_exclusive = free_slots >= unused_slots
    return replace(
        usage, task_manager_count=count, local_free_slots=free_slots, is_exclusive=is_exclusive
    )


def _update_job_manager(
    usage: JobManagerUsage, metrics: JvmMetrics, time: float
) -> JobManagerUsage:
    counter, peak_cores, peak_heap_ratio = (
        usage.cpu_counter,
        usage.peak_cores,
        usage.peak_heap_ratio,
    )
    if metrics.cpu_ms is not None and (counter is None or time - counter[0] >= MINUTE):
        if counter and metrics.cpu_ms >= counter[1] and time - counter[0] <= MAX_SAMPLE_GAP_SECONDS:
            cores = (metrics.cpu_ms - counter[1]) / 1000 / (time - counter[0])
            peak_cores = update_peak(peak_cores, cores, time)
        counter = (time, metrics.cpu_ms)
    live_heap = update_live_heap(usage.live_heap, metrics, 1, time)
    if live_heap and live_heap.is_after_collection:
        peak_heap_ratio = update_peak(peak_heap_ratio, live_heap.live_ratio, time)
    return JobManagerUsage(
        cpu_counter=counter,
        peak_cores=peak_cores,
        live_heap=live_heap,
        peak_heap_ratio=peak_heap_ratio,
    )
