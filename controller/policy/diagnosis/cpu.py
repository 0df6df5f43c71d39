"""Determines whether CPU is the bottleneck, which busy time does not show."""

from collections.abc import Iterator
from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.diagnosis.findings import build_finding, get_lag_severity
from schemas.api.diagnosis import Finding
from schemas.reason_codes import ReasonCode

HIGH_UTILIZATION = 0.8
_MORE_CORES_FIX = (
    "raise each TaskManager's CPU limit (`kubernetes.taskmanager.cpu.amount` on Kubernetes)"
)


def is_cpu_bound(context: DecisionContext) -> bool:
    """Under high GC the CPU time is the collector's, and the cause is memory."""
    state = context.state
    cpu = state.estimates.resources.cpu
    is_high = cpu.is_contended and (cpu.utilization or 0) > HIGH_UTILIZATION
    return is_high and not state.metrics.jvm.usage.high_gc_since


def diagnose_cpu(context: DecisionContext) -> Iterator[Finding]:
    if is_cpu_bound(context):
        yield build_finding(
            get_lag_severity(context),
            ReasonCode.CPU_BOUND,
            summary="CPU is the bottleneck",
            evidence=_describe_usage(context),
            fix=f"More subtasks on the same cores gain nothing. {_get_fix(context)}",
            limiting_resource="cpu",
        )


def _describe_usage(context: DecisionContext) -> Template:
    state = context.state
    usage, model = state.estimates.resources, context.sizer.resource_model
    utilization, cores = min(usage.cpu.utilization or 0, 1), usage.cpu.limit_cores
    evidence = t"The busiest TaskManager uses {utilization:.0%} of its {cores:g}-core limit"
    if busy_ratios := [
        load.max_subtask_utilization
        for load in context.loads.values()
        if load and load.max_subtask_utilization is not None
    ]:
        evidence += t", and the busiest subtask is busy {max(busy_ratios):.0%} of the time"
    if not usage.is_exclusive:
        return evidence + t". That may include the CPU time of other jobs"
    if not state.run.is_warm(state.time):
        return evidence + t". The job has just started, so that includes JIT compilation"
    if model and model.cpu:
        record_ms = model.cpu.fit.seconds_per_record * 1000
        capacity = model.get_cpu_capacity(context.current_parallelism)
        evidence += t". A record takes {record_ms:.3g} ms of CPU, which allows {capacity:rate}"
    return evidence


def _get_fix(context: DecisionContext) -> str:
    topology = context.state.topology
    if not topology.is_resizable:
        return (
            "Add TaskManagers with cores of their own and raise the parallelism so that the job "
            f"uses them, or {_MORE_CORES_FIX}."
        )
    if context.policy.mode == "autopilot":
        return (
            "Autopilot adds TaskManagers or cores within the job's limits; `autopilot status JOB` "
            "shows what is pending."
        )
    return f"Raise the parallelism so that the job gets more TaskManagers, or {_MORE_CORES_FIX}."
