"""The state that the core keeps for one job.

Its dicts are never modified in place. Those without a comment are keyed by vertex id. It is stored
in Redis field by field, so renaming or reordering a field of any struct in it requires a new
STATE_VERSION and a migration in `controller.state.migrations`.
"""

from functools import cached_property

from msgspec import Struct

from controller.policy.model.changes import ChangeState
from controller.policy.model.estimates import (
    ActiveSubtasks,
    CapacityEstimate,
    ScaleDownCheck,
    ScaleUpEvaluation,
    Selectivities,
    ThroughputLimit,
)
from controller.policy.model.flink_memory import (
    InvalidMemoryConfigError,
    MemoryLayout,
    compute_memory_layout,
)
from controller.policy.model.graph import (
    Graph,
    ParallelismByVertex,
    Vertex,
    count_receivers,
    count_slots,
    get_parallelism,
    has_exclusive_inputs,
)
from controller.policy.model.history import CatchUp, HistoryChunks, MinuteAggregate
from controller.policy.model.jvm import JvmState
from controller.policy.model.lag import Backlog, BufferQueue, LagSignal
from controller.policy.model.resource_usage import ResourceUsage
from controller.policy.model.run import RunState
from controller.policy.model.strategy_state import StrategyState
from controller.policy.model.window import LoadByVertex, SlidingWindow
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from schemas.cost import Cost, ResourceSpec
from schemas.messages.allocation import Resources

STATE_VERSION = 2


class Topology(Struct, frozen=True, kw_only=True, dict=True):
    """The job's graph and deployment. One instance is reused while they do not change."""

    graph: Graph = {}
    resource_spec: ResourceSpec = ResourceSpec()
    unreported_resources: tuple[str, ...] = ResourceSpec._fields
    """The fields of `resource_spec` that are only assumed."""
    options: dict[str, str] = {}
    """The Flink options, as last reported."""
    job_id: str | None = None
    deployed_at: float = 0.0
    """When the job was last resubmitted by anything but the autoscaler."""
    is_shared_cluster: bool = False
    is_resizable: bool = True

    @cached_property
    def exclusive_receivers(self) -> list[Vertex]:
        """The vertices that receive every record that their senders emit, exactly once."""
        receiver_counts = count_receivers(self.graph)
        vertices = self.graph.values()
        return [vertex for vertex in vertices if has_exclusive_inputs(vertex, receiver_counts)]

    @cached_property
    def slot_count(self) -> int:
        return count_slots(self.graph, get_parallelism(self.graph))

    @cached_property
    def current_cost(self) -> Cost:
        return self.get_billed_spec(self.resource_spec).get_cost(self.slot_count)

    @cached_property
    def memory_layout(self) -> MemoryLayout | None:
        """A TaskManager's pools; None if its size is not reported or its options are invalid."""
        if "task_manager_memory" in self.unreported_resources:
            return None
        process_size = self.resource_spec.task_manager_memory
        try:
            return compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, self.options)
        except InvalidMemoryConfigError:
            return None

    def get_cost(
        self, parallelism: ParallelismByVertex, resource_spec: ResourceSpec | None = None
    ) -> Cost:
        slot_count = count_slots(self.graph, parallelism)
        return self.get_billed_spec(resource_spec or self.resource_spec).get_cost(slot_count)

    def get_billed_spec(self, resource_spec: ResourceSpec) -> ResourceSpec:
        """A job in a shared cluster is billed by the slot."""
        return resource_spec.to_single_slot() if self.is_shared_cluster else resource_spec


class Metrics(Struct, frozen=True, kw_only=True):
    """What the latest snapshots show."""

    windows: dict[str, SlidingWindow] = {}
    backlogs: dict[str, Backlog] = {}
    """The backlog of each source, keyed by vertex id."""
    jvm: JvmState = JvmState()
    buffer_queues: dict[str, BufferQueue] = {}
    buffer_delay_seconds: float = 0.0
    """The time that a record waits in network buffers, along the slowest path."""


class Estimates(Struct, frozen=True, kw_only=True):
    """What has been measured about the job. It is kept across restarts."""

    capacities: dict[str, CapacityEstimate] = {}
    active_subtasks: dict[str, ActiveSubtasks] = {}
    selectivities: Selectivities = {}
    scale_up_evaluations: dict[str, ScaleUpEvaluation] = {}
    throughput_limits: dict[str, ThroughputLimit] = {}
    warmup_loss_seconds: float | None = None
    """The processing lost so far in the current warm-up, in seconds at full capacity."""
    warmup_ends_at: float = 0.0
    """The end of the warm-up that begins with the job's first records."""
    scale_down_check: ScaleDownCheck | None = None
    checked_change_at: float = 0.0
    """`issued_at` of the latest change that was considered for `scale_down_check`."""
    resources: ResourceUsage = ResourceUsage()


