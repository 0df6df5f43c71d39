"""Validates a resource plan, computes its cost, and lists which changes can be applied."""

import json
from collections.abc import Iterator

from msgspec.structs import replace

from controller.policy.constraints.gate import get_allocation, requires_restart
from controller.policy.constraints.limiter import apply_limits
from controller.policy.context import DecisionContext
from controller.policy.model.graph import (
    Graph,
    ParallelismByVertex,
    align_forward_chains,
    count_slots,
)
from controller.policy.model.job_state import JobState
from controller.policy.model.messages import render_message
from controller.policy.model.proposal import Hold, Proposal, ProposalKind
from controller.policy.sizing.plan_resolution import resolve_plan
from controller.policy.sizing.resource_changes import get_flink_options, list_resource_changes
from controller.policy.sizing.vertex_names import (
    get_group_names,
    get_planned_groups,
    resolve_vertex_plans,
)
from schemas.config.resource_plan import ResourcePlan
from schemas.cost import ResourceSpec
from schemas.errors import InputError
from schemas.messages.allocation import JobAllocation
from schemas.messages.base import Message
from schemas.units import serialize_duration

_CHAINING_CODE = {
    "ALWAYS": "remove any .startNewChain() and .disableChaining() from the operator",
    "HEAD": ".startNewChain()",
    "NEVER": ".disableChaining()",
}
_CHAINING_NOTE = (
    "A change of chaining assigns new ids to operators without a uid, which loses their state."
)
_FORWARD_EDGE_NOTE = "Vertices connected by a FORWARD edge get the highest parallelism among them."


class Difference(Message):
    what: str
    """The property that changes."""
    now: str | None
    planned: str
    applied: bool
    """False if the change requires a resubmission, or a cluster that can be resized."""
    how: str | None = None
    """The exact option or code to use, if the change is not applied."""


class Review(Message):
    size: JobAllocation | None
    """The allocation that can be applied. Null if it equals the current one."""
    restarts: bool
    differences: list[Difference]
    cu_now: float
    cu: float
    """With `size`."""
    cu_planned: float
    """With the whole plan, after a resubmission."""
    task_managers: int
    """With the whole plan, after a resubmission."""
    slots_per_task_manager: int
    options: dict[str, str]
    """The whole plan as Flink options, for the job's next deployment."""
    notes: list[str]


def review_plan(plan: ResourcePlan, context: DecisionContext) -> Review:
    """Raise `InputError` if `plan` does not match the job, or if the limits reject it."""
    state, graph = context.state, context.graph
    current_spec = state.topology.resource_spec
    resolved_plan = resolve_plan(plan, state)
    planned_spec = resolved_plan.resource_spec
    changed_options = {
        key: value
        for key, value in resolved_plan.options.items()
        if state.topology.options.get(key) != value
    }
    proposal = Proposal(ProposalKind.MANUAL, (), resolved_plan.parallelism)
    if state.topology.is_resizable:
        changed_spec = planned_spec if planned_spec != current_spec else None
        proposal = replace(proposal, resource_spec=changed_spec, options=changed_options)

    notes = []
    if align_forward_chains(graph, proposal.parallelism) != proposal.parallelism:
        notes.append(_FORWARD_EDGE_NOTE)
    if _changes_allocation(proposal, context):
        proposal, limit_text = _limit_proposal(proposal, context)
        if limit_text:
            notes.append(f"A limit applies: {limit_text}.")
    if any(vertex_plan.chaining for vertex_plan in plan.operators.values()):
        notes.append(_CHAINING_NOTE)

    parallelism, has_changes = proposal.parallelism, _changes_allocation(proposal, context)
    planned_graph = {
        vertex_id: replace(graph[vertex_id], slot_sharing_group=group_name)
        for vertex_id, group_name in get_planned_groups(plan, graph).items()
    }
    planned_slot_count = count_slots(planned_graph, parallelism)
    planned_cost = planned_spec.get_cost(planned_slot_count)
    billed_spec = state.get_billed_spec(proposal.resource_spec or current_spec)
    return Review(
        size=get_allocation(proposal, context) if has_changes else None,
        restarts=has_changes and requires_restart(proposal, context),
        differences=[
            *_diff_parallelism(graph, parallelism),
            *_diff_resources(state, planned_spec, changed_options),
            *_diff_resubmission_fields(plan, graph),
        ],
        cu_now=state.get_cost().cu,
        cu=billed_spec.get_cost(count_slots(graph, parallelism)).cu,
        cu_planned=state.get_billed_spec(planned_spec).get_cost(planned_slot_count).cu,
        task_managers=planned_cost.task_manager_count,
        slots_per_task_manager=planned_cost.slots_per_task_manager,
        options=get_parallelism_options(parallelism)
        | get_flink_options(current_spec, planned_spec)
        | resolved_plan.options,
        notes=notes,
    )


