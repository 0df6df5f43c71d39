"""Runs one agent process and one actuator process, and publishes snapshots in real time."""

import asyncio
import json
import math
import socket
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn

from benchmarks.fleet.flink import SLOW_CLUSTER, FakeFlink
from benchmarks.fleet.jobs import Job, JobFactory, JobProfile
from benchmarks.fleet.worker import Worker
from controller.policy.model.job_state import JobState
from controller.state.client import StateStore
from controller.state.events import read_history
from controller.state.job_state import StoredJobState, save_state
from deploy.local import Kafka, LocalError, Redis
from deploy.local.process import LOOPBACK
from schemas.config.settings import Settings
from schemas.messages.snapshot import Snapshot
from streams.kafka.client import KafkaClient
from streams.runtime.context import Runtime
from streams.runtime.snapshots import publish_snapshots

UNREACHABLE_CLUSTER = "unreachable"
_FAULTY_CLUSTERS = (SLOW_CLUSTER, UNREACHABLE_CLUSTER)
_CLUSTERS = [*(f"cluster-{index}" for index in range(48)), *_FAULTY_CLUSTERS]
_BACKLOG_ROUND_COUNT = 2  # After a third round without snapshots, the jobs would be stale.
_BACKLOG_DRAIN_SECONDS = 7


@dataclass
class Measurements:
    snapshot_count: int = 0
    sample_count: int = 0
    """A sample is all counters of one subtask."""
    max_message_bytes: int = 0
    max_resident_bytes: int = 0
    cpu_seconds: float = 0
    command_counts: Counter[str] = field(default_factory=Counter)
    """By cluster."""
    latencies: list[float] = field(default_factory=list)
    """In seconds and ascending order, without the slow and unreachable clusters."""


class Fleet:
    def __init__(self, runtime: Runtime, agent: Worker, flink: FakeFlink) -> None:
        self._runtime, self._agent, self._flink = runtime, agent, flink
        self._sent_count = 0

    async def add_jobs(self, profile: JobProfile, job_count: int) -> None:
        """Assign the jobs to the clusters round-robin."""
        factory = JobFactory(profile, self._runtime.settings.defaults)
        for index in range(job_count):
            cluster = _CLUSTERS[index % len(_CLUSTERS)]
            # Earlier load steps ensure that the faulty clusters get commands during measurement.
            step_speedup = 6 if cluster in _FAULTY_CLUSTERS else 1
            job, state = factory.create_job(f"{cluster}/job-{index}", index, step_speedup)
            await save_state(self._runtime.store, StoredJobState(JobState(job=job.name)), state)
            self._flink.add_job(cluster, job)

    async def measure_real_time(
        self, round_count: int, warmup_round_count: int = 2
    ) -> Measurements:
        await self._run_rounds(warmup_round_count)
        start_time, initial_cpu_seconds = time.time(), self._agent.cpu_seconds
        measurements = await self._run_rounds(round_count)
        end_time = time.time()
        measurements.cpu_seconds = self._agent.cpu_seconds - initial_cpu_seconds
        # One more round, so that the last commands execute under the same load.
        await self._run_rounds(1)
        await asyncio.sleep(2)
        await self._check_processed_count()
        for cluster, jobs in self._flink.jobs_by_cluster.items():
            for job in jobs:
                latencies = await self._read_latencies(job, start_time, end_time)
                measurements.command_counts[cluster] += len(latencies)
                if cluster not in _FAULTY_CLUSTERS:
                    measurements.latencies += latencies
        measurements.latencies.sort()
        return measurements

    async def measure_backlog(self) -> Measurements:
        """Publish one batch, as for the baseline. Timer CPU counts for the whole wait."""
        initial_cpu_seconds, backlog = self._agent.cpu_seconds, list[Snapshot]()
        measurements = await self._run_rounds(_BACKLOG_ROUND_COUNT, backlog)
        await publish_snapshots(self._runtime, "all", backlog)
        await asyncio.sleep(_BACKLOG_DRAIN_SECONDS)
        measurements.cpu_seconds = self._agent.cpu_seconds - initial_cpu_seconds
        await self._check_processed_count()
        return measurements

    async def _check_processed_count(self) -> None:
        processed_count = await asyncio.to_thread(self._agent.count_processed_snapshots)
        if processed_count != self._sent_count:
            log_tail = self._agent.process.log_path.read_text()[-3000:]
            raise LocalError(
                f"Processed {processed_count} of {self._sent_count} snapshots. Log:\n{log_tail}"
            )

    async def _run_rounds(
        self, round_count: int, backlog: list[Snapshot] | None = None
    ) -> Measurements:
        """Publish as the collectors do: one batch per cluster, staggered over the interval.

        If `backlog` is given, the snapshots are appended to it instead.
        """
        measurements, next_batch_time = Measurements(), time.monotonic()
        for cluster in _CLUSTERS * round_count:
            snapshots = [job.take_snapshot() for job in self._flink.jobs_by_cluster[cluster]]
            if backlog is None:
                await publish_snapshots(self._runtime, cluster, snapshots)
            else:
                backlog += snapshots
            self._sent_count += len(snapshots)
            measurements.snapshot_count += len(snapshots)
            measurements.sample_count += sum(
                sum(snapshot.parallelism.values())
                for snapshot in snapshots
                if snapshot.running_since
            )
            if snapshots:
                message_bytes = len(snapshots[0].model_dump_json(exclude_none=True))
                measurements.max_message_bytes = max(measurements.max_message_bytes, message_bytes)
            resident_bytes = self._agent.resident_bytes
            measurements.max_resident_bytes = max(measurements.max_resident_bytes, resident_bytes)
            next_batch_time += self._runtime.settings.interval / len(_CLUSTERS)
            await asyncio.sleep(next_batch_time - time.monotonic())
        return measurements

    async def _read_latencies(self, job: Job, start_time: float, end_time: float) -> list[float]:
        """Return each command's time from the preceding snapshot to the next request, or inf."""
        events = await read_history(self._runtime.store, job.name, 500)
        issue_times = [event.time.timestamp() for event in events if event.kind == "issued"]
        return [
            min(
                (sent_at for sent_at in job.request_times if sent_at >= issued_at), default=math.inf
            )
            - max(taken_at for taken_at in job.snapshot_times if taken_at <= issued_at)
            for issued_at in issue_times
            if start_time <= issued_at < end_time
        ]


