"""Conditions under which a job's metrics are no safe basis for a scale-down."""

from controller.policy.model.job_state import JobState
from controller.policy.model.reason import Reason
from controller.policy.model.window import LoadByVertex
from controller.policy.parameters.scaling import EXTERNAL_CHANGE_HOLD_SECONDS, OOM_HOLD_SECONDS
from schemas.reason_codes import ReasonCode


def find_missing_metrics(state: JobState, loads: LoadByVertex) -> Reason | None:
    """Return a reason for the first vertex that lacks a metric."""
    for id, vertex in state.topology.graph.items():
        if vertex.is_finished:
            continue
        load, backlog = loads[id], state.metrics.backlogs.get(id)
        if load is None:
            window = state.metrics.windows.get(id)
            if window and len(window.samples) == 1 and window.samples[0].time == state.time:
                return Reason(ReasonCode.WARMING_UP, t"rates need a second snapshot of the job")
            problem = "record counts (numRecordsIn) are missing, partial or stale"
        elif load.mean_utilization is None and (vertex.inputs or id in state.estimates.capacities):
            problem = "busy time (accumulateBusyTimeMs) is missing or partial"
        elif (
            backlog
            and backlog.pending_record_count is not None
            and load.min_pending_records is None
        ):
            problem = "backlog (pendingRecords) is missing"
        else:
            continue
        template = t"{vertex.name:vertex} cannot be evaluated: its {problem}"
        return Reason(ReasonCode.MISSING_METRICS, template)
    return None


def find_unmeasured_source(state: JobState) -> Reason | None:
    """A source with neither busy time nor a lag gauge may be saturated without showing it."""
    for id, backlog in state.metrics.backlogs.items():
        if backlog.signal is None and not (vertex := state.topology.graph[id]).is_finished:
            return Reason(
                ReasonCode.UNMEASURED_SOURCE,
                t"{vertex.name:vertex} reports neither busy time nor lag, so it keeps its "
                t"parallelism, and whether it has a backlog is unknown",
            )
    return None


def find_outage(state: JobState) -> Reason | None:
    for id, backlog in state.metrics.backlogs.items():
        if backlog.is_in_outage(state.time):
            return Reason(
                ReasonCode.OUTAGE,
                t"scale-down blocked for 1 h: the input rate of "
                t"{state.topology.graph[id].name:vertex} fell from {backlog.baseline_rate:rate} "
                t"to 0, which suggests an upstream outage",
            )
    return None


def find_memory_pressure(state: JobState) -> Reason | None:
    jvm = state.metrics.jvm
    if jvm.usage.high_gc_since:
        cause = t"a TaskManager spends {jvm.usage.max_gc_ratio or 0:.0%} of its time on GC"
    elif jvm.high_heap_since:
        cause = t"a TaskManager's heap is {jvm.max_live_heap_ratio or 0:.0%} full"
    elif jvm.oom_at and state.time - jvm.oom_at < OOM_HOLD_SECONDS:
        cause = t"the job ran out of memory within the last {OOM_HOLD_SECONDS:duration}"
    else:
        return None
    return Reason(ReasonCode.MEMORY_PRESSURE, t"scale-down blocked: {cause}")


def find_external_change(state: JobState, now: float) -> Reason | None:
    changed_at = state.changes.external_change_at
    remaining_seconds = 0 if changed_at is None else changed_at + EXTERNAL_CHANGE_HOLD_SECONDS - now
    if remaining_seconds <= 0:
        return None
    return Reason(
        ReasonCode.OUTSIDE_CHANGE,
        t"scale-down blocked for {remaining_seconds:duration}: the job was resized externally",
    )