def get_parallelism_options(parallelism: ParallelismByVertex) -> dict[str, str]:
    return {
        "parallelism.default": str(max(parallelism.values())),
        "pipeline.jobvertex-parallelism-overrides": ",".join(
            f"{vertex_id}:{subtask_count}" for vertex_id, subtask_count in parallelism.items()
        ),
    }


def _changes_allocation(proposal: Proposal, context: DecisionContext) -> bool:
    is_rescale = proposal.parallelism != context.current_parallelism
    return is_rescale or bool(proposal.resource_spec or proposal.options)


def _limit_proposal(proposal: Proposal, context: DecisionContext) -> tuple[Proposal, str]:
    """Return `proposal` within the limits, and a description of those that constrain it."""
    result = apply_limits(proposal, context)
    if not isinstance(result, Hold):
        return result, "; ".join(render_message(limit.template) for limit in result.binding_limits)
    limit_text = render_message(result.reason.template)
    if proposal.resource_spec:
        raise InputError(f"the plan cannot be applied: {limit_text}; request fewer resources")
    return replace(proposal, parallelism=context.current_parallelism), limit_text


def _diff_parallelism(graph: Graph, parallelism: ParallelismByVertex) -> Iterator[Difference]:
    for vertex_id, vertex in graph.items():
        if parallelism[vertex_id] != vertex.parallelism:
            yield Difference(
                what=f"{vertex.name}: parallelism",
                now=str(vertex.parallelism),
                planned=str(parallelism[vertex_id]),
                applied=True,
            )


def _diff_resources(
    state: JobState, planned_spec: ResourceSpec, changed_options: dict[str, str]
) -> Iterator[Difference]:
    topology = state.topology
    options = get_flink_options(topology.resource_spec, planned_spec) | changed_options
    changes = [
        *list_resource_changes(topology.resource_spec, planned_spec),
        *((key, topology.options.get(key), value) for key, value in changed_options.items()),
    ]
    for (label, current_value, planned_value), (key, value) in zip(
        changes, options.items(), strict=True
    ):
        yield Difference(
            what=label,
            now=current_value,
            planned=planned_value,
            applied=topology.is_resizable,
            how=None if topology.is_resizable else f"{key}: {value}",
        )


def _diff_resubmission_fields(plan: ResourcePlan, graph: Graph) -> Iterator[Difference]:
    current_groups, planned_groups = get_group_names(graph), get_planned_groups(plan, graph)
    vertex_plans = resolve_vertex_plans(plan, graph)
    # A one-to-one renaming of the groups is not a change.
    group_pairs = {(current_groups[vertex_id], planned_groups[vertex_id]) for vertex_id in graph}
    is_same_grouping = (
        len(group_pairs) == len(set(current_groups.values())) == len(set(planned_groups.values()))
    )
    for vertex_id, vertex in graph.items():
        if not is_same_grouping:
            # Flink propagates a group downstream, so every vertex must set its own.
            yield Difference(
                what=f"{vertex.name}: group",
                now=current_groups[vertex_id],
                planned=planned_groups[vertex_id],
                applied=False,
                how=f".slotSharingGroup({json.dumps(planned_groups[vertex_id])})",
            )
        vertex_plan = vertex_plans.get(vertex_id)
        if vertex_plan and vertex_plan.chaining:
            yield Difference(
                what=f"{vertex.name}: chaining",
                now=None,
                planned=vertex_plan.chaining,
                applied=False,
                how=_CHAINING_CODE[vertex_plan.chaining],
            )
        if vertex_plan and vertex_plan.state_ttl:
            ttl = serialize_duration(vertex_plan.state_ttl)
            yield Difference(
                what=f"{vertex.name}: state TTL",
                now=None,
                planned=ttl,
                applied=False,
                how="descriptor.enableTimeToLive(StateTtlConfig.newBuilder(Duration.ofMillis("
                f"{vertex_plan.state_ttl * 1000:.0f}L)).build()), or in SQL "
                f"/*+ STATE_TTL('<table>' = '{ttl}') */",
            )
