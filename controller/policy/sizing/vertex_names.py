"""Maps between vertex ids and the names of vertices and slot-sharing groups in a resource plan."""

import difflib
import re
from collections import Counter

from controller.policy.model.graph import Graph
from schemas.config.resource_plan import ResourcePlan, VertexPlan
from schemas.errors import InputError

MAX_KEY_LENGTH = 80
_MAX_LISTED_GROUPS = 10


def get_vertex_keys(graph: Graph) -> dict[str, str]:
    """Map each vertex id to the vertex's name if that is unique and short, else to the id."""
    name_counts = Counter(vertex.name for vertex in graph.values())

    def is_valid_key(name: str) -> bool:
        return name_counts[name] == 1 and len(name) <= MAX_KEY_LENGTH and name not in graph

    return {
        vertex_id: vertex.name if is_valid_key(vertex.name) else vertex_id
        for vertex_id, vertex in graph.items()
    }


def get_group_names(graph: Graph) -> dict[str, str]:
    """Map each vertex id to its group. Groups that Flink reports by a random id are numbered."""
    groups = list(dict.fromkeys(vertex.slot_sharing_group for vertex in graph.values()))
    names: dict[str | None, str] = {}
    for group_number, group in enumerate(groups, start=1):
        if group and not re.fullmatch(r"[0-9a-f]{32}", group):
            names[group] = group
        else:
            names[group] = f"group-{group_number}" if len(groups) > 1 else "default"
    return {vertex_id: names[vertex.slot_sharing_group] for vertex_id, vertex in graph.items()}


def resolve_vertex_plans(plan: ResourcePlan, graph: Graph) -> dict[str, VertexPlan]:
    """Return the entries of `plan.operators` by vertex id."""
    ids_by_name: dict[str, list[str]] = {}
    for vertex_id, vertex in graph.items():
        ids_by_name.setdefault(vertex.name, []).append(vertex_id)
    vertex_plans: dict[str, VertexPlan] = {}
    for key, vertex_plan in plan.operators.items():
        vertex_ids = [key] if key in graph else ids_by_name.get(key, [])
        if not vertex_ids:
            hint = "`autopilot resources get` lists the vertices"
            if matches := difflib.get_close_matches(key, ids_by_name, n=1):
                hint = f"did you mean {matches[0]!r}?"
            raise InputError(f"the job has no vertex {key!r}; {hint}")
        if len(vertex_ids) > 1:
            raise InputError(
                f"{len(vertex_ids)} vertices are named {key!r}; use an id, such as {vertex_ids[0]}"
            )
        if vertex_ids[0] in vertex_plans:
            raise InputError(f"the vertex {key!r} is listed both by name and by id; remove one")
        vertex_plans[vertex_ids[0]] = vertex_plan
    return vertex_plans


def get_planned_groups(plan: ResourcePlan, graph: Graph) -> dict[str, str]:
    """Map each vertex id to its slot-sharing group under `plan`."""
    group_names = get_group_names(graph) | {
        vertex_id: vertex_plan.group
        for vertex_id, vertex_plan in resolve_vertex_plans(plan, graph).items()
        if vertex_plan.group
    }
    if unused_names := plan.groups.keys() - group_names.values():
        listed_names = ", ".join(sorted(set(group_names.values()))[:_MAX_LISTED_GROUPS])
        raise InputError(
            f"no vertex is in the group {min(unused_names)!r}; remove the group, or assign a "
            f"vertex to it with `group`. The groups are {listed_names}"
        )
    return group_names
