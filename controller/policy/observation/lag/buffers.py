"""Estimates the records that a source has read and that still wait in Flink's network buffers.

With default settings, these can hold minutes of a slow job's input, which no source gauge shows.
"""

from controller.policy.model.graph import Graph, Vertex
from controller.policy.model.lag import BufferQueue
from controller.policy.model.window import SlidingWindow
from controller.policy.observation.sliding_window import get_recent_load
from controller.policy.parameters.observation import MIN_QUEUE_SECONDS


def update_queues(
    queues: dict[str, BufferQueue],
    vertices: list[Vertex],
    windows: dict[str, SlidingWindow],
    time: float,
) -> dict[str, BufferQueue]:
    """`vertices` must have exclusive inputs, so that records sent and received are comparable."""
    return {
        vertex.id: queue
        for vertex in vertices
        if (queue := _update_queue(queues.get(vertex.id), vertex, windows, time))
    }


def _update_queue(
    queue: BufferQueue | None, vertex: Vertex, windows: dict[str, SlidingWindow], time: float
) -> BufferQueue | None:
    window = windows[vertex.id]
    if not window.samples:
        return None
    sent_counts = []
    for sender_id in vertex.inputs:
        if sender_samples := windows[sender_id].samples:
            if (sent_count := sender_samples[-1].records_out) is None:
                return None
            sent_counts.append(sent_count)
    in_flight_count = sum(sent_counts) - sum(window.samples[-1].records_in)
    load = window.load
    if queue is None or load is None:
        return BufferQueue(in_flight_count, time)
    queued_count = in_flight_count - queue.baseline_record_count
    if queued_count <= load.input_rate * MIN_QUEUE_SECONDS:
        return BufferQueue(min(in_flight_count, queue.baseline_record_count), time)
    if not get_recent_load(window, vertex.parallelism).is_saturated:
        return BufferQueue(in_flight_count, time)
    sender_loads = (windows[sender_id].load for sender_id in vertex.inputs)
    sent_rate = sum(sender_load.output_rate or 0 for sender_load in sender_loads if sender_load)
    rate = max(sent_rate, load.input_rate)
    delay_seconds = min(max(0.0, queued_count) / rate if rate else 0.0, time - queue.empty_at)
    return BufferQueue(queue.baseline_record_count, queue.empty_at, delay_seconds)


def get_path_delay(queues: dict[str, BufferQueue], graph: Graph) -> float:
    """Return the sum of the queues' delays along the slowest path, in seconds."""
    if not any(queue.delay_seconds for queue in queues.values()):
        return 0.0
    delay_seconds_by_vertex: dict[str, float] = {}
    for vertex_id, vertex in graph.items():
        upstream_delay_seconds = max(
            (delay_seconds_by_vertex[sender_id] for sender_id in vertex.inputs), default=0.0
        )
        queue = queues.get(vertex_id)
        delay_seconds_by_vertex[vertex_id] = upstream_delay_seconds + (
            queue.delay_seconds if queue else 0.0
        )
    return max(delay_seconds_by_vertex.values())
