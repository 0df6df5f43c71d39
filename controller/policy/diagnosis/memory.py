"""Findings about out-of-memory errors, heap usage and garbage collection."""

from collections.abc import Iterator

from controller.policy.context import DecisionContext
from controller.policy.diagnosis.findings import build_finding, format_options, get_lag_severity
from controller.policy.model.flink_memory import InvalidMemoryConfigError, format_flink_size
from controller.policy.model.job_state import JobState
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from controller.policy.parameters.memory import OOM_RELEVANCE_SECONDS
from controller.policy.rules.memory import MEMORY_FIELDS
from controller.policy.sizing.memory_pools import (
    NATIVE_THREAD_FIX,
    OOM_DESCRIPTIONS,
    POOLS_BY_OOM_KIND,
    MemoryPool,
    add_to_pool,
    get_next_process_size,
    increase_heap,
    increase_pool,
)
from schemas.api.diagnosis import Finding, Severity
from schemas.messages.snapshot import OomKind
from schemas.reason_codes import ReasonCode

_RECURRENCE_HINTS: dict[OomKind, str] = {
    "heap": "check for a leak, or for state without a TTL",
    "metaspace": "check for a class loader leak",
    "direct": "check for direct buffers that a connector or the job does not release",
    "network": "lower the parallelism, or the slots per TaskManager",
    "container": "check for native memory growth, as in RocksDB or a compression library",
}


def diagnose_memory(context: DecisionContext) -> Iterator[Finding]:
    state = context.state
    jvm, usage = state.metrics.jvm, state.metrics.jvm.usage
    yield from _diagnose_oom(state)
    if usage.high_gc_since:
        yield build_finding(
            get_lag_severity(context),
            ReasonCode.GC,
            summary="Garbage collection slows the job and inflates its busy time",
            evidence=f"TaskManager {min(usage.high_gc_since)} spends up to "
            f"{usage.max_gc_ratio or 0:.0%} of its time on GC.",
            fix=format_memory_fix(state, TASK_MANAGER_MEMORY_PREFIX),
            limiting_resource="memory",
        )
    if jvm.high_heap_since:
        yield build_finding(
            "warning",
            ReasonCode.MEMORY,
            summary="A TaskManager's heap is nearly full",
            evidence=f"Live data fills up to {jvm.max_live_heap_ratio or 0:.0%} of the heap of "
            f"TaskManager {min(jvm.high_heap_since)}.",
            fix=format_memory_fix(state, TASK_MANAGER_MEMORY_PREFIX),
        )
    if usage.job_manager_high_gc_since:
        yield build_finding(
            "warning",
            ReasonCode.GC,
            summary="Garbage collection slows the JobManager",
            evidence=f"The JobManager spends {usage.job_manager_gc_ratio or 0:.0%} of its time "
            "on GC.",
            fix=format_memory_fix(state, JOB_MANAGER_MEMORY_PREFIX),
        )


def _diagnose_oom(state: JobState) -> Iterator[Finding]:
    jvm = state.metrics.jvm
    oom_kind = jvm.oom_kind or "heap"
    severity: Severity
    if jvm.oom_at and (age_seconds := state.time - jvm.oom_at) < OOM_RELEVANCE_SECONDS:
        severity = "critical"
        evidence = (
            t"The latest of {jvm.oom_count or 1:g} out-of-memory errors occurred "
            t"{age_seconds:duration} ago."
        )
    elif jvm.oom_count and not (jvm.has_observed_oom or jvm.max_oom_process_bytes):
        severity = "warning"
        evidence = t"The job had {jvm.oom_count:g} out-of-memory errors before monitoring began."
    else:
        return
    if oom_kind == "native_thread":
        fix = f"More memory does not help: {NATIVE_THREAD_FIX}."
    else:
        fix = format_memory_fix(state, TASK_MANAGER_MEMORY_PREFIX, POOLS_BY_OOM_KIND.get(oom_kind))
        fix += f" If the error recurs, {_RECURRENCE_HINTS[oom_kind]}."
    summary = f"The job {OOM_DESCRIPTIONS[oom_kind]}"
    is_limiting = severity == "critical" and oom_kind != "native_thread"
    yield build_finding(
        severity,
        ReasonCode.OOM,
        summary=summary,
        evidence=evidence,
        fix=fix,
        limiting_resource="memory" if is_limiting else None,
    )


def format_memory_fix(
    state: JobState, prefix: str, pool: MemoryPool | None = None, increment_bytes: int = 0
) -> str:
    """List every option that increases `pool`, or the process's heap if `pool` is None.

    Without `increment_bytes`, the pool doubles.
    """
    topology = state.topology
    size_option, field_name = f"`{prefix}process.size`", MEMORY_FIELDS[prefix]
    if field_name in topology.unreported_resources:
        if pool:
            return f"Raise `{pool.option}`, and {size_option} so that the heap does not decrease."
        return f"Raise {size_option} by 50%."
    process_size = getattr(topology.resource_spec, field_name)
    try:
        if pool and increment_bytes:
            config = add_to_pool(pool, increment_bytes, process_size, topology.options)
        elif pool:
            config = increase_pool(pool, process_size, topology.options)
        else:
            new_size = get_next_process_size(process_size)
            config = increase_heap(prefix, process_size, new_size, topology.options)
    except InvalidMemoryConfigError as error:
        return f"Correct the memory options first: {error}."
    options = format_options(config.options)
    fix = f"Raise {size_option} to {format_flink_size(config.process_size)}"
    return f"{fix}, and set {options}." if options else f"{fix}."
