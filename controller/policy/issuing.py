"""What follows a decision to change a job: its command is either issued or blocked."""

from msgspec.structs import replace

from controller.policy.constraints.exemptions import Constraint, is_subject_to
from controller.policy.constraints.gate import GateResult, requires_restart
from controller.policy.context import DecisionContext
from controller.policy.decide import NO_INPUTS, DecisionResult, decide
from controller.policy.model.changes import Change, ChangeState, ResolvedAllocation, get_retry_time
from controller.policy.model.estimates import ScaleUpEvaluation, ThroughputLimit
from controller.policy.model.flink_memory import get_restoring_options
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.resource_usage import Peak
from controller.policy.model.restart_loop import estimate_failure_rate
from controller.policy.model.strategy_state import ShapeCheck, ShapeState
from controller.policy.observation.capacity import get_pessimistic_estimate
from controller.policy.observation.change_tracking import record_failed_change
from controller.policy.observation.scale_up_evaluation import start_evaluation
from controller.policy.parameters.scaling import MAX_UNCHANGED_LOAD_FACTOR
from controller.policy.rendering import render_change
from schemas.config.policy import Policy
from schemas.messages.decision import Decision
from schemas.messages.snapshot import Blocker, Snapshot
from schemas.reason_codes import ReasonCode

_OVERLOAD_CODES = (ReasonCode.THROUGHPUT_DROP, ReasonCode.DELAY, ReasonCode.BUSY)


def record_issued(result: DecisionResult, command_id: str) -> JobState:
    """Return the state in which the change of `result` is pending as `command_id`."""
    _, state, context, proposal = result
    assert proposal
    schedule = state.strategy_state.schedule
    if schedule and is_subject_to(proposal, Constraint.PLAN_TRIGGER):
        schedule = replace(
            schedule,
            issued_at=context.now,
            command_id=command_id,
            attempt_count=schedule.attempt_count + 1,
            pending_options=proposal.options,
        )
    changes = _add_pending_change(proposal, context, command_id)
    assert changes.latest
    shape = _update_shape_state(proposal, context, changes.latest)
    return replace(
        state,
        changes=changes,
        estimates=replace(
            state.estimates,
            scale_up_evaluations=_start_evaluations(proposal, context),
            throughput_limits=_restart_limit_backoff(proposal, context),
        ),
        strategy_state=replace(state.strategy_state, schedule=schedule, shape=shape),
    )


def block_decision(result: DecisionResult, blocker: Blocker) -> Decision:
    """Return a hold that recommends the change of `result`, whose command `blocker` refused."""
    assert result.proposal
    gate_result = GateResult(result.proposal, blocker)
    return render_change(gate_result, result.state.strategy_state, result.context)


def decide_and_record(
    snapshot: Snapshot | None,
    policy: Policy,
    state: JobState,
    now: float,
    inputs: DecisionInputs = NO_INPUTS,
    command_id: str | None = None,
) -> tuple[Decision, JobState]:
    """For replays and simulations, where every change counts as issued."""
    result = decide(snapshot, policy, state, now, inputs)
    if result.decision.action == "hold":
        return result.decision, result.state
    return result.decision, record_issued(result, command_id or f"{now}")


def _add_pending_change(
    proposal: Proposal, context: DecisionContext, command_id: str
) -> ChangeState:
    state, now = context.state, context.now
    changes, latest_change = state.changes, state.changes.latest
    is_rollback = proposal.kind is ProposalKind.ROLLBACK
    if latest_change and (
        not latest_change.is_dropped if is_rollback else _reverses_scale_down(proposal, context)
    ):
        changes = record_failed_change(
            changes, latest_change.previous, latest_change, now, has_crashed=is_rollback
        )
    # A job may run out of memory before any snapshot has shown it running.
    current_allocation = changes.current_allocation or ResolvedAllocation(
        context.current_parallelism, state.topology.resource_spec
    )
    change = Change(
        issued_at=now,
        origin=proposal.origin,
        previous=current_allocation,
        target=ResolvedAllocation(
            proposal.parallelism, proposal.resource_spec or current_allocation.resource_spec
        ),
        interrupted_run_start=state.run.running_since,
        baseline_failure_rate=estimate_failure_rate(changes.failure_times, now),
        command_id=command_id,
        previous_options=get_restoring_options(
            proposal.options, state.topology.options, state.topology.resource_spec
        ),
    )
    return replace(
        changes,
        current_allocation=current_allocation,
        latest=change,
        changed_at=now,
        daily_count=(changes.get_daily_count(now) + 1, now),
        redeployed_at=now if requires_restart(proposal, context) else changes.redeployed_at,
    )


