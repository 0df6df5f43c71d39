"""The stable strategy: the threshold rules under `advanced`, with convergence tracking."""

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Hold, Proposal, create_hold
from controller.policy.model.strategy_state import StrategyState
from controller.policy.rules.convergence import update_convergence
from controller.policy.rules.thresholds import (
    ThresholdRule,
    ThresholdRules,
    evaluate_threshold_rules,
)
from controller.policy.sizing.fixes import SHUFFLE_AFTER_SOURCE
from schemas.reason_codes import ReasonCode

_DISABLE_CHAINING_FIX = (
    "to see which operator is slow, break the operator chains with "
    "`pipeline.operator-chaining.enabled: false`"
)
_FIXES = {
    ReasonCode.PARTITIONS: f"add partitions, or {SHUFFLE_AFTER_SOURCE}",
    ReasonCode.NO_REMEDY: _DISABLE_CHAINING_FIX,
    ReasonCode.CEILING: _DISABLE_CHAINING_FIX,
}


def run_stable_strategy(
    context: DecisionContext, strategy_state: StrategyState
) -> tuple[Proposal | Hold, StrategyState]:
    policy, state = context.policy, context.state
    config = policy.advanced
    lag_threshold_seconds = config.delay_above or policy.max_delay
    rules = ThresholdRules(
        ThresholdRule(lag_threshold_seconds, config.sample_interval),
        ThresholdRule(config.busy_above, config.sample_interval),
        ThresholdRule(config.busy_below, config.sample_interval),
        # In a job that is one operator chain, there is no other vertex for a source to follow.
        includes_sources=len(state.metrics.backlogs) == len(context.graph),
    )
    result, timers = evaluate_threshold_rules(rules, context)
    lag_seconds = state.lag_seconds or 0
    if isinstance(result, Hold) and lag_seconds > lag_threshold_seconds and result.code in _FIXES:
        template = t"{result.reason.template}; {_FIXES[result.code]}"
        result = create_hold(result.code, template, *result.causes)
    convergence = update_convergence(
        strategy_state.convergence,
        state.changes,
        policy,
        lag_seconds > policy.max_delay,
        context.now,
    )
    return result, replace(strategy_state, condition_timers=timers, convergence=convergence)
