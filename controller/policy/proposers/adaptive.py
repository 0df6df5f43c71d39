"""The adaptive strategy: the threshold rules under `scale_up` and `scale_down`."""

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Hold, Proposal
from controller.policy.model.strategy_state import StrategyState
from controller.policy.rules.thresholds import (
    ThresholdRule,
    ThresholdRules,
    evaluate_threshold_rules,
)


def run_adaptive_strategy(
    context: DecisionContext, strategy_state: StrategyState
) -> tuple[Proposal | Hold, StrategyState]:
    policy = context.policy
    lag_rule, high_utilization_rule, low_utilization_rule = (
        policy.scale_up.delay,
        policy.scale_up.busy,
        policy.scale_down.busy,
    )
    rules = ThresholdRules(
        ThresholdRule(lag_rule.above or policy.max_delay, lag_rule.duration) if lag_rule else None,
        ThresholdRule(high_utilization_rule.above, high_utilization_rule.duration)
        if high_utilization_rule
        else None,
        ThresholdRule(low_utilization_rule.below, low_utilization_rule.duration)
        if low_utilization_rule
        else None,
    )
    result, timers = evaluate_threshold_rules(rules, context)
    return result, replace(strategy_state, condition_timers=timers)