@asynccontextmanager
async def start_fleet(kafka: Kafka, redis: Redis, policy: dict[str, Any]) -> AsyncIterator[Fleet]:
    async with AsyncExitStack() as stack:
        flink = FakeFlink()
        server_socket = stack.enter_context(socket.create_server((LOOPBACK, 0)))
        # Bound but not listening, so connections are refused.
        unreachable_socket = stack.enter_context(socket.socket())
        unreachable_socket.bind((LOOPBACK, 0))
        server = uvicorn.Server(uvicorn.Config(flink, lifespan="off", log_level="warning"))
        server_task = asyncio.create_task(server.serve([server_socket]))
        stack.push_async_callback(asyncio.wait, [server_task])
        stack.callback(setattr, server, "should_exit", True)

        directory = Path(stack.enter_context(TemporaryDirectory(prefix="autopilot-fleet-")))
        ports = dict.fromkeys(_CLUSTERS, server_socket.getsockname()[1])
        ports[UNREACHABLE_CLUSTER] = unreachable_socket.getsockname()[1]
        raw_settings = _build_settings(kafka, redis, ports, directory) | {"defaults": policy}
        (config_path := directory / "settings.yaml").write_text(json.dumps(raw_settings))
        agent, actuator = Worker("agent", config_path), Worker("actuator", config_path)
        stack.callback(agent.close)
        stack.callback(actuator.close)
        for worker in (agent, actuator):
            await asyncio.to_thread(worker.wait_until_ready)

        settings = Settings.model_validate(raw_settings)
        assert settings.kafka and settings.redis
        runtime = Runtime(settings, StateStore(settings.redis), KafkaClient(settings.kafka))
        yield Fleet(await stack.enter_async_context(aclosing(runtime)), agent, flink)


def _build_settings(
    kafka: Kafka, redis: Redis, ports: dict[str, int], directory: Path
) -> dict[str, Any]:
    prefix = f"bench-{uuid.uuid4().hex[:8]}"
    return {
        "flink": [
            {"name": name, "url": f"http://{LOOPBACK}:{port}/{name}", "metrics": "external"}
            for name, port in ports.items()
        ],
        "kafka": {"bootstrap_servers": kafka.bootstrap_servers, "prefix": prefix},
        "redis": {"url": redis.url, "prefix": prefix},
        "data_dir": str(directory / "data"),
        # A command that waited for a fleet limit would distort the control loop's latency.
        "fleet": {"max_changes": 1000, "pause_after_failures": 1000},
    }
