"""Findings about the heap, managed and network memory that a job's allocation depends on."""

from collections.abc import Iterator

from controller.policy.constraints.resources import fit_network_memory
from controller.policy.context import DecisionContext
from controller.policy.diagnosis.findings import (
    FindingCode,
    build_finding,
    format_options,
    get_lag_severity,
)
from controller.policy.diagnosis.memory import format_memory_fix
from controller.policy.model.flink_memory import MemoryLayout
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from controller.policy.parameters.resources import (
    MIN_CACHE_SLOWDOWN_FACTOR,
    NETWORK_HEADROOM_FACTOR,
    UNUSED_MANAGED_FRACTION,
)
from controller.policy.rules.shape.layout import build_shape
from controller.policy.sizing.memory_pools import POOLS_BY_OOM_KIND, MemoryPool
from controller.policy.sizing.network_memory import get_required_network_bytes
from controller.policy.sizing.resource_model import ResourceModel
from schemas.api.diagnosis import Finding
from schemas.reason_codes import ReasonCode

_TARGET_UTILIZATION = 0.7
_MANAGED_POOL = MemoryPool("managed", f"{TASK_MANAGER_MEMORY_PREFIX}managed.size")
_MIN_REPORTED_MANAGED_FRACTION = 2 * UNUSED_MANAGED_FRACTION
_NATIVE_STATE_BACKENDS = ("rocksdb", "forst")


def diagnose_memory_pools(context: DecisionContext) -> Iterator[Finding]:
    model, layout = context.sizer.resource_model, context.state.topology.memory_layout
    if model is None:
        return
    if not context.missing_metrics_reason:
        yield from _diagnose_heap_state(context, model)
    if layout:
        yield from _diagnose_cache(context, model, layout)
        yield from _diagnose_network_memory(context, layout)
        yield from _diagnose_unused_managed_memory(context, layout)


def _diagnose_heap_state(context: DecisionContext, model: ResourceModel) -> Iterator[Finding]:
    """Report the heap only if the subtasks and the CPU of one TaskManager fewer would suffice."""
    state, sizer, min_count = context.state, context.sizer, model.min_task_manager_count
    if min_count == 1 or min_count < state.estimates.resources.task_manager_count:
        return
    slot_count = (min_count - 1) * state.topology.resource_spec.slots
    parallelism = sizer.fill_slots(context.current_parallelism, slot_count)
    capacity = min(sizer.get_thread_capacity(parallelism), model.get_cpu_capacity(parallelism))
    arrival_rate = state.arrival_rate or 0
    if model.can_hold_heap(parallelism) or arrival_rate > capacity * _TARGET_UTILIZATION:
        return
    peak = state.estimates.resources.memory.heap_peaks.get(min_count)
    live_ratio = peak.value if peak else state.metrics.jvm.max_live_heap_ratio or 0
    yield build_finding(
        "info",
        ReasonCode.HEAP_STATE,
        summary="Heap state prevents a scale-down",
        evidence=t"Fewer than {min_count} TaskManagers could process {arrival_rate:rate}, but "
        t"live data fills up to {live_ratio:.0%} of each heap, and may not fit on fewer.",
        fix=f"{format_memory_fix(state, TASK_MANAGER_MEMORY_PREFIX)} Or keep less on the heap: "
        "give the state a TTL, or move it to the RocksDB state backend through a savepoint.",
    )


def _diagnose_cache(
    context: DecisionContext, model: ResourceModel, layout: MemoryLayout
) -> Iterator[Finding]:
    if not (cache := model.cache) or cache.current_slowdown < MIN_CACHE_SLOWDOWN_FACTOR:
        return
    state = context.state
    count = state.estimates.resources.task_manager_count
    increment_bytes = cache.sufficient_bytes // count - layout.managed
    capacity = context.sizer.get_thread_capacity(context.current_parallelism)
    has_headroom = (state.arrival_rate or 0) <= capacity * _TARGET_UTILIZATION
    yield build_finding(
        "info" if has_headroom else get_lag_severity(context),
        FindingCode.SMALL_CACHE,
        summary="RocksDB is slowed by a small cache",
        evidence=t"With {count * layout.managed:bytes} of managed memory on all TaskManagers, a "
        t"record takes {cache.current_slowdown:.1f} times as long as with the most that the job "
        t"has had. It was not notably slower with {cache.sufficient_bytes:bytes}.",
        fix=format_memory_fix(state, TASK_MANAGER_MEMORY_PREFIX, _MANAGED_POOL, increment_bytes),
        limiting_resource=None if has_headroom else "memory",
    )


def _diagnose_network_memory(context: DecisionContext, layout: MemoryLayout) -> Iterator[Finding]:
    state, sizer = context.state, context.sizer
    sized_parallelism = sizer.size_job(sizer.arrival_rates, _TARGET_UTILIZATION).parallelism
    parallelism = {
        id: max(current_parallelism, sized_parallelism[id])
        for id, current_parallelism in context.current_parallelism.items()
    }
    if not (limit := fit_network_memory(parallelism, context)):
        return
    slots, max_parallelism = state.topology.resource_spec.slots, max(limit[0].values())
    required_bytes = get_required_network_bytes(state.topology, parallelism, slots)
    increment_bytes = int(required_bytes * NETWORK_HEADROOM_FACTOR) - layout.network
    pool = POOLS_BY_OOM_KIND["network"]
    yield build_finding(
        get_lag_severity(context),
        ReasonCode.NETWORK_MEMORY,
        summary=f"Network memory bounds the parallelism at {max_parallelism}",
        evidence=t"The arrival rate calls for parallelism {max(parallelism.values())}, which needs "
        t"{required_bytes:bytes} of network buffers; a TaskManager has {layout.network:bytes}.",
        fix=format_memory_fix(state, TASK_MANAGER_MEMORY_PREFIX, pool, increment_bytes),
        limiting_resource="memory",
    )


def _diagnose_unused_managed_memory(
    context: DecisionContext, layout: MemoryLayout
) -> Iterator[Finding]:
    state = context.state
    topology, usage = state.topology, state.estimates.resources
    # With a memory budget of its own, RocksDB fills the managed memory without reserving it.
    has_own_budget = any(
        key.startswith(f"state.backend.{backend}.memory.")
        for key in topology.options
        for backend in _NATIVE_STATE_BACKENDS
    )
    if (
        usage.memory.uses_managed_memory is not False
        or has_own_budget
        or not (usage.is_exclusive and state.run.is_warm(state.time))
        or layout.managed <= layout.total_flink * _MIN_REPORTED_MANAGED_FRACTION
    ):
        return
    shape = build_shape(topology, topology.resource_spec, UNUSED_MANAGED_FRACTION, 0)
    if shape and (heap_gain_bytes := shape.layout.heap - layout.heap) > 0:
        yield build_finding(
            "info",
            FindingCode.UNUSED_MANAGED_MEMORY,
            summary="Managed memory is unused",
            evidence=t"Each TaskManager has {layout.managed:bytes} of it, and no task has reserved "
            t"any.",
            fix=t"Set {format_options(shape.options)}, which adds {heap_gain_bytes:bytes} to the "
            t"heap.",
        )
