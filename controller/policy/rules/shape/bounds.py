"""The CPU, memory and slots that a policy allows one TaskManager."""

from collections.abc import Iterable
from typing import NamedTuple

from controller.policy.context import DecisionContext
from controller.policy.model.graph import ParallelismByVertex
from controller.policy.parameters.memory import CPU_STEP_CORES
from controller.policy.parameters.resources import (
    DEFAULT_CPU_RANGE,
    DEFAULT_MEMORY_RANGE,
    DEFAULT_SLOT_RANGE,
)
from controller.policy.sizing.bounds import get_resource_limits
from controller.policy.sizing.cost import count_billed_task_managers
from schemas.config.shape import ShapeConfig
from schemas.cost import ResourceSpec


class Range(NamedTuple):
    lower: float
    upper: float

    def clamp_values(self, values: Iterable[float]) -> list[float]:
        """Return the distinct results in ascending order."""
        return sorted({min(max(value, self.lower), self.upper) for value in values})

    def includes(self, value: float) -> bool:
        return self.lower <= value <= self.upper


class ShapeBounds(NamedTuple):
    cpu: Range
    memory: Range
    slots: Range

    def includes(self, spec: ResourceSpec) -> bool:
        return (
            self.cpu.includes(spec.task_manager_cpu)
            and self.memory.includes(spec.task_manager_memory)
            and self.slots.includes(spec.slots)
        )


def get_shape_bounds(config: ShapeConfig, spec: ResourceSpec) -> ShapeBounds:
    """A default bound never excludes `spec`, the current shape."""
    return ShapeBounds(
        _get_range(config.min_cpu, config.max_cpu, DEFAULT_CPU_RANGE, spec.task_manager_cpu),
        _get_range(
            config.min_memory, config.max_memory, DEFAULT_MEMORY_RANGE, spec.task_manager_memory
        ),
        _get_range(config.min_slots, config.max_slots, DEFAULT_SLOT_RANGE, spec.slots),
    )


def get_max_task_manager_cores(
    context: DecisionContext, spec: ResourceSpec, parallelism: ParallelismByVertex
) -> float:
    """Return the cores that the whole job's limits leave each TaskManager, in whole steps."""
    state = context.state
    limits = get_resource_limits(context.policy, state.get_cost(), context.inputs.cu_quota)
    available_cores = min(limit.cpu for limit in limits) - spec.job_manager_cpu
    cores = available_cores / count_billed_task_managers(state, parallelism)
    return cores // CPU_STEP_CORES * CPU_STEP_CORES


def _get_range(
    lower: float | None, upper: float | None, defaults: tuple[float, float], current_value: float
) -> Range:
    lower_bound = lower or min(defaults[0], current_value, upper or current_value)
    return Range(lower_bound, upper or max(defaults[1], current_value, lower_bound))
