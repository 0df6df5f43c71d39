"""Reads one job as a `Snapshot`."""

import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from controller.metrics.counters import select_summarized_vertices
from controller.policy.model.non_parallel import find_non_parallel_operator
from controller.targets.flink.blockers import find_blocker
from controller.targets.flink.checkpoints import build_checkpoint_health, get_checkpoint_mode
from controller.targets.flink.client import (
    FlinkClient,
    NotFoundError,
    UnsupportedOperationError,
    gather_all,
)
from controller.targets.flink.cluster_state import ClusterState
from controller.targets.flink.failures import FailureCounter
from controller.targets.flink.options import FlinkOptions
from controller.targets.flink.position_reader import PositionReader
from controller.targets.flink.responses import (
    CheckpointConfig,
    Checkpoints,
    Job,
    JobConfig,
    ResourceRequirement,
)
from controller.targets.flink.vertex_reader import VertexReader
from schemas.messages.snapshot import (
    Blocker,
    CheckpointHealth,
    JobCapabilities,
    Snapshot,
    VertexMetrics,
)

PROCESS_ID = uuid.uuid4().hex[:8]
"""Flink retains only recent failures, so cumulative failure counts differ between processes."""


@dataclass(frozen=True)
class JobDeployment:
    """The properties that are fixed when a job is submitted."""

    start_time: int
    checkpoint_config: CheckpointConfig
    job_parameters: dict[str, str]
    has_adaptive_scheduler: bool


