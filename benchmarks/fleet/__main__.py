"""Agent throughput, memory and latency, compared with the Faust baseline.

    python -m benchmarks.fleet [--jobs N] [--rounds N]

Kafka, Redis, the agent and the actuator are real. The jobs are simulated, and a fake HTTP server
replaces their JobManagers. A fleet of one tenth the size runs concurrently on a separate agent,
followed by one job with very high parallelism.
"""

import argparse
import asyncio
import math
import sys
from typing import NamedTuple

import uvloop

from benchmarks.faust_baseline import MIN_SPEEDUP, measure_baseline
from benchmarks.fleet.flink import SLOW_CLUSTER
from benchmarks.fleet.jobs import DEFAULT_PROFILE, LARGE_PROFILE
from benchmarks.fleet.run import UNREACHABLE_CLUSTER, Measurements, start_fleet
from controller.policy.parameters.predictive import PLANNING_INTERVAL_SECONDS
from deploy.local import Kafka, Redis
from deploy.local.process import exit_cleanly

_POLICY = {"mode": "autopilot"}
_LARGE_JOB_LIMITS = {"max_cpu": 10_000, "max_memory": "40TiB", "max_parallelism": 4000}
_LARGE_JOB_ROUND_COUNT = 5
_MAX_KAFKA_MESSAGE_BYTES = 2**20


class Results(NamedTuple):
    full_fleet: Measurements
    small_fleet: Measurements
    backlog: Measurements
    large_job: Measurements


class Row(NamedTuple):
    description: str
    actual: str
    goal: str = ""
    is_met: bool = True


async def run_benchmark(kafka: Kafka, redis: Redis, job_count: int, round_count: int) -> Results:
    async with (
        start_fleet(kafka, redis, _POLICY) as full_fleet,
        start_fleet(kafka, redis, _POLICY) as small_fleet,
    ):
        await full_fleet.add_jobs(DEFAULT_PROFILE, job_count)
        await small_fleet.add_jobs(DEFAULT_PROFILE, job_count // 10)
        real_time = await asyncio.gather(
            full_fleet.measure_real_time(round_count), small_fleet.measure_real_time(round_count)
        )
        backlog = await full_fleet.measure_backlog()
    async with start_fleet(kafka, redis, _POLICY | _LARGE_JOB_LIMITS) as fleet:
        await fleet.add_jobs(LARGE_PROFILE, 1)
        large_job = await fleet.measure_real_time(_LARGE_JOB_ROUND_COUNT, warmup_round_count=0)
    return Results(*real_time, backlog, large_job)


def _build_throughput_row(scenario: str, measurements: Measurements, baseline_rate: float) -> Row:
    rate = measurements.sample_count / measurements.cpu_seconds
    return Row(
        f"Agent, subtask samples per CPU-second, {scenario}",
        f"{rate:,.0f}, or {rate / baseline_rate:.1f} times the baseline",
        f"{MIN_SPEEDUP} times",
        rate >= MIN_SPEEDUP * baseline_rate,
    )


def build_rows(baseline_rate: float, results: Results) -> list[Row]:
    fleet, small_fleet, backlog, large_job = results
    cpu_ratio = fleet.cpu_seconds / small_fleet.cpu_seconds
    median_seconds, p99_seconds, max_seconds = (
        _get_quantile(fleet.latencies, quantile) for quantile in (0.5, 0.99, 1)
    )
    large_job_latency_seconds = _get_quantile(large_job.latencies, 1)
    slow_count = fleet.command_counts[SLOW_CLUSTER]
    unreachable_count = fleet.command_counts[UNREACHABLE_CLUSTER]
    return [
        Row("Faust agent with an empty body, samples per CPU-second", f"{baseline_rate:,.0f}"),
        _build_throughput_row("over a backlog", backlog, baseline_rate),
        _build_throughput_row("in real time", fleet, baseline_rate),
        Row(
            "Agent, CPU per snapshot",
            f"{1000 * fleet.cpu_seconds / fleet.snapshot_count:.2f} ms, "
            f"for {fleet.sample_count / fleet.snapshot_count:.0f} samples on average",
        ),
        Row(
            "Agent, peak resident memory",
            f"{fleet.max_resident_bytes / 1e6:.0f} MB",
            "500 MB",
            fleet.max_resident_bytes <= 500e6,
        ),
        Row(
            f"Latency from snapshot to request, {len(fleet.latencies)} changes",
            f"median {median_seconds:.2f} s, p99 {p99_seconds:.2f} s, maximum {max_seconds:.2f} s",
            "p99 under 1 s",
            p99_seconds < 1,
        ),
        Row(
            "Concurrent commands for the slow cluster, and for the unreachable cluster",
            f"{slow_count} and {unreachable_count}",
            "at least 1 each",
            min(slow_count, unreachable_count) > 0,
        ),
        Row("CPU for ten times the jobs", f"{cpu_ratio:.1f} times", "11 times", cpu_ratio <= 11),
        Row(
            "Large job, snapshot size before compression",
            f"{large_job.max_message_bytes / 1000:.0f} kB",
            "1 MiB",
            large_job.max_message_bytes < _MAX_KAFKA_MESSAGE_BYTES,
        ),
        Row(
            "Large job, latency from snapshot to request",
            f"{large_job_latency_seconds:.1f} s",
            is_met=large_job_latency_seconds < math.inf,
        ),
    ]


def _get_quantile(sorted_values: list[float], quantile: float) -> float:
    if not sorted_values:
        return math.inf
    return sorted_values[math.ceil(quantile * len(sorted_values)) - 1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument(
        "--rounds",
        type=int,
        default=round(PLANNING_INTERVAL_SECONDS / 10),
        help="10 s each; default: enough for every job to compute one forecast",
    )
    arguments = parser.parse_args()
    if arguments.jobs < 10 or not 1 <= arguments.rounds <= 360:
        parser.error("--jobs must be at least 10, and --rounds from 1 to 360")
    with exit_cleanly(), Kafka() as kafka, Redis() as redis:
        initial_baseline_rate = measure_baseline(kafka)
        results = uvloop.run(run_benchmark(kafka, redis, arguments.jobs, arguments.rounds))
        # Use the faster of two baselines: background load would otherwise inflate the speedup.
        rows = build_rows(max(initial_baseline_rate, measure_baseline(kafka)), results)
    print(f"| {arguments.jobs:,} jobs | Measured | Goal |\n|---|---|---|")
    for row in rows:
        print(f"| {row.description} | {row.actual} | {row.goal} |")
    if missed_goals := [row.description for row in rows if not row.is_met]:
        sys.exit(f"Missed goals: {'; '.join(missed_goals)}")


if __name__ == "__main__":
    main()
