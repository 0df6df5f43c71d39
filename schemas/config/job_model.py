"""The simulator's job model: vertex capacities, CPU and memory usage, and restart overhead."""

import graphlib
import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, field_validator, model_validator

from schemas.config.base import ConfigModel, wrap_in_list
from schemas.fields import CaseInsensitive, CpuCores, LenientNumber, Parallelism
from schemas.messages.allocation import Resources
from schemas.units import DAY, MIB, MINUTE, Duration, Memory, Ratio, parse_number

MAX_VERTICES = 200
MEMORY_OPTION_PREFIXES = ("taskmanager.memory.", "jobmanager.memory.")
# Both the micro sign and the Greek letter mu occur in practice.
_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1}


def _strip_rate_unit(value: Any) -> Any:
    return value.strip().removesuffix("/s") if isinstance(value, str) else value


def _parse_record_time(value: Any) -> float:
    """Unlike `parse_duration`, this does not round to milliseconds."""
    match = re.fullmatch(r"([\d.,]+(?:e[+-]?\d+)?)\s*(\D+)", str(value).strip().lower())
    if not match or match[2] not in _SECONDS_PER_UNIT:
        raise ValueError(f"{value!r} is not a time per record; add a unit, as in 150us or 2ms")
    seconds = float(f"{parse_number(match[1]) * _SECONDS_PER_UNIT[match[2]]:.12g}")
    if not 1e-9 <= seconds <= DAY:
        raise ValueError(f"{value!r} should be from 1ns to {DAY:.0f}s")
    return seconds


def _serialize_record_time(seconds: float) -> str:
    return f"{seconds * 1e6:.12g}us"


def _build_list_validator(key: str) -> BeforeValidator:
    """Accept a single entry as a one-item list, and a scalar entry as `{key: value}`."""

    def expand_scalar_elements(value: Any) -> list[Any]:
        return [
            {key: raw_element} if isinstance(raw_element, str | int | float) else raw_element
            for raw_element in wrap_in_list(value)
        ]

    return BeforeValidator(expand_scalar_elements)


Rate = Annotated[float, Field(ge=1e-6, le=1e12), LenientNumber, BeforeValidator(_strip_rate_unit)]
BoundedDuration = Annotated[Duration, Field(le=DAY)]
RecordTime = Annotated[
    float,
    BeforeValidator(_parse_record_time),
    PlainSerializer(_serialize_record_time, return_type=str),
]
"""Seconds per record."""
UsedCores = Annotated[float, Field(ge=0, le=1e6), LenientNumber]
ShipStrategy = Literal["hash", "rebalance", "rescale", "shuffle", "forward", "broadcast", "global"]


class Edge(ConfigModel):
    source: str = Field(alias="from")
    """The name of the upstream vertex."""
    ship: Annotated[ShipStrategy, CaseInsensitive] = "hash"
    ratio: Annotated[float, Field(ge=0, le=1e6), LenientNumber] = 1
    """Selectivity: records sent on this edge per input record of the upstream vertex."""


class ExternalRateLimit(ConfigModel):
    rate: Rate | None
    """Records per second for all subtasks together. Null removes the limit."""
    after: Duration = 0
    """Time since the start of the simulation."""


class HeapStateModel(ConfigModel):
    """The state of all subtasks of a vertex, as its size on the heap."""

    state: Memory = 0
    """Independent of the traffic. It divides evenly among the subtasks."""
    per_record: Memory = 0
    """Held for each input record during `retention`, as by a window or a join."""
    retention: Annotated[BoundedDuration, Field(ge=1)] = 10 * MINUTE


class RocksDbModel(ConfigModel):
    state: Annotated[Memory, Field(gt=0)]
    """The size on disk, for all subtasks together."""
    working_set: Annotated[Ratio, Field(gt=0)] = 1
    """The fraction of `state` that records access, with uniform probability."""
    cache_miss: RecordTime = 200e-6
    """The additional time for a record whose state is not in the block cache."""


class VertexModel(ConfigModel):
    name: str = Field(min_length=1, max_length=1024)
    capacity: Rate
    """Input records per second of one subtask at 100% utilization and parallelism 1."""
    inputs: Annotated[list[Edge], _build_list_validator("from")] = Field(default_factory=list)
    """Empty for a source."""
    parallelism: Parallelism | None = None
    """The initial parallelism. Default: sufficient for the initial traffic."""
    max_parallelism: Parallelism = 128
    """Flink's maximum parallelism, which is also the number of key groups."""
    slot_sharing_group: str = "default"
    partitions: Parallelism | None = None
    """A source's partition count. Default: its input splits evenly at any parallelism."""
    traffic_weight: Annotated[float, Field(gt=0, le=1e12), LenientNumber] = 1
    """Traffic is divided among the sources in proportion to this weight."""
    unevenness: Ratio = 0
    """The relative standard deviation of the load across its partitions or key groups."""
    hot_key: Ratio = 0
    """The fraction of its records that belong to a single key or partition."""
    contention: Ratio = 0
    """The relative increase in processing time per record for each additional subtask."""
    outside_cap: Annotated[list[ExternalRateLimit], _build_list_validator("rate")] = Field(
        default_factory=list
    )
    """The throughput limit of an external system, independent of parallelism."""
    cpu_per_record: RecordTime | None = None
    """The CPU time of all threads. Default: the task thread computes whenever it is busy."""
    heap: HeapStateModel | None = None
    rocksdb: RocksDbModel | None = None

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (self.parallelism or 1) > self.max_parallelism:
            raise ValueError("parallelism should not exceed max_parallelism")
        source_only_keys = {"partitions", "traffic_weight"} & self.model_fields_set
        if self.inputs and source_only_keys:
            raise ValueError(f"only a source has {min(source_only_keys)}; remove it, or the inputs")
        is_partitioned = self.partitions or any(edge.ship == "hash" for edge in self.inputs)
        if (self.hot_key or self.unevenness) and not is_partitioned:
            raise ValueError("hot_key and unevenness need partitions, or an input shipped by hash")
        return self


