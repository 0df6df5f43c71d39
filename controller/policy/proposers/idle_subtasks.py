"""Releases subtasks that receive no records. Capacity stays, so this is safe at any load."""

from controller.policy.context import DecisionContext
from controller.policy.model.graph import Graph, ParallelismByVertex, Vertex, align_forward_chains
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.parameters.scaling import NEIGHBOR_UTILIZATION
from schemas.reason_codes import ReasonCode


def propose_idle_subtask_release(context: DecisionContext) -> Proposal | None:
    state = context.state
    for id, active_subtasks in state.estimates.active_subtasks.items():
        vertex = context.graph[id]
        if not active_subtasks.is_confirmed or active_subtasks.parallelism != vertex.parallelism:
            continue
        parallelism = _size_for_equal_capacity(context, vertex)
        if parallelism[id] >= vertex.parallelism:
            continue
        if state.get_cost(parallelism).cu < state.get_cost().cu:
            idle_count = vertex.parallelism - len(active_subtasks.shares)
            reason = Reason(
                ReasonCode.IDLE_SUBTASKS,
                t"{idle_count} of the {vertex.parallelism} subtasks of {vertex.name:vertex} "
                t"receive no records",
            )
            return Proposal(ProposalKind.IDLE_SUBTASK_RELEASE, (reason,), parallelism)
    return None


def _size_for_equal_capacity(context: DecisionContext, vertex: Vertex) -> ParallelismByVertex:
    sizer, current_parallelism = context.sizer, context.current_parallelism
    model = sizer.capacity_models.get(vertex.id)
    input_rate = sizer.get_input_rates(sizer.arrival_rates).get(vertex.id)
    if model is None or not input_rate:
        return current_parallelism
    capacity, lower_bound = model(vertex.parallelism), context.bounds[vertex.id].lower
    # The vertices that its sources feed keep what they need for all that `vertex` can process.
    scale_factor = capacity / input_rate
    if len(sizer.arrival_rates) > 1:
        scale_factor = max(scale_factor, 1)
    arrival_rates = {id: rate * scale_factor for id, rate in sizer.arrival_rates.items()}
    desired_parallelism = sizer.size_vertices(
        sizer.get_input_rates(arrival_rates), NEIGHBOR_UTILIZATION
    )
    desired_parallelism[vertex.id] = model.find_min_parallelism(
        capacity, lower_bound, vertex.parallelism
    )
    source_ids = _get_source_ids(context.graph)
    reduced_parallelism = {
        id: min(current_parallelism[id], desired_parallelism[id])
        for id in current_parallelism
        if source_ids[id] <= source_ids[vertex.id]
    }
    return align_forward_chains(context.graph, current_parallelism | reduced_parallelism)


def _get_source_ids(graph: Graph) -> dict[str, set[str]]:
    """Return the sources that feed each vertex."""
    source_ids: dict[str, set[str]] = {}
    for id, vertex in graph.items():
        source_ids[id] = set().union(*(source_ids[sender_id] for sender_id in vertex.inputs)) or {
            id
        }
    return source_ids
