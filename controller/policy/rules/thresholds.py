"""The lag and utilization rules that the adaptive and stable strategies share."""

from operator import attrgetter
from typing import NamedTuple

from controller.policy.context import DecisionContext
from controller.policy.model.condition_timers import ConditionTimers
from controller.policy.model.proposal import Hold, Proposal, ProposalKind, create_hold
from controller.policy.model.reason import Reason
from controller.policy.observation.condition_tracker import ConditionTracker
from controller.policy.parameters.scaling import (
    CATCH_UP_TOLERANCE_FACTOR,
    CATCH_UP_UTILIZATION,
    DEFAULT_SCALE_UP_UTILIZATION,
    DEFAULT_THRESHOLD_GAP_FACTOR,
    MAX_TARGET_UTILIZATION,
    MIN_TARGET_UTILIZATION,
    SATURATED_SCALE_FACTOR,
    SCALE_DOWN_JOIN_RATIO,
)
from controller.policy.rules.catch_up import (
    check_backlog_drains,
    check_lag_blocks_scale_down,
    get_catch_up_deadline,
    get_catch_up_rates,
    is_rate_understated,
)
from schemas.reason_codes import ReasonCode


class ThresholdRule(NamedTuple):
    threshold: float
    duration_seconds: float


class ThresholdRules(NamedTuple):
    high_lag: ThresholdRule | None
    high_utilization: ThresholdRule | None
    low_utilization: ThresholdRule | None
    includes_sources: bool = True
    """If False, a source's utilization triggers no change, and it scales with the others."""

    @property
    def target_utilization(self) -> float:
        """Two thirds of the way from the low threshold to the high one."""
        high_rule, low_rule = self.high_utilization, self.low_utilization
        high_threshold = high_rule.threshold if high_rule else DEFAULT_SCALE_UP_UTILIZATION
        low_threshold = (
            low_rule.threshold if low_rule else high_threshold / DEFAULT_THRESHOLD_GAP_FACTOR
        )
        utilization = low_threshold + abs(high_threshold - low_threshold) * 2 / 3
        return max(MIN_TARGET_UTILIZATION, min(MAX_TARGET_UTILIZATION, utilization))


class _Violation(NamedTuple):
    remaining_seconds: float
    """Seconds until the rule fires."""
    reason: Reason


def evaluate_threshold_rules(
    rules: ThresholdRules, context: DecisionContext
) -> tuple[Proposal | Hold, ConditionTimers]:
    tracker = ConditionTracker(context.state.strategy_state.condition_timers, context.state.time)
    violations = _track_violations(rules, context, tracker)
    idle_seconds = _track_idle_seconds(rules, context, tracker)
    low_rule = rules.low_utilization
    result: Proposal | Hold
    if triggers := [reason for remaining_seconds, reason in violations if remaining_seconds <= 0]:
        result = _propose_scale_up(rules, context, triggers[0])
    elif violations:
        remaining_seconds, reason = min(violations, key=attrgetter("remaining_seconds"))
        template = t"{reason.template}; the rule fires in {remaining_seconds:duration}"
        result = create_hold(ReasonCode.WATCHING, template)
    elif low_rule and idle_seconds and max(idle_seconds.values()) >= low_rule.duration_seconds:
        result = _propose_scale_down(rules, low_rule, context, idle_seconds, tracker.timers)
    else:
        blocker = context.missing_metrics_reason or context.outage_reason
        result = Hold(blocker or _describe_steady_state(context))
    return result, tracker.timers


def _track_violations(
    rules: ThresholdRules, context: DecisionContext, tracker: ConditionTracker
) -> list[_Violation]:
    state, violations = context.state, []
    if (rule := rules.high_lag) and (source_lag_seconds := state.lag_seconds) is not None:
        lag_seconds = source_lag_seconds + state.metrics.buffer_delay_seconds
        elapsed_seconds = tracker.update_timer("delay", lag_seconds > rule.threshold)
        if elapsed_seconds >= 0:
            reason = Reason(
                ReasonCode.DELAY,
                t"lag is {lag_seconds:duration}, above {rule.threshold:duration} for "
                t"{elapsed_seconds:duration}",
            )
            violations.append(_Violation(rule.duration_seconds - elapsed_seconds, reason))
    if not (rule := rules.high_utilization):
        return violations
    usage = state.estimates.resources
    if usage.is_exclusive and (cpu_utilization := usage.cpu.utilization) is not None:
        is_high = cpu_utilization > rule.threshold and state.run.is_warm(state.time)
        if (elapsed_seconds := tracker.update_timer("cpu", is_high)) >= 0:
            reason = Reason(
                ReasonCode.CPU,
                t"CPU utilization is {cpu_utilization:.0%}, above {rule.threshold:.0%} for "
                t"{elapsed_seconds:duration}",
            )
            violations.append(_Violation(rule.duration_seconds - elapsed_seconds, reason))
    for id, load in context.loads.items():
        vertex, utilization = context.graph[id], load.mean_utilization if load else None
        if utilization is None or not (vertex.inputs or rules.includes_sources):
            continue
        elapsed_seconds = tracker.update_timer(f"busy {id}", utilization > rule.threshold)
        if elapsed_seconds >= 0:
            reason = Reason(
                ReasonCode.BUSY,
                t"utilization of {vertex.name:vertex} is {utilization:.0%}, above "
                t"{rule.threshold:.0%} for {elapsed_seconds:duration}",
            )
            violations.append(_Violation(rule.duration_seconds - elapsed_seconds, reason))
    return violations


