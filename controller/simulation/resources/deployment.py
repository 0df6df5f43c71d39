"""The settings of a job that only a redeployment can change."""

from typing import NamedTuple

from controller.policy.model.flink_memory import MemoryLayout, compute_memory_layout
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from schemas.config.base import merge_layers
from schemas.cost import ResourceSpec
from schemas.messages.allocation import JobAllocation, Resources

# With Flink's default `write-buffer-ratio`, the rest is for memtables and their overhead.
_BLOCK_CACHE_RATIO = 0.5


class Deployment(NamedTuple):
    resource_spec: ResourceSpec
    options: dict[str, str]
    task_manager_layout: MemoryLayout
    job_manager_layout: MemoryLayout

    @property
    def task_manager_heap_bytes(self) -> int:
        return self.task_manager_layout.total_heap

    @property
    def block_cache_bytes(self) -> float:
        """Per slot. Managed memory is divided evenly among slots, whether or not they use it."""
        return self.task_manager_layout.managed / self.resource_spec.slots * _BLOCK_CACHE_RATIO

    def apply_allocation(self, allocation: JobAllocation) -> Deployment:
        """Return a deployment with the resources and the options that `allocation` sets."""
        resource_fields = merge_layers(
            self.resource_spec.to_resources().model_dump(),
            allocation.resources.model_dump(exclude_none=True) if allocation.resources else {},
        )
        resource_spec = ResourceSpec.from_resources(Resources.model_validate(resource_fields))
        return build_deployment(resource_spec, self.options | allocation.options)


def build_deployment(resource_spec: ResourceSpec, options: dict[str, str]) -> Deployment:
    """Raise `InvalidMemoryConfigError` if Flink would not start."""
    return Deployment(
        resource_spec,
        options,
        compute_memory_layout(
            TASK_MANAGER_MEMORY_PREFIX, resource_spec.task_manager_memory, options
        ),
        compute_memory_layout(JOB_MANAGER_MEMORY_PREFIX, resource_spec.job_manager_memory, options),
    )
