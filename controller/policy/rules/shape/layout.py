"""The Flink options that divide a new TaskManager's memory, and the JobManager's size."""

import math
from typing import NamedTuple

from controller.policy.model.flink_memory import (
    InvalidMemoryConfigError,
    MemoryLayout,
    compute_memory_layout,
    format_flink_size,
    get_pool_max,
    recompute_fixed_sizes,
)
from controller.policy.model.job_state import JobState, Topology
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from controller.policy.parameters.memory import CPU_STEP_CORES, MIN_TASK_HEAP_BYTES
from controller.policy.parameters.resources import (
    JOB_MANAGER_HEADROOM_FACTOR,
    MAX_FIXED_GENERATION_HEAP_RATIO,
    MIN_JOB_MANAGER_CORES,
    TRIMMED_NETWORK_FRACTION,
)
from schemas.cost import GIB_PER_CU, ResourceSpec
from schemas.units import GIB, MIB

_PREFIX = TASK_MANAGER_MEMORY_PREFIX
_MEMORY_STEP_BYTES = GIB // 2


class Shape(NamedTuple):
    resource_spec: ResourceSpec
    options: dict[str, str]
    """The Flink options that differ from the current ones."""
    layout: MemoryLayout


def build_shape(
    topology: Topology,
    resource_spec: ResourceSpec,
    managed_fraction: float | None,
    network_bytes: int,
    *,
    trims_network: bool = False,
) -> Shape | None:
    """`managed_fraction` None keeps the option. Return None if Flink would reject the result."""
    process_size, options = resource_spec.task_manager_memory, topology.options
    changes: dict[str, str] = {}
    if managed_fraction is not None:
        changes[f"{_PREFIX}managed.fraction"] = f"{managed_fraction:g}"
        if f"{_PREFIX}managed.size" in options:  # It overrides the fraction.
            size_bytes = int(process_size * managed_fraction) // MIB * MIB
            changes = {f"{_PREFIX}managed.size": format_flink_size(size_bytes)}
    if trims_network:
        changes[f"{_PREFIX}network.fraction"] = f"{TRIMMED_NETWORK_FRACTION:g}"
    try:
        layout, fixed_sizes = _compute_layout(process_size, options | changes)
        if layout.network < network_bytes:
            size = format_flink_size(math.ceil(network_bytes / MIB) * MIB)
            changes[f"{_PREFIX}network.min"] = size
            if get_pool_max("network", options) < network_bytes + MIB:
                changes[f"{_PREFIX}network.max"] = size
            layout, fixed_sizes = _compute_layout(process_size, options | changes)
    except InvalidMemoryConfigError:
        return None
    if layout.heap < MIN_TASK_HEAP_BYTES:
        return None
    changes = {
        key: value for key, value in (changes | fixed_sizes).items() if options.get(key) != value
    }
    return Shape(resource_spec, changes, layout)


def fit_job_manager(state: JobState) -> tuple[ResourceSpec, dict[str, str]]:
    """Return the current spec with the JobManager that its usage calls for, and its options."""
    topology, usage = state.topology, state.estimates.resources.job_manager
    spec, prefix = topology.resource_spec, JOB_MANAGER_MEMORY_PREFIX
    is_reported = {"job_manager_cpu", "job_manager_memory"}.isdisjoint(
        topology.unreported_resources
    )
    if not (is_reported and usage.peak_cores and usage.live_heap):
        return spec, {}
    step_count = math.ceil(usage.peak_cores.value * JOB_MANAGER_HEADROOM_FACTOR / CPU_STEP_CORES)
    cores = max(step_count * CPU_STEP_CORES, MIN_JOB_MANAGER_CORES)
    spec = spec._replace(job_manager_cpu=min(cores, spec.job_manager_cpu))
    live_ratio = (
        usage.peak_heap_ratio.value if usage.peak_heap_ratio else usage.live_heap.live_ratio
    )
    min_bytes = int(spec.job_manager_cpu * GIB_PER_CU * GIB)
    try:
        heap_bytes = compute_memory_layout(prefix, spec.job_manager_memory, topology.options).heap
        required_bytes = (
            heap_bytes * live_ratio * JOB_MANAGER_HEADROOM_FACTOR / MAX_FIXED_GENERATION_HEAP_RATIO
        )
        for process_size in range(
            max(min_bytes, 2 * GIB), spec.job_manager_memory, _MEMORY_STEP_BYTES
        ):
            options = recompute_fixed_sizes(prefix, process_size, topology.options)
            layout = compute_memory_layout(prefix, process_size, topology.options | options)
            if layout.heap >= required_bytes:
                return spec._replace(job_manager_memory=process_size), options
    except InvalidMemoryConfigError:
        pass
    return spec, {}


def _compute_layout(
    process_size: int, options: dict[str, str]
) -> tuple[MemoryLayout, dict[str, str]]:
    fixed_sizes = recompute_fixed_sizes(_PREFIX, process_size, options)
    return compute_memory_layout(_PREFIX, process_size, options | fixed_sizes), fixed_sizes
