"""Samples a cluster for a short time and computes a recommendation for each job."""

import asyncio
from contextlib import aclosing
from typing import NamedTuple

from controller.policy.advise import evaluate_snapshots
from controller.policy.diagnosis.diagnose import diagnose_resources, find_limiting_resource
from controller.policy.status.gauges import JobGauges, compute_gauges
from controller.targets.flink.target import FlinkTarget
from schemas.api.diagnosis import Finding, Resource, ShapeAdvice
from schemas.config.flink import FlinkClusterConfig
from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.messages.decision import Decision
from schemas.messages.snapshot import Snapshot
from streams.source_lag.monitor import LagMonitor

SNAPSHOT_COUNT = 6


class JobAdvice(NamedTuple):
    """The field names are keys of `advise --json`, next to those of `decision`."""

    decision: Decision
    gauges: JobGauges
    observed_seconds: float
    is_rate_estimated: bool
    """A source lags, and no reliable count of its backlog gives the arrival rate."""
    limiting_resource: Resource | None
    shape: ShapeAdvice | None
    findings: list[Finding]
    """About CPU, memory and the TaskManager shape."""


def build_advice(snapshots: list[Snapshot], policy: Policy) -> JobAdvice:
    result = evaluate_snapshots(snapshots, policy)
    findings = diagnose_resources(result.context)
    return JobAdvice(
        result.decision,
        compute_gauges(result.state),
        round((snapshots[-1].time - snapshots[0].time).total_seconds()),
        not all(backlog.is_rate_reliable for backlog in result.state.metrics.backlogs.values()),
        find_limiting_resource(findings),
        next((finding.shape for finding in findings if finding.shape), None),
        findings,
    )


async def collect_recommendations(
    cluster: FlinkClusterConfig, settings: Settings, duration_seconds: float
) -> list[JobAdvice]:
    """Evaluate SNAPSHOT_COUNT snapshots per job, evenly spaced over `duration_seconds`."""
    snapshots_by_job: dict[str, list[Snapshot]] = {}
    loop = asyncio.get_running_loop()
    start_time, interval_seconds = loop.time(), duration_seconds / (SNAPSHOT_COUNT - 1)
    async with (
        aclosing(FlinkTarget(cluster, len(settings.cluster_names) > 1)) as target,
        aclosing(LagMonitor(settings)) as lag_monitor,
    ):
        for index in range(SNAPSHOT_COUNT):
            await asyncio.sleep(start_time + index * interval_seconds - loop.time())
            snapshots = await lag_monitor.add_broker_lag(target, await target.read_snapshots())
            # Rebuilding the dict drops jobs that have terminated.
            snapshots_by_job = {
                snapshot.job: [*snapshots_by_job.get(snapshot.job, []), snapshot]
                for snapshot in snapshots
            }
            if not snapshots_by_job:
                break
    return [
        build_advice(snapshots_by_job[job], settings.resolve_policy(job))
        for job in sorted(snapshots_by_job)
    ]
