"""A job's vertices and edges, without their metrics."""

from collections import Counter
from functools import lru_cache

from msgspec import Struct

from controller.policy.model.non_parallel import find_non_parallel_operator
from schemas import cost
from schemas.config.policy import Policy, VertexBounds
from schemas.fields import MAX_PARALLELISM
from schemas.messages.snapshot import Snapshot


class Vertex(Struct, frozen=True):
    id: str
    name: str
    parallelism: int
    max_parallelism: int
    inputs: dict[str, str | None]
    """The ship strategy, by the sender's id. Empty for a source."""
    slot_sharing_group: str | None
    is_finished: bool
    partition_or_key_group_count: int | None
    """Each of them is assigned to exactly one subtask. None if the input is freely divisible."""
    non_parallel_operator: str | None = None
    """The name of a chained operator that cannot run in parallel."""
    is_pinned_at_one: bool = False
    """The policy's bounds for this vertex allow only one subtask."""

    @property
    def has_global_inputs(self) -> bool:
        """Whether every record goes to subtask 0."""
        return bool(self.inputs) and all(strategy == "GLOBAL" for strategy in self.inputs.values())

    @property
    def is_keyed(self) -> bool:
        return "HASH" in self.inputs.values()

    @property
    def is_non_parallel(self) -> bool:
        return (
            self.max_parallelism == 1 or bool(self.non_parallel_operator) or self.has_global_inputs
        )


Graph = dict[str, Vertex]
"""The vertices by id, in topological order."""
ParallelismByVertex = dict[str, int]

POINTWISE_SHIP_STRATEGIES = ("FORWARD", "RESCALE")

_NO_BOUNDS = VertexBounds()
# Every snapshot repeats the same vertex names.
_find_operator_in_name = lru_cache(maxsize=16_384)(find_non_parallel_operator)


def get_bounds(policy: Policy | None, vertex_id: str, vertex_name: str) -> VertexBounds:
    bounds = policy.operators if policy else {}
    return bounds.get(vertex_id) or bounds.get(vertex_name) or _NO_BOUNDS


def build_graph(snapshot: Snapshot, previous_graph: Graph, policy: Policy | None = None) -> Graph:
    """Return `previous_graph` itself if nothing changed. It supplies what `snapshot` omits."""
    graph: Graph = {}
    for metrics in snapshot.operators:
        vertex_id, parallelism = metrics.id, metrics.parallelism
        inputs = {edge.source: edge.ship for edge in metrics.inputs}
        previous_vertex = previous_graph.get(vertex_id)
        max_parallelism = metrics.max_parallelism or (
            previous_vertex.max_parallelism if previous_vertex else MAX_PARALLELISM
        )
        if not inputs:
            # Partitions are reported only while their readers run.
            unit_count = metrics.partitions or (
                previous_vertex.partition_or_key_group_count if previous_vertex else None
            )
        elif "HASH" in inputs.values():
            unit_count = max_parallelism
        else:
            unit_count = _get_forwarded_unit_count(inputs, graph)
        name = metrics.name or vertex_id
        graph[vertex_id] = Vertex(
            vertex_id,
            name,
            parallelism,
            max_parallelism,
            inputs,
            metrics.slot_sharing_group,
            bool(metrics.finished),
            unit_count,
            metrics.non_parallel_operator or _find_operator_in_name(name),
            parallelism == 1 and _forbids_scale_up(get_bounds(policy, vertex_id, name)),
        )
    return previous_graph if graph == previous_graph else graph


def _get_forwarded_unit_count(inputs: dict[str, str | None], graph: Graph) -> int | None:
    """A FORWARD edge preserves the sender's assignment of partitions or key groups."""
    for sender_id, ship_strategy in inputs.items():
        if ship_strategy == "FORWARD":
            return graph[sender_id].partition_or_key_group_count
    return None


def _forbids_scale_up(bounds: VertexBounds) -> bool:
    return bounds.pinned or bounds.max_parallelism == 1


def has_same_topology(graph: Graph, other_graph: Graph) -> bool:
    return graph is other_graph or (
        graph.keys() == other_graph.keys()
        and all(
            vertex.inputs.keys() == other_graph[vertex.id].inputs.keys()
            for vertex in graph.values()
        )
    )


def get_parallelism(graph: Graph) -> ParallelismByVertex:
    return {vertex_id: vertex.parallelism for vertex_id, vertex in graph.items()}


def get_slots_by_group(graph: Graph, parallelism: ParallelismByVertex) -> dict[str | None, int]:
    """Return the slot count of each slot-sharing group."""
    return cost.get_slots_by_group(_pair_with_groups(graph, parallelism))


def count_slots(graph: Graph, parallelism: ParallelismByVertex) -> int:
    return cost.count_slots(_pair_with_groups(graph, parallelism))


def _pair_with_groups(
    graph: Graph, parallelism: ParallelismByVertex
) -> list[tuple[str | None, int]]:
    return [(vertex.slot_sharing_group, parallelism[vertex.id]) for vertex in graph.values()]


def count_receivers(graph: Graph) -> Counter[str]:
    """Return the number of output edges of each vertex."""
    return Counter([sender_id for vertex in graph.values() for sender_id in vertex.inputs])


def has_exclusive_inputs(vertex: Vertex, receiver_counts: Counter[str]) -> bool:
    """Whether `vertex` receives every record that its senders emit, exactly once."""
    return bool(vertex.inputs) and all(
        receiver_counts[sender_id] == 1 and ship_strategy != "BROADCAST"
        for sender_id, ship_strategy in vertex.inputs.items()
    )


def find_forward_chains(graph: Graph) -> list[list[str]]:
    """Return the sets of vertices that must share a parallelism, or Flink would reorder records.

    A consumer that stays at one subtask keeps each producer's order, so it constrains no producer.
    """
    chains: list[list[str]] = []
    single_subtask_ids: set[str] = set()
    for vertex_id, vertex in graph.items():
        sender_ids = {
            sender_id for sender_id, strategy in vertex.inputs.items() if strategy == "FORWARD"
        }
        if vertex.parallelism > 1:
            # Flink already rebalances such an edge, even where its plan still shows FORWARD.
            sender_ids -= single_subtask_ids
        elif vertex.is_non_parallel or vertex.is_pinned_at_one or sender_ids & single_subtask_ids:
            sender_ids &= single_subtask_ids
            single_subtask_ids.add(vertex_id)
        if sender_ids:
            merged_chains = [chain for chain in chains if not sender_ids.isdisjoint(chain)]
            chains = [chain for chain in chains if sender_ids.isdisjoint(chain)]
            chains.append(sorted({vertex_id}.union(sender_ids, *merged_chains)))
    return chains


def align_forward_chains(graph: Graph, parallelism: ParallelismByVertex) -> ParallelismByVertex:
    """Give each vertex of a FORWARD chain the chain's highest parallelism."""
    return parallelism | {
        vertex_id: max(parallelism[member_id] for member_id in chain)
        for chain in find_forward_chains(graph)
        for vertex_id in chain
    }
