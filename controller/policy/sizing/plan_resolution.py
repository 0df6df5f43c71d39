"""Resolves a resource plan into the parallelism, resources and options for a running job."""

from typing import NamedTuple

from controller.policy.model.flink_memory import (
    MemoryLayout,
    compute_memory_layout,
    find_min_process_size,
    format_flink_size,
    pin_non_heap_pools,
    recompute_fixed_sizes,
)
from controller.policy.model.graph import Graph, ParallelismByVertex
from controller.policy.model.job_state import JobState
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from controller.policy.sizing.vertex_names import get_planned_groups, resolve_vertex_plans
from schemas.config.resource_plan import GroupPlan, ResourcePlan
from schemas.cost import ResourceSpec
from schemas.units import MIB

_EMPTY_GROUP_PLAN = GroupPlan()


class ResolvedPlan(NamedTuple):
    parallelism: ParallelismByVertex
    resource_spec: ResourceSpec
    options: dict[str, str]


class SlotResources(NamedTuple):
    """One slot's share of a TaskManager, rounded as in a resource plan."""

    cpu: float
    heap: int
    off_heap: int


def resolve_plan(plan: ResourcePlan, state: JobState) -> ResolvedPlan:
    """Raise `InputError` if `plan` does not match the job, or if Flink would not start with it."""
    topology, options = state.topology, plan.flink_options
    current_spec = topology.resource_spec
    slot_count = plan.slots_per_task_manager or current_spec.slots
    group_plans = [
        plan.groups.get(name, _EMPTY_GROUP_PLAN)
        for name in set(get_planned_groups(plan, topology.graph).values())
    ]
    cpu_cores = plan.task_manager.cpu or current_spec.task_manager_cpu
    memory_bytes = plan.task_manager.memory or current_spec.task_manager_memory
    # The adaptive scheduler assigns any slot to any group, so each slot needs the maximum.
    if any(group.cpu for group in group_plans):
        current_slot_cpu = _get_slot_cpu(current_spec)
        slot_cpu = max(group.cpu or current_slot_cpu for group in group_plans)
        if (slot_cpu, slot_count) != (current_slot_cpu, current_spec.slots):
            cpu_cores = round(slot_cpu * slot_count, 3)
    if any(group.heap or group.off_heap is not None for group in group_plans):
        memory_bytes, memory_options = _resolve_memory(group_plans, slot_count, state, options)
        options |= memory_options
    new_spec = ResourceSpec(
        slot_count,
        cpu_cores,
        memory_bytes,
        plan.job_manager.cpu or current_spec.job_manager_cpu,
        plan.job_manager.memory or current_spec.job_manager_memory,
    )
    for prefix, new_size, current_size in (
        (TASK_MANAGER_MEMORY_PREFIX, memory_bytes, current_spec.task_manager_memory),
        (JOB_MANAGER_MEMORY_PREFIX, new_spec.job_manager_memory, current_spec.job_manager_memory),
    ):
        if new_size != current_size:
            options = recompute_fixed_sizes(prefix, new_size, topology.options | options) | options
        if new_size != current_size or any(key.startswith(prefix) for key in options):
            compute_memory_layout(prefix, new_size, topology.options | options)  # Validates.
    return ResolvedPlan(resolve_parallelism(plan, topology.graph), new_spec, options)


def resolve_parallelism(plan: ResourcePlan, graph: Graph) -> ParallelismByVertex:
    vertex_plans, group_names = resolve_vertex_plans(plan, graph), get_planned_groups(plan, graph)
    return {
        vertex_id: (vertex_plans[vertex_id].parallelism if vertex_id in vertex_plans else None)
        or plan.groups.get(group_names[vertex_id], _EMPTY_GROUP_PLAN).parallelism
        or plan.parallelism
        or vertex.parallelism
        for vertex_id, vertex in graph.items()
    }


def get_slot_resources(state: JobState) -> SlotResources:
    spec, layout = state.topology.resource_spec, _compute_current_layout(state)
    heap_bytes, off_heap_bytes = (
        size_bytes // spec.slots // MIB * MIB for size_bytes in (layout.heap, layout.off_heap)
    )
    return SlotResources(_get_slot_cpu(spec), max(heap_bytes, MIB), off_heap_bytes)


def _get_slot_cpu(spec: ResourceSpec) -> float:
    return round(spec.task_manager_cpu / spec.slots, 3)


def _compute_current_layout(state: JobState) -> MemoryLayout:
    process_size = state.topology.resource_spec.task_manager_memory
    return compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, state.topology.options)


def _resolve_memory(
    group_plans: list[GroupPlan], slot_count: int, state: JobState, plan_options: dict[str, str]
) -> tuple[int, dict[str, str]]:
    """Return the TaskManager's process size, and the options to add to `plan_options`."""
    current_spec, current_slot = state.topology.resource_spec, get_slot_resources(state)
    slot_heap_bytes = max(group.heap or current_slot.heap for group in group_plans)
    slot_off_heap_bytes = max(
        current_slot.off_heap if group.off_heap is None else group.off_heap for group in group_plans
    )
    is_slot_unchanged = (slot_heap_bytes, slot_off_heap_bytes) == (
        current_slot.heap,
        current_slot.off_heap,
    )
    if is_slot_unchanged and slot_count == current_spec.slots:
        return current_spec.task_manager_memory, {}
    heap_bytes, off_heap_bytes = slot_heap_bytes * slot_count, slot_off_heap_bytes * slot_count
    layout, options = _compute_current_layout(state), {}
    if off_heap_bytes != layout.off_heap:
        options[f"{TASK_MANAGER_MEMORY_PREFIX}task.off-heap.size"] = format_flink_size(
            off_heap_bytes
        )
    if heap_bytes < layout.heap and slot_count >= current_spec.slots:
        options |= pin_non_heap_pools(layout)
    options = {key: value for key, value in options.items() if key not in plan_options}
    return find_min_process_size(
        state.topology.options | options | plan_options, heap_bytes
    ), options
