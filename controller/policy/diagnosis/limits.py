"""Findings about the blockers and limits that prevent a change."""

from collections.abc import Iterator

from controller.policy.constraints.safety import find_state_loss_risk
from controller.policy.context import DecisionContext
from controller.policy.diagnosis.findings import FindingCode, build_finding, get_lag_severity
from controller.policy.diagnosis.scale_up import (
    find_exceeded_slot_budget,
    find_reached_upper_bound,
    needs_scale_up,
)
from controller.policy.model.graph import Vertex
from controller.policy.model.messages import MAX_LISTED_VERTICES, render_message
from controller.policy.sizing.fixes import has_chained_non_parallel_operator
from schemas.api.diagnosis import Finding
from schemas.config.policy import Policy
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import DESCRIPTIONS, ReasonCode

_BLOCKED_SUMMARY = "Autopilot cannot change this job"
_NO_SLOTS_SUMMARY = "The cluster has too few free slots"
_CAUSE_BY_CODE: dict[str, str] = {
    code: description.cause
    for descriptions in DESCRIPTIONS.values()
    for code, description in descriptions.items()
}


def diagnose_blockers(snapshot: Snapshot, policy: Policy) -> Iterator[Finding]:
    if blocker := snapshot.control and snapshot.control.blocker:
        # The snapshot carries one text, which has the details and the fix.
        yield build_finding(
            "warning",
            blocker.code,
            summary=_BLOCKED_SUMMARY,
            evidence=_CAUSE_BY_CODE.get(blocker.code, f"The cluster reports `{blocker.code}`."),
            fix=blocker.reason,
        )
    elif risk := find_state_loss_risk(snapshot, policy):
        yield build_finding(
            "warning",
            ReasonCode.STATE_LOSS,
            summary=_BLOCKED_SUMMARY,
            evidence=t"A change would lose the job's state: {risk.cause}.",
            fix=t"{risk.fix}, or set `allow_state_loss: true`.",
        )
    if snapshot.checkpoints == "unaligned" and not policy.allow_unaligned_rescale:
        yield build_finding(
            "info",
            ReasonCode.UNALIGNED,
            summary="Autopilot does not rescale this job",
            evidence="The job uses unaligned checkpoints.",
            fix="Set `allow_unaligned_rescale: true`.",
        )


def diagnose_limits(context: DecisionContext, snapshot: Snapshot) -> Iterator[Finding]:
    scalable_vertices = []
    for vertex in context.graph.values():
        bound, load = find_reached_upper_bound(context, vertex), context.loads[vertex.id]
        is_overloaded = needs_scale_up(context, vertex)
        if bound is None:
            if is_overloaded:
                scalable_vertices.append(vertex)
            continue
        summary = t"Vertex {vertex.name:vertex} cannot scale up"
        # `diagnose_dataflow` reports a source that is limited by its own partition count.
        if load and is_overloaded and (vertex.inputs or bound.code != ReasonCode.PARTITIONS):
            yield build_finding(
                get_lag_severity(context),
                bound.code,
                vertex,
                summary=summary,
                evidence=t"Utilization is {load.max_subtask_utilization or 0:.0%} at parallelism "
                t"{vertex.parallelism}, and {bound.cause}.",
                fix=bound.fix,
            )
        elif bound.code == ReasonCode.NON_PARALLEL and has_chained_non_parallel_operator(vertex):
            yield build_finding(
                "info", bound.code, vertex, summary=summary, evidence=bound.cause, fix=bound.fix
            )
    yield from _diagnose_slot_budget(context, snapshot, scalable_vertices)


def _diagnose_slot_budget(
    context: DecisionContext, snapshot: Snapshot, vertices: list[Vertex]
) -> Iterator[Finding]:
    """`vertices` need a scale-up, and are below their upper bounds."""
    if budget := find_exceeded_slot_budget(context, vertices):
        vertex_names = ", ".join(
            render_message(t"{vertex.name:vertex}") for vertex in vertices[:MAX_LISTED_VERTICES]
        )
        is_cluster_full = budget.code == ReasonCode.NO_SLOTS
        yield build_finding(
            get_lag_severity(context),
            ReasonCode.NO_SLOTS if is_cluster_full else ReasonCode.LIMIT,
            summary=_NO_SLOTS_SUMMARY if is_cluster_full else "A resource limit blocks a scale-up",
            evidence=t"More slots are required for {vertex_names}, and {budget.cause}.",
            fix="Add TaskManagers." if is_cluster_full else "Raise that limit.",
        )
    elif snapshot.free_slots == 0:
        yield build_finding(
            "info",
            ReasonCode.NO_SLOTS,
            summary=_NO_SLOTS_SUMMARY,
            evidence="All slots are in use.",
            fix="Add TaskManagers before the load increases.",
        )


def diagnose_unknown_vertices(context: DecisionContext) -> Iterator[Finding]:
    graph = context.graph
    valid_keys = {*graph, *(vertex.name for vertex in graph.values())}
    if graph and (unknown_keys := sorted(context.policy.operators.keys() - valid_keys)):
        yield build_finding(
            "warning",
            FindingCode.UNKNOWN_OPERATOR,
            summary="An entry of `operators` has no effect",
            evidence=f"The job has no vertex {', '.join(map(repr, unknown_keys))}.",
            fix="Under `operators`, use a name or an id that `autopilot resources get JOB` lists.",
        )