class History(Struct, frozen=True, kw_only=True):
    chunks: HistoryChunks = {}
    current_minute: MinuteAggregate = MinuteAggregate()
    catch_up: CatchUp | None = None


class JobState(Struct, frozen=True, kw_only=True):
    version: int = STATE_VERSION
    job: str
    time: float = 0.0
    """The time of the latest snapshot."""
    run: RunState = RunState()
    topology: Topology = Topology()
    metrics: Metrics = Metrics()
    estimates: Estimates = Estimates()
    changes: ChangeState = ChangeState()
    strategy_state: StrategyState = StrategyState()
    history: History = History()

    @property
    def loads(self) -> LoadByVertex:
        """The load by vertex id, as a new dict on each access."""
        windows = self.metrics.windows
        return {
            vertex_id: windows[vertex_id].load if vertex_id in windows else None
            for vertex_id in self.topology.graph
        }

    @property
    def lag_seconds(self) -> float | None:
        """The highest known lag of any source."""
        max_lag_seconds = None
        for backlog in self.metrics.backlogs.values():
            if (lag_seconds := backlog.lag_seconds) is not None and (
                max_lag_seconds is None or lag_seconds > max_lag_seconds
            ):
                max_lag_seconds = lag_seconds
        return max_lag_seconds

    @property
    def lag_signal(self) -> LagSignal | None:
        """The origin of `lag_seconds`."""
        most_lagging_backlog = max(
            (backlog for backlog in self.metrics.backlogs.values() if backlog.signal),
            key=lambda backlog: -1 if backlog.lag_seconds is None else backlog.lag_seconds,
            default=None,
        )
        return most_lagging_backlog.signal if most_lagging_backlog else None

    @property
    def is_backfilling(self) -> bool:
        return any(backlog.is_backfill for backlog in self.metrics.backlogs.values())

    @property
    def excess_lag_seconds(self) -> float:
        """The lag that more capacity would remove: with the buffers, without a constant lag."""
        max_lag_seconds = 0.0
        for backlog in self.metrics.backlogs.values():
            if (
                (lag_seconds := backlog.lag_seconds)
                and lag_seconds > max_lag_seconds
                and not backlog.is_lag_constant
            ):
                max_lag_seconds = lag_seconds
        return max_lag_seconds + self.metrics.buffer_delay_seconds

    @property
    def arrival_rate(self) -> float | None:
        """The sum of the sources' arrival rates; None if any one is unknown."""
        total_rate, metrics = 0.0, self.metrics
        for source_id in metrics.backlogs:
            window = metrics.windows.get(source_id)
            if window is None or window.load is None:
                return None
            total_rate += window.load.arrival_rate
        return total_rate if metrics.backlogs else None

    @property
    def billed_resource_spec(self) -> ResourceSpec:
        return self.topology.get_billed_spec(self.topology.resource_spec)

    def get_cost(self, parallelism: ParallelismByVertex | None = None) -> Cost:
        """Return the cost with the current resource spec, by default at the current parallelism."""
        return self.topology.get_cost(parallelism) if parallelism else self.topology.current_cost

    def get_billed_spec(self, resource_spec: ResourceSpec) -> ResourceSpec:
        return self.topology.get_billed_spec(resource_spec)

    def get_reported_resources(self, resource_spec: ResourceSpec) -> Resources:
        """Omit the values that are neither reported nor changed, so that no assumed one is set."""
        values_by_field = {
            field: f"{value}b" if field.endswith("memory") else value
            for field, value in resource_spec._asdict().items()
            if field not in self.topology.unreported_resources
            or value != getattr(self.topology.resource_spec, field)
        }
        fields_by_process = {
            process: {name: values_by_field.get(f"{process}_{name}") for name in ("cpu", "memory")}
            for process in ("task_manager", "job_manager")
        }
        return Resources.model_validate(
            {"slots_per_task_manager": values_by_field.get("slots")}
            | {
                process: fields
                for process, fields in fields_by_process.items()
                if any(fields.values())
            }
        )
