"""Determines whether a vertex needs a scale-up, what blocks it, and the fix."""

from controller.policy.constraints.safety import check_safety
from controller.policy.context import DecisionContext
from controller.policy.diagnosis.cpu import HIGH_UTILIZATION, is_cpu_bound
from controller.policy.diagnosis.skew import describe_skew
from controller.policy.model.estimates import ThroughputLimit
from controller.policy.model.graph import Vertex, align_forward_chains, count_slots
from controller.policy.rules.plans import get_active_plan_name
from controller.policy.sizing.bounds import UpperBound
from schemas.messages.allocation import JobAllocation


def needs_scale_up(context: DecisionContext, vertex: Vertex) -> bool:
    """Whether utilization is high, and the cause is not GC, CPU, skew or a throughput limit."""
    load = context.loads[vertex.id]
    return not (
        load is None
        or (load.max_subtask_utilization or 0) <= HIGH_UTILIZATION
        or vertex.is_finished
        or context.state.metrics.jvm.usage.high_gc_since
        or is_cpu_bound(context)
        or find_active_throughput_limit(context, vertex)
        or describe_skew(context, vertex)
    )


def find_active_throughput_limit(
    context: DecisionContext, vertex: Vertex
) -> ThroughputLimit | None:
    limit = context.state.estimates.throughput_limits.get(vertex.id)
    return limit if limit and context.state.time < limit.retry_at else None


def find_reached_upper_bound(context: DecisionContext, vertex: Vertex) -> UpperBound | None:
    bound = context.bounds[vertex.id].upper
    return bound if vertex.parallelism >= bound.value else None


def find_exceeded_slot_budget(
    context: DecisionContext, vertices: list[Vertex]
) -> UpperBound | None:
    """Return the slot budget if one more subtask for each of `vertices` would exceed it."""
    if not vertices:
        return None
    graph, budget = context.graph, context.get_slot_budget()
    parallelism = context.current_parallelism | {
        vertex.id: vertex.parallelism + 1 for vertex in vertices
    }
    slot_count = count_slots(graph, align_forward_chains(graph, parallelism))
    return budget if slot_count > budget.value else None


def get_scale_up_fix(context: DecisionContext, vertex: Vertex) -> str:
    snapshot, policy = context.snapshot, context.policy
    assert snapshot
    allocation = JobAllocation(
        parallelism=snapshot.parallelism | {vertex.id: vertex.parallelism + 1}
    )
    if blocker := (
        find_reached_upper_bound(context, vertex)
        or find_exceeded_slot_budget(context, [vertex])
        or check_safety(snapshot, policy, allocation, "manual")
    ):
        return f"A scale-up is blocked; apply the fix of the `{blocker.code}` finding."
    if plan_name := get_active_plan_name(policy, context.state):
        return f"Raise its parallelism in the plan {plan_name}."
    if policy.mode != "autopilot":
        return "Raise its parallelism, or set the job's mode to autopilot."
    return "Autopilot scales it up automatically; `autopilot status JOB` shows what is pending."
