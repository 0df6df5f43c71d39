"""The scaling policy of one job."""

from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AwareDatetime, Field, model_validator

from schemas.config.base import ConfigModel
from schemas.config.calendar import WEEKDAYS, TimeOfDay, TimezoneName, Weekday
from schemas.config.plan import Plan, PlanName
from schemas.config.resource_plan import ResourcePlan
from schemas.config.rules import (
    AdvancedConfig,
    ConvergenceConfig,
    ScaleDownRules,
    ScaleUpRules,
    Toggle,
)
from schemas.config.shape import ShapeConfig
from schemas.fields import MAX_PARALLELISM, CaseInsensitive, CpuCores, Parallelism
from schemas.units import GIB, MINUTE, Duration, Memory

MAX_PLANS = 20

Mode = Literal["monitor", "autopilot", "scheduled", "off"]
Strategy = Literal["predictive", "adaptive", "stable"]


class VertexBounds(ConfigModel):
    min_parallelism: Parallelism | None = None
    max_parallelism: Parallelism | None = None
    pinned: bool = False
    """Keep the vertex at its current parallelism."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if (self.min_parallelism or 1) > (self.max_parallelism or MAX_PARALLELISM):
            raise ValueError("min_parallelism should not exceed max_parallelism")
        return self


class QuietHours(ConfigModel):
    start: TimeOfDay = Field(alias="from")
    end: TimeOfDay = Field(alias="to")
    """A time at or before `from` is on the next day."""
    days: list[Weekday] = Field(default_factory=lambda: list(WEEKDAYS))
    """The weekdays on which the interval starts. Default: all."""
    timezone: TimezoneName = "UTC"


class FixedPlan(ConfigModel):
    plan: str
    saved_at: AwareDatetime


class EffectiveLimits(NamedTuple):
    """A policy's limits with its strategy's defaults applied."""

    cpu: float
    memory: int
    min_parallelism: int
    max_parallelism: int
    cooldown: float


class Policy(ConfigModel):
    mode: Annotated[Mode, CaseInsensitive] = "monitor"
    """`monitor` only recommends, `autopilot` follows `strategy`, `scheduled` follows `plan`."""
    strategy: Annotated[Strategy, CaseInsensitive] = "predictive"
    """The scaling algorithm in `monitor` and `autopilot` mode."""
    max_delay: Annotated[Duration, Field(gt=0)] = MINUTE
    """Maximum source lag: the longest time that a record may wait at a source."""
    max_cpu: CpuCores | None = None
    """Maximum cores of the whole job. Default 64, or 16 under the stable strategy. A default limit
    only blocks scale-ups; an explicit limit also scales down a job that exceeds it."""
    max_memory: Annotated[Memory, Field(gt=0)] | None = None
    """Maximum memory of the whole job. Default 256GiB, or 64GiB under the stable strategy."""
    min_parallelism: Parallelism = 1
    """Minimum parallelism of each vertex."""
    max_parallelism: Parallelism | None = None
    """Maximum parallelism of each vertex. Default 1024, or unlimited under the stable strategy."""
    cooldown: Duration | None = None
    """Minimum time between a strategy's changes. Default 10m, or 1m under the predictive one."""
    restart_interval: Duration = 10 * MINUTE
    """Minimum time between a strategy's changes that redeploy the job."""
    change_timeout: Annotated[Duration, Field(gt=0)] = 10 * MINUTE
    """A change is rolled back if the job is not running within this time."""
    operators: dict[str, VertexBounds] = Field(default_factory=dict)
    """Parallelism bounds for individual vertices, by name or id."""
    quiet_hours: list[QuietHours] = Field(default_factory=list)
    """Intervals in which neither a strategy nor a plan changes the job."""
    allow_unaligned_rescale: bool = False
    """Allow rescaling a job that uses unaligned checkpoints."""
    allow_state_loss: bool = False
    """Allow changing a job that has no checkpoint to restore from."""
    scale_up: ScaleUpRules = Field(default_factory=ScaleUpRules)
    """`delay` and `busy` apply to the adaptive strategy; the memory rules apply to all."""
    scale_down: ScaleDownRules = Field(default_factory=ScaleDownRules)
    """`busy` applies to the adaptive strategy; `memory` applies to all."""
    shape: Annotated[ShapeConfig | None, Toggle] = Field(default_factory=ShapeConfig)
    """Bounds on a TaskManager's CPU, memory and slots. With `off`, only the memory rules and a
    lack of network buffers change them."""
    advanced: AdvancedConfig = Field(default_factory=AdvancedConfig)
    """The stable strategy's thresholds."""
    convergence: ConvergenceConfig = Field(default_factory=ConvergenceConfig)
    plan: str | None = None
    """The name of the applied plan, in `scheduled` mode."""
    plan_applied_at: AwareDatetime | None = None
    """Set by `autopilot plan apply`. A new value reapplies the active period."""
    plans: dict[PlanName, Plan] = Field(default_factory=dict)
    """Plans by name, 20 at most."""
    fixed_plan: FixedPlan | None = None
    """Set by saving a recommended fixed plan. It replaces the strategy at the job's next
    deployment."""
    resource_plan: ResourcePlan | None = None
    """Set by `autopilot resources apply`, to store values that need a new job submission."""

    @property
    def applies_changes(self) -> bool:
        """Whether the mode lets Autopilot change the job without a manual request."""
        return self.mode in ("autopilot", "scheduled")

    @cached_property
    def limits(self) -> EffectiveLimits:
        is_stable = self.strategy == "stable"
        min_parallelism = self.min_parallelism
        if is_stable:
            min_parallelism = max(min_parallelism, self.advanced.min_parallelism)
        default_max_parallelism = MAX_PARALLELISM if is_stable else max(min_parallelism, 1024)
        default_cooldown = MINUTE if self.strategy == "predictive" else 10 * MINUTE
        return EffectiveLimits(
            cpu=self.max_cpu or (16 if is_stable else 64),
            memory=self.max_memory or (64 if is_stable else 256) * GIB,
            min_parallelism=min_parallelism,
            max_parallelism=self.configured_max_parallelism or default_max_parallelism,
            cooldown=default_cooldown if self.cooldown is None else self.cooldown,
        )

    @cached_property
    def configured_max_parallelism(self) -> int | None:
        """The lower of `max_parallelism` and the stable strategy's `parallelism.scale.max`."""
        stable_limit = self.advanced.max_parallelism if self.strategy == "stable" else None
        limits = (self.max_parallelism, stable_limit)
        return min((limit for limit in limits if limit and limit > 0), default=None)

    def find_conflicts(self) -> list[str]:
        """Return the validation errors that are only detectable after merging all layers."""
        scale_up, scale_down = self.scale_up, self.scale_down
        conditions = {
            "min_parallelism: should not exceed max_parallelism": (
                self.limits.min_parallelism > self.limits.max_parallelism
            ),
            "scale_down.busy.below: should be less than scale_up.busy.above": (
                scale_up.busy and scale_down.busy and scale_down.busy.below >= scale_up.busy.above
            ),
            "scale_down.memory.below: should be less than scale_up.memory.above": (
                scale_up.memory
                and scale_down.memory
                and scale_down.memory.below >= scale_up.memory.above
            ),
            f"plans: a job has {MAX_PLANS} plans at most; delete one": len(self.plans) > MAX_PLANS,
            "plan: scheduled mode needs the name of a plan": (
                self.mode == "scheduled" and not self.plan
            ),
            f"plan: there is no plan named {self.plan!r} under plans": (
                self.plan and self.plan not in self.plans
            ),
            "fixed_plan: there is no plan of that name under plans": (
                self.fixed_plan and self.fixed_plan.plan not in self.plans
            ),
            "plan: `mode: autopilot` and a scheduled plan are mutually exclusive; stop the plan "
            "first (`autopilot plan stop`, or remove `plan`), or set `mode: scheduled`": (
                self.mode == "autopilot" and self.plan
            ),
        }
        return [message for message, is_violated in conditions.items() if is_violated]
