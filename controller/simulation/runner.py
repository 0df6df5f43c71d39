"""Runs an autoscaler against a simulator."""

from collections.abc import Callable
from typing import Protocol

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.results import SimulationResult
from controller.simulation.simulator import Simulator
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot


class Scaler(Protocol):
    """Its only input is the snapshots, so it can also control a real cluster."""

    interval: float
    """Seconds between two snapshots."""

    def process_snapshot(self, snapshot: Snapshot) -> JobAllocation | ParallelismByVertex | None:
        """Return the allocation or the parallelism to request, or None for no change."""


def run_simulation(
    simulator: Simulator,
    scaler: Scaler,
    duration_seconds: float,
    on_progress: Callable[[float], None] | None = None,
) -> SimulationResult:
    """Advance by `duration_seconds`. `on_progress` receives the seconds of each step."""
    end_seconds = simulator.elapsed_seconds + duration_seconds
    while (remaining_seconds := end_seconds - simulator.elapsed_seconds) > 1e-6:
        step_seconds = min(scaler.interval, remaining_seconds)
        simulator.advance(step_seconds)
        request = scaler.process_snapshot(simulator.take_snapshot())
        if isinstance(request, JobAllocation):
            simulator.request_allocation(request)
        elif request:
            simulator.rescale(request)
        if on_progress:
            on_progress(step_seconds)
    simulator.result.finish_minute(simulator.parallelism)
    return simulator.result
