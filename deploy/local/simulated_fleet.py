"""Simulated jobs that publish snapshots to a real service, for large fleets and long histories."""

import asyncio
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from autopilot.service.client import run_operation
from controller.policy.model.job_state import JobState
from controller.simulation.autopilot import AutopilotScaler
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import RateFunction, Simulator
from controller.state.client import StateStore
from controller.state.job_state import StoredJobState, save_state
from controller.state.pending_commands import build_command
from controller.state.records import build_event, encode_record
from deploy.local.process import Service
from schemas.config.job_model import JobModel
from schemas.messages.allocation import JobAllocation
from schemas.messages.decision import Decision
from streams.runtime.context import Runtime

_HISTORY_STEP_SECONDS = 60


class SimulatedJob(NamedTuple):
    model: JobModel
    rate: RateFunction
    history_seconds: float = 0
    """How long the job is simulated under its policy before its first snapshot is published."""
    snapshot_overrides: dict[str, object] | None = None
    """Fields that replace those of each snapshot."""


class SimulatedFleet(Service):
    """`config_path` is the service's settings file. Commands are not applied to these jobs."""

    def __init__(self, config_path: Path, jobs: Sequence[SimulatedJob]) -> None:
        self._config_path, self._jobs = config_path, jobs
        self._stop_event = threading.Event()
        self._executor = ThreadPoolExecutor(1)

    def start(self) -> None:
        self._future = self._executor.submit(
            run_operation, self._config_path, None, self._publish_snapshots
        )

    def close(self) -> None:
        self._stop_event.set()
        self._executor.shutdown()
        self._future.result()

    async def _publish_snapshots(self, runtime: Runtime) -> None:
        start_time = time.time()
        simulators = [await _simulate_history(runtime, job, start_time) for job in self._jobs]
        while not self._stop_event.is_set():
            next_publish_time = time.time() + runtime.settings.interval
            for job, simulator in zip(self._jobs, simulators, strict=True):
                simulator.advance(
                    time.time() - start_time + job.history_seconds - simulator.elapsed_seconds
                )
                snapshot = simulator.take_snapshot().model_copy(update=job.snapshot_overrides)
                runtime.kafka_client.enqueue_message(
                    "metrics", snapshot.job, encode_record(snapshot)
                )
            await asyncio.to_thread(self._stop_event.wait, next_publish_time - time.time())


async def _simulate_history(runtime: Runtime, job: SimulatedJob, now: float) -> Simulator:
    name, store = job.model.name, runtime.store
    simulator = Simulator(
        job.model,
        job.rate,
        step_seconds=_HISTORY_STEP_SECONDS,
        start_time=now - job.history_seconds,
    )
    if job.history_seconds:
        initial_allocation = JobAllocation(parallelism=simulator.parallelism)
        scaler = AutopilotScaler(
            name, runtime.settings.resolve_policy(name), _HISTORY_STEP_SECONDS, keep_holds=False
        )
        run_simulation(simulator, scaler, job.history_seconds)
        await save_state(store, StoredJobState(JobState(job=name)), scaler.state)
        await _record_changes(store, initial_allocation, scaler.changes)
    return simulator


async def _record_changes(
    store: StateStore, allocation: JobAllocation, changes: list[Decision]
) -> None:
    """Write the outcome events that the actuator would have written."""
    for change in changes:
        assert change.job and change.time
        job, code_and_reason = change.job, (change.code, change.reason)
        command = build_command(
            store, job, "strategy", allocation, change.allocation, *code_and_reason
        )
        allocation = change.allocation
        encoded_outcome = encode_record(
            build_event(
                job, change.time, "applied", *code_and_reason, command=command, size=allocation
            )
        )
        await store.execute_command("LPUSH", f"history:{job}", encoded_outcome)
        await store.execute_command("HSET", "outcome", job, encoded_outcome)
