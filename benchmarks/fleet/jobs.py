"""Simulated jobs with over a week of Autopilot history."""

import math
import random
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from msgspec.structs import replace

from benchmarks.traffic import SHAPES, generate_traffic
from controller.metrics.counters import Counters, Summarizer, select_summarized_vertices
from controller.policy.model import history
from controller.policy.model.job_state import History, JobState
from controller.simulation.autopilot import AutopilotScaler
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.messages.snapshot import JvmMetrics, Snapshot, VertexMetrics
from schemas.units import DAY, GIB, HOUR, MINUTE

FLINK_OPTIONS = {
    "jobmanager.memory.process.size": "1600m",
    "jobmanager.scheduler": "adaptive",
    "state.backend.type": "rocksdb",
    "taskmanager.memory.process.size": "8g",
}
_SUBTASK_CAPACITY = 5000
_SLOTS_PER_TASK_MANAGER = 2
_REFIT_INTERVAL_SECONDS = 3 * HOUR
_WARMUP_STEP_SECONDS = 30
_TEMPLATE_COUNT = 101
"""Jobs are copies of this many templates, which saves most of the setup time."""


class JobProfile(NamedTuple):
    vertex_count: int
    parallelism: int
    step_factor: float
    max_step_delay_seconds: float
    """The input rate is multiplied by `step_factor` after a random delay of at most this."""


DEFAULT_PROFILE = JobProfile(10, 8, 2, 20 * MINUTE)
LARGE_PROFILE = JobProfile(200, 1000, 3, 0)


