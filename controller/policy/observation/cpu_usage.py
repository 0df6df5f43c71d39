"""Measures the TaskManagers' CPU time against the records that the sources read."""

from msgspec.structs import replace

from controller.policy.model.graph import get_parallelism
from controller.policy.model.job_state import JobState
from controller.policy.model.resource_usage import (
    CpuCounters,
    CpuImbalance,
    CpuMoments,
    CpuOverload,
    CpuUsage,
    ResourceUsage,
)
from controller.policy.parameters.observation import (
    CAPACITY_DECAY_SECONDS,
    MAX_SAMPLE_GAP_SECONDS,
    MIN_ESTABLISHED_SAMPLE_SECONDS,
    MIN_QUEUE_SECONDS,
    MIN_RECENT_SECONDS,
)
from controller.policy.parameters.resources import (
    CONTENDED_CPU_UTILIZATION,
    DAILY_CPU_DECAY_SECONDS,
    LATEST_CPU_DECAY_SECONDS,
    MIN_IMBALANCE_CORES,
    PRIOR_IDLE_CORES,
    SATURATED_CPU_UTILIZATION,
)
from schemas.messages.snapshot import JvmMetrics
from schemas.units import MINUTE


def update_cpu_usage(
    usage: ResourceUsage, state: JobState, task_managers: list[JvmMetrics]
) -> CpuUsage:
    cpu, topology = usage.cpu, state.topology
    limit_cores = task_managers[0].cpu_limit
    if not limit_cores and "task_manager_cpu" not in topology.unreported_resources:
        limit_cores = topology.resource_spec.task_manager_cpu
    counters, previous_counters = _read_counters(state, task_managers), cpu.counters
    if not (limit_cores and counters):
        return replace(
            cpu, utilization=None, saturated_since=None, is_overloaded=False, is_contended=False
        )
    if previous_counters is None or not _are_comparable(previous_counters, counters):
        return replace(cpu, limit_cores=limit_cores, counters=counters)
    seconds = counters.clock_seconds - previous_counters.clock_seconds
    if seconds < MIN_RECENT_SECONDS:
        return cpu
    cores_by_id = {
        id: (cpu_ms - previous_counters.cpu_ms[id]) / 1000 / seconds
        for id, cpu_ms in counters.cpu_ms.items()
    }
    cores = sum(cores_by_id.values()) / len(cores_by_id)
    record_count = counters.record_count - previous_counters.record_count
    rate = record_count / seconds / usage.task_manager_count
    latest = cpu.latest.add_sample(rate, cores, seconds, LATEST_CPU_DECAY_SECONDS)
    cpu = replace(cpu, limit_cores=limit_cores, counters=counters, latest=latest)
    # The JIT's and the collector's CPU time is not that of the records.
    is_warm = state.run.is_warm(state.time) and state.time >= state.estimates.warmup_ends_at
    if is_warm and not state.metrics.jvm.usage.high_gc_since:
        cpu = _update_imbalance(cpu, state, usage.task_manager_count, cores_by_id, seconds)
        if usage.is_exclusive:
            cpu = replace(
                cpu,
                recent=cpu.recent.add_sample(rate, cores, seconds, CAPACITY_DECAY_SECONDS),
                daily=cpu.daily.add_sample(rate, cores, seconds, DAILY_CPU_DECAY_SECONDS),
            )
    if not usage.is_exclusive:
        cpu = replace(cpu, recent=CpuMoments(), daily=CpuMoments())
    cpu = _update_utilization(cpu, state, cpu.mean_cores or cores_by_id, limit_cores, is_warm)
    if not (cpu.is_overloaded and cpu.utilization and usage.is_exclusive):
        return cpu
    max_rate = latest.rate / min(cpu.utilization, 1)
    return replace(cpu, overload=CpuOverload(usage.task_manager_count, max_rate, state.time))


