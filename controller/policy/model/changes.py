"""The changes of a job's allocation: the one in progress, the last failed one, and their timing."""

import math

from msgspec import Struct

from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.restart_loop import is_caused_by_change
from controller.policy.parameters.observation import (
    CRASH_BACKOFF_SECONDS,
    DEFAULT_DOWNTIME_SECONDS,
    DEFAULT_WARMUP_LOSS_SECONDS,
    MAX_BACKOFF_SECONDS,
    MIN_BACKOFF_SECONDS,
)
from controller.policy.parameters.predictive import TARGET_DAILY_CHANGE_COUNT
from controller.policy.parameters.resources import REDEPLOYMENT_SECONDS
from schemas.cost import ResourceSpec
from schemas.messages.decision import Origin
from schemas.messages.event import Event
from schemas.units import DAY

TERMINAL_STATUSES = ("CANCELED", "CANCELLING", "FINISHED", "SUSPENDED")
# A command's `issued_at` is the decision's time, apart from rounding.
_ISSUE_TIME_TOLERANCE_SECONDS = 1
# Bounds the exponent, since the attempt count is unbounded.
_MAX_BACKOFF_DOUBLINGS = 16


class ResolvedAllocation(Struct, frozen=True):
    """An allocation in which every value is known or assumed."""

    parallelism: ParallelismByVertex
    resource_spec: ResourceSpec


class Change(Struct, frozen=True):
    issued_at: float
    origin: Origin
    previous: ResolvedAllocation
    target: ResolvedAllocation
    interrupted_run_start: float | None
    """`running_since` of the run that this change ends."""
    applied_at: float | None = None
    failure_count: int = 0
    """Failures since `issued_at`, except those at the previous allocation."""
    baseline_failure_rate: float = 0.0
    """Failures per second before `issued_at`."""
    is_dropped: bool = False
    """The actuator dropped this rollback, so it is issued again."""
    command_id: str | None = None
    """None only in a change that was migrated from state version 1."""
    previous_options: dict[str, str] = {}
    """The values that restore the Flink options that this change sets."""

    def has_caused_failures(self, now: float) -> bool:
        elapsed_seconds = now - self.issued_at
        return is_caused_by_change(self.failure_count, elapsed_seconds, self.baseline_failure_rate)

    def is_applied_in(self, allocation: ResolvedAllocation) -> bool:
        """A rescale may move the job to TaskManagers with another resource spec."""
        if self.target.resource_spec == self.previous.resource_spec:
            return allocation.parallelism == self.target.parallelism
        return allocation == self.target


class FailedChange(Struct, frozen=True):
    """A change that was not applied, or that crashed the job."""

    failed_at: float
    previous: ResolvedAllocation
    target: ResolvedAllocation
    has_crashed: bool
    attempt_count: int
    previous_options: dict[str, str] = {}

    @property
    def retry_at(self) -> float:
        return get_retry_time(self.failed_at, self.attempt_count)

    def is_active(self, now: float) -> bool:
        """Whether it still restricts allocations. Afterwards, only `attempt_count` is used."""
        return now < (self.failed_at + CRASH_BACKOFF_SECONDS if self.has_crashed else self.retry_at)


class RescaleTiming(Struct, frozen=True):
    """What a rescale of this job costs. The defaults apply until the first one is measured."""

    lead_seconds: float | None = None
    """From a scale-up request until the restart, while the job still runs."""
    downtime_seconds: float = DEFAULT_DOWNTIME_SECONDS
    warmup_seconds: float = DEFAULT_WARMUP_LOSS_SECONDS
    """The processing lost during the warm-up, in seconds at full capacity."""
    is_measured: bool = False

    @property
    def redeployment_seconds(self) -> float:
        """The processing that replacing the TaskManagers is assumed to lose."""
        return self.downtime_seconds + self.warmup_seconds + REDEPLOYMENT_SECONDS


class ChangeState(Struct, frozen=True):
    current_allocation: ResolvedAllocation | None = None
    """The allocation at which the job last ran."""
    latest: Change | None = None
    """The autoscaler's own change, while it is pending or monitored for failures."""
    changed_at: float | None = None
    redeployed_at: float | None = None
    external_change_at: float | None = None
    """When the allocation was last changed by anything but the autoscaler."""
    external_restart_at: float | None = None
    """When the job was last restarted by anything but the autoscaler."""
    failed_change: FailedChange | None = None
    timing: RescaleTiming = RescaleTiming()
    failure_times: tuple[float, ...] = ()
    parallelism_before_failover: ParallelismByVertex | None = None
    """Set while Flink runs the job at a lower parallelism for lack of slots."""
    daily_count: tuple[float, float] | None = None
    """A count of the autoscaler's changes that decays over a day, and its time."""

    def get_daily_count(self, now: float) -> float:
        """Until its first change, a job is assumed to change at the target rate."""
        if self.daily_count is None:
            return TARGET_DAILY_CHANGE_COUNT
        count, counted_at = self.daily_count
        return count * math.exp(min(0, counted_at - now) / DAY)

    @property
    def pending(self) -> Change | None:
        return self.latest if self.latest and self.latest.applied_at is None else None


def is_outcome_of(outcome: Event, command_id: str | None, issued_at: float) -> bool:
    """Match by `command_id`, or by `issued_at` for state version 1, which stored no id."""
    if outcome.command is None:
        return False
    if command_id is not None:
        return outcome.command.id == command_id
    return outcome.command.issued_at.timestamp() > issued_at - _ISSUE_TIME_TOLERANCE_SECONDS


def get_retry_time(time: float, attempt_count: int) -> float:
    """Return the end of the exponential backoff after a failure at `time`."""
    backoff_factor = 1 << min(attempt_count - 1, _MAX_BACKOFF_DOUBLINGS)
    return time + min(MIN_BACKOFF_SECONDS * backoff_factor, MAX_BACKOFF_SECONDS)
