"""The `code` of each decision, command and event. The values are released: never change one."""

from enum import Enum, StrEnum, auto
from typing import NamedTuple


class ReasonCode(StrEnum):
    DELAY = auto()
    BUSY = auto()
    IDLE = auto()
    FORECAST = auto()
    SAVING = auto()
    ANNOUNCED = auto()
    MEMORY = auto()
    GC = auto()
    OOM = auto()
    MEMORY_IDLE = auto()
    CPU = auto()
    SHAPE = auto()
    SHAPE_REVERT = auto()
    SCHEDULE = auto()
    MANUAL = auto()
    REVERT = auto()
    UNDO = auto()
    THROUGHPUT_DROP = auto()
    IDLE_SUBTASKS = auto()
    ROLLBACK = auto()
    REAPPLY = auto()
    STEADY = auto()
    SCHEDULED = auto()
    CONVERGED = auto()
    WARMING_UP = auto()
    LEARNING = auto()
    WATCHING = auto()
    ABSORBING = auto()
    CATCHING_UP = auto()
    PENDING = auto()
    RETRYING = auto()
    COOLDOWN = auto()
    SETTLING = auto()
    TRIAL = auto()
    QUIET_HOURS = auto()
    NO_SAVING = auto()
    OUTSIDE_CHANGE = auto()
    MEMORY_PRESSURE = auto()
    UPGRADING = auto()
    OUT_OF_ORDER = auto()
    OUTDATED = auto()
    CONFLICT = auto()
    MONITOR = auto()
    OFF = auto()
    PAUSED = auto()
    FAILURES = auto()
    STATE_LOST = auto()
    LIMIT = auto()
    FLEET_BUSY = auto()
    FLEET_BUDGET = auto()
    NO_SLOTS = auto()
    PARTITIONS = auto()
    NON_PARALLEL = auto()
    OVERLOAD = auto()
    CEILING = auto()
    SKEW = auto()
    CPU_BOUND = auto()
    HEAP_STATE = auto()
    NETWORK_MEMORY = auto()
    NO_REMEDY = auto()
    SETBACK = auto()
    CANNOT_RESIZE = auto()
    STATE_LOSS = auto()
    UNALIGNED = auto()
    DEFAULT_SCHEDULER = auto()
    REACTIVE_MODE = auto()
    BATCH_JOB = auto()
    OTHER_AUTOSCALER = auto()
    NAMESAKE = auto()
    REVERTED = auto()
    SUSPENDED = auto()
    OPERATOR_ERROR = auto()
    ROLLED_BACK = auto()
    BAD_SPEC = auto()
    BAD_POLICY = auto()
    BAD_PLAN = auto()
    NOT_RUNNING = auto()
    UNMEASURED_SOURCE = auto()
    OUTAGE = auto()
    UNSEEN = auto()
    SILENT = auto()
    NO_METRICS = auto()
    MISSING_METRICS = auto()
    STALE = auto()
    CLOCK_SKEW = auto()
    REDIS_AWAY = auto()
    UNREADABLE = auto()
    BAD_INPUT = auto()
    ERROR = auto()
    MODE = auto()
    GONE = auto()
    EXPIRED = auto()
    UNREACHABLE = auto()
    NO_TARGET = auto()
    REFUSED = auto()
    TIMEOUT = auto()
    RESTART_LOOP = auto()
    SUPERSEDED = auto()
    UNSCHEDULABLE = auto()
    NOT_RESTORED = auto()
    RESUMED = auto()
    EDITED = auto()
    ANNOTATION = auto()
    CANCELLED = auto()


ROLLBACK_CODES = (ReasonCode.ROLLBACK, ReasonCode.SHAPE_REVERT)
"""These restore an allocation that has run, and must work on a job that is failing."""


class ReasonGroup(Enum):
    """The values are a heading and an introduction in the reference."""

    CHANGE = (
        "Why a job changes",
        "A hold may carry one of these too, if no change can help; its reason then says why.",
    )
    TRANSIENT_HOLD = "Holds that need nothing from you", ""
    PERSISTENT_HOLD = "Holds that you can lift", ""
    COMMAND_FAILURE = (
        "Why a command was not applied",
        "A `dropped` command did not touch the job. After a `failed` one, the reason says what the "
        "job runs at.\nMost codes of the table above can drop a command too, as the actuator "
        "checks them again.",
    )
    USER_ACTION = "Other entries of the history", ""


