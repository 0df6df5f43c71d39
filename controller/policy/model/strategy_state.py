"""What the strategies and the schedule carry from one snapshot to the next.

Reasons are stored as rendered text, so that their parameters are no part of the stored format.
"""

from msgspec import Struct
from msgspec.structs import replace

from controller.policy.model.changes import Change
from controller.policy.model.condition_timers import ConditionTimers
from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.resource_usage import Peak
from controller.policy.parameters.resources import REJECTED_SHAPE_EXPIRY_SECONDS
from schemas.config.policy import Policy
from schemas.cost import ResourceSpec
from schemas.reason_codes import ReasonCode


class ForecastModel(Struct, frozen=True):
    """`weights` and `errors` are arrays of little-endian float32."""

    fitted_at: float
    weights: bytes
    errors: bytes


class LowPeriod(Struct, frozen=True):
    """The arrival rate has been well below its recent level."""

    since: float
    flat_since: float
    peak_rate: float
    """The highest arrival rate since `flat_since`, in records/s."""


class CapacityPlan(Struct, frozen=True):
    """The result of the latest forecast, which is reused until the next one."""

    planned_at: float
    arrival_rate: float
    code: ReasonCode
    message: str
    parallelism: ParallelismByVertex | None
    """None keeps the current parallelism."""


class PredictiveState(Struct, frozen=True):
    updated_at: float = 0.0
    arrival_rate: float = 0.0
    smoothed_rate: float | None = None
    """The arrival rate over about the last minute."""
    rising_sample_count: int = 0
    saturated_since: float | None = None
    forecast_model: ForecastModel | None = None
    plan: CapacityPlan | None = None
    reference_rate: float = 0.0
    """The decaying peak of `smoothed_rate`, against which a step-down is measured."""
    low_period: LowPeriod | None = None
    stepped_down_at: float = 0.0


class ScheduleState(Struct, frozen=True):
    """The progress of a plan's latest trigger. It is saved together with its command."""

    plan_key: str
    """Changes when the plan is edited or applied again."""
    period_index: int | None
    """None before the plan's first trigger."""
    active_since: float
    """The time of the trigger, or when the plan was applied if that is later."""
    observed_at: float
    next_trigger_at: float | None
    description: str
    """Names the active period and the next trigger."""
    issued_at: float | None = None
    command_id: str | None = None
    attempt_count: int = 0
    is_complete: bool = False
    is_overridden: bool = False
    applied_options: dict[str, str] = {}
    """The Flink options that plans have set, since snapshots omit most of them."""
    pending_options: dict[str, str] = {}


class ConvergenceState(Struct, frozen=True):
    mode: str
    since: float
    quiet_since: float
    observed_at: float
    is_converged: bool = False

    def get_convergence_time(self, policy: Policy) -> float:
        """Return when the job converges if it has no further change."""
        config = policy.convergence
        return min(self.quiet_since + config.quiet, self.since + config.total)


class ShapePlan(Struct, frozen=True):
    """A cheaper shape, which is proposed until the next evaluation."""

    resource_spec: ResourceSpec
    options: dict[str, str]
    message: str
    parallelism: ParallelismByVertex
    sized_at: float
    """When `parallelism` was computed for the arrival rate."""
    max_rate: float | None = None
    """A saving waits for an arrival rate of at most this. None if the change is required."""


class ShapeCheck(Struct, frozen=True):
    """Watches a job after a change of its shape, and holds what would restore the previous one."""

    change: Change
    late_since: tuple[float, float] | None = None
    """Since when lag has exceeded `max_delay` without a decrease, and its peak since then."""


class RejectedShape(Struct, frozen=True):
    resource_spec: ResourceSpec
    rejected_at: float
    has_harmed_job: bool
    """If False, it was never deployed, as when no node is large enough."""


class ShapeState(Struct, frozen=True, kw_only=True):
    evaluated_at: float = 0.0
    plan: ShapePlan | None = None
    check: ShapeCheck | None = None
    heap_state_bytes: Peak | None = None
    """The least heap state that earlier shapes showed. One TaskManager count cannot show any."""
    rejected_shapes: tuple[RejectedShape, ...] = ()

    def get_rejected_shapes(self, now: float) -> list[RejectedShape]:
        min_time = now - REJECTED_SHAPE_EXPIRY_SECONDS
        return [shape for shape in self.rejected_shapes if shape.rejected_at > min_time]

    def reject_shape(self, spec: ResourceSpec, now: float, *, has_harmed_job: bool) -> ShapeState:
        other_shapes = [
            shape for shape in self.get_rejected_shapes(now) if shape.resource_spec != spec
        ]
        rejected_shapes = (*other_shapes, RejectedShape(spec, now, has_harmed_job))
        return replace(self, plan=None, rejected_shapes=rejected_shapes)


class StrategyState(Struct, frozen=True, kw_only=True):
    condition_timers: ConditionTimers = {}
    """The timers, keyed by rule name and vertex id."""
    predictive: PredictiveState = PredictiveState()
    shape: ShapeState = ShapeState()
    convergence: ConvergenceState | None = None
    """Set under the stable strategy."""
    schedule: ScheduleState | None = None
    """Set while a plan is active."""
