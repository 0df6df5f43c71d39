"""The network memory without which a TaskManager cannot deploy its subtasks."""

import math
from contextlib import suppress

from controller.policy.model.graph import POINTWISE_SHIP_STRATEGIES, Graph, ParallelismByVertex
from controller.policy.model.job_state import Topology
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from schemas.units import parse_bytes

_DEFAULT_SEGMENT_BYTES = 32 * 1024
_BUFFERS_PER_REMOTE_CHANNEL = 2


def get_required_network_bytes(
    topology: Topology, parallelism: ParallelismByVertex, slots: int
) -> int:
    """Return the need of a TaskManager whose `slots` are all filled."""
    segment_bytes = _DEFAULT_SEGMENT_BYTES
    with suppress(KeyError, ValueError):
        segment_bytes = parse_bytes(topology.options[f"{TASK_MANAGER_MEMORY_PREFIX}segment-size"])
    return _count_buffers(topology.graph, parallelism, slots) * segment_bytes


def _count_buffers(graph: Graph, parallelism: ParallelismByVertex, slots: int) -> int:
    """A sender needs a buffer per receiver, and each side of an edge needs one more."""
    buffer_count = 0
    for id, vertex in graph.items():
        for sender_id, ship_strategy in vertex.inputs.items():
            sender_count, receiver_count = parallelism[sender_id], parallelism[id]
            local_senders, local_receivers = min(sender_count, slots), min(receiver_count, slots)
            output_count, remote_input_count = receiver_count, sender_count - local_senders
            if ship_strategy in POINTWISE_SHIP_STRATEGIES:
                output_count = math.ceil(receiver_count / sender_count)
                input_count = math.ceil(sender_count / receiver_count)
                remote_input_count = min(remote_input_count, input_count)
            buffer_count += local_senders * (output_count + 1)
            buffer_count += local_receivers * (remote_input_count * _BUFFERS_PER_REMOTE_CHANNEL + 1)
    return buffer_count
