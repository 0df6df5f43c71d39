"""A user-written resource plan, in basic or expert form."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from schemas.config.base import ConfigModel
from schemas.fields import CaseInsensitive, CpuCores, Parallelism
from schemas.units import Duration, Memory, serialize_duration

MAX_OPTIONS = 200

# Options that would bypass the policy's limits or invalidate the job's state, with error hints.
_RESERVED_OPTIONS = {
    "parallelism.default": "set `parallelism`",
    "pipeline.jobvertex-parallelism-overrides": "set `operators`",
    "pipeline.max-parallelism": "the job could not restore its state; remove it",
    "execution.savepoint.path": "the job would lose its newer state; remove it",
    "execution.state-recovery.path": "the job would lose its newer state; remove it",
    "taskmanager.numberOfTaskSlots": "set `slots_per_task_manager`",
    "taskmanager.memory.process.size": "set `task_manager.memory`",
    "jobmanager.memory.process.size": "set `job_manager.memory`",
    **{
        f"kubernetes.{process}manager.cpu{suffix}": f"set `{process}_manager.cpu`"
        for process in ("task", "job")
        for suffix in ("", ".amount")
    },
}


def _flatten_options(options: Any, prefix: str = "") -> Any:
    """Convert nested mappings, which Flink's config.yaml allows, to dotted keys."""
    if not isinstance(options, Mapping):
        return {} if options is None else options
    flattened_options: dict[str, Any] = {}
    for key, value in options.items():
        name = prefix + str(key).strip()
        if isinstance(value, Mapping):
            flattened_options |= _flatten_options(value, f"{name}.")
        else:
            flattened_options[name] = str(value).lower() if isinstance(value, bool) else value
    return flattened_options


def _validate_options(options: dict[str, str]) -> dict[str, str]:
    for key, value in options.items():
        if not re.fullmatch(r"\w[\w.-]*", key) or not value.isprintable():
            raise ValueError(f"{key!r} should be a Flink option's name, with a value of one line")
        if key in _RESERVED_OPTIONS:
            raise ValueError(f"{key} cannot be set here; {_RESERVED_OPTIONS[key]}")
    return options


def _expand_parallelism_shorthand(value: Any) -> Any:
    if value is None:
        raise ValueError("has no value; set a parallelism, or remove it")
    return {"parallelism": value} if isinstance(value, int | float | str) else value


PositiveDuration = Annotated[Duration, Field(gt=0)]
BoundedMemory = Annotated[Memory, Field(lt=2**50)]
ChainingStrategy = Annotated[
    Literal["ALWAYS", "HEAD", "NEVER"], BeforeValidator(lambda value: str(value).strip().upper())
]
RestartStrategy = Literal["none", "fixed-delay", "failure-rate", "exponential-delay"]
FlinkOptions = Annotated[
    dict[str, str],
    Field(max_length=MAX_OPTIONS),
    BeforeValidator(lambda options: _flatten_options(options)),
    AfterValidator(_validate_options),
]
ParallelismShorthand = BeforeValidator(_expand_parallelism_shorthand)


class ProcessPlan(ConfigModel):
    cpu: CpuCores | None = None
    memory: Annotated[BoundedMemory, Field(gt=0)] | None = None
    """Total process size."""


class GroupPlan(ConfigModel):
    parallelism: Parallelism | None = None
    """The default parallelism of the group's vertices."""
    cpu: CpuCores | None = None
    """Cores per slot."""
    heap: Annotated[BoundedMemory, Field(gt=0)] | None = None
    """Task heap per slot."""
    off_heap: BoundedMemory | None = None
    """Task off-heap memory per slot."""


class VertexPlan(ConfigModel):
    parallelism: Parallelism | None = None
    group: str | None = Field(None, min_length=1, max_length=200)
    """The slot-sharing group. Changing it requires a new job submission."""
    chaining: ChainingStrategy | None = None
    """Requires a new job submission."""
    state_ttl: PositiveDuration | None = None
    """Requires a new job submission."""


class ResourcePlan(ConfigModel):
    """Omitted values are unchanged. A plan with `groups` or `operators` is in expert form."""

    parallelism: Parallelism | None = None
    """The default for vertices whose parallelism is not set in `operators` or `groups`."""
    slots_per_task_manager: Parallelism | None = None
    task_manager: ProcessPlan = Field(default_factory=ProcessPlan)
    job_manager: ProcessPlan = Field(default_factory=ProcessPlan)
    groups: dict[str, Annotated[GroupPlan, ParallelismShorthand]] = Field(default_factory=dict)
    """Slot-sharing groups by name. The largest requirement determines the TaskManager size."""
    operators: dict[str, Annotated[VertexPlan, ParallelismShorthand]] = Field(default_factory=dict)
    """Vertices by name or id. A number is shorthand for `parallelism`."""
    checkpoint_interval: PositiveDuration | None = None
    checkpoint_min_pause: Duration | None = None
    """The minimum pause between two checkpoints."""
    state_ttl: PositiveDuration | None = None
    """The state TTL of a SQL or Table API job."""
    restart_strategy: Annotated[RestartStrategy, CaseInsensitive] | None = None
    options: FlinkOptions = Field(default_factory=dict)
    """Any other Flink options."""

    @property
    def flink_options(self) -> dict[str, str]:
        return self._get_named_options() | self.options

    @cached_property
    def requires_redeployment(self) -> bool:
        """Whether the plan sets anything other than parallelism."""
        return bool(
            self.slots_per_task_manager
            or self.flink_options
            or self._has_process_resources()
            or any(
                group.cpu or group.heap or group.off_heap is not None
                for group in self.groups.values()
            )
        )

    def _has_process_resources(self) -> bool:
        processes = self.task_manager, self.job_manager
        return any(process.cpu or process.memory for process in processes)

    def _get_named_options(self) -> dict[str, str]:
        """Return the Flink options that have a dedicated field in this model."""
        durations = {
            "execution.checkpointing.interval": self.checkpoint_interval,
            "execution.checkpointing.min-pause": self.checkpoint_min_pause,
            "table.exec.state.ttl": self.state_ttl,
        }
        options = {
            key: serialize_duration(seconds)
            for key, seconds in durations.items()
            if seconds is not None
        }
        if self.restart_strategy:
            options["restart-strategy.type"] = self.restart_strategy
        return options

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if duplicate_keys := self._get_named_options().keys() & self.options.keys():
            raise ValueError(
                f"{min(duplicate_keys)} is set by its own key and under options; keep one"
            )
        groups = self.groups.values()
        if self.task_manager.cpu and any(group.cpu for group in groups):
            raise ValueError("the groups' cpu sizes the TaskManager; remove task_manager.cpu")
        if self.task_manager.memory and any(group.heap or group.off_heap for group in groups):
            raise ValueError("the groups' memory sizes the TaskManager; remove task_manager.memory")
        has_slot_settings = (
            self.parallelism or self.slots_per_task_manager or groups or self.operators
        )
        if not has_slot_settings and not self._has_process_resources():
            raise ValueError("no resources are given; set parallelism, or groups or operators")
        return self


class ResourcePlanFile(ResourcePlan):
    version: Literal[1] = 1
    """The format version of this file."""
