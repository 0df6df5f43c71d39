"""Measures each edge's selectivity, and propagates the sources' arrival rates along the graph."""

from controller.policy.model.estimates import EdgeSelectivity, Selectivities
from controller.policy.model.graph import Graph, Vertex, count_receivers, has_exclusive_inputs
from controller.policy.model.window import LoadByVertex, RateByVertex, VertexLoad
from controller.policy.parameters.observation import (
    MIN_INPUT_RATE,
    SELECTIVITY_DECAY_SECONDS,
    TIMER_INPUT_DROP_FACTOR,
    TIMER_OUTPUT_FACTOR,
)

_UNMEASURED_EDGE = EdgeSelectivity(0.0, 0.0, 0.0)


def update_selectivities(
    selectivities: Selectivities, graph: Graph, loads: LoadByVertex, elapsed_seconds: float
) -> Selectivities:
    updated_selectivities: Selectivities = {}
    for vertex_id, vertex in graph.items():
        if not vertex.inputs:
            continue
        updated_selectivities[vertex_id] = edges = dict(selectivities.get(vertex_id, ()))
        for sender_id, delivered_rate in _get_delivered_rates(vertex, graph, loads).items():
            edge, sender_load = edges.get(sender_id, _UNMEASURED_EDGE), loads[sender_id]
            if sender_load is None or _is_timer_output(sender_load, edge):
                continue
            sample_seconds = min(edge.sample_seconds, SELECTIVITY_DECAY_SECONDS) + elapsed_seconds
            weight = elapsed_seconds / sample_seconds
            edges[sender_id] = EdgeSelectivity(
                edge.delivered_rate + (delivered_rate - edge.delivered_rate) * weight,
                edge.sender_input_rate + (sender_load.input_rate - edge.sender_input_rate) * weight,
                sample_seconds,
            )
    return updated_selectivities


def propagate_rates(
    arrival_rates: RateByVertex, graph: Graph, selectivities: Selectivities, loads: LoadByVertex
) -> RateByVertex:
    """Return each vertex's input rate if the sources read `arrival_rates`, where it is known."""
    input_rates = dict(arrival_rates)
    for vertex_id, vertex in graph.items():
        if not vertex.inputs or loads[vertex_id] is None:
            continue
        input_rate, edges = 0.0, selectivities.get(vertex_id, {})
        for sender_id, delivered_rate in _get_delivered_rates(vertex, graph, loads).items():
            edge, sender_load = edges.get(sender_id), loads[sender_id]
            if not edge or sender_id not in input_rates:
                input_rate += delivered_rate
                continue
            input_rate += input_rates[sender_id] * edge.delivered_rate / edge.sender_input_rate
            if sender_load is None or _is_timer_output(sender_load, edge):
                input_rate += delivered_rate
        input_rates[vertex_id] = input_rate
    return input_rates


def _is_timer_output(load: VertexLoad, edge: EdgeSelectivity) -> bool:
    """Output without input comes from timers, and would give an arbitrarily high selectivity."""
    input_rate = load.input_rate
    if input_rate <= 0:
        return True
    is_input_low = (
        input_rate < MIN_INPUT_RATE or input_rate < edge.sender_input_rate / TIMER_INPUT_DROP_FACTOR
    )
    return is_input_low and (load.output_rate or 0) > TIMER_OUTPUT_FACTOR * input_rate


def _get_delivered_rates(vertex: Vertex, graph: Graph, loads: LoadByVertex) -> RateByVertex:
    """Split a vertex's input rate among its input edges, which Flink does not count separately."""
    if (load := loads[vertex.id]) is None:
        return {}
    is_saturated = load.is_saturated
    if len(vertex.inputs) == 1 and not is_saturated:
        return dict.fromkeys(vertex.inputs, load.input_rate)
    receiver_counts = count_receivers(graph)
    sent_rates = {
        sender_id: ((sender_load.output_rate or 0) if (sender_load := loads[sender_id]) else 0)
        * (vertex.parallelism if ship_strategy == "BROADCAST" else 1)
        for sender_id, ship_strategy in vertex.inputs.items()
    }
    if is_saturated and all(sent_rates.values()) and has_exclusive_inputs(vertex, receiver_counts):
        # Its network buffers fill and drain, so the rate that it reads is not the rate sent to it.
        return sent_rates
    if len(vertex.inputs) == 1:
        return dict.fromkeys(vertex.inputs, load.input_rate)
    # A sender with one receiver delivers all of its output; the others share the remainder.
    exclusive_rates = {
        sender_id: rate
        for sender_id, rate in sent_rates.items()
        if receiver_counts[sender_id] == 1 and loads[sender_id]
    }
    if len(exclusive_rates) == len(sent_rates):
        return _split_rate(load.input_rate, sent_rates)
    shared_rates = {
        sender_id: rate
        for sender_id, rate in sent_rates.items()
        if sender_id not in exclusive_rates
    }
    total_exclusive_rate = min(sum(exclusive_rates.values()), load.input_rate)
    total_shared_rate = load.input_rate - total_exclusive_rate
    return _split_rate(total_exclusive_rate, exclusive_rates) | _split_rate(
        total_shared_rate, shared_rates
    )


def _split_rate(rate: float, weights: RateByVertex) -> RateByVertex:
    total_weight = sum(weights.values())
    return {
        vertex_id: rate * (weight / total_weight if total_weight else 1 / len(weights))
        for vertex_id, weight in weights.items()
    }