def _read_counters(state: JobState, task_managers: list[JvmMetrics]) -> CpuCounters | None:
    record_count, clock_seconds = 0.0, None
    for id in state.metrics.backlogs:
        if (vertex := state.topology.graph[id]).is_finished:
            continue
        if not (samples := state.metrics.windows[id].samples):
            return None
        record_count += sum(samples[-1].records_in)
        if clock_seconds is None:
            clock_seconds = samples[-1].get_task_age_seconds(vertex.parallelism) or samples[-1].time
    cpu_ms = {
        metrics.id or f"#{number}": metrics.cpu_ms
        for number, metrics in enumerate(task_managers, 1)
        if metrics.cpu_ms is not None
    }
    return CpuCounters(clock_seconds, record_count, cpu_ms) if clock_seconds and cpu_ms else None


def _are_comparable(previous_counters: CpuCounters, counters: CpuCounters) -> bool:
    previous_cpu_ms = previous_counters.cpu_ms
    return (
        0 <= counters.clock_seconds - previous_counters.clock_seconds <= MAX_SAMPLE_GAP_SECONDS
        and counters.record_count >= previous_counters.record_count
        and counters.cpu_ms.keys() == previous_cpu_ms.keys()
        and all(cpu_ms >= previous_cpu_ms[id] for id, cpu_ms in counters.cpu_ms.items())
    )


def _update_imbalance(
    cpu: CpuUsage,
    state: JobState,
    task_manager_count: int,
    cores_by_id: dict[str, float],
    elapsed_seconds: float,
) -> CpuUsage:
    weight, previous_means = elapsed_seconds / (cpu.mean_seconds + elapsed_seconds), cpu.mean_cores
    means = {
        id: cores * weight + previous_means.get(id, cores) * (1 - weight)
        for id, cores in cores_by_id.items()
    }
    mean_seconds = min(cpu.mean_seconds + elapsed_seconds, CAPACITY_DECAY_SECONDS)
    imbalance, cores = cpu.imbalance, sum(means.values()) / len(means)
    if (
        1 < len(means) == task_manager_count
        and cores >= MIN_IMBALANCE_CORES
        and mean_seconds >= MIN_ESTABLISHED_SAMPLE_SECONDS
    ):
        imbalance = CpuImbalance(
            1 + (max(means.values()) - cores) / (cores - PRIOR_IDLE_CORES),
            get_parallelism(state.topology.graph),
            state.topology.resource_spec.slots,
            task_manager_count,
        )
    return replace(cpu, mean_cores=means, mean_seconds=mean_seconds, imbalance=imbalance)


def _update_utilization(
    cpu: CpuUsage, state: JobState, cores_by_id: dict[str, float], limit_cores: float, is_warm: bool
) -> CpuUsage:
    """`cores_by_id` gives the TaskManagers' proportions."""
    total_cores = sum(cores_by_id.values())
    imbalance = max(cores_by_id.values()) * len(cores_by_id) / total_cores if total_cores else 1
    utilization = cpu.latest.cores * imbalance / limit_cores
    is_saturated = utilization >= SATURATED_CPU_UTILIZATION
    is_contended = is_saturated or (
        utilization >= CONTENDED_CPU_UTILIZATION
        and not any(
            window.load and (window.load.max_subtask_utilization or 0) > utilization
            for window in state.metrics.windows.values()
        )
    )
    saturated_since = (cpu.saturated_since or state.time) if is_saturated and is_warm else None
    # A window firing or a compaction saturates the CPU too, but briefly and at a low throughput.
    is_overloaded = (
        saturated_since is not None
        and state.excess_lag_seconds > MIN_QUEUE_SECONDS
        and (cpu.latest.rate >= cpu.recent.rate or state.time - saturated_since >= MINUTE)
    )
    return replace(
        cpu,
        utilization=utilization,
        saturated_since=saturated_since,
        is_overloaded=is_overloaded,
        is_contended=is_contended,
    )
