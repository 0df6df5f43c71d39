"""Findings about the throughput of vertices: bottlenecks, skew and source partitions."""

from collections.abc import Iterator
from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.diagnosis.cpu import is_cpu_bound
from controller.policy.diagnosis.findings import FindingCode, build_finding, get_lag_severity
from controller.policy.diagnosis.scale_up import find_active_throughput_limit, get_scale_up_fix
from controller.policy.diagnosis.skew import describe_skew
from controller.policy.model.estimates import ThroughputLimit
from controller.policy.model.graph import Vertex
from controller.policy.model.window import VertexLoad
from controller.policy.parameters.observation import SATURATED_UTILIZATION
from controller.policy.parameters.resources import CONTENDED_CPU_UTILIZATION
from controller.policy.sizing.bounds import PARTITIONS_FIX
from controller.policy.sizing.fixes import get_skew_fix
from controller.policy.sizing.sizer import describe_throughput_limit
from schemas.api.diagnosis import Finding, Severity
from schemas.reason_codes import ReasonCode

SIGNIFICANT_BACKPRESSURE_RATIO = 0.1
_EXTERNAL_SYSTEM_FIX = (
    "Check the external system that it calls: batch the requests, make them asynchronous, or add "
    "capacity to that system. More subtasks only increase its load."
)


def diagnose_dataflow(context: DecisionContext) -> Iterator[Finding]:
    sender_ids = {sender_id for vertex in context.graph.values() for sender_id in vertex.inputs}
    # A subtask that waits for a core counts as busy, and gains nothing from a scale-up.
    lacks_cpu = is_cpu_bound(context)
    for vertex in context.graph.values():
        load = context.loads[vertex.id]
        is_sink = bool(vertex.inputs) and vertex.id not in sender_ids
        limit = find_active_throughput_limit(context, vertex)
        if limit and (limit.is_skewed or not lacks_cpu):
            yield _build_throughput_limit_finding(context, vertex, limit, is_sink)
            continue
        if load is None or vertex.is_finished:
            continue
        if evidence := describe_skew(context, vertex):
            max_parallelism = context.sizer.upper_bounds[vertex.id].value
            if max_parallelism > vertex.parallelism and vertex.partition_or_key_group_count:
                evidence += (
                    t" A parallelism of up to {max_parallelism} can still move other records off "
                    t"the busiest subtask."
                )
            severity = get_lag_severity(context) if _is_saturated(load) else "info"
            yield _build_skew_finding(vertex, evidence, severity)
            continue
        if _is_saturated(load) and not (lacks_cpu or context.state.metrics.jvm.usage.high_gc_since):
            yield _build_bottleneck_finding(context, vertex, load, is_sink)
        if not vertex.inputs and not vertex.is_non_parallel:
            yield from _diagnose_partitions(context, vertex, load)


def _is_saturated(load: VertexLoad) -> bool:
    return (load.max_subtask_utilization or 0) >= SATURATED_UTILIZATION


def _build_throughput_limit_finding(
    context: DecisionContext, vertex: Vertex, limit: ThroughputLimit, is_sink: bool
) -> Finding:
    severity, retry_seconds = get_lag_severity(context), limit.retry_at - context.state.time
    evidence = (
        t"A scale-up was ineffective: {describe_throughput_limit(limit)}. Parallelism stays at "
        t"{limit.parallelism}, and the next attempt is in {retry_seconds:duration}."
    )
    if limit.is_skewed:
        return _build_skew_finding(vertex, evidence, severity)
    if is_sink:
        code, fix = FindingCode.SLOW_SINK, _EXTERNAL_SYSTEM_FIX
        summary = t"Sink {vertex.name:vertex} is limited by the system that it writes to"
    else:
        code = FindingCode.NO_GAIN
        summary = (
            t"The throughput of vertex {vertex.name:vertex} does not increase with parallelism"
        )
        fix = (
            "Check for lock contention, or for a resource that subtasks share, such as CPU. "
            + _EXTERNAL_SYSTEM_FIX
        )
    return build_finding(severity, code, vertex, summary=summary, evidence=evidence, fix=fix)


def _build_skew_finding(vertex: Vertex, evidence: Template, severity: Severity) -> Finding:
    return build_finding(
        severity,
        ReasonCode.SKEW if vertex.inputs else FindingCode.UNEVEN_PARTITIONS,
        vertex,
        summary=t"Vertex {vertex.name:vertex} has data skew"
        if vertex.inputs
        else t"Source {vertex.name:vertex} reads skewed partitions",
        evidence=evidence,
        fix=get_skew_fix(vertex),
    )


