"""The bounds within which Autopilot chooses a TaskManager's CPU, memory and slots."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from schemas.config.base import ConfigModel
from schemas.fields import CpuCores, Parallelism
from schemas.units import HOUR, Duration, Memory

ProcessMemory = Annotated[Memory, Field(gt=0)]


class ShapeConfig(ConfigModel):
    interval: Annotated[Duration, Field(gt=0)] = 6 * HOUR
    """How long a shape is observed before the predictive strategy may replace it."""
    min_cpu: CpuCores | None = None
    """Minimum cores of one TaskManager. Default 0.5, or the current value if that is lower. Equal
    bounds pin a value."""
    max_cpu: CpuCores | None = None
    """Maximum cores of one TaskManager. Default 4, or the current value if that is higher."""
    min_memory: ProcessMemory | None = None
    """Minimum memory of one TaskManager. Default 2GiB, or the current value if that is lower."""
    max_memory: ProcessMemory | None = None
    """Maximum memory of one TaskManager. Default 16GiB, or the current value if that is higher.
    Only an explicit value also limits the memory rules."""
    min_slots: Parallelism | None = None
    """Minimum slots per TaskManager. Default 1."""
    max_slots: Parallelism | None = None
    """Maximum slots per TaskManager. Default 32, or the current value if that is higher."""
    job_manager: bool = True
    """Also fit the JobManager's CPU and memory to their measured use."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        for name in ("cpu", "memory", "slots"):
            lower_bound, upper_bound = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            if lower_bound and upper_bound and lower_bound > upper_bound:
                raise ValueError(f"min_{name} should not exceed max_{name}")
        return self
