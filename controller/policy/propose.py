"""The propose stage: runs the proposers of the job's current phase."""

from collections.abc import Callable

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.changes import TERMINAL_STATUSES
from controller.policy.model.proposal import Hold, Proposal, Selection, create_hold
from controller.policy.model.strategy_state import StrategyState
from controller.policy.proposers.adaptive import run_adaptive_strategy
from controller.policy.proposers.cpu import propose_cpu_increase
from controller.policy.proposers.heap_state import propose_heap_scale_up
from controller.policy.proposers.idle_subtasks import propose_idle_subtask_release
from controller.policy.proposers.limit_enforcement import propose_limit_enforcement
from controller.policy.proposers.memory import propose_memory_change
from controller.policy.proposers.predictive.strategy import run_predictive_strategy
from controller.policy.proposers.reverts import propose_scale_down_revert, propose_scale_up_revert
from controller.policy.proposers.rollback import propose_rollback
from controller.policy.proposers.schedule import propose_scheduled_change
from controller.policy.proposers.shape import check_shape_change, propose_shape_change
from controller.policy.proposers.stable import run_stable_strategy
from controller.policy.rules.plans import get_active_plan_name
from schemas.reason_codes import ReasonCode

type Strategy = Callable[[DecisionContext, StrategyState], tuple[Proposal | Hold, StrategyState]]
type Phase = Callable[[DecisionContext, StrategyState], Selection | None]

STRATEGIES: dict[str, Strategy] = {
    "adaptive": run_adaptive_strategy,
    "predictive": run_predictive_strategy,
    "stable": run_stable_strategy,
}


def propose(context: DecisionContext) -> Selection:
    strategy_state = _clear_inactive_state(context)
    for phase in PHASES:
        if selection := phase(context, strategy_state):
            return selection
    return _propose_for_running_job(context, strategy_state)


def _clear_inactive_state(context: DecisionContext) -> StrategyState:
    """A job that returns to the stable strategy or to a plan starts without its earlier state."""
    policy, strategy_state = context.policy, context.state.strategy_state
    has_plan = bool(get_active_plan_name(policy, context.state))
    is_stable = policy.strategy == "stable" and policy.mode != "off" and not has_plan
    if strategy_state.convergence and not is_stable:
        strategy_state = replace(strategy_state, convergence=None)
    if strategy_state.schedule and not has_plan:
        strategy_state = replace(strategy_state, schedule=None)
    return strategy_state


def _hold_if_off(context: DecisionContext, strategy_state: StrategyState) -> Selection | None:
    if context.policy.mode != "off":
        return None
    return Selection(strategy_state, hold=create_hold(ReasonCode.OFF, t"the job's mode is off"))


def _hold_if_command_pending(
    context: DecisionContext, strategy_state: StrategyState
) -> Selection | None:
    if not (command := context.inputs.pending_command):
        return None
    hold = _create_pending_hold(context.now - command.issued_at.timestamp())
    return Selection(strategy_state, hold=hold)


def _handle_failed_change(
    context: DecisionContext, strategy_state: StrategyState
) -> Selection | None:
    proposal = propose_rollback(context)
    return Selection(strategy_state, (proposal,)) if proposal else None


def _hold_if_change_pending(
    context: DecisionContext, strategy_state: StrategyState
) -> Selection | None:
    if not (change := context.state.changes.pending):
        return None
    return Selection(strategy_state, hold=_create_pending_hold(context.now - change.issued_at))


def _follow_plan(context: DecisionContext, strategy_state: StrategyState) -> Selection | None:
    if not (plan_name := get_active_plan_name(context.policy, context.state)):
        return None
    schedule, hold, proposals = propose_scheduled_change(plan_name, context)
    can_enforce_limits = context.snapshot and hold.code is ReasonCode.SCHEDULED
    if can_enforce_limits and (enforcement := propose_limit_enforcement(context)):
        proposals += (enforcement,)
    return Selection(replace(strategy_state, schedule=schedule), proposals, hold)


def _hold_if_no_snapshot(
    context: DecisionContext, strategy_state: StrategyState
) -> Selection | None:
    if context.snapshot:
        return None
    template = t"no metrics for {context.now - context.state.time:duration}"
    return Selection(strategy_state, hold=create_hold(ReasonCode.SILENT, template))


def _handle_stopped_job(
    context: DecisionContext, strategy_state: StrategyState
) -> Selection | None:
    run = context.state.run
    if run.running_since is not None:
        return None
    status = "still starting its tasks" if run.status == "RUNNING" else run.status
    hold = create_hold(ReasonCode.NOT_RUNNING, t"the job is {status}")
    if run.status in TERMINAL_STATUSES:
        return Selection(strategy_state, hold=hold)
    # A job that keeps running out of memory may never run again without more.
    memory_result = propose_memory_change(context)
    shape_revert, shape_state = check_shape_change(context, strategy_state.shape)
    strategy_state = replace(strategy_state, shape=shape_state)
    return _collect_results(strategy_state, hold, memory_result, shape_revert)


PHASES: tuple[Phase, ...] = (
    _hold_if_off,
    _hold_if_command_pending,
    _handle_failed_change,
    _hold_if_change_pending,
    _follow_plan,
    _hold_if_no_snapshot,
    _handle_stopped_job,
)
"""The first that applies excludes all later ones, and the proposers of a running job."""


def _propose_for_running_job(context: DecisionContext, strategy_state: StrategyState) -> Selection:
    strategy_result, strategy_state = STRATEGIES[context.policy.strategy](context, strategy_state)
    shape_proposal, shape_state = propose_shape_change(context, strategy_state.shape)
    if shape_state is not strategy_state.shape:
        strategy_state = replace(strategy_state, shape=shape_state)
    return _collect_results(
        strategy_state,
        strategy_result,
        propose_memory_change(context),
        propose_scale_down_revert(context),
        propose_scale_up_revert(context),
        propose_limit_enforcement(context),
        propose_idle_subtask_release(context),
        propose_heap_scale_up(context),
        propose_cpu_increase(context),
        shape_proposal,
    )


def _collect_results(
    strategy_state: StrategyState,
    main_result: Proposal | Hold,
    memory_result: Proposal | Hold | None,
    *other_results: Proposal | None,
) -> Selection:
    results = (main_result, memory_result, *other_results)
    return Selection(
        strategy_state,
        tuple([result for result in results if isinstance(result, Proposal)]),
        main_result if isinstance(main_result, Hold) else None,
        memory_result if isinstance(memory_result, Hold) else None,
    )


def _create_pending_hold(age_seconds: float) -> Hold:
    template = t"waiting for the change issued {age_seconds:duration} ago"
    return create_hold(ReasonCode.PENDING, template)
