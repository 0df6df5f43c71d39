"""Exports the allocation of a running job as an editable resource plan."""

from contextlib import suppress
from typing import Any

from controller.policy.model.flink_memory import InvalidMemoryConfigError
from controller.policy.model.graph import Graph, get_parallelism
from controller.policy.model.job_state import JobState
from controller.policy.sizing.plan_resolution import get_slot_resources
from controller.policy.sizing.vertex_names import (
    get_group_names,
    get_vertex_keys,
    resolve_vertex_plans,
)
from schemas.config.resource_plan import ResourcePlan, ResourcePlanFile, VertexPlan
from schemas.errors import InputError

_RESUBMISSION_FIELDS = {"group", "chaining", "state_ttl"}


def export_basic_plan(state: JobState) -> ResourcePlanFile:
    max_parallelism = max(get_parallelism(state.topology.graph).values())
    return ResourcePlanFile.model_validate(
        {"version": 1, "parallelism": max_parallelism, **_dump_resources(state)}
    )


def export_expert_plan(
    state: JobState, stored_plan: ResourcePlan | None = None, *, group_per_vertex: bool = False
) -> ResourcePlanFile:
    """Return a plan that is a no-op, plus the fields of `stored_plan` that need a resubmission."""
    graph = state.topology.graph
    vertex_keys, resources = get_vertex_keys(graph), _dump_resources(state)
    vertex_fields: dict[str, dict[str, Any]] = {
        vertex_id: {"group": name} for vertex_id, name in get_group_names(graph).items()
    }
    for vertex_id, vertex_plan in _resolve_stored_plan(stored_plan, graph).items():
        vertex_fields[vertex_id] |= vertex_plan.model_dump(
            include=_RESUBMISSION_FIELDS, exclude_none=True
        )
    ids_by_group: dict[str, list[str]] = {}
    for vertex_id, fields in vertex_fields.items():
        if group_per_vertex:
            fields["group"] = vertex_keys[vertex_id]
        ids_by_group.setdefault(fields["group"], []).append(vertex_id)
    slot_fields = _pop_slot_resources(resources.get("task_manager", {}), state)
    groups: dict[str, Any] = {}
    for name, vertex_ids in ids_by_group.items():
        # A vertex's parallelism would silently override an edit of its group's, so avoid it.
        if len(parallelisms := {graph[vertex_id].parallelism for vertex_id in vertex_ids}) == 1:
            groups[name] = {"parallelism": parallelisms.pop(), **slot_fields}
        else:
            groups[name] = slot_fields
            for vertex_id in vertex_ids:
                vertex_fields[vertex_id]["parallelism"] = graph[vertex_id].parallelism
    return ResourcePlanFile.model_validate(
        {
            "version": 1,
            **{key: value for key, value in resources.items() if value},
            "groups": groups,
            "operators": {
                vertex_keys[vertex_id]: fields for vertex_id, fields in vertex_fields.items()
            },
        }
    )


def _dump_resources(state: JobState) -> dict[str, Any]:
    resources = state.get_reported_resources(state.topology.resource_spec)
    return resources.model_dump(mode="json", exclude_none=True)


def _pop_slot_resources(task_manager_fields: dict[str, Any], state: JobState) -> dict[str, Any]:
    """Remove CPU and memory from `task_manager_fields`, and return one slot's share of them."""
    slot_fields: dict[str, Any] = {}
    with suppress(InvalidMemoryConfigError):
        slot = get_slot_resources(state)
        if task_manager_fields.pop("cpu", None):
            slot_fields["cpu"] = slot.cpu
        if task_manager_fields.pop("memory", None):
            slot_fields |= {"heap": f"{slot.heap}b", "off_heap": f"{slot.off_heap}b"}
    return slot_fields


def _resolve_stored_plan(stored_plan: ResourcePlan | None, graph: Graph) -> dict[str, VertexPlan]:
    try:
        return resolve_vertex_plans(stored_plan, graph) if stored_plan else {}
    except InputError:
        return {}  # The job was resubmitted with a different graph.
