"""The inputs of one decision, and the values that several of its stages derive from them."""

from functools import cached_property

from controller.policy.model.graph import ParallelismByVertex, get_parallelism
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.policy.model.reason import Reason
from controller.policy.sizing import blockers
from controller.policy.sizing.bounds import (
    ParallelismBounds,
    UpperBound,
    get_max_slots,
    get_parallelism_bounds,
)
from controller.policy.sizing.sizer import Sizer
from schemas.config.policy import Policy
from schemas.cost import ResourceSpec
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import ReasonCode


class DecisionContext:
    """Each derived value is computed on first use, since most decisions need few of them."""

    def __init__(
        self,
        snapshot: Snapshot | None,
        policy: Policy,
        state: JobState,
        now: float,
        inputs: DecisionInputs,
    ) -> None:
        self.snapshot, self.policy, self.state = snapshot, policy, state
        self.now, self.inputs = now, inputs
        self.graph, self.loads = state.topology.graph, state.loads

    @cached_property
    def current_parallelism(self) -> ParallelismByVertex:
        return get_parallelism(self.graph)

    @cached_property
    def bounds(self) -> dict[str, ParallelismBounds]:
        failed_change = self.state.changes.failed_change
        return get_parallelism_bounds(self.graph, self.policy, failed_change, self.now)

    @cached_property
    def sizer(self) -> Sizer:
        is_pessimistic = self.policy.strategy != "predictive"
        return Sizer(self.state, self.bounds, self.get_slot_budget(), is_pessimistic=is_pessimistic)

    @property
    def exceeds_max_delay(self) -> bool:
        total_seconds = (self.state.lag_seconds or 0) + self.state.metrics.buffer_delay_seconds
        return total_seconds > self.policy.max_delay

    @cached_property
    def missing_metrics_reason(self) -> Reason | None:
        return blockers.find_missing_metrics(self.state, self.loads)

    @property
    def unmeasured_source_reason(self) -> Reason | None:
        return blockers.find_unmeasured_source(self.state)

    @property
    def outage_reason(self) -> Reason | None:
        return blockers.find_outage(self.state)

    @cached_property
    def scale_down_blocker(self) -> Reason | None:
        return (
            self.missing_metrics_reason
            or self.outage_reason
            or blockers.find_memory_pressure(self.state)
            or blockers.find_external_change(self.state, self.now)
        )

    def get_slot_budget(self, resource_spec: ResourceSpec | None = None) -> UpperBound:
        """Return the most slots that the job may use, on new TaskManagers if given their spec."""
        state, snapshot = self.state, self.snapshot
        billed_spec = state.get_billed_spec(resource_spec or state.topology.resource_spec)
        budget = get_max_slots(self.policy, billed_spec, state.get_cost(), self.inputs.cu_quota)
        if resource_spec or snapshot is None or snapshot.free_slots is None:
            return budget
        free_count = max(0, snapshot.free_slots)
        available_count = state.topology.slot_count + free_count
        if available_count >= budget.value:
            return budget
        cause = t"the cluster has {free_count or 'no'} free slots"
        return UpperBound(available_count, ReasonCode.NO_SLOTS, cause)
