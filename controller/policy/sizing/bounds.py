"""The bounds on each vertex's parallelism, and on the whole job's slots, CPU and memory."""

import math
from operator import attrgetter
from string.templatelib import Template
from typing import NamedTuple

from controller.policy.model.changes import FailedChange
from controller.policy.model.graph import Graph, Vertex, find_forward_chains, get_bounds
from controller.policy.parameters.observation import CRASH_BACKOFF_SECONDS
from controller.policy.sizing.fixes import SHUFFLE_AFTER_SOURCE, STATE_WARNING, get_non_parallel_fix
from schemas.config.policy import Policy
from schemas.cost import GIB_PER_CU, Cost, ResourceSpec
from schemas.reason_codes import ReasonCode
from schemas.units import GIB

PARTITIONS_FIX = f"Add partitions to the topic, or {SHUFFLE_AFTER_SOURCE}. {STATE_WARNING}"
_FORWARD_EDGE_FIX = (
    t"Replace the FORWARD edge before it with a shuffle: `keyBy()`, or `rebalance()` if order does "
    t"not matter; for a SQL sink, set `sink.parallelism` to 2 or more. {STATE_WARNING}"
)
_FLINK_MAX_PARALLELISM_FIX = (
    t"Resubmit the job with a higher `pipeline.max-parallelism` or `setMaxParallelism()`. A "
    t"savepoint cannot be restored under another max parallelism, so rewrite it with the State "
    t"Processor API, or start without state."
)
_FAILED_CHANGE_FIX = (
    t"Remove the cause of that failure, which `autopilot status JOB` shows, before the retry."
)


class UpperBound(NamedTuple):
    value: int
    code: ReasonCode
    cause: Template
    fix: Template = t""
    """How to lift a vertex's bound, as `diagnose` prints it."""


class ResourceLimit(NamedTuple):
    cpu: float
    memory: float
    cause: Template


class ParallelismBounds(NamedTuple):
    lower: int
    upper: UpperBound

    def clamp(self, parallelism: int) -> int:
        return max(self.lower, min(parallelism, self.upper.value))


def get_parallelism_bounds(
    graph: Graph, policy: Policy, failed_change: FailedChange | None = None, now: float = 0
) -> dict[str, ParallelismBounds]:
    bounds = {id: _get_vertex_bounds(vertex, policy) for id, vertex in graph.items()}
    # With another slot count, a failed change says nothing about its parallelism.
    if (
        failed_change
        and failed_change.target.resource_spec.slots == failed_change.previous.resource_spec.slots
    ):
        bounds = {id: _apply_backoff(bounds[id], graph[id], failed_change, now) for id in graph}
    for chain in find_forward_chains(graph):
        # A pinned vertex keeps its parallelism, even above a linked vertex's `max_parallelism`.
        pinned_ids = [id for id in chain if get_bounds(policy, id, graph[id].name).pinned]
        is_uniform = len({graph[id].parallelism for id in chain}) == 1
        limiting_id = min(
            pinned_ids if pinned_ids and is_uniform else chain,
            key=lambda id: (bounds[id].upper.value, bounds[id].upper.code),
        )
        upper_bound = bounds[limiting_id].upper
        lower_bound = min(max(bounds[id].lower for id in chain), upper_bound.value)
        linked_upper_bound = upper_bound._replace(
            cause=t"FORWARD edges link it to {graph[limiting_id].name:vertex} "
            t"({upper_bound.cause})",
            fix=_FORWARD_EDGE_FIX
            if upper_bound.code is ReasonCode.NON_PARALLEL
            else upper_bound.fix,
        )
        for id in chain:
            is_limiting = bounds[id].upper.value == upper_bound.value
            bounds[id] = ParallelismBounds(
                lower_bound, bounds[id].upper if is_limiting else linked_upper_bound
            )
    return bounds


def get_resource_limits(
    policy: Policy, current_cost: Cost, cu_quota: float | None
) -> list[ResourceLimit]:
    """Only a limit that the user has set can be below `current_cost`."""
    limits = policy.limits
    cpu = limits.cpu if policy.max_cpu else max(limits.cpu, current_cost.cpu)
    memory = limits.memory if policy.max_memory else max(limits.memory, current_cost.memory)
    resource_limits = [
        ResourceLimit(cpu, math.inf, t"max_cpu is {limits.cpu:g}"),
        ResourceLimit(math.inf, memory, t"max_memory is {limits.memory:bytes}"),
    ]
    if cu_quota is not None:
        cu = max(cu_quota, current_cost.cu)
        cause = t"the fleet's budget leaves this job {cu_quota:g} CU"
        resource_limits.append(ResourceLimit(cu, cu * GIB_PER_CU * GIB, cause))
    return resource_limits


def get_max_slots(
    policy: Policy, resource_spec: ResourceSpec, current_cost: Cost, cu_quota: float | None
) -> UpperBound:
    limits = get_resource_limits(policy, current_cost, cu_quota)
    return min((_get_slot_bound(resource_spec, limit) for limit in limits), key=attrgetter("value"))


