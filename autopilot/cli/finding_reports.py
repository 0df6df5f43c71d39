"""Findings and resource usage as terminal text, for `diagnose`, `advise` and `status`."""

from collections.abc import Iterable

from autopilot.cli.output import print_text
lazy from controller.policy.status.gauges import ResourceGauges
lazy from schemas.api.diagnosis import Finding, Resource

_RESOURCE_NAMES = {"cpu": "CPU", "memory": "memory"}


def describe_resource_usage(usage: ResourceGauges | None) -> str:
    """Return an empty string if nothing has been measured."""
    clauses = []
    if usage and usage.cpu_utilization is not None:
        clauses.append(f"CPU at {usage.cpu_utilization:.0%} of a {usage.cpu_limit:g}-core limit")
    if usage and usage.cpu_seconds_per_record is not None:
        clauses.append(f"{usage.cpu_seconds_per_record * 1000:.3g} ms of CPU per record")
    if usage and usage.live_heap_ratio is not None:
        clauses.append(f"live data in up to {usage.live_heap_ratio:.0%} of the heap")
    return ", ".join(clauses)


def print_findings(findings: Iterable[Finding], limiting_resource: Resource | None) -> None:
    if limiting_resource:
        print_text(f"Bottleneck: {_RESOURCE_NAMES[limiting_resource]}\n")
    for finding in findings:
        print_text(f"{finding.severity.upper()}: {finding.summary}")
        print_text(f"  {finding.evidence}\n  Fix: {finding.fix}\n")
