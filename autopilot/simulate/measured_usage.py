"""Converts what the policy has learned of a job's CPU and memory into keys of a job model."""

from typing import Any, NamedTuple

from controller.policy.model.flink_memory import InvalidMemoryConfigError
from controller.policy.model.job_state import JobState
from controller.policy.sizing.cpu_model import fit_daily_cpu
from controller.policy.sizing.heap_model import build_heap_model
from controller.simulation.baselines.gauges import Counters
from controller.simulation.resources.deployment import Deployment, build_deployment
from schemas.config.job_model import MEMORY_OPTION_PREFIXES, JvmModel
from schemas.cost import ResourceSpec
from schemas.units import MIB, serialize_bytes

_MIN_CPU_SECONDS = 1e-9


class MeasuredUsage(NamedTuple):
    resource_spec: ResourceSpec
    job_fields: dict[str, Any]
    fields_by_vertex_id: dict[str, dict[str, Any]]
    notes: list[str]


def find_usage_blocker(state: JobState) -> str | None:
    """Return why no length of observation would show the job's usage."""
    usage = state.estimates.resources
    if usage.since is None or _build_deployment(state) is None:
        return "Flink does not report the TaskManagers' metrics, slots and memory size"
    return None if usage.is_exclusive else "other jobs run on the same TaskManagers"


def convert_usage(state: JobState, counters_by_id: dict[str, Counters]) -> MeasuredUsage | None:
    """Return None unless `state` has both a CPU and a heap estimate."""
    usage, graph = state.estimates.resources, state.topology.graph
    cpu_fit, heap_model = fit_daily_cpu(usage.cpu), build_heap_model(state)
    deployment = _build_deployment(state)
    if not (cpu_fit and heap_model and deployment and counters_by_id.keys() <= graph.keys()):
        return None
    fields_by_id: dict[str, dict[str, Any]] = {
        id: {"cpu_per_record": f"{seconds * 1e6:.4g}us"}
        for id, seconds in _divide_cpu(state, cpu_fit.seconds_per_record, counters_by_id).items()
    }
    notes = [
        "CPU time was measured per process, and divided among the vertices by their busy time. "
        "The live heap is an upper bound, and does not grow with the rate."
    ]
    if usage.cpu.is_contended:
        notes.append("Busy time included the wait for a CPU, so the capacities are too low.")

    # Flink reports state per job, and nearly all of it is keyed.
    stateful_ids = [id for id in counters_by_id if graph[id].is_keyed] or [
        max(counters_by_id, key=lambda id: graph[id].parallelism)
    ]
    heap_bytes, slots = deployment.task_manager_heap_bytes, deployment.resource_spec.slots
    local_state_bytes = heap_model.max_state_ratio * heap_bytes / usage.task_manager_count
    fixed_bytes = heap_model.fixed_ratio * heap_bytes
    state_bytes = usage.memory.state_bytes.value if usage.memory.state_bytes else 0
    if usage.memory.uses_managed_memory and state_bytes:
        fixed_bytes += local_state_bytes
        for id in stateful_ids:
            cache_bytes = deployment.block_cache_bytes * graph[id].parallelism
            fields_by_id[id]["rocksdb"] = {
                "state": _serialize_mebibytes(state_bytes / len(stateful_ids)),
                "working_set": float(f"{min(1, cache_bytes / state_bytes) or 1:.3g}"),
            }
        notes.append("RocksDB's working set is assumed to just fit into its current cache.")
    else:
        for id in stateful_ids:
            task_manager_count = max(1, graph[id].parallelism / slots)
            total_bytes = local_state_bytes * task_manager_count / len(stateful_ids)
            fields_by_id[id]["heap"] = {"state": _serialize_mebibytes(total_bytes)}

    jvm_fields = {
        "idle_cpu": round(cpu_fit.idle_cores, 3),
        "fixed_heap": _serialize_mebibytes(max(fixed_bytes, JvmModel().fixed_heap)),
        # The measured heap includes it.
        "heap_per_subtask": 0,
    }
    if peak_cores := usage.job_manager.peak_cores:
        jvm_fields["job_manager_cpu"] = round(peak_cores.value, 3)
    if live_heap := usage.job_manager.live_heap:
        live_bytes = live_heap.live_ratio * deployment.job_manager_layout.heap
        jvm_fields["job_manager_heap"] = _serialize_mebibytes(live_bytes)
    job_fields = {"jvm": jvm_fields, "options": deployment.options}
    return MeasuredUsage(deployment.resource_spec, job_fields, fields_by_id, notes)


def _build_deployment(state: JobState) -> Deployment | None:
    topology, spec = state.topology, state.topology.resource_spec
    if topology.memory_layout is None:
        return None
    limit_cores = state.estimates.resources.cpu.limit_cores
    if limit_cores and "task_manager_cpu" in topology.unreported_resources:
        spec = spec._replace(task_manager_cpu=limit_cores)
    options = {
        key: value
        for key, value in topology.options.items()
        if key.startswith(MEMORY_OPTION_PREFIXES) and not key.endswith(".process.size")
    }
    try:
        return build_deployment(spec, options)
    except InvalidMemoryConfigError:
        return None


def _divide_cpu(
    state: JobState, seconds_per_source_record: float, counters_by_id: dict[str, Counters]
) -> dict[str, float]:
    """Return each vertex's CPU seconds per input record."""
    source_record_count = sum(
        counters.records_in
        for id, counters in counters_by_id.items()
        if not state.topology.graph[id].inputs
    )
    total_busy_ms = sum(counters.busy_ms for counters in counters_by_id.values())
    seconds_per_busy_ms = seconds_per_source_record * source_record_count / total_busy_ms
    return {
        id: max(_MIN_CPU_SECONDS, seconds_per_busy_ms * counters.busy_ms / counters.records_in)
        if counters.records_in
        else _MIN_CPU_SECONDS
        for id, counters in counters_by_id.items()
    }


def _serialize_mebibytes(byte_count: float) -> str:
    return serialize_bytes(max(1, round(byte_count / MIB)) * MIB)
