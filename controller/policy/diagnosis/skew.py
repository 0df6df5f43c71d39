"""Detects data skew: load that is concentrated on one subtask, which a scale-up does not reduce."""

import math
from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.model.graph import Vertex
from controller.policy.parameters.observation import MIN_CONCLUSIVE_UTILIZATION, MIN_SKEW_FACTOR


def describe_skew(context: DecisionContext, vertex: Vertex) -> Template | None:
    """Return the evidence, if the assignment of partitions or key groups does not explain it."""
    if not (load := context.loads[vertex.id]):
        return None
    mean_utilization, max_utilization = load.mean_utilization, load.max_subtask_utilization
    if not mean_utilization or not max_utilization or max_utilization < MIN_CONCLUSIVE_UTILIZATION:
        return None
    if vertex.has_global_inputs:
        return None  # One subtask receives every record by design.
    parallelism, partition_count = vertex.parallelism, vertex.partition_or_key_group_count
    subtask_capacity = load.input_rate / (mean_utilization * parallelism)
    if evidence := _describe_hot_partition(context, vertex, subtask_capacity):
        return evidence
    assignment_skew = 1.0
    if partition_count:
        assignment_skew = math.ceil(partition_count / parallelism) * parallelism / partition_count
    if max_utilization <= mean_utilization * assignment_skew * MIN_SKEW_FACTOR:
        return None
    return (
        t"The max subtask utilization is {max_utilization:.0%}, and the mean of {parallelism} "
        t"subtasks is {mean_utilization:.0%}."
    )


def _describe_hot_partition(
    context: DecisionContext, vertex: Vertex, subtask_capacity: float
) -> Template | None:
    """The brokers' rates show a hot partition even when one subtask reads all partitions."""
    all_vertex_metrics = context.snapshot.operators if context.snapshot else []
    broker_lag = next(
        (metrics.broker_lag for metrics in all_vertex_metrics if metrics.id == vertex.id), None
    )
    if not (broker_lag and broker_lag.partitions):
        return None
    rates = [partition.arrival_rate or 0 for partition in broker_lag.partitions]
    max_rate = max(rates)
    if max_rate <= max(subtask_capacity, MIN_SKEW_FACTOR * sum(rates) / len(rates)):
        return None
    hot_partition = broker_lag.partitions[rates.index(max_rate)]
    return (
        t"Partition {hot_partition.partition} of {hot_partition.topic} receives {max_rate:rate}, "
        t"and the capacity of one subtask is {subtask_capacity:rate}."
    )
