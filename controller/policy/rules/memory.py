"""Computes the next larger memory configuration of a process, within the job's limits."""

from operator import itemgetter
from string.templatelib import Template
from typing import NamedTuple

from controller.policy.context import DecisionContext
from controller.policy.model.flink_memory import InvalidMemoryConfigError
from controller.policy.model.job_state import JobState
from controller.policy.model.reason import Reason
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from controller.policy.parameters.memory import MIN_MEMORY_INCREASE_RATIO
from controller.policy.sizing.bounds import get_resource_limits
from controller.policy.sizing.cost import count_billed_task_managers
from controller.policy.sizing.memory_pools import (
    MemoryConfig,
    MemoryPool,
    get_next_process_size,
    increase_heap,
    increase_pool,
    increase_pool_within_limit,
)
from schemas.cost import ResourceSpec
from schemas.reason_codes import ReasonCode
from schemas.units import MIB

MEMORY_FIELDS = {
    TASK_MANAGER_MEMORY_PREFIX: "task_manager_memory",
    JOB_MANAGER_MEMORY_PREFIX: "job_manager_memory",
}
"""The field of `ResourceSpec` with each process's size, by the prefix of its Flink options."""


class MemoryIncrease(NamedTuple):
    config: MemoryConfig
    binding_limit: Reason | None = None


def compute_memory_increase(
    context: DecisionContext,
    resource_spec: ResourceSpec,
    process: str,
    pool: MemoryPool | None,
    trigger_code: ReasonCode,
) -> MemoryIncrease | Reason:
    """Enlarge `pool`, or the heap if it is None. A `Reason` says why that is impossible."""
    if MEMORY_FIELDS[process] in context.state.topology.unreported_resources or not context.graph:
        size_option = f"{process}process.size"
        fix = f"{pool.option} and {size_option}" if pool else f"{size_option} by half"
        return Reason(trigger_code, t"the process size is not reported; raise {fix}")
    if has_memory_change_failed(context, process, direction=1):
        return Reason(ReasonCode.SETBACK, t"the last memory increase failed, and is in backoff")
    try:
        return _increase_within_limits(context, resource_spec, process, pool)
    except InvalidMemoryConfigError as error:
        return Reason(trigger_code, t"{error}")


def can_increase_memory(context: DecisionContext) -> bool:
    topology = context.state.topology
    result = compute_memory_increase(
        context, topology.resource_spec, TASK_MANAGER_MEMORY_PREFIX, None, ReasonCode.GC
    )
    return topology.is_resizable and isinstance(result, MemoryIncrease)


def has_memory_change_failed(context: DecisionContext, process: str, *, direction: int) -> bool:
    """`direction` is 1 for an increase, and -1 for a decrease."""
    failed_change, field = context.state.changes.failed_change, MEMORY_FIELDS[process]
    if failed_change is None:
        return False
    previous_bytes = getattr(failed_change.previous.resource_spec, field)
    delta_bytes = getattr(failed_change.target.resource_spec, field) - previous_bytes
    return bool(delta_bytes * direction > 0 and failed_change.is_active(context.now))


def is_oom_after_memory_increase(state: JobState) -> bool:
    """A rollback cannot help a job that runs out of its increased memory."""
    change, jvm = state.changes.latest, state.metrics.jvm
    return bool(
        change
        and change.applied_at
        and jvm.oom_at
        and jvm.oom_kind != "native_thread"
        and change.target.resource_spec.task_manager_memory
        > change.previous.resource_spec.task_manager_memory
    )


def _increase_within_limits(
    context: DecisionContext, resource_spec: ResourceSpec, process: str, pool: MemoryPool | None
) -> MemoryIncrease | Reason:
    options = context.state.topology.options
    current_bytes = getattr(resource_spec, MEMORY_FIELDS[process])
    max_bytes, cause = _get_max_process_size(context, resource_spec, process)
    limit = Reason(ReasonCode.LIMIT, cause)
    if pool:
        config = increase_pool(pool, current_bytes, options)
        if config.process_size <= max_bytes:
            return MemoryIncrease(config)
        if reduced_config := increase_pool_within_limit(pool, current_bytes, options, max_bytes):
            return MemoryIncrease(reduced_config, limit)
    elif (next_bytes := get_next_process_size(current_bytes)) <= max_bytes:
        return MemoryIncrease(increase_heap(process, current_bytes, next_bytes, options))
    elif max_bytes >= current_bytes * (1 + MIN_MEMORY_INCREASE_RATIO):
        next_bytes = int(max_bytes // MIB) * MIB
        return MemoryIncrease(increase_heap(process, current_bytes, next_bytes, options), limit)
    return limit


def _get_max_process_size(
    context: DecisionContext, resource_spec: ResourceSpec, process: str
) -> tuple[float, Template]:
    """Return the largest size of `process` that the limits allow, and the limit that binds."""
    state, policy = context.state, context.policy
    current_bytes = getattr(resource_spec, MEMORY_FIELDS[process])
    task_manager_count = count_billed_task_managers(state, context.current_parallelism)
    total_bytes = (
        resource_spec.job_manager_memory + task_manager_count * resource_spec.task_manager_memory
    )
    process_count = task_manager_count if process == TASK_MANAGER_MEMORY_PREFIX else 1
    bounds = [
        (current_bytes + (limit.memory - total_bytes) / process_count, limit.cause)
        for limit in get_resource_limits(policy, state.get_cost(), context.inputs.cu_quota)
    ]
    if process == TASK_MANAGER_MEMORY_PREFIX and policy.shape and policy.shape.max_memory:
        max_bytes = policy.shape.max_memory
        bounds.append((max_bytes, t"shape.max_memory is {max_bytes:bytes}"))
    if policy.strategy == "stable":
        max_bytes = policy.advanced.max_process_memory
        bounds.append((max_bytes, t"resources.memory-scale-up.max is {max_bytes:bytes}"))
    return min(bounds, key=itemgetter(0))
