"""A fake of the Flink REST endpoints that the actuator uses, backed by simulated jobs."""

import asyncio
import time
from collections import defaultdict

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from benchmarks.fleet.jobs import FLINK_OPTIONS, Job
from controller.targets.flink import responses as rest

SLOW_CLUSTER = "slow"
_SLOW_RESPONSE_SECONDS = 5.0
_EMPTY_METRICS = rest.TaskMetrics()


class FakeFlink:
    """An ASGI app. The first path segment is the cluster name."""

    def __init__(self) -> None:
        self.jobs_by_cluster: dict[str, list[Job]] = defaultdict(list)
        self._jobs_by_id: dict[str, Job] = {}

    def add_job(self, cluster: str, job: Job) -> None:
        self.jobs_by_cluster[cluster].append(job)
        self._jobs_by_id[job.id] = job

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, (cluster, *path) = Request(scope, receive), scope["path"].strip("/").split("/")
        body = await request.body()
        if cluster == SLOW_CLUSTER:
            await asyncio.sleep(_SLOW_RESPONSE_SECONDS)
        response_body: object = {}
        if request.method == "PUT":
            _rescale_job(self._jobs_by_id[path[1]], body)
        elif request.method == "POST":
            response_body = rest.TriggerResponse("checkpoint")
        elif path[0] == "jobs" and path[1] in self._jobs_by_id:
            response_body = _build_job_response(self._jobs_by_id[path[1]], path[2:])
        else:
            response_body = _build_cluster_response(self.jobs_by_cluster[cluster], path)
        await Response(msgspec.json.encode(response_body))(scope, receive, send)


def _rescale_job(job: Job, body: bytes) -> None:
    job.request_times.append(time.time())
    requirements = msgspec.json.decode(body, type=dict[str, rest.ResourceRequirement])
    job.requested_parallelism = {
        vertex_id: requirement.parallelism.upper_bound
        for vertex_id, requirement in requirements.items()
    }
    job.advance_to_now().rescale(job.requested_parallelism)


def _build_cluster_response(jobs: list[Job], path: list[str]) -> object:
    match path:
        case ["overview"]:
            return rest.Overview(10**6, 10**6, "2.3.0")
        case ["jobmanager", "config"]:
            return [rest.Option(*option) for option in FLINK_OPTIONS.items()]
        case ["taskmanagers"]:
            return rest.TaskManagers([])
        case ["jobs", "overview"]:
            return rest.JobList([_build_job_summary(job) for job in jobs])
    raise LookupError(path)


def _build_job_summary(job: Job) -> rest.ListedJob:
    tasks = {"total": sum(job.simulator.parallelism.values())}
    name, start_ms = job.name.partition("/")[2], round(job.start_time * 1000)
    return rest.ListedJob(job.id, name, "RUNNING", start_ms, _get_running_since_ms(job), tasks)


def _build_job_response(job: Job, path: list[str]) -> object:
    parallelism = job.advance_to_now().parallelism
    match path:
        case []:
            return _build_job_details(job)
        case ["vertices", vertex_id]:
            running_since_ms = _get_running_since_ms(job)
            fields = "RUNNING", running_since_ms, "host", rest.StatusDurations(), _EMPTY_METRICS
            indexes = range(parallelism[vertex_id])
            return rest.Subtasks([rest.Subtask(index, *fields) for index in indexes])
        case ["vertices", _, "subtasks", "metrics"]:
            return []
        case ["resource-requirements"]:
            return {
                vertex_id: rest.ResourceRequirement(rest.ParallelismBounds(1, upper_bound))
                for vertex_id, upper_bound in (job.requested_parallelism or parallelism).items()
            }
        case ["config"]:
            return rest.JobConfig()
        case ["exceptions"]:
            return rest.JobExceptions(rest.FailureHistory([]))
        case ["checkpoints", "config"]:
            return rest.CheckpointConfig(60_000, 600_000)
        case ["checkpoints"]:
            return rest.Checkpoints(rest.CheckpointCounts(0, 1, 0), rest.LatestCheckpoints(), [])
    raise LookupError(path)


def _build_job_details(job: Job) -> rest.Job:
    simulator, running_since_ms = job.simulator, _get_running_since_ms(job)
    state = "RUNNING" if simulator.is_running else "RESTARTING"
    vertices, nodes = [], []
    for vertex in simulator.job.vertices:
        name, parallelism = vertex.name, simulator.parallelism[vertex.name]
        tasks, max_parallelism = {state: parallelism}, vertex.model.max_parallelism
        vertices.append(
            rest.Vertex(
                name,
                name,
                parallelism,
                state,
                tasks,
                _EMPTY_METRICS,
                running_since_ms,
                max_parallelism,
            )
        )
        edges = [rest.Edge(edge.source, edge.ship.upper()) for edge in vertex.model.inputs]
        nodes.append(rest.PlanNode(name, edges))
    now_ms, start_ms = round(time.time() * 1000), round(job.start_time * 1000)
    timestamps, plan = {"RUNNING": running_since_ms}, rest.Plan(nodes)
    return rest.Job(
        job.id, state, now_ms, timestamps, vertices, start_ms, plan, "STREAMING", "Adaptive"
    )


def _get_running_since_ms(job: Job) -> int:
    rescales = job.simulator.result.rescales
    return round((job.start_time + (rescales[-1].elapsed_seconds if rescales else 0)) * 1000)