@dataclass
class Job:
    name: str
    id: str
    simulator: Simulator
    start_time: float
    requested_parallelism: dict[str, int] = field(default_factory=dict)
    """The upper bounds of the job's resource requirements."""
    request_times: list[float] = field(default_factory=list)
    snapshot_times: list[float] = field(default_factory=list)
    summarizers: dict[tuple[str, int], Summarizer] = field(
        default_factory=lambda: defaultdict(Summarizer)
    )

    def advance_to_now(self) -> Simulator:
        simulator = self.simulator
        simulator.advance(max(0, time.time() - self.start_time - simulator.elapsed_seconds))
        return simulator

    def take_snapshot(self) -> Snapshot:
        """Return the simulator's snapshot, with the fields that the collector adds."""
        simulator = self.advance_to_now()
        snapshot, parallelism = simulator.take_snapshot(), simulator.parallelism
        summarized_ids = select_summarized_vertices(parallelism) if simulator.is_running else ()
        elapsed_ms = round(simulator.elapsed_seconds * 1000)
        jvm_usage = {
            "memory_used": 0.55,
            "heap_bytes": 3 * GIB,
            "gc_ms": elapsed_ms // 100,
            "cpu_ms": elapsed_ms,
        }
        task_manager_count = math.ceil(max(parallelism.values()) / _SLOTS_PER_TASK_MANAGER)
        collector_fields = {
            "job": self.name,
            "job_id": self.id,
            "operators": [
                self._convert_counters(vertex, should_summarize=vertex.id in summarized_ids)
                for vertex in snapshot.operators
            ],
            "task_managers": [
                JvmMetrics(id=f"10.0.0.{index}:6122-{index:06x}", **jvm_usage)
                for index in range(task_manager_count)
            ],
            "job_manager": JvmMetrics(id=None, **jvm_usage),
            "options": FLINK_OPTIONS,
            "oom_count": 0,
        }
        self.snapshot_times.append(time.time())
        return snapshot.model_copy(update=collector_fields)

    def _convert_counters(self, vertex: VertexMetrics, *, should_summarize: bool) -> VertexMetrics:
        """Round the counters down, because Flink reports whole records and milliseconds."""
        counters = {
            name: [value // 1 for value in values]
            for name in Counters.__annotations__
            if (values := getattr(vertex, name))
        }
        if not should_summarize:
            return vertex.model_copy(update=counters)
        summarizer = self.summarizers[vertex.id, vertex.parallelism]
        summary = summarizer.summarize_counters(cast("Counters", counters))
        return vertex.model_copy(update=dict.fromkeys(counters) | {"summary": summary})


@dataclass
class _RateFunction:
    rates_by_minute: tuple[float, ...]
    step_factor: float
    step_at_seconds: float = math.inf

    def __call__(self, elapsed_seconds: float) -> float:
        factor = self.step_factor if elapsed_seconds > self.step_at_seconds else 1
        return self.rates_by_minute[int(elapsed_seconds / MINUTE)] * factor


class JobFactory:
    """Creates jobs, each with the state that its agent would have stored by now."""

    def __init__(self, profile: JobProfile, policy: Policy) -> None:
        self._profile, self._policy = profile, policy
        self._get_template = cache(self._create_template)

    def create_job(self, name: str, index: int, step_speedup: float = 1) -> tuple[Job, JobState]:
        """`step_speedup` divides the delay before the job's load step."""
        simulator, rate_function, start_time, state = self._get_template(index % _TEMPLATE_COUNT)
        # Immutable objects are shared, because copying them would dominate the setup time.
        immutable_objects = (simulator.job, *simulator.job.vertices, rate_function.rates_by_minute)
        memo = {id(value): value for value in immutable_objects}
        simulator, rate_function = deepcopy((simulator, rate_function), memo)
        rng = random.Random(name)
        step_delay_seconds = rng.uniform(0, self._profile.max_step_delay_seconds) / step_speedup
        rate_function.step_at_seconds = simulator.elapsed_seconds + step_delay_seconds
        # Random model ages make the refits occur at their steady-state rate.
        state = _set_forecast_age(state, rng.uniform(0, _REFIT_INTERVAL_SECONDS))
        return Job(name, f"{index:032x}", simulator, start_time), replace(state, job=name)

    def _create_template(self, seed: int) -> tuple[Simulator, _RateFunction, float, JobState]:
        rng = random.Random(seed)
        day_count = history.RETENTION_SECONDS / DAY + 1
        rates = generate_traffic(rng.choice(list(SHAPES)), day_count, seed).rates
        start_index = int(history.RETENTION_SECONDS / MINUTE) + rng.randrange(1200)
        capacity = _SUBTASK_CAPACITY * self._profile.parallelism
        rates = rates / rates[start_index] * capacity * rng.uniform(0.5, 0.7)
        # Long enough to warm up and plan once. The random length staggers the jobs' planning.
        warmup_seconds = rng.uniform(3, 6) * MINUTE
        start_time = time.time() - warmup_seconds
        future_rates = tuple(rates[start_index:][:240].tolist())
        rate_function = _RateFunction(future_rates, self._profile.step_factor)
        simulator = Simulator(
            _build_job_model(seed, self._profile),
            rate_function,
            step_seconds=_WARMUP_STEP_SECONDS,
            start_time=start_time,
        )
        scaler = AutopilotScaler("", self._policy, _WARMUP_STEP_SECONDS, keep_holds=False)
        chunks = _build_history(rates[:start_index].astype(float), start_time)
        scaler.state = JobState(job="", history=History(chunks=chunks))
        run_simulation(simulator, scaler, warmup_seconds)
        return simulator, rate_function, start_time, scaler.state


def _set_forecast_age(state: JobState, age_seconds: float) -> JobState:
    predictive_state = state.strategy_state.predictive
    if not predictive_state.forecast_model:
        return state
    forecast_model = replace(predictive_state.forecast_model, fitted_at=state.time - age_seconds)
    predictive_state = replace(predictive_state, forecast_model=forecast_model)
    return replace(state, strategy_state=replace(state.strategy_state, predictive=predictive_state))


def _build_job_model(seed: int, profile: JobProfile) -> JobModel:
    vertex_ids = [f"{index:032x}" for index in range(profile.vertex_count)]
    # A linear graph, except for a fork after index 2 that joins at index 5.
    input_indexes = {0: [], 4: [2], 5: [3, 4]}
    vertices = [
        {
            "name": vertex_id,
            "capacity": _SUBTASK_CAPACITY,
            "parallelism": profile.parallelism,
            "max_parallelism": max(360, 4 * profile.parallelism),
            "inputs": [
                {"from": vertex_ids[input_index], "ratio": 0.5 if index == 5 else 1}
                for input_index in input_indexes.get(index, [index - 1])
            ],
        }
        for index, vertex_id in enumerate(vertex_ids)
    ]
    return JobModel.model_validate(
        {
            "operators": vertices,
            "seed": seed,
            "noise": 0.03,
            "drift": 0.05,
            "resources": {
                "slots_per_task_manager": _SLOTS_PER_TASK_MANAGER,
                "task_manager": {"cpu": _SLOTS_PER_TASK_MANAGER, "memory": "8GiB"},
            },
            "request_delay": "1s",
            "task_manager_startup": "0s",
            "downtime": "2s",
            "warm_up": "9s",
        }
    )


def _build_history(rates: history.FloatArray, end_time: float) -> history.HistoryChunks:
    times = end_time - MINUTE * np.arange(len(rates), 0, -1)
    chunks = history.backfill_arrival_rates({}, times, rates)
    for start_time, chunk in chunks.items():
        rows = np.frombuffer(chunk, "<f4").reshape(-1, 3).copy()
        rows[:, 1], rows[:, 2] = 0, np.ceil(rows[:, 0] / _SUBTASK_CAPACITY) + 3  # Lag and CU.
        chunks[start_time] = rows.tobytes()
    return chunks
