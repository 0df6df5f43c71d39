"""A job's current metrics, as stored in Redis and served by the API and `/metrics`."""

from dataclasses import dataclass

from msgspec import Struct

from controller.policy.model.graph import Vertex
from controller.policy.model.job_state import JobState
from controller.policy.model.window import VertexLoad
from controller.policy.observation.capacity import CapacityModel
from controller.policy.sizing.cpu_model import fit_current_cpu


class VertexGauges(
    Struct,
    frozen=True,
    rename={
        "input_rate": "rate",
        "mean_utilization": "busy",
        "max_subtask_utilization": "busiest",
        "backpressure_ratio": "backpressured",
    },
):
    id: str
    name: str
    parallelism: int
    inputs: list[str]
    input_rate: float | None
    mean_utilization: float | None
    max_subtask_utilization: float | None
    backpressure_ratio: float | None
    capacity: float | None


@dataclass(frozen=True)
class ResourceGauges:
    """What one TaskManager uses. A dataclass, since msgspec stores it and pydantic serves it."""

    cpu_utilization: float | None
    """Of the busiest TaskManager, as a ratio of `cpu_limit`."""
    cpu_limit: float | None
    cpu_seconds_per_record: float | None
    """The CPU time that the whole job spends on one source record."""
    idle_cpu: float | None
    """The cores that a TaskManager uses without input."""
    live_heap_ratio: float | None
    """Of the fullest heap."""
    uses_managed_memory: bool | None
    network_memory_ratio: float | None


class JobGauges(
    Struct,
    frozen=True,
    rename={"arrival_rate": "arrivals", "lag_seconds": "delay", "vertices": "operators"},
):
    status: str
    arrival_rate: float | None
    backlog: float | None
    lag_seconds: float | None
    cu: float | None
    vertices: list[VertexGauges]
    resource_usage: ResourceGauges | None = None


def compute_gauges(state: JobState) -> JobGauges:
    graph, is_running = state.topology.graph, state.run.running_since is not None
    # A source without current metrics keeps its last record count, but its lag is None.
    record_counts = [
        backlog.record_count
        for backlog in state.metrics.backlogs.values()
        if backlog.lag_seconds is not None and backlog.record_count is not None
    ]
    return JobGauges(
        state.run.status,
        state.arrival_rate,
        sum(record_counts) if record_counts and is_running else None,
        state.lag_seconds if is_running else None,
        state.get_cost().cu if graph else None,
        [
            _compute_vertex_gauges(state, graph[vertex_id], load)
            for vertex_id, load in state.loads.items()
        ],
        _compute_resource_gauges(state) if is_running else None,
    )


def _compute_resource_gauges(state: JobState) -> ResourceGauges | None:
    usage = state.estimates.resources
    if usage.since is None:
        return None
    fit = fit_current_cpu(usage.cpu, is_overloaded=False)
    return ResourceGauges(
        usage.cpu.utilization,
        usage.cpu.limit_cores,
        fit.seconds_per_record if fit else None,
        fit.idle_cores if fit else None,
        state.metrics.jvm.max_live_heap_ratio,
        usage.memory.uses_managed_memory,
        usage.memory.network_ratio,
    )


def _compute_vertex_gauges(
    state: JobState, vertex: Vertex, load: VertexLoad | None
) -> VertexGauges:
    estimate = state.estimates.capacities.get(vertex.id)
    return VertexGauges(
        vertex.id,
        vertex.name,
        vertex.parallelism,
        list(vertex.inputs),
        load.input_rate if load else None,
        load.mean_utilization if load else None,
        load.max_subtask_utilization if load else None,
        load.backpressure_ratio if load else None,
        CapacityModel(vertex, estimate)(vertex.parallelism) if estimate else None,
    )
