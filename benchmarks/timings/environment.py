"""A service with a fleet of `100 * scale` jobs."""

import math
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from autopilot.service.client import run_operation
from controller.state.control_state import save_runtime_override
from controller.state.records import PreviousAllocation, encode_record
from deploy.local import Kafka, Redis, wait_until
from deploy.local.autopilot import Autopilot
from deploy.local.simulated_fleet import SimulatedFleet, SimulatedJob
from schemas.config.job_model import JobModel
from schemas.messages.allocation import JobAllocation
from schemas.units import DAY, HOUR
from streams.runtime.context import Runtime

Timings = defaultdict[str, list[float]]

CONVERGED_JOB, OVERLOADED_JOB, EDITED_JOB = "converged", "overloaded", "edited"
PLAN = {
    "periods": [{"repeat": "daily", "at": f"{hour}:00", "parallelism": hour} for hour in (9, 19)]
}
_STABLE_POLICY = {
    "mode": "autopilot",
    "strategy": "stable",
    "convergence": {"quiet": "10m", "total": "10m"},
}


@dataclass
class Environment:
    service: Autopilot
    api: httpx.Client
    scale: int
    timings: Timings

    @contextmanager
    def measure_time(self, label: str) -> Iterator[None]:
        started_at = time.perf_counter()
        yield
        self.timings[label].append(time.perf_counter() - started_at)

    def get_json(self, path: str, job: str | None = None) -> Any:
        return self.api.get(path, params={"job": job}).raise_for_status().json()

    def wait_for_outcome(self, job: str) -> None:
        """These jobs have no cluster, so each command is dropped."""
        wait_until(lambda: not self.get_json("job", job)["pending"], "the command's outcome")

    def store_previous_allocation(self, job: str) -> None:
        """Store an allocation for `revert` to restore."""
        vertex_ids = [vertex["id"] for vertex in self.get_json("job", job)["operators"]]
        encoded_allocation = encode_record(
            PreviousAllocation(size=JobAllocation(parallelism=dict.fromkeys(vertex_ids, 3)))
        )
        run_operation(
            self.service.config_path,
            None,
            lambda runtime: runtime.store.execute_command(
                "HSET", "previous", job, encoded_allocation
            ),
        )


def create_simulated_job(
    name: str, vertex_count: int, rate: float, history_seconds: float = 0
) -> SimulatedJob:
    vertex_ids = [uuid.uuid4().hex for _ in range(vertex_count)]
    vertices = [
        {"name": vertex_id, "capacity": 1000, "parallelism": 4, "inputs": vertex_ids[:index][-1:]}
        for index, vertex_id in enumerate(vertex_ids)
    ]
    vertices[0]["partitions"] = 64
    model = JobModel.model_validate({"name": name, "operators": vertices})
    return SimulatedJob(
        model,
        lambda elapsed_seconds: rate * (1 + 0.1 * math.sin(math.tau * elapsed_seconds / DAY)),
        history_seconds,
    )


@contextmanager
def start_environment(kafka: Kafka, redis: Redis, scale: int) -> Iterator[Environment]:
    """Three large jobs keep publishing snapshots. The others stop, to leave the CPU idle."""
    idle_jobs = [create_simulated_job(f"job-{index}", 10, 2000) for index in range(100 * scale - 3)]
    active_jobs = [
        create_simulated_job(CONVERGED_JOB, 10 * scale, 2800, 2 * scale * HOUR),
        create_simulated_job(OVERLOADED_JOB, 10 * scale, 6000),
        create_simulated_job(EDITED_JOB, 10 * scale, 2000),
    ]
    settings = {
        "defaults": {"max_cpu": 1000, "max_memory": "4TiB"},
        "jobs": {CONVERGED_JOB: _STABLE_POLICY},
    }
    with (
        closing(Autopilot(None, kafka, redis, settings)) as service,
        httpx.Client(base_url=f"{service.url}/api", timeout=60, trust_env=False) as api,
    ):
        environment = Environment(service, api, scale, defaultdict(list))
        with environment.measure_time("`autopilot run`, until it is ready"):
            service.start()
            wait_until(lambda: api.get(f"{service.url}/readyz").is_success, "the service")

        def has_job_count(job_count: int) -> bool:
            return len(environment.get_json("fleet")["jobs"]) == job_count

        async def save_overrides(runtime: Runtime) -> None:
            for index, job in enumerate(idle_jobs[::2]):
                override = {"max_cpu": 100 + index, "plans": {"day": PLAN}}
                await save_runtime_override(runtime.store, job.model.name, override, 0, "an edit")

        with SimulatedFleet(service.config_path, idle_jobs):
            wait_until(
                lambda: has_job_count(len(idle_jobs)), "the jobs to appear", 300, interval_seconds=2
            )
        run_operation(service.config_path, None, save_overrides)
        with SimulatedFleet(service.config_path, active_jobs):
            wait_until(
                lambda: has_job_count(100 * scale),
                "the large jobs to appear",
                300,
                interval_seconds=2,
            )
            wait_until(
                lambda: environment.get_json("job", OVERLOADED_JOB)["advice"],
                "a recommendation",
                300,
                interval_seconds=2,
            )
            yield environment