def _update_shape_state(proposal: Proposal, context: DecisionContext, change: Change) -> ShapeState:
    state, now = context.state, context.now
    shape, spec = state.strategy_state.shape, state.topology.resource_spec
    needs_more_memory = (
        proposal.kind is ProposalKind.MEMORY_INCREASE
        # The other pools are enlarged by options, which every later shape keeps.
        and (
            proposal.code is not ReasonCode.OOM
            or state.metrics.jvm.oom_kind in (None, "heap", "container")
        )
        and change.target.resource_spec.task_manager_memory > spec.task_manager_memory
    )
    if needs_more_memory or proposal.kind is ProposalKind.SHAPE_REVERT:
        return shape.reject_shape(spec, now, has_harmed_job=True)
    if proposal.kind is not ProposalKind.SHAPE:
        return shape
    model, layout = context.sizer.resource_model, state.topology.memory_layout
    state_bytes = (
        model.heap.min_state_ratio * layout.total_heap if model and model.heap and layout else 0
    )
    return replace(
        shape, plan=None, check=ShapeCheck(change), heap_state_bytes=Peak(state_bytes, now)
    )


def _reverses_scale_down(proposal: Proposal, context: DecisionContext) -> bool:
    """Return whether `proposal` reverses the latest scale-down although the load has not risen."""
    state, check = context.state, context.state.estimates.scale_down_check
    if not (check and check.baseline_rates and context.current_parallelism == check.target):
        return False
    is_scale_up = any(
        proposal.parallelism[id] > target_parallelism
        for id, target_parallelism in check.target.items()
    )
    if not (is_scale_up and proposal.code in _OVERLOAD_CODES):
        return False
    arrival_rate = sum(state.metrics.backlogs[id].recent_rate or 0 for id in check.baseline_rates)
    max_unchanged_rate = sum(check.baseline_rates.values()) * MAX_UNCHANGED_LOAD_FACTOR
    return check.has_failed(state.time) or arrival_rate <= max_unchanged_rate


def _start_evaluations(
    proposal: Proposal, context: DecisionContext
) -> dict[str, ScaleUpEvaluation]:
    # Under another shape, a vertex's subtasks are not comparable with the current ones.
    if proposal.origin != "strategy" or proposal.kind is ProposalKind.SHAPE:
        return {}
    state, evaluations = context.state, {}
    for id, estimate in state.estimates.capacities.items():
        vertex = context.graph[id]
        if state.run.is_warm(state.time):
            estimate = get_pessimistic_estimate(estimate, vertex, context.loads[id])
        if evaluation := start_evaluation(vertex, estimate, proposal.parallelism[id]):
            evaluations[id] = evaluation
    return evaluations


def _restart_limit_backoff(
    proposal: Proposal, context: DecisionContext
) -> dict[str, ThroughputLimit]:
    """A revert may come long after its evaluation, and its warm-up must not clear the limit."""
    limits, time = context.state.estimates.throughput_limits, context.state.time
    if proposal.kind is not ProposalKind.SCALE_UP_REVERT:
        return limits
    return limits | {
        id: replace(limit, detected_at=time, retry_at=get_retry_time(time, limit.attempt_count))
        for id, limit in limits.items()
        if time < limit.retry_at and proposal.parallelism[id] < context.current_parallelism[id]
    }