def _get_slot_bound(resource_spec: ResourceSpec, limit: ResourceLimit) -> UpperBound:
    task_manager_count = min(
        (limit.cpu - resource_spec.job_manager_cpu) / resource_spec.task_manager_cpu,
        (limit.memory - resource_spec.job_manager_memory) / resource_spec.task_manager_memory,
    )
    slot_count = max(0, int(task_manager_count + 1e-9)) * resource_spec.slots
    return UpperBound(slot_count, ReasonCode.LIMIT, limit.cause)


def _get_non_parallel_bound(vertex: Vertex) -> UpperBound | None:
    if not vertex.is_non_parallel:
        return None
    if vertex.non_parallel_operator:
        cause = t"it contains {vertex.non_parallel_operator}, which cannot run in parallel"
    elif vertex.has_global_inputs:
        cause = t"its input is GLOBAL, so one subtask receives every record"
    else:
        cause = t"it cannot run in parallel (its max parallelism in Flink is 1)"
    fix = t"{get_non_parallel_fix(vertex)}"
    return UpperBound(vertex.parallelism, ReasonCode.NON_PARALLEL, cause, fix)


def _get_vertex_bounds(vertex: Vertex, policy: Policy) -> ParallelismBounds:
    configured_bounds = get_bounds(policy, vertex.id, vertex.name)
    non_parallel_bound = _get_non_parallel_bound(vertex)
    if configured_bounds.pinned or vertex.is_finished:
        cause = t"it is pinned" if configured_bounds.pinned else t"it has finished"
        fix = t"Remove `pinned` from {vertex.name:vertex} under `operators`."
        upper_bound = non_parallel_bound or UpperBound(
            vertex.parallelism, ReasonCode.LIMIT, cause, fix
        )
        return ParallelismBounds(vertex.parallelism, upper_bound)
    upper_bound = _get_upper_bound(vertex, policy, configured_bounds.max_parallelism)
    if non_parallel_bound and vertex.parallelism <= upper_bound.value:
        upper_bound = non_parallel_bound
    lower_bound = max(configured_bounds.min_parallelism or 1, policy.limits.min_parallelism)
    return ParallelismBounds(min(lower_bound, upper_bound.value), upper_bound)


def _get_upper_bound(vertex: Vertex, policy: Policy, vertex_max: int | None) -> UpperBound:
    """Of equal bounds, the one that is hardest to lift is returned."""
    current_parallelism, job_max = vertex.parallelism, policy.limits.max_parallelism
    policy_max = job_max if policy.configured_max_parallelism else max(job_max, current_parallelism)
    configured_max = min(policy_max, vertex_max or policy_max)
    flink_max = max(vertex.max_parallelism, current_parallelism)
    partition_count = None if vertex.inputs else vertex.partition_or_key_group_count
    if partition_count and max(partition_count, current_parallelism) <= min(
        configured_max, flink_max
    ):
        cause = t"it has only {partition_count} partitions to read"
        max_parallelism = max(partition_count, current_parallelism)
        return UpperBound(max_parallelism, ReasonCode.PARTITIONS, cause, t"{PARTITIONS_FIX}")
    if flink_max <= configured_max:
        cause = t"its max parallelism in Flink is {vertex.max_parallelism}"
        return UpperBound(flink_max, ReasonCode.LIMIT, cause, _FLINK_MAX_PARALLELISM_FIX)
    if configured_max < policy_max:
        fix = t"Raise `max_parallelism` of {vertex.name:vertex} under `operators`."
        cause = t"its max_parallelism is {vertex_max}"
        return UpperBound(configured_max, ReasonCode.LIMIT, cause, fix)
    is_advanced = policy.configured_max_parallelism not in (None, policy.max_parallelism)
    key = "parallelism.scale.max" if is_advanced else "max_parallelism"
    return UpperBound(policy_max, ReasonCode.LIMIT, t"{key} is {job_max}", t"Raise `{key}`.")


def _apply_backoff(
    bounds: ParallelismBounds, vertex: Vertex, failed_change: FailedChange, now: float
) -> ParallelismBounds:
    """Allow no step in the failed direction until the retry, and after a crash half for a day."""
    previous_parallelism = failed_change.previous.parallelism[vertex.id]
    target_parallelism = failed_change.target.parallelism[vertex.id]
    if now < failed_change.retry_at:
        boundary, expires_at = previous_parallelism, failed_change.retry_at
    elif failed_change.is_active(now):
        boundary = previous_parallelism + int((target_parallelism - previous_parallelism) / 2)
        expires_at = failed_change.failed_at + CRASH_BACKOFF_SECONDS
    else:
        return bounds
    if target_parallelism < previous_parallelism:
        lower_bound = max(bounds.lower, min(boundary, vertex.parallelism))
        return ParallelismBounds(
            lower_bound, bounds.upper._replace(value=max(lower_bound, bounds.upper.value))
        )
    max_parallelism = max(boundary, vertex.parallelism)
    if target_parallelism > previous_parallelism and max_parallelism < bounds.upper.value:
        failure = "failed at" if failed_change.has_crashed else "never reached"
        cause = (
            t"the job {failure} parallelism {target_parallelism}; retry in "
            t"{expires_at - now:duration}"
        )
        upper_bound = UpperBound(max_parallelism, ReasonCode.SETBACK, cause, _FAILED_CHANGE_FIX)
        return ParallelismBounds(min(bounds.lower, max_parallelism), upper_bound)
    return bounds