class ReasonDescription(NamedTuple):
    cause: str
    fix: str = ""


DESCRIPTIONS: dict[ReasonGroup, dict[ReasonCode, ReasonDescription]] = {
    ReasonGroup.CHANGE: {
        ReasonCode.DELAY: ReasonDescription(
            "Lag is above `max_delay`, or will be by the end of a restart"
        ),
        ReasonCode.BUSY: ReasonDescription(
            "A vertex's utilization is above the scale-up threshold"
        ),
        ReasonCode.IDLE: ReasonDescription(
            "A vertex's utilization is below the scale-down threshold"
        ),
        ReasonCode.FORECAST: ReasonDescription("A scale-up is cheaper for the forecast traffic"),
        ReasonCode.SAVING: ReasonDescription("A scale-down is cheaper for the forecast traffic"),
        ReasonCode.ANNOUNCED: ReasonDescription(
            "[Announced load](pipelines.md#announcing-load) is about to start"
        ),
        ReasonCode.MEMORY: ReasonDescription(
            "A TaskManager's live heap is above [its threshold](strategies.md#memory-and-cpu)"
        ),
        ReasonCode.GC: ReasonDescription("A JVM's GC time is above its threshold"),
        ReasonCode.OOM: ReasonDescription("The job ran out of memory"),
        ReasonCode.MEMORY_IDLE: ReasonDescription(
            "Every TaskManager's live heap is below the scale-down threshold"
        ),
        ReasonCode.CPU: ReasonDescription("The TaskManagers' CPU utilization is too high"),
        ReasonCode.SHAPE: ReasonDescription(
            "Another [TaskManager shape](resources.md) is cheaper, or the current one is outside "
            "its bounds"
        ),
        ReasonCode.SHAPE_REVERT: ReasonDescription(
            "The last change of shape harmed the job, and is reverted"
        ),
        ReasonCode.SCHEDULE: ReasonDescription("A period of the applied plan has started"),
        ReasonCode.MANUAL: ReasonDescription("A user requested the change"),
        ReasonCode.REAPPLY: ReasonDescription(
            "A restart or a blue/green release has reset the job's allocation"
        ),
        ReasonCode.REVERT: ReasonDescription("A user requested the previous allocation"),
        ReasonCode.UNDO: ReasonDescription(
            "The last scale-up did not increase throughput, and is reverted"
        ),
        ReasonCode.THROUGHPUT_DROP: ReasonDescription(
            "The last scale-down reduced throughput, and is reverted"
        ),
        ReasonCode.IDLE_SUBTASKS: ReasonDescription(
            "Some subtasks receive no records, and are released"
        ),
        ReasonCode.ROLLBACK: ReasonDescription("The job failed after its last change"),
    },
    ReasonGroup.TRANSIENT_HOLD: {
        ReasonCode.STEADY: ReasonDescription("The strategy proposes no change"),
        ReasonCode.SCHEDULED: ReasonDescription(
            "The job has the allocation of the plan's active period"
        ),
        ReasonCode.CONVERGED: ReasonDescription("The stable strategy has converged"),
        ReasonCode.WARMING_UP: ReasonDescription("The job has just started"),
        ReasonCode.LEARNING: ReasonDescription("There is too little history for a forecast"),
        ReasonCode.WATCHING: ReasonDescription(
            "A rule's condition is met, but not yet for its whole duration"
        ),
        ReasonCode.ABSORBING: ReasonDescription(
            "A backlog is growing, and lag is still within `max_delay`"
        ),
        ReasonCode.CATCHING_UP: ReasonDescription("The current allocation is clearing a backlog"),
        ReasonCode.PENDING: ReasonDescription("A change is in progress"),
        ReasonCode.RETRYING: ReasonDescription(
            "A plan's command was dropped, and will be issued again"
        ),
        ReasonCode.COOLDOWN: ReasonDescription(
            "`cooldown` or `restart_interval` has not elapsed since the last change"
        ),
        ReasonCode.SETTLING: ReasonDescription(
            "A scale-down is deferred until 10 min after the last change"
        ),
        ReasonCode.TRIAL: ReasonDescription("The last scale-up is still being evaluated"),
        ReasonCode.QUIET_HOURS: ReasonDescription("The job is in its `quiet_hours`"),
        ReasonCode.NO_SAVING: ReasonDescription("A scale-down would release no TaskManager"),
        ReasonCode.OUTSIDE_CHANGE: ReasonDescription(
            "The job was resized externally in the last 4 h, which blocks scale-downs"
        ),
        ReasonCode.MEMORY_PRESSURE: ReasonDescription("Heap or GC pressure blocks a rescale"),
        ReasonCode.UPGRADING: ReasonDescription("The Kubernetes operator is deploying the job"),
        ReasonCode.OUT_OF_ORDER: ReasonDescription("The snapshot is older than an earlier one"),
        ReasonCode.OUTDATED: ReasonDescription(
            "The job's policy was edited during the decision, which is repeated"
        ),
        ReasonCode.CONFLICT: ReasonDescription(
            "Another agent took over the job during the decision"
        ),
    },
    ReasonGroup.PERSISTENT_HOLD: {
        ReasonCode.MONITOR: ReasonDescription(
            "The job's mode is `monitor`", "`autopilot mode JOB autopilot`"
        ),
        ReasonCode.OFF: ReasonDescription(
            "The job's mode is `off`", "`autopilot mode JOB autopilot`"
        ),
        ReasonCode.PAUSED: ReasonDescription(
            "The job or the fleet is paused", "`autopilot resume`"
        ),
        ReasonCode.FAILURES: ReasonDescription(
            "Changes failed on several jobs in a row, which paused the fleet",
            "Read their histories, then `autopilot resume --all`",
        ),
        ReasonCode.STATE_LOST: ReasonDescription(
            "Redis came back empty or with older data, which paused the fleet",
            "Restore modes and pauses that were set at run time, then `autopilot resume --all`",
        ),
        ReasonCode.LIMIT: ReasonDescription(
            "A limit blocks the change. On a change: the job is outside a configured limit",
            "Raise the limit that the reason names",
        ),
        ReasonCode.FLEET_BUSY: ReasonDescription(
            "Too many changes are in progress on the cluster", "Wait, or raise `fleet.max_changes`"
        ),
        ReasonCode.FLEET_BUDGET: ReasonDescription(
            "The change would exceed the fleet's budget", "Raise `fleet.max_cu`"
        ),
        ReasonCode.NO_SLOTS: ReasonDescription("The cluster has no free slots", "Add TaskManagers"),
        ReasonCode.PARTITIONS: ReasonDescription(
            "A source has a subtask for each partition",
            "Add partitions, or add a shuffle behind the source",
        ),
        ReasonCode.NON_PARALLEL: ReasonDescription(
            "A vertex contains an [operator that cannot run in "
            "parallel](strategies.md#non-parallel-operators)",
            "`autopilot diagnose JOB`",
        ),
        ReasonCode.OVERLOAD: ReasonDescription(
            "A plan's scale-down was blocked at its trigger, and the input rate now exceeds that "
            "allocation's capacity",
            "Nothing: it is issued once the load fits. Or edit the plan",
        ),
        ReasonCode.CEILING: ReasonDescription(
            "Throughput did not increase with parallelism", "`autopilot diagnose JOB`"
        ),
        ReasonCode.SKEW: ReasonDescription(
            "A hot key, partition or bucket limits throughput", "`autopilot diagnose JOB`"
        ),
        ReasonCode.CPU_BOUND: ReasonDescription(
            "CPU is the bottleneck, and more subtasks would run on the same cores",
            "Add TaskManagers, or give them more CPU",
        ),
        ReasonCode.HEAP_STATE: ReasonDescription(
            "The job's heap state would not fit on fewer TaskManagers",
            "Give them more heap, or use the RocksDB state backend",
        ),
        ReasonCode.NETWORK_MEMORY: ReasonDescription(
            "A higher parallelism needs more network buffers than a TaskManager has",
            "Raise `taskmanager.memory.network.min`",
        ),
        ReasonCode.NO_REMEDY: ReasonDescription(
            "A scale-up rule has fired, but no vertex lacks parallelism", "`autopilot diagnose JOB`"
        ),
        ReasonCode.SETBACK: ReasonDescription(
            "A change failed recently, and is in its retry backoff",
            "Find the cause in Flink's exceptions",
        ),
        ReasonCode.CANNOT_RESIZE: ReasonDescription(
            "CPU and memory cannot be changed from outside",
            "Set the options in the reason, and redeploy",
        ),
        ReasonCode.STATE_LOSS: ReasonDescription(
            "A change would lose the job's state",
            "Turn on checkpoints, or set an `upgradeMode` that keeps state",
        ),
        ReasonCode.UNALIGNED: ReasonDescription(
            "The job takes unaligned checkpoints", "Set `allow_unaligned_rescale`"
        ),
        ReasonCode.DEFAULT_SCHEDULER: ReasonDescription(
            "Flink's default scheduler cannot rescale a job", "Set `jobmanager.scheduler: adaptive`"
        ),
        ReasonCode.REACTIVE_MODE: ReasonDescription(
            "Flink's reactive mode sets the parallelism",
            "Set `jobmanager.scheduler: adaptive` instead",
        ),
        ReasonCode.BATCH_JOB: ReasonDescription(
            "Flink sizes batch jobs itself", "Set its mode to `off`"
        ),
        ReasonCode.OTHER_AUTOSCALER: ReasonDescription(
            "Another autoscaler controls the job", "[Take over](migrating.md)"
        ),
        ReasonCode.NAMESAKE: ReasonDescription("Two live jobs have this name", "Rename one"),
        ReasonCode.REVERTED: ReasonDescription(
            "A GitOps tool keeps reverting changes",
            "[Have it ignore our fields](kubernetes.md#gitops)",
        ),
        ReasonCode.SUSPENDED: ReasonDescription(
            "The Kubernetes resource is suspended", "See `kubectl describe`"
        ),
        ReasonCode.OPERATOR_ERROR: ReasonDescription(
            "The Kubernetes operator reports an error", "See `kubectl describe`"
        ),
        ReasonCode.ROLLED_BACK: ReasonDescription(
            "The Kubernetes operator has rolled the resource back", "See `kubectl describe`"
        ),
        ReasonCode.BAD_SPEC: ReasonDescription(
            "The Kubernetes resource has an invalid value",
            "Correct the field that the reason names",
        ),
        ReasonCode.BAD_POLICY: ReasonDescription(
            "An annotation or a runtime edit is invalid", "Correct the key that the reason names"
        ),
        ReasonCode.BAD_PLAN: ReasonDescription(
            "The plan does not fit the job", "Correct the key that the reason names"
        ),
        ReasonCode.NOT_RUNNING: ReasonDescription("The job is not running", "See Flink"),
        ReasonCode.UNMEASURED_SOURCE: ReasonDescription(
            "A source reports neither busy time nor lag, so it keeps its parallelism",
            "Replace the legacy `SourceFunction`, or set its parallelism yourself",
        ),
        ReasonCode.OUTAGE: ReasonDescription(
            "Input has suddenly stopped", "Check upstream. Scale-downs resume after 1 h"
        ),
        ReasonCode.UNSEEN: ReasonDescription(
            "No snapshot of the job has arrived yet",
            "Check the job's name, and the [metrics' source](pipelines.md)",
        ),
        ReasonCode.SILENT: ReasonDescription(
            "Snapshots have stopped", "Check the [metrics' source](pipelines.md)"
        ),
        ReasonCode.NO_METRICS: ReasonDescription(
            "The job's current allocation is unknown", "Check the [metrics' source](pipelines.md)"
        ),
        ReasonCode.MISSING_METRICS: ReasonDescription(
            "Snapshots lack a metric",
            "Check the [metrics' source](pipelines.md), and "
            "[`web.timeout`](concepts.md#from-a-first-look-to-production)",
        ),
        ReasonCode.STALE: ReasonDescription(
            "Snapshots arrive late. On a command: the job's allocation has changed meanwhile",
            "Synchronize the clocks, or add agents",
        ),
        ReasonCode.CLOCK_SKEW: ReasonDescription(
            "Snapshots are dated far from Redis's clock", "Synchronize the clocks, or add agents"
        ),
        ReasonCode.REDIS_AWAY: ReasonDescription(
            "Redis is unreachable, slow or out of memory", "`autopilot doctor`"
        ),
        ReasonCode.UNREADABLE: ReasonDescription(
            "A stored value has an unknown format version. It is kept",
            "Run the release that wrote it",
        ),
        ReasonCode.BAD_INPUT: ReasonDescription(
            "A line given to `replay` is not a snapshot", "Correct it"
        ),
        ReasonCode.ERROR: ReasonDescription(
            "The decision failed unexpectedly", "Report it, with the agent's log"
        ),
    },
    ReasonGroup.COMMAND_FAILURE: {
        ReasonCode.MODE: ReasonDescription(
            "The job's mode has changed since the decision", "Nothing"
        ),
        ReasonCode.GONE: ReasonDescription("The job has ended", "Nothing"),
        ReasonCode.EXPIRED: ReasonDescription(
            "No actuator started the command within 2 min", "Check the actuators"
        ),
        ReasonCode.UNREACHABLE: ReasonDescription(
            "The cluster is unreachable", "`autopilot doctor`"
        ),
        ReasonCode.NO_TARGET: ReasonDescription(
            "The cluster is not in the settings", "`autopilot doctor`"
        ),
        ReasonCode.REFUSED: ReasonDescription(
            "The cluster rejected the change", "See its response in the reason"
        ),
        ReasonCode.TIMEOUT: ReasonDescription(
            "The job did not run at the new allocation within `change_timeout`",
            "Check its slots and its restore time",
        ),
        ReasonCode.RESTART_LOOP: ReasonDescription(
            "The job failed three times before it ran at the new allocation, and was rolled back",
            "Find the cause in Flink's exceptions",
        ),
        ReasonCode.UNSCHEDULABLE: ReasonDescription(
            "The new pods would exceed a ResourceQuota, a LimitRange or every node's size, so the "
            "job was not changed",
            "Raise the limit that the reason names",
        ),
        ReasonCode.NOT_RESTORED: ReasonDescription(
            "The job was redeployed [without its state](kubernetes.md#how-state-is-protected)",
            "Check that the job was restored from the path in the reason, and check its output",
        ),
        ReasonCode.SUPERSEDED: ReasonDescription(
            "Another allocation was requested meanwhile", "Nothing"
        ),
    },
    ReasonGroup.USER_ACTION: {
        ReasonCode.RESUMED: ReasonDescription("A pause was lifted"),
        ReasonCode.EDITED: ReasonDescription("The job's policy was edited at run time"),
        ReasonCode.ANNOTATION: ReasonDescription("The job's policy annotation changed"),
        ReasonCode.CANCELLED: ReasonDescription("An announcement was cancelled"),
    },
}


def render_reason_code_reference() -> str:
    lines = [
        "# Reason codes",
        "",
        "Each decision and each entry of the history has a `code` for programs and a `reason` for "
        "people.\nCodes are stable; the text of a reason is not. "
        "`autopilot codes` prints this page.",
    ]
    for group, descriptions in DESCRIPTIONS.items():
        heading, introduction = group.value
        column_count = 3 if any(description.fix for description in descriptions.values()) else 2
        rows = [
            ("Code", "Cause", "What to do"),
            ("---",) * column_count,
            *((f"`{code}`", *description) for code, description in descriptions.items()),
        ]
        lines += ["", f"## {heading}", "", *([introduction, ""] if introduction else [])]
        lines += [f"| {' | '.join(row[:column_count])} |" for row in rows]
    return "\n".join(lines) + "\n"
