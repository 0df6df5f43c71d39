"""A job's allocation: parallelism, process resources and Flink options."""

from typing import Annotated

from pydantic import Field

from schemas.fields import CpuCores, Parallelism
from schemas.messages.base import Message
from schemas.units import Memory


class ProcessResources(Message):
    cpu: CpuCores | None = None
    memory: Annotated[Memory, Field(gt=0, lt=2**60)] | None = None
    """Total process size."""


class Resources(Message):
    slots_per_task_manager: Parallelism | None = None
    task_manager: ProcessResources | None = None
    job_manager: ProcessResources | None = None


class JobAllocation(Message):
    """Every value that a command can set."""

    parallelism: dict[str, Parallelism]
    """By vertex id, for every vertex."""
    resources: Resources | None = None
    """If absent, CPU, memory and slots are unchanged."""
    options: dict[str, str] = Field(default_factory=dict)
    """Flink options to set in the same change."""
