"""The message on the metrics topic: one job's metrics at one time. Absent or null means unknown."""

import graphlib
import math
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    WithJsonSchema,
    field_validator,
)
from pydantic_core import core_schema

from schemas.errors import InputError
from schemas.fields import MAX_PARALLELISM
from schemas.messages.allocation import Resources
from schemas.messages.base import Message
from schemas.messages.fields import Name, Timestamp
from schemas.messages.parsing import validate_json

MAX_SNAPSHOT_BYTES = 16 * 2**20
MAX_VERTICES = 2000
MAX_TASK_MANAGERS = 10_000
MAX_LISTED_PARTITIONS = 32
_MAX_METRIC_VALUE = 1e19  # above any Java long


def _validate_missing_value(value: Any) -> None:
    """Accept null, and the NaN or -1 that Flink reports for an unavailable metric."""
    if value is None:
        return
    if not isinstance(value, str | float | int) or _is_valid_metric_value(float(value)):
        raise ValueError


def _is_valid_metric_value(value: float) -> bool:
    return math.isfinite(value) and value >= 0


_METRIC_VALUE_SCHEMA = core_schema.union_schema(
    [
        core_schema.float_schema(ge=0, le=_MAX_METRIC_VALUE, allow_inf_nan=False),
        core_schema.no_info_plain_validator_function(_validate_missing_value),
    ],
    mode="left_to_right",
    custom_error_type="metric_value",
    custom_error_message="should be a number or null",
    serialization=core_schema.simple_ser_schema("any"),
)
MetricValue = Annotated[
    float | None,
    GetPydanticSchema(lambda *_: _METRIC_VALUE_SCHEMA),
    WithJsonSchema({"type": ["number", "null"]}),
]
SubtaskValues = Annotated[list[MetricValue], Field(max_length=MAX_PARALLELISM)] | None
VertexParallelism = Annotated[int, Field(ge=1, le=MAX_PARALLELISM)]
OomKind = Literal["heap", "metaspace", "direct", "network", "container", "native_thread"]
UppercaseString = Annotated[str, StringConstraints(to_upper=True, max_length=64)]


class VertexInput(Message):
    source: Name = Field(alias="from")
    """The id of the upstream vertex."""
    ship: UppercaseString | None = None
    """Flink's ship strategy: HASH, REBALANCE, FORWARD, RESCALE, BROADCAST and so on."""


class SubtaskSummary(Message):
    """Replaces the per-subtask lists at high parallelism. Counters are sums over the subtasks."""

    subtasks: int
    """The number of subtasks that reported."""
    records_in: MetricValue = None
    records_out: MetricValue = None
    busy_ms: MetricValue = None
    backpressured_ms: MetricValue = None
    idle_ms: MetricValue = None
    busiest_ms: MetricValue = None
    """A running total: each snapshot adds the largest increase in any one subtask's busy time."""


class PartitionLag(Message):
    topic: Name
    partition: int
    pending_records: MetricValue = None
    delay_ms: MetricValue = None
    arrival_rate: MetricValue = None
    """Records per second since the previous measurement."""


class BrokerLag(Message):
    """A source's lag as measured at its Kafka brokers, over all its partitions."""

    time: Timestamp
    """When the end offsets were read. Only differences between measurements are used."""
    end_offset_sum: MetricValue = None
    """Increases by one for each produced record."""
    partition_count: int | None = None
    """Sums with different partition counts are not compared."""
    pending_records: MetricValue = None
    delay_ms: MetricValue = None
    """The age of the oldest record that the source has not read; 0 if there is none."""
    partitions: list[PartitionLag] = Field(default=[], max_length=MAX_LISTED_PARTITIONS)
    """The partitions with the highest `delay_ms`, in descending order."""


class VertexMetrics(Message):
    """A Flink job vertex. Each list has one cumulative counter per subtask."""

    id: Name
    name: str | None = None
    parallelism: VertexParallelism
    max_parallelism: VertexParallelism | None = None
    inputs: list[VertexInput] = Field(max_length=MAX_VERTICES)
    slot_sharing_group: str | None = None
    finished: bool | None = None
    """True for a bounded source, or a vertex downstream of it, that has finished."""
    partitions: Annotated[int, Field(ge=0, le=10**7)] | None = None
    pending_records: MetricValue = None
    """A source's backlog in records, summed over its subtasks."""
    pending_skew: MetricValue = None
    """The backlog of the most lagging subtask, divided by its fraction of the sum. Default 1."""
    event_time_lag_ms: SubtaskValues = None
    """A source's `currentEmitEventTimeLag` gauges. With a `summary`, only their maximum."""
    connector_lag_ms: MetricValue = None
    """The lag that the connector reports, such as Kinesis's highest `millisBehindLatest`."""
    broker_lag: BrokerLag | None = None
    non_parallel_operator: Name | None = None
    """A chained operator that cannot run in parallel. Default: inferred from `name`."""
    records_in: SubtaskValues = None
    records_out: SubtaskValues = None
    busy_ms: SubtaskValues = None
    backpressured_ms: SubtaskValues = None
    idle_ms: SubtaskValues = None
    summary: SubtaskSummary | None = None


