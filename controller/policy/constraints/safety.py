"""Whether a change is safe. The gate checks before it is issued, and the actuator again."""

from typing import NamedTuple

from controller.policy.model.capabilities import can_resize
from controller.policy.model.graph import Graph, align_forward_chains, build_graph, count_slots
from controller.policy.model.messages import render_message
from controller.policy.model.reason import Reason
from controller.policy.sizing.bounds import get_max_slots, get_parallelism_bounds
from controller.policy.sizing.cost import get_allocation_cost, get_billed_spec
from schemas.config.policy import Policy
from schemas.messages.allocation import JobAllocation
from schemas.messages.decision import Origin
from schemas.messages.snapshot import Blocker, Snapshot
from schemas.reason_codes import ReasonCode


class StateLossRisk(NamedTuple):
    cause: str
    fix: str


def find_state_loss_risk(snapshot: Snapshot, policy: Policy) -> StateLossRisk | None:
    if policy.allow_state_loss:
        return None
    if snapshot.checkpoints == "none":
        return StateLossRisk("it takes no checkpoints", "set execution.checkpointing.interval")
    if snapshot.control and snapshot.control.stateless:
        return StateLossRisk("its upgradeMode is stateless", "set it to savepoint or last-state")
    if snapshot.checkpoint_health and snapshot.checkpoint_health.completed == 0:
        return StateLossRisk("no checkpoint has completed yet", "wait for one")
    return None


def find_permanent_blocker(snapshot: Snapshot, policy: Policy) -> Blocker | None:
    """Return what forbids every change of the job."""
    if snapshot.control and snapshot.control.blocker:
        return snapshot.control.blocker
    if not (risk := find_state_loss_risk(snapshot, policy)):
        return None
    return Blocker(
        code=ReasonCode.STATE_LOSS,
        reason=f"a change would lose the job's state, as {risk.cause}; {risk.fix}, or set "
        "allow_state_loss",
    )


def check_safety(
    snapshot: Snapshot, policy: Policy, allocation: JobAllocation, origin: Origin
) -> Blocker | None:
    if blocker := find_permanent_blocker(snapshot, policy):
        return blocker
    if (allocation.resources or allocation.options) and not can_resize(snapshot):
        return Blocker(
            code=ReasonCode.CANNOT_RESIZE,
            reason="this cluster's CPU, memory, slots and options cannot be changed from outside; "
            "set them and redeploy the job",
        )
    is_rescale = allocation.parallelism != snapshot.parallelism and origin != "rollback"
    if is_rescale and snapshot.checkpoints == "unaligned" and not policy.allow_unaligned_rescale:
        return Blocker(
            code=ReasonCode.UNALIGNED,
            reason="the job takes unaligned checkpoints; set allow_unaligned_rescale to rescale it",
        )
    return None


def validate_allocation(
    snapshot: Snapshot, policy: Policy, allocation: JobAllocation, origin: Origin
) -> Blocker | None:
    """Check a complete allocation against the safety rules and the limits, without job state."""
    if allocation.parallelism.keys() != snapshot.parallelism.keys():
        return Blocker(code=ReasonCode.STALE, reason="the change does not list this job's vertices")
    if blocker := check_safety(snapshot, policy, allocation, origin):
        return blocker
    # Rollbacks are exempt from the limits, and the limit stage has already checked reverts.
    if origin == "rollback":
        return None
    graph = build_graph(snapshot, {}, policy)
    reason = _check_parallelism(graph, policy, allocation) or _check_resources(
        graph, snapshot, policy, allocation
    )
    return Blocker(code=reason.code, reason=render_message(reason.template)) if reason else None


def _check_parallelism(graph: Graph, policy: Policy, allocation: JobAllocation) -> Reason | None:
    bounds = get_parallelism_bounds(graph, policy)
    for id, vertex in graph.items():
        target_parallelism, (lower_bound, upper_bound) = allocation.parallelism[id], bounds[id]
        if target_parallelism > max(upper_bound.value, vertex.parallelism):
            template = (
                t"{vertex.name:vertex} cannot scale up to {target_parallelism}: {upper_bound.cause}"
            )
            return Reason(ReasonCode.LIMIT, template)
        if target_parallelism < min(lower_bound, vertex.parallelism):
            template = t"{vertex.name:vertex} cannot scale down below parallelism {lower_bound}"
            return Reason(ReasonCode.LIMIT, template)
    for id, aligned_parallelism in align_forward_chains(graph, allocation.parallelism).items():
        if aligned_parallelism != allocation.parallelism[id]:
            return Reason(
                ReasonCode.LIMIT,
                t"{graph[id].name:vertex} needs the parallelism of the vertices that FORWARD edges "
                t"link it to, or Flink would reorder their records",
            )
    return None


def _check_resources(
    graph: Graph, snapshot: Snapshot, policy: Policy, allocation: JobAllocation
) -> Reason | None:
    current_cost = get_allocation_cost(snapshot, JobAllocation(parallelism=snapshot.parallelism))
    cost = get_allocation_cost(snapshot, allocation)
    budget = get_max_slots(policy, get_billed_spec(snapshot, allocation), current_cost, None)
    is_increase = cost.cpu > current_cost.cpu or cost.memory > current_cost.memory
    if not is_increase or count_slots(graph, allocation.parallelism) <= budget.value:
        return None
    return Reason(
        ReasonCode.LIMIT,
        t"the job would use {cost.cu:g} CU with {cost.cpu:g} cores, and {budget.cause}",
    )
