"""Reads traffic from Prometheus and a job model from Flink. All requests are read-only."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing

from autopilot.simulate.job_models import build_measured_job_model
from autopilot.simulate.measured_usage import find_usage_blocker
from autopilot.simulate.traffic import Traffic, build_traffic
from controller.metrics.prometheus.client import PrometheusClient
from controller.policy.advise import evaluate_snapshots
from controller.policy.model.job_state import JobState
from controller.targets.flink.target import FlinkTarget
from schemas.config.flink import FlinkClusterConfig
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.config.prometheus import PrometheusConfig
from schemas.errors import AutopilotError, InputError
from schemas.messages.snapshot import Snapshot
from schemas.units import DAY, MINUTE, format_duration

# Flink fetches metrics only after the first request for them.
MEASUREMENT_TIMEOUT_SECONDS = 30
MAX_SNAPSHOT_INTERVAL_SECONDS = 10


async def query_traffic(
    server: PrometheusConfig,
    query: str,
    days: float,
    series_names: Sequence[str],
    should_sum_series: bool,
) -> Traffic:
    end_time = time.time() // MINUTE * MINUTE
    async with PrometheusClient(server) as client:
        results = await client.query_range(query, end_time - days * DAY, end_time, MINUTE)
    points_by_name = {series.name: dict(series.points) for series in results}
    return build_traffic(query, points_by_name, series_names, should_sum_series)


async def measure_job(
    cluster: FlinkClusterConfig,
    job_name: str | None,
    observation_seconds: float,
    on_observation: Callable[[], None],
) -> tuple[JobModel, list[str]]:
    """`job_name` may be None if the cluster runs exactly one job.

    CPU and memory take `observation_seconds`, which start with a call of `on_observation`.
    """
    async with aclosing(FlinkTarget(cluster, qualify=False)) as target:
        job_names = [snapshot.job for snapshot in await target.read_snapshots(metrics=False)]
        job_name = job_name or (job_names[0] if len(job_names) == 1 else None)
        if job_name is None or job_name not in job_names:
            cause = f"no job named {job_name!r}" if job_name else f"{len(job_names)} jobs"
            fix = f"choose from {', '.join(map(repr, job_names))} with --job-name"
            raise InputError(f"{cluster.url} runs {cause}; {fix if job_names else 'start one'}")
        for _ in range(MEASUREMENT_TIMEOUT_SECONDS):
            snapshot = await target.read_snapshot(job_name)
            if snapshot and (model_and_notes := build_measured_job_model(snapshot)):
                if not observation_seconds:
                    return model_and_notes
                snapshots = [snapshot]
                if not find_usage_blocker(_compute_state(snapshots)):
                    on_observation()
                    snapshots += await _observe_job(target, job_name, observation_seconds)
                if measurement := build_measured_job_model(
                    snapshots[-1], _compute_state(snapshots)
                ):
                    return measurement
                model, notes = model_and_notes
                return model, [
                    *notes,
                    "CPU and memory are not simulated, because the job restarted.",
                ]
            await asyncio.sleep(1)
    raise AutopilotError(
        f"{job_name} reported too little busy time or input to be measured within "
        f"{format_duration(MEASUREMENT_TIMEOUT_SECONDS)}; retry while it runs under load, or pass "
        "a job model with --job"
    )


async def _observe_job(target: FlinkTarget, job_name: str, seconds: float) -> list[Snapshot]:
    snapshot_count, snapshots = math.ceil(seconds / MAX_SNAPSHOT_INTERVAL_SECONDS), []
    for _ in range(snapshot_count):
        await asyncio.sleep(seconds / snapshot_count)
        if snapshot := await target.read_snapshot(job_name):
            snapshots.append(snapshot)
    return snapshots


def _compute_state(snapshots: list[Snapshot]) -> JobState:
    return evaluate_snapshots(snapshots, Policy()).state