class JvmMetrics(Message):
    id: str | None = None
    memory_used: MetricValue = None
    """The fraction of the heap in use, including garbage."""
    live_memory_used: MetricValue = None
    """The fraction of the heap in use after the latest garbage collection."""
    heap_bytes: MetricValue = None
    """The maximum heap size."""
    gc_ms: MetricValue = None
    """Cumulative time of garbage collection pauses, without concurrent cycles."""
    cpu_ms: MetricValue = None
    """Cumulative CPU time of the process."""
    has_fixed_generations: bool | None = None
    """True for the serial and parallel collectors. Default: true with one core or less."""
    cpu_limit: MetricValue = None
    """The cores that the process can use. Default: its `cpu` under `resources`."""
    managed_memory_used: MetricValue = None
    """The fraction of managed memory that is reserved. RocksDB reserves its slots' whole share."""
    network_memory_used: MetricValue = None
    """The fraction of network memory that is in use."""
    free_slots: int | None = None
    """The slots of this TaskManager that no job's tasks use."""


class CheckpointHealth(Message):
    completed: int | None = None
    """The number of completed checkpoints, including the one that the job was restored from."""
    failures_in_a_row: int | None = None
    duration_ms: MetricValue = None
    """The duration of the latest completed checkpoint."""
    state_bytes: MetricValue = None
    """The full size of the latest completed checkpoint, even if it is incremental."""
    interval_ms: MetricValue = None
    timeout_ms: MetricValue = None


class Blocker(Message):
    code: Name
    reason: str
    """The cause and the fix."""


class JobCapabilities(Message):
    """The changes that the job's deployment supports."""

    model_config = ConfigDict(validate_by_name=True)

    rescale: Literal["in_place", "restart"] = "in_place"
    resize: bool = True
    """Whether CPU, memory, slots and Flink options can be changed."""
    shared: bool = False
    """True in a session cluster, where other jobs can use released slots, so cost is per slot."""
    stateless: bool = False
    """Whether a redeployment discards the job's state."""
    blocker: Blocker | None = Field(None, alias="obstacle")
    """Blocks every change: the default scheduler, another autoscaler or a duplicate job name."""


class Snapshot(Message):
    version: Literal[1]
    job: Name
    """A name that is stable across redeployments; `<cluster>/<name>` with several clusters."""
    job_id: str | None = None
    """Flink's id for this deployment of the job."""
    time: Timestamp
    status: UppercaseString
    """Flink's job state."""
    running_since: Timestamp | None = None
    """When the last task began to run. Null while any task is still starting."""
    checkpoints: Literal["aligned", "unaligned", "none"] | None = None
    checkpoint_health: CheckpointHealth | None = None
    operators: list[VertexMetrics] = Field(max_length=MAX_VERTICES)
    resources: Resources | None = None
    task_managers: Annotated[list[JvmMetrics], Field(max_length=MAX_TASK_MANAGERS)] | None = None
    """The TaskManagers that run the job's tasks."""
    job_manager: JvmMetrics | None = None
    oom_count: MetricValue = None
    """Cumulative count of out-of-memory errors and OOM-killed containers."""
    oom_kind: OomKind | None = None
    """The resource that the latest of those errors exhausted. Default: heap."""
    failures: MetricValue = None
    """Cumulative count of restarts that were not rescales."""
    counted_by: Name | None = None
    """The producer of `oom_count` and `failures`. Different producers' totals are not compared."""
    free_slots: int | None = None
    """Slots that no job's tasks use. Null if the cluster starts TaskManagers on demand."""
    options: dict[str, str] | None = None
    """The explicitly set Flink options that affect memory layout or rescaling."""
    control: JobCapabilities | None = None

    @field_validator("operators")
    @classmethod
    def _ensure_topological_order(cls, vertices: list[VertexMetrics]) -> list[VertexMetrics]:
        # Fast path: most producers already list upstream vertices first.
        visited_ids: set[str] = set()
        for vertex in vertices:
            if vertex.id in visited_ids:
                return _sort_topologically(vertices)
            for edge in vertex.inputs:
                if edge.source not in visited_ids:
                    return _sort_topologically(vertices)
            visited_ids.add(vertex.id)
        return vertices

    @property
    def parallelism(self) -> dict[str, int]:
        return {vertex.id: vertex.parallelism for vertex in self.operators}


def _sort_topologically(vertices: list[VertexMetrics]) -> list[VertexMetrics]:
    vertices_by_id = {vertex.id: vertex for vertex in vertices}
    if len(vertices_by_id) < len(vertices):
        raise ValueError("two vertices have the same id")
    inputs = {vertex.id: [edge.source for edge in vertex.inputs] for vertex in vertices}
    if unknown_ids := set().union(*inputs.values()) - vertices_by_id.keys():
        raise ValueError(f"an input refers to the unknown vertex {min(unknown_ids)!r}")
    try:
        return [vertices_by_id[id] for id in graphlib.TopologicalSorter(inputs).static_order()]
    except graphlib.CycleError:
        raise ValueError("the inputs form a cycle") from None


def parse_snapshot(message: bytes | str) -> Snapshot:
    if len(message) > MAX_SNAPSHOT_BYTES:
        raise InputError(
            f"a snapshot must not exceed {MAX_SNAPSHOT_BYTES >> 20} MiB; use `summary`"
        )
    return validate_json(Snapshot, message, "a snapshot")
