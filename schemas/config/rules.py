"""The thresholds of the adaptive and stable strategies."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from schemas.config.base import ConfigModel
from schemas.fields import MAX_PARALLELISM, LenientNumber, Parallelism
from schemas.units import GIB, HOUR, MINUTE, Duration, Memory, Ratio


def _parse_toggle(value: Any) -> Any:
    """Convert `off` to None, and `on` to the rule's defaults."""
    text = str(value).strip().lower()
    return None if text in ("off", "false", "no") else {} if text in ("on", "true") else value


Toggle = BeforeValidator(_parse_toggle)


class DelayAbove(ConfigModel):
    above: Duration | None = None
    """Default: `max_delay`."""
    duration: Duration = Field(3 * MINUTE, alias="for")


class BusyAbove(ConfigModel):
    above: Ratio = 0.8
    duration: Duration = Field(6 * MINUTE, alias="for")


class MemoryAbove(ConfigModel):
    above: Ratio = 0.95
    duration: Duration = Field(3 * MINUTE, alias="for")


class GcAbove(ConfigModel):
    above: Ratio = 0.2
    duration: Duration = Field(3 * MINUTE, alias="for")


class BusyBelow(ConfigModel):
    below: Ratio = 0.2
    duration: Duration = Field(24 * HOUR, alias="for")


class MemoryBelow(ConfigModel):
    below: Ratio = 0.3
    duration: Duration = Field(25 * HOUR, alias="for")


class ScaleUpRules(ConfigModel):
    delay: Annotated[DelayAbove | None, Toggle] = Field(default_factory=DelayAbove)
    """Increase parallelism when source lag stays high. `off` disables any rule."""
    busy: Annotated[BusyAbove | None, Toggle] = Field(default_factory=BusyAbove)
    """Increase parallelism when a vertex's mean utilization stays high."""
    memory: Annotated[MemoryAbove | None, Toggle] = Field(default_factory=MemoryAbove)
    """Increase memory when a TaskManager's heap usage stays high."""
    gc: Annotated[GcAbove | None, Toggle] = Field(default_factory=GcAbove)
    """Increase memory when a process spends this fraction of its time in garbage collection."""
    oom: bool = True
    """Increase memory immediately after an out-of-memory error."""


class ScaleDownRules(ConfigModel):
    busy: Annotated[BusyBelow | None, Toggle] = Field(default_factory=BusyBelow)
    """Decrease parallelism when a vertex's mean utilization stays low."""
    memory: Annotated[MemoryBelow | None, Toggle] = Field(default_factory=MemoryBelow)
    """Decrease memory when every TaskManager's heap usage stays low."""


class AdvancedConfig(ConfigModel):
    """The stable strategy's settings, with the key names of Alibaba Cloud's managed Flink."""

    memory_cut_interval: Duration = Field(4 * HOUR, alias="mem.scale-down.interval")
    """Minimum time between memory reductions, and the window in which usage must be low."""
    max_parallelism: Annotated[int, LenientNumber] = Field(
        -1, ge=-1, le=MAX_PARALLELISM, alias="parallelism.scale.max"
    )
    """Maximum parallelism; -1 is unlimited."""
    min_parallelism: Parallelism = Field(1, alias="parallelism.scale.min")
    """Minimum parallelism."""
    delay_above: Duration | None = Field(None, alias="delay-detector.scale-up.threshold")
    """The source lag that triggers a scale-up. Default: `max_delay`."""
    busy_above: Ratio = Field(0.8, alias="slot-usage-detector.scale-up.threshold")
    """A non-source vertex scales up above this utilization."""
    busy_below: Ratio = Field(0.2, alias="slot-usage-detector.scale-down.threshold")
    """A non-source vertex scales down below this utilization; sources follow."""
    sample_interval: Duration = Field(
        3 * MINUTE, alias="slot-usage-detector.scale-up.sample-interval"
    )
    """The window over which both thresholds are evaluated."""
    max_process_memory: Memory = Field(16 * GIB, alias="resources.memory-scale-up.max")
    """Maximum memory of one TaskManager or the JobManager."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        if self.max_parallelism != -1 and self.max_parallelism < self.min_parallelism:
            raise ValueError("parallelism.scale.max should be -1 or at least parallelism.scale.min")
        if self.busy_below >= self.busy_above:
            raise ValueError("the scale-down threshold should be less than the scale-up threshold")
        return self


class ConvergenceConfig(ConfigModel):
    quiet: Duration = 24 * HOUR
    """The stable strategy converges after this time without a change."""
    total: Duration = 72 * HOUR
    """It also converges after this total time."""