def _track_idle_seconds(
    rules: ThresholdRules, context: DecisionContext, tracker: ConditionTracker
) -> dict[str, float]:
    """Return how long each vertex that can scale down has been below the low threshold."""
    idle_seconds: dict[str, float] = {}
    if not (rule := rules.low_utilization):
        return idle_seconds
    for id, load in context.loads.items():
        if load and load.mean_utilization is not None:
            is_idle, vertex = load.mean_utilization < rule.threshold, context.graph[id]
            elapsed_seconds = tracker.update_timer(f"idle {id}", is_idle, load.input_rate)
            # At parallelism 1 it would fire at every snapshot, and scale the others down early.
            if is_idle and vertex.parallelism > 1 and (vertex.inputs or rules.includes_sources):
                idle_seconds[id] = elapsed_seconds
    return idle_seconds


def _propose_scale_up(
    rules: ThresholdRules, context: DecisionContext, trigger: Reason
) -> Proposal | Hold:
    lag_threshold_seconds = rules.high_lag.threshold if rules.high_lag else context.policy.max_delay
    deadline_seconds = get_catch_up_deadline(context.state, max(lag_threshold_seconds, 1))
    tolerated_seconds = deadline_seconds * CATCH_UP_TOLERANCE_FACTOR
    if reason := check_backlog_drains(context, lag_threshold_seconds, tolerated_seconds):
        return Hold(reason)
    sizer, utilization = context.sizer, rules.target_utilization
    rates = {
        id: max(sizer.arrival_rates[id], rate * utilization / CATCH_UP_UTILIZATION)
        for id, rate in get_catch_up_rates(context, deadline_seconds).items()
    }
    for id in rates:
        if (load := context.loads[id]) and is_rate_understated(context.state.metrics.backlogs[id]):
            rates[id] = max(rates[id], load.input_rate * SATURATED_SCALE_FACTOR * utilization)
    desired_parallelism, shortfall = sizer.size_job(rates, utilization)
    current_parallelism = context.current_parallelism
    parallelism = {
        id: max(current_parallelism[id], desired_parallelism[id]) for id in current_parallelism
    }
    if parallelism != current_parallelism:
        reasons = (trigger, shortfall) if shortfall else (trigger,)
        return Proposal(ProposalKind.STRATEGY, reasons, parallelism)
    if shortfall:
        return Hold(shortfall, (trigger,))
    if context.missing_metrics_reason:
        return Hold(context.missing_metrics_reason)
    template = t"every vertex has enough parallelism for the arrival rate"
    return create_hold(ReasonCode.NO_REMEDY, template, trigger)


def _propose_scale_down(
    rules: ThresholdRules,
    rule: ThresholdRule,
    context: DecisionContext,
    idle_seconds: dict[str, float],
    timers: ConditionTimers,
) -> Proposal | Hold:
    if blocker := context.scale_down_blocker or check_lag_blocks_scale_down(context):
        return Hold(blocker)
    sizer, current_parallelism = context.sizer, context.current_parallelism
    current_rates = sizer.get_input_rates(sizer.arrival_rates)
    # Including the vertices that would fire soon saves each a restart of its own.
    input_rates = {
        id: max(current_rates.get(id, 0), timers[f"idle {id}"].peak_value)
        for id, seconds in idle_seconds.items()
        if seconds >= rule.duration_seconds * SCALE_DOWN_JOIN_RATIO
    }
    if not rules.includes_sources:
        backlogs = context.state.metrics.backlogs
        input_rates |= {
            id: max(rate, backlogs[id].baseline_rate) for id, rate in sizer.arrival_rates.items()
        }
    desired_parallelism = sizer.size_vertices(input_rates, rules.target_utilization)
    parallelism = {
        id: min(current_parallelism[id], desired_parallelism[id]) for id in current_parallelism
    }
    triggered_ids = [
        id
        for id, seconds in idle_seconds.items()
        if seconds >= rule.duration_seconds and parallelism[id] < current_parallelism[id]
    ]
    if not triggered_ids:
        return Hold(_describe_steady_state(context))
    id = max(triggered_ids, key=current_parallelism.__getitem__)
    reason = Reason(
        ReasonCode.IDLE,
        t"utilization of {context.graph[id].name:vertex} has been below {rule.threshold:.0%} for "
        t"{idle_seconds[id]:duration}",
    )
    return Proposal(ProposalKind.STRATEGY, (reason,), parallelism)


def _describe_steady_state(context: DecisionContext) -> Reason:
    if reason := context.unmeasured_source_reason:
        return reason
    utilizations = [
        (load.mean_utilization, id)
        for id, load in context.loads.items()
        if load and load.mean_utilization
    ]
    if not utilizations:
        return Reason(ReasonCode.STEADY, t"no rule has fired")
    utilization, id = max(utilizations)
    return Reason(
        ReasonCode.STEADY,
        t"no rule has fired; the highest utilization is {utilization:.0%}, at "
        t"{context.graph[id].name:vertex}",
    )
