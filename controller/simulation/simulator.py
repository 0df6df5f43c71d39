"""Simulates a job on a cluster: advances time, takes snapshots and applies requested changes."""

import math
import random
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from controller.policy.model.flink_memory import InvalidMemoryConfigError
from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.dataflow import Execution, SourceQueue
from controller.simulation.job import Job
from controller.simulation.resources.cluster import Cluster
from controller.simulation.resources.deployment import Deployment
from controller.simulation.resources.sizing import size_job
from controller.simulation.results import Redeployment, Rescale, SimulationResult
from schemas.config.job_model import JobModel
from schemas.cost import Cost
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import CheckpointHealth, JobCapabilities, Snapshot
from schemas.units import MINUTE

RateFunction = Callable[[float], float]
"""Maps the seconds since the start of the simulation to the arrival rate, in records/s."""

DEFAULT_START_TIME = datetime(2024, 1, 1, tzinfo=UTC).timestamp()  # A Monday.
INITIAL_UTILIZATION = 0.7


class Simulator:
    """The job starts warmed up and without a backlog. A vertex's id is its name.

    The arrival rate is constant within each step. Restarts occur at their exact times.
    """

    def __init__(
        self,
        model: JobModel,
        get_rate: RateFunction,
        *,
        max_delay: float = MINUTE,
        step_seconds: float = 10,
        start_time: float = DEFAULT_START_TIME,
        parallelism: Mapping[str, int] | None = None,
    ):
        self.job = Job(model)
        self.result = SimulationResult(self.job, max_delay)
        self.elapsed_seconds = 0.0
        self._model, self._get_rate = model, get_rate
        self._step_seconds, self._start_time = step_seconds, start_time
        self._rng = random.Random(model.seed)
        self._queues = {
            vertex: SourceQueue() for vertex in self.job.vertices if not vertex.model.inputs
        }
        self._failure_count = 0
        self._cluster = Cluster(self.job, get_rate(0)) if model.has_resource_usage else None
        self._pending_deployment: Deployment | None = None
        # Like `elapsed_seconds`, the times below count from `start_time`.
        self._next_step_at, self._next_minute_at = step_seconds, MINUTE
        self._running_at = 0.0
        self._rescale_at = math.inf
        self._static_fields = {
            "version": 1,
            "job": model.name,
            "checkpoints": "aligned",
            "checkpoint_health": CheckpointHealth(completed=1, failures_in_a_row=0),
            "resources": self.job.resources,
            "control": JobCapabilities(resize=model.has_resource_usage),
        }
        initial_parallelism = (
            size_job(self.job, get_rate(0), INITIAL_UTILIZATION)
            | {vertex.name: vertex.parallelism for vertex in model.operators if vertex.parallelism}
            | dict(parallelism or {})
        )
        self._desired_parallelism = self.job.grant_parallelism(initial_parallelism)
        self._deploy(downtime_seconds=0)
        self._warmup_ends_at = 0.0

    @property
    def parallelism(self) -> ParallelismByVertex:
        return self._execution.parallelism

    @property
    def is_running(self) -> bool:
        return self._can_run and self.elapsed_seconds >= self._running_at

    @property
    def backlog(self) -> float:
        return sum(
            queue.pending_records * source.input_ratio for source, queue in self._queues.items()
        )

    def rescale(self, parallelism: Mapping[str, int]) -> None:
        """Replace any pending request. A request for the current parallelism cancels it."""
        desired_parallelism = self.job.grant_parallelism(
            self._desired_parallelism | dict(parallelism)
        )
        if desired_parallelism == self._desired_parallelism:
            return
        self._desired_parallelism = desired_parallelism
        if self._pending_deployment:
            return
        current_cu = self._get_cost(self.parallelism).cu
        desired_cu = self._get_cost(desired_parallelism).cu
        self.cu = max(current_cu, desired_cu)
        startup_seconds = self._model.task_manager_startup if desired_cu > current_cu else 0
        wait_seconds = self._model.request_delay + startup_seconds
        # A scaler that revises its request at each snapshot must not postpone it indefinitely.
        rescale_at = min(self._rescale_at, self.elapsed_seconds + wait_seconds)
        self._rescale_at = math.inf if desired_parallelism == self.parallelism else rescale_at

    def request_allocation(self, allocation: JobAllocation) -> None:
        """Redeploy if resources or options differ and are simulated. Otherwise, rescale."""
        if self._cluster:
            current_deployment = self._pending_deployment or self._cluster.deployment
            try:
                deployment = current_deployment.apply_allocation(allocation)
            except InvalidMemoryConfigError:
                return  # The Kubernetes operator rejects such a spec, and the job keeps running.
            if deployment != current_deployment:
                self._pending_deployment = deployment
                self._rescale_at = self.elapsed_seconds + self._model.request_delay
        self.rescale(allocation.parallelism)

    def inject_failure(self) -> None:
        """Restart the job at its current parallelism."""
        self._failure_count += 1
        self._restart(self.parallelism, self._model.downtime)

    def advance(self, seconds: float) -> None:
        end_seconds = self.elapsed_seconds + seconds
        while True:
            now = self.elapsed_seconds
            if now >= self._rescale_at:
                self._deploy(self._model.downtime)
                self.result.rescales.append(Rescale(now, self.parallelism))
            elif not self._can_run and now >= self._running_at:
                self._failure_count += 1
                if self._cluster and self._cluster.record_oom():
                    self.result.oom_count += 1
                self._restart(self.parallelism, max(self._model.downtime, self._step_seconds))
            if now >= end_seconds:
                return
            running_at = self._running_at if self._running_at > now else math.inf
            next_event_at = min(
                end_seconds, self._next_step_at, self._rescale_at, running_at, self._next_minute_at
            )
            self._run_step(next_event_at)

    def take_snapshot(self) -> Snapshot:
        is_running, tasks = self.is_running, self._execution.tasks
        vertices = (
            self._execution.get_metrics()
            if is_running
            else [task.get_static_fields() for task in tasks]
        )
        for task, vertex in zip(tasks, vertices, strict=True):
            if is_running and task.vertex in self._queues:
                queue = self._queues[task.vertex]
                vertex["pending_records"] = queue.pending_records * task.vertex.input_ratio
        max_slots = self._model.max_slots
        fields: dict[str, Any] = {
            "time": self._to_datetime(self.elapsed_seconds),
            "status": "RUNNING" if is_running else "RESTARTING",
            "running_since": self._to_datetime(self._running_at) if is_running else None,
            "operators": vertices,
            "failures": self._failure_count,
            "free_slots": max_slots and max_slots - self.job.count_slots(self.parallelism),
        }
        if self._cluster:
            fields |= self._cluster.get_snapshot_fields() | {"oom_count": self.result.oom_count}
        return Snapshot.model_validate(self._static_fields | fields)

    def _to_datetime(self, elapsed_seconds: float) -> datetime:
        return datetime.fromtimestamp(self._start_time + elapsed_seconds, UTC)

    def _get_cost(self, parallelism: ParallelismByVertex) -> Cost:
        spec = self._cluster.deployment.resource_spec if self._cluster else self.job.resource_spec
        return spec.get_cost(self.job.count_slots(parallelism))

    def _deploy(self, downtime_seconds: float) -> None:
        if self._cluster and (deployment := self._pending_deployment):
            self._cluster.redeploy(deployment)
            self._pending_deployment = None
            self.result.redeployments.append(
                Redeployment(self.elapsed_seconds, deployment.resource_spec, deployment.options)
            )
            downtime_seconds += self._model.redeployment_downtime
        self._rescale_at = math.inf
        cost = self._get_cost(self._desired_parallelism)
        self.cu = cost.cu
        self.result.costs.add(cost)
        self._restart(self._desired_parallelism, downtime_seconds)

    def _restart(self, parallelism: ParallelismByVertex, downtime_seconds: float) -> None:
        self._execution: Execution = (
            self._cluster.start_execution(parallelism, self._rng)
            if self._cluster
            else Execution(self.job, parallelism, self._rng)
        )
        self._can_run = self.job.can_run(parallelism)
        self._running_at = self.elapsed_seconds + downtime_seconds
        self._warmup_ends_at = self._running_at + self._model.warm_up
        self._update_limits()

    def _update_limits(self) -> None:
        if self._cluster:
            self._cluster.update_memory()
            self._can_run &= self._cluster.can_run
        self._execution.update_limits(self.elapsed_seconds)

    def _run_step(self, end_seconds: float) -> None:
        start_seconds, seconds = self.elapsed_seconds, end_seconds - self.elapsed_seconds
        midpoint_seconds = start_seconds + seconds / 2
        rate, queues = self._get_rate(midpoint_seconds), self._queues.values()
        if self.is_running:
            warmup_factor = 1.0
            if midpoint_seconds < self._warmup_ends_at:
                remaining_ratio = (self._warmup_ends_at - midpoint_seconds) / self._model.warm_up
                warmup_factor -= remaining_ratio * (1 - self._model.cold_speed)
            available_counts = [queue.pending_records + rate * seconds for queue in queues]
            consumed_counts = self._execution.process_records(
                available_counts, seconds, warmup_factor
            )
        else:
            consumed_counts = [0.0] * len(queues)
        if self._cluster:
            self._cluster.advance(seconds, rate, self.is_running)
        lag_seconds = 0.0
        for queue, record_count in zip(queues, consumed_counts, strict=True):
            lag_seconds = max(
                lag_seconds, queue.advance(start_seconds, seconds, rate, record_count)
            )
        self.result.record_step(end_seconds, rate, self.cu, lag_seconds)
        self.elapsed_seconds = end_seconds
        if end_seconds >= self._next_step_at:
            self._next_step_at += self._step_seconds
        if end_seconds >= self._next_minute_at:
            self._next_minute_at += MINUTE
            self.result.finish_minute(self.parallelism)
            self._update_limits()