class ProcessModel(ConfigModel):
    cpu: CpuCores | None = None
    memory: Annotated[Memory, Field(gt=0, lt=2**60)] | None = None


class ResourcesModel(ConfigModel):
    """Omitted values default to 1 CU per slot and 1 CU for the JobManager."""

    slots_per_task_manager: Parallelism = 1
    task_manager: ProcessModel = Field(default_factory=ProcessModel)
    job_manager: ProcessModel = Field(default_factory=ProcessModel)

    def to_resources(self) -> Resources:
        return Resources.model_validate(self.model_dump())


class JvmModel(ConfigModel):
    """The usage of the processes, apart from that of each vertex."""

    idle_cpu: UsedCores = 0.03
    """The cores that a TaskManager uses without any records."""
    background_cpu: Annotated[Ratio, Field(le=0.9)] = 0.25
    """The fraction of `cpu_per_record` outside task threads, which is not busy time."""
    fixed_heap: Annotated[Memory, Field(gt=0)] = 64 * MIB
    """The live heap of a TaskManager without tasks."""
    heap_per_subtask: Memory = 4 * MIB
    job_manager_cpu: UsedCores = 0.03
    job_manager_heap: Memory = 96 * MIB
    """The live heap of the JobManager."""


class JobModel(ConfigModel):
    version: Literal[1] = 1
    """The format version of this file."""
    name: str = Field("job", min_length=1, max_length=1024)
    operators: list[VertexModel] = Field(min_length=1, max_length=MAX_VERTICES)
    """The vertices, in any order. Validation sorts them topologically."""
    resources: ResourcesModel = Field(default_factory=ResourcesModel)
    options: dict[str, str] = Field(default_factory=dict)
    """Flink's `taskmanager.memory.*` and `jobmanager.memory.*` options."""
    jvm: JvmModel = Field(default_factory=JvmModel)
    request_delay: BoundedDuration = 10
    """Time from a rescale request to the restart, during which the job keeps running."""
    task_manager_startup: BoundedDuration = 30
    """Additional delay if a rescale needs more TaskManagers. They are billed from the request."""
    downtime: BoundedDuration = 30
    """Time without processing at each restart."""
    redeployment_downtime: BoundedDuration = 45
    """Added to `downtime` if CPU, memory, slots or options change, which replaces all processes."""
    warm_up: BoundedDuration = 60
    """Time after a restart over which capacity rises from `cold_speed` to 100%."""
    cold_speed: Annotated[Ratio, Field(gt=0)] = 0.6
    max_slots: Parallelism | None = None
    """The cluster's slot count. A larger request is only partially fulfilled."""
    fails_above_slots: Parallelism | None = None
    """With more slots than this, the job enters a restart loop."""
    fails_below_slots: Parallelism | None = None
    """With fewer slots than this, the job enters a restart loop."""
    drift: Annotated[Ratio, Field(le=0.5)] = 0
    """The amplitude by which each vertex's capacity varies over hours."""
    noise: Annotated[Ratio, Field(le=0.5)] = 0
    """The standard deviation of the error in ten seconds of measured busy time."""
    seed: Annotated[int, Field(ge=0), LenientNumber] = 0
    """The random seed for `unevenness`, `drift` and `noise`."""

    @property
    def has_resource_usage(self) -> bool:
        """If false, each subtask has its own core, memory is unlimited, and resizes are ignored."""
        return "jvm" in self.model_fields_set or any(
            vertex.cpu_per_record or vertex.heap or vertex.rocksdb for vertex in self.operators
        )

    @field_validator("options")
    @classmethod
    def _validate_options(cls, options: dict[str, str]) -> dict[str, str]:
        for key in options:
            if not key.startswith(MEMORY_OPTION_PREFIXES):
                raise ValueError(f"{key} is not simulated; only Flink's memory options are")
            if key.endswith(".process.size"):
                raise ValueError(f"remove {key}, and set `memory` under `resources`")
        return options

    @field_validator("operators")
    @classmethod
    def _sort_topologically(cls, vertices: list[VertexModel]) -> list[VertexModel]:
        name, name_count = Counter(vertex.name for vertex in vertices).most_common(1)[0]
        if name_count > 1:
            raise ValueError(f"two vertices are named {name!r}; use unique names")
        vertices_by_name = {vertex.name: vertex for vertex in vertices}
        input_names_by_vertex = {
            vertex.name: [edge.source for edge in vertex.inputs] for vertex in vertices
        }
        if unknown_names := set().union(*input_names_by_vertex.values()) - vertices_by_name.keys():
            raise ValueError(f"an input refers to the unknown vertex {min(unknown_names)!r}")
        try:
            sorted_names = graphlib.TopologicalSorter(input_names_by_vertex).static_order()
            return [vertices_by_name[name] for name in sorted_names]
        except graphlib.CycleError:
            raise ValueError("the inputs form a cycle; remove one of its edges") from None

    @model_validator(mode="after")
    def _validate_resource_keys(self) -> Self:
        if self.options and not self.has_resource_usage:
            raise ValueError("options have no effect without resource usage; set cpu_per_record")
        return self

    @model_validator(mode="after")
    def _validate_max_slots(self) -> Self:
        group_count = len({vertex.slot_sharing_group for vertex in self.operators})
        if (self.max_slots or group_count) < group_count:
            raise ValueError("max_slots should give each slot-sharing group at least one slot")
        return self