def _build_bottleneck_finding(
    context: DecisionContext, vertex: Vertex, load: VertexLoad, is_sink: bool
) -> Finding:
    evidence = t"Utilization is {load.max_subtask_utilization or 0:.0%} at {load.input_rate:rate}"
    sender_backpressures = [
        (sender_load.backpressure_ratio or 0, sender_id)
        for sender_id in vertex.inputs
        if (sender_load := context.loads[sender_id])
    ]
    backpressure_ratio, sender_id = max(sender_backpressures, default=(0, ""))
    if backpressure_ratio >= SIGNIFICANT_BACKPRESSURE_RATIO:
        evidence += (
            t", and upstream vertex {context.graph[sender_id].name:vertex} is backpressured "
            t"{backpressure_ratio:.0%} of the time"
        )
    cpu_cores = context.state.metrics.jvm.usage.max_cpu_cores
    cost = context.state.topology.resource_spec.get_cost(vertex.parallelism)
    total_utilization = (load.mean_utilization or 0) * vertex.parallelism
    cpu_utilization = context.state.estimates.resources.cpu.utilization or 0
    if cpu_utilization >= CONTENDED_CPU_UTILIZATION:
        evidence += t"; the busiest TaskManager uses {cpu_utilization:.0%} of its CPU limit"
    elif cpu_cores is not None and cpu_cores * cost.task_manager_count < total_utilization / 2:
        evidence += (
            t"; no TaskManager uses more than {cpu_cores:.2g} cores, so the vertex is mostly "
            t"blocked on I/O or locks"
        )
    code, summary = FindingCode.BOTTLENECK, t"Vertex {vertex.name:vertex} is the bottleneck"
    fix = get_scale_up_fix(context, vertex)
    if is_sink:
        code, summary = FindingCode.SLOW_SINK, t"Sink {vertex.name:vertex} is slower than its input"
        fix += (
            " If the external system is the limit, a scale-up has no effect: batch the writes, or "
            "add capacity to that system."
        )
    severity = get_lag_severity(context)
    return build_finding(severity, code, vertex, summary=summary, evidence=evidence, fix=fix)


def _diagnose_partitions(
    context: DecisionContext, source: Vertex, load: VertexLoad
) -> Iterator[Finding]:
    if not (partition_count := source.partition_or_key_group_count):
        return
    parallelism = source.parallelism
    lag_seconds = context.state.metrics.backlogs[source.id].lag_seconds or 0
    is_backpressured = (load.backpressure_ratio or 0) >= SIGNIFICANT_BACKPRESSURE_RATIO
    is_lagging = lag_seconds > context.policy.max_delay and not is_backpressured
    if parallelism >= partition_count and (_is_saturated(load) or is_lagging):
        yield build_finding(
            get_lag_severity(context),
            ReasonCode.PARTITIONS,
            source,
            summary=t"Source {source.name:vertex} has too few partitions",
            evidence=t"{parallelism} subtasks read {partition_count} partitions at "
            t"{load.input_rate:rate}, with a lag of {lag_seconds:duration} and no backpressure.",
            fix=PARTITIONS_FIX,
        )
    elif partition_count % parallelism and (
        divisors := _find_usable_divisors(context, source, load, partition_count)
    ):
        nearest_divisors = sorted(divisors, key=lambda divisor: abs(divisor - parallelism))[:2]
        examples = " or ".join(map(str, sorted(nearest_divisors)))
        min_partition_count = partition_count // parallelism
        yield build_finding(
            "info",
            FindingCode.UNEVEN_PARTITIONS,
            source,
            summary=t"Source {source.name:vertex} has an uneven partition assignment",
            evidence=f"Of {partition_count} partitions, some of the {parallelism} subtasks read "
            f"{min_partition_count + 1} and others {min_partition_count}.",
            fix=f"Use a parallelism that divides {partition_count}, such as {examples}.",
        )


def _find_usable_divisors(
    context: DecisionContext, source: Vertex, load: VertexLoad, partition_count: int
) -> list[int]:
    """Return the divisors that are within the bounds and would not saturate `source`."""
    bounds = context.bounds[source.id]
    max_parallelism = min(bounds.upper.value, 2 * source.parallelism)
    total_utilization = (load.mean_utilization or 0) * source.parallelism
    return [
        parallelism
        for parallelism in range(bounds.lower, max_parallelism + 1)
        if partition_count % parallelism == 0
        and total_utilization / parallelism < SATURATED_UTILIZATION
    ]
