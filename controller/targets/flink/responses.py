"""The used fields of Flink's REST responses. Times are epoch milliseconds on Flink's clock."""

from collections.abc import Mapping

from msgspec import Struct, field

from schemas.cost import count_slots

_TERMINAL_STATES = frozenset({"FINISHED", "CANCELED", "FAILED"})
_DISABLED_CHECKPOINT_INTERVAL = 2**63 - 1


class Overview(Struct, rename="kebab"):
    slots_total: int
    slots_available: int
    flink_version: str = ""


class ListedJob(Struct, rename="kebab"):
    jid: str
    name: str
    state: str
    start_time: int
    last_modification: int
    tasks: dict[str, int]

    @property
    def is_active(self) -> bool:
        return self.state not in _TERMINAL_STATES


class JobList(Struct):
    jobs: list[ListedJob]


class TaskMetrics(Struct, rename="kebab", gc=False):
    read_records: int = 0
    read_records_complete: bool = False
    write_records: int = 0
    write_records_complete: bool = False
    accumulated_busy_time: float | str = "NaN"
    accumulated_backpressured_time: int = 0
    accumulated_idle_time: int = 0

    @property
    def is_complete(self) -> bool:
        """False until Flink has fetched this attempt's metrics; until then, all are zero."""
        return self.read_records_complete and self.write_records_complete

    @property
    def busy_ms(self) -> float | None:
        busy_time = self.accumulated_busy_time
        return None if isinstance(busy_time, str) else max(busy_time, 0)


class Vertex(Struct):
    id: str
    name: str
    parallelism: int
    status: str
    tasks: dict[str, int]
    metrics: TaskMetrics
    start_time: int = field(name="start-time")
    max_parallelism: int = field(name="maxParallelism", default=-1)
    slot_sharing_group: str | None = field(name="slotSharingGroupId", default=None)

    @property
    def is_started(self) -> bool:
        return self.tasks.get("RUNNING", 0) + self.tasks.get("FINISHED", 0) == self.parallelism


class Edge(Struct):
    id: str
    ship_strategy: str | None = None


class PlanNode(Struct):
    id: str
    inputs: list[Edge] = []
    description: str = ""


class Plan(Struct):
    nodes: list[PlanNode] = []


class Job(Struct):
    jid: str
    state: str
    now: int
    timestamps: dict[str, int]
    vertices: list[Vertex]
    start_time: int = field(name="start-time")
    plan: Plan | None = None
    type: str | None = field(name="job-type", default=None)
    scheduler: str | None = field(name="schedulerType", default=None)

    @property
    def inputs(self) -> dict[str, list[Edge]]:
        return {node.id: node.inputs for node in self.plan.nodes} if self.plan else {}

    @property
    def descriptions(self) -> dict[str, str]:
        return {node.id: node.description for node in self.plan.nodes} if self.plan else {}

    @property
    def parallelism(self) -> dict[str, int]:
        return {vertex.id: vertex.parallelism for vertex in self.vertices}

    @property
    def is_running(self) -> bool:
        """True once all tasks run. The job's state is RUNNING while tasks still restore state."""
        return self.state == "RUNNING" and all(vertex.is_started for vertex in self.vertices)

    def is_running_at(self, parallelism: Mapping[str, int]) -> bool:
        return self.is_running and self.parallelism == parallelism

    def count_slots(self, parallelism: Mapping[str, int]) -> int:
        return count_slots(
            (vertex.slot_sharing_group, parallelism[vertex.id]) for vertex in self.vertices
        )


class StatusDurations(Struct, rename="upper", gc=False):
    deploying: int = 0
    initializing: int = 0


class Subtask(Struct, rename="kebab", gc=False):
    subtask: int
    status: str
    start_time: int
    taskmanager_id: str
    status_duration: StatusDurations
    metrics: TaskMetrics
    attempt: int = 0

    @property
    def running_since_ms(self) -> int | None:
        if self.status not in ("RUNNING", "FINISHED"):
            return None
        durations = self.status_duration
        return self.start_time + max(durations.deploying, 0) + max(durations.initializing, 0)


class Subtasks(Struct):
    subtasks: list[Subtask]


class Metric(Struct, gc=False):
    id: str
    value: str | None = None
    max: float | str | None = None


class Option(Struct):
    key: str
    value: str


class ExecutionConfig(Struct, rename="kebab"):
    user_config: dict[str, str] = {}


class JobConfig(Struct, rename="kebab"):
    execution_config: ExecutionConfig | None = None


class TotalResource(Struct, rename="camel"):
    cpu_cores: float


class Hardware(Struct, rename="camel"):
    cpu_cores: int
    """The JVM's available processors: the host's cores, or the container's limit rounded up."""


class TaskManager(Struct, rename="camel"):
    id: str
    slots_number: int
    total_resource: TotalResource
    memory_configuration: dict[str, int | None]
    free_slots: int | None = None
    hardware: Hardware | None = None


class TaskManagers(Struct):
    taskmanagers: list[TaskManager]


class CheckpointConfig(Struct):
    interval: int = _DISABLED_CHECKPOINT_INTERVAL
    timeout: int = 0
    unaligned_checkpoints: bool = False

    @property
    def is_enabled(self) -> bool:
        return self.interval != _DISABLED_CHECKPOINT_INTERVAL


class Checkpoint(Struct):
    status: str
    end_to_end_duration: int
    is_savepoint: bool
    id: int = 0
    external_path: str | None = None
    state_size: int | None = None
    """The full size. `checkpointed_size` is what an incremental checkpoint has added."""


class RestoredCheckpoint(Struct):
    id: int
    external_path: str | None = None


class LatestCheckpoints(Struct):
    completed: Checkpoint | None = None
    """Never a savepoint."""
    restored: RestoredCheckpoint | None = None


class CheckpointCounts(Struct):
    restored: int
    completed: int
    in_progress: int


class Checkpoints(Struct):
    counts: CheckpointCounts
    latest: LatestCheckpoints
    history: list[Checkpoint]
    """Newest first."""


class TriggerResponse(Struct, rename="kebab"):
    request_id: str


class TriggerStatus(Struct):
    operation: dict[str, object] | None = None


class Failure(Struct, rename="camel"):
    timestamp: int
    stacktrace: str
    concurrent_exceptions: list[Failure] = []


class FailureHistory(Struct):
    entries: list[Failure]


class JobExceptions(Struct, rename="camel"):
    exception_history: FailureHistory


class ParallelismBounds(Struct, rename="camel"):
    lower_bound: int
    upper_bound: int


class ResourceRequirement(Struct):
    parallelism: ParallelismBounds
