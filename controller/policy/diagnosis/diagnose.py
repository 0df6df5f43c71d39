"""Collects all findings about one job, in descending order of severity."""

from collections.abc import Iterable, Iterator
from typing import get_args

from controller.policy.context import DecisionContext
from controller.policy.diagnosis.cpu import diagnose_cpu
from controller.policy.diagnosis.dataflow import diagnose_dataflow
from controller.policy.diagnosis.failures import diagnose_checkpoints, diagnose_failures
from controller.policy.diagnosis.findings import build_finding
from controller.policy.diagnosis.flink_options import diagnose_flink_options
from controller.policy.diagnosis.limits import (
    diagnose_blockers,
    diagnose_limits,
    diagnose_unknown_vertices,
)
from controller.policy.diagnosis.memory import diagnose_memory
from controller.policy.diagnosis.memory_pools import diagnose_memory_pools
from controller.policy.diagnosis.shape import diagnose_shape
from controller.policy.parameters.observation import MAX_SAMPLE_GAP_SECONDS
from schemas.api.diagnosis import Finding, Resource, Severity
from schemas.reason_codes import ReasonCode

_MISSING_METRIC_FIX = (
    "Configure the job to report that metric. After a TaskManager failure, Flink may serve no new "
    "metrics for `web.timeout`, which defaults to 10 min; set it to 30s."
)


def collect_findings(context: DecisionContext) -> list[Finding]:
    snapshot, is_running = context.snapshot, bool(context.state.run.running_since)
    assert snapshot, "a diagnosis requires a snapshot"
    findings = [
        *_diagnose_snapshot_age(context),
        *diagnose_resources(context),
        *diagnose_failures(context.state, snapshot),
        *diagnose_checkpoints(snapshot),
        *(diagnose_dataflow(context) if is_running else ()),
        *diagnose_blockers(snapshot, context.policy),
        *diagnose_limits(context, snapshot),
        *diagnose_unknown_vertices(context),
        *(_diagnose_input(context) if is_running else ()),
        *diagnose_flink_options(context.state, snapshot),
    ]
    return _sort_findings(findings)


def diagnose_resources(context: DecisionContext) -> list[Finding]:
    """Return the findings about CPU, memory and the TaskManager shape."""
    findings = list(diagnose_memory(context))
    if context.state.run.running_since:
        findings += (*diagnose_cpu(context), *diagnose_memory_pools(context))
        findings += diagnose_shape(context)
    return _sort_findings(findings)


def find_limiting_resource(findings: Iterable[Finding]) -> Resource | None:
    """Return the TaskManagers' resource that is the bottleneck, if one is."""
    resources = {finding.limiting_resource for finding in findings}
    return next((resource for resource in get_args(Resource) if resource in resources), None)


def _sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))


def _diagnose_snapshot_age(context: DecisionContext) -> Iterator[Finding]:
    if (age_seconds := context.now - context.state.time) > MAX_SAMPLE_GAP_SECONDS:
        yield build_finding(
            "critical",
            ReasonCode.SILENT,
            summary="The job's metrics are stale, so the other findings may be outdated",
            evidence=t"The latest snapshot is {age_seconds:duration} old.",
            fix="Check that the job is running, and that its metrics reach the metrics topic.",
        )


def _diagnose_input(context: DecisionContext) -> Iterator[Finding]:
    if context.exceeds_max_delay:
        lag_seconds, max_delay = context.state.lag_seconds or 0, context.policy.max_delay
        evidence = t"Source lag is {lag_seconds:duration}, and max_delay is {max_delay:duration}."
        if buffer_delay_seconds := context.state.metrics.buffer_delay_seconds:
            evidence += t" Network buffers add {buffer_delay_seconds:duration}."
        yield build_finding(
            "critical",
            ReasonCode.DELAY,
            summary="The lag exceeds max_delay",
            evidence=evidence,
            fix="Apply the fixes of the other findings. `autopilot status JOB` shows whether the "
            "job is catching up, or what blocks a scale-up.",
        )
    if reason := context.outage_reason:
        yield build_finding(
            "warning",
            reason.code,
            summary="The job's input has stopped",
            evidence=reason.template,
            fix="Check the producers and the brokers.",
        )
    if reason := context.missing_metrics_reason:
        is_warming_up = reason.code == ReasonCode.WARMING_UP
        yield build_finding(
            "info" if is_warming_up else "warning",
            reason.code,
            summary="This diagnosis is incomplete",
            evidence=reason.template,
            fix="Retry after the next snapshot." if is_warming_up else _MISSING_METRIC_FIX,
        )