class JobReader:
    """Caches a job's immutable properties, and accumulates its counters across polls."""

    def __init__(self, client: FlinkClient, job_id: str) -> None:
        self._client = client
        self._job_id = job_id
        self._path = f"/jobs/{job_id}"
        self._deployment: JobDeployment | None = None
        self._vertex_readers: dict[str, VertexReader] = {}
        self._failure_counter = FailureCounter(client, self._path)
        self.position_reader = PositionReader(client, self._path)

    async def read_details(self) -> Job:
        return await self._client.get(self._path, Job)

    async def read_deployment(self, job: Job) -> JobDeployment | None:
        """Return None until the job has been RUNNING; Flink does not serve these data earlier."""
        # An application keeps its job id across redeployments.
        if self._deployment and self._deployment.start_time != job.start_time:
            self._deployment = None
        if not self._deployment and job.state == "RUNNING":
            config = (await self._client.get(f"{self._path}/config", JobConfig)).execution_config
            self._deployment = JobDeployment(
                job.start_time,
                await self._read_checkpoint_config(job),
                config.user_config if config else {},
                await self._has_adaptive_scheduler(job),
            )
        return self._deployment

    async def read_blocker(self, job: Job, options: FlinkOptions) -> Blocker | None:
        if deployment := await self.read_deployment(job):
            return find_blocker(
                job, options, deployment.job_parameters, deployment.has_adaptive_scheduler
            )
        return find_blocker(job, options, {}, None)

    async def read_snapshot(
        self, job_name: str, cluster: ClusterState, *, metrics: bool
    ) -> Snapshot:
        job = await self.read_details()
        deployment = await self.read_deployment(job)
        vertices = await self._read_vertices(job, cluster, metrics)
        readers = [self._vertex_readers[vertex.id] for vertex in vertices]
        start_times_ms = [
            reader.running_since_ms for reader in readers if reader.running_since_ms is not None
        ]
        is_running = job.is_running and 0 < len(start_times_ms) == len(readers)
        running_since_ms = max(start_times_ms) if is_running else None
        slot_counts = self._count_slots_by_task_manager(vertices)
        task_manager_ids = sorted(slot_counts)
        await self._failure_counter.update_counts(running_since_ms)
        job_manager = cluster.describe_job_manager()
        task_managers = [
            cluster.describe_task_manager(jvm_id, slot_counts[jvm_id])
            for jvm_id in task_manager_ids
        ]
        if metrics:
            job_manager, *task_managers = await gather_all(
                map(cluster.read_jvm, [job_manager, *task_managers])
            )
        return Snapshot(
            version=1,
            job=job_name,
            job_id=self._job_id,
            time=_parse_epoch_ms(job.now),
            status=job.state,
            running_since=_parse_epoch_ms(running_since_ms) if running_since_ms else None,
            checkpoints=get_checkpoint_mode(deployment.checkpoint_config) if deployment else None,
            checkpoint_health=await self._read_checkpoint_health(deployment),
            operators=vertices,
            resources=cluster.get_resources(task_manager_ids),
            task_managers=task_managers,
            job_manager=job_manager,
            oom_count=self._failure_counter.oom_count,
            oom_kind=self._failure_counter.oom_kind,
            failures=self._failure_counter.failure_count,
            counted_by=PROCESS_ID,
            free_slots=None if cluster.options.is_active_deployment else cluster.free_slots,
            options=cluster.get_job_options(task_manager_ids),
            control=JobCapabilities(
                resize=False,
                shared=cluster.options.is_session_cluster,
                blocker=await self.read_blocker(job, cluster.options),
            ),
        )

    def _count_slots_by_task_manager(self, vertices: list[VertexMetrics]) -> Counter[str]:
        """Every slot of a slot sharing group has one subtask of the group's widest vertex."""
        counts_by_group: dict[str | None, Counter[str]] = defaultdict(Counter)
        for vertex in vertices:
            subtask_counts = self._vertex_readers[vertex.id].subtask_counts
            counts_by_group[vertex.slot_sharing_group] |= subtask_counts
        return sum(counts_by_group.values(), Counter())

    async def _read_vertices(
        self, job: Job, cluster: ClusterState, should_read_metrics: bool
    ) -> list[VertexMetrics]:
        inputs_by_vertex, summarized_ids = job.inputs, select_summarized_vertices(job.parallelism)
        # A job that waits for slots has no plan yet, and a batch job is planned incrementally.
        if any(
            vertex.id not in inputs_by_vertex or vertex.parallelism < 1 for vertex in job.vertices
        ):
            return []
        for vertex in job.vertices:
            if vertex.id not in self._vertex_readers:
                reader = VertexReader(self._client, self._job_id, vertex.id)
                self._vertex_readers[vertex.id] = reader
        vertices = await gather_all(
            self._vertex_readers[vertex.id].read_vertex(
                vertex,
                inputs_by_vertex[vertex.id],
                cluster.task_managers.keys(),
                should_read_metrics=should_read_metrics,
                should_summarize=vertex.id in summarized_ids,
            )
            for vertex in job.vertices
        )
        descriptions = job.descriptions
        return [
            vertex.model_copy(update={"non_parallel_operator": operator_name})
            if (operator_name := find_non_parallel_operator(descriptions[vertex.id]))
            else vertex
            for vertex in vertices
        ]

    async def _read_checkpoint_config(self, job: Job) -> CheckpointConfig:
        if job.type == "BATCH":
            return CheckpointConfig()
        return await self._client.get(f"{self._path}/checkpoints/config", CheckpointConfig)

    async def _read_checkpoint_health(
        self, deployment: JobDeployment | None
    ) -> CheckpointHealth | None:
        if not (deployment and deployment.checkpoint_config.is_enabled):
            return None
        try:
            checkpoint_statistics = await self._client.get(f"{self._path}/checkpoints", Checkpoints)
        except NotFoundError:  # The job is waiting for slots.
            return None
        return build_checkpoint_health(deployment.checkpoint_config, checkpoint_statistics)

    async def _has_adaptive_scheduler(self, job: Job) -> bool:
        if job.scheduler:
            return job.scheduler == "Adaptive"
        path = f"{self._path}/resource-requirements"
        try:  # Flink 1.20 does not report the scheduler type.
            await self._client.get(path, dict[str, ResourceRequirement])
        except UnsupportedOperationError:
            return False
        return True


def _parse_epoch_ms(epoch_ms: int) -> datetime:
    return datetime.fromtimestamp(epoch_ms / 1000, UTC)
