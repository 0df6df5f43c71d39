"""Checks for an overload at every snapshot, and otherwise plans from the forecast periodically."""

import math

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.messages import render_message
from controller.policy.model.proposal import Hold, Proposal, ProposalKind, create_hold
from controller.policy.model.reason import Reason
from controller.policy.model.strategy_state import CapacityPlan, PredictiveState, StrategyState
from controller.policy.parameters.predictive import (
    FORECAST_ADAPTATION_SECONDS,
    HEADROOM_FACTOR,
    MAX_SCALE_DOWN_LAG_RATIO,
    MIN_HISTORY_MINUTES,
    MIN_SCALE_FACTOR,
    MIN_STEP_DOWN_SAVING_RATIO,
    PLANNING_INTERVAL_SECONDS,
    REPLAN_RATE_FACTOR,
    RESCALE_PENALTY_SECONDS,
    STABILIZATION_WINDOW_SECONDS,
    UNKNOWN_LAG_HEADROOM_FACTOR,
)
from controller.policy.parameters.scaling import ESTIMATE_HEADROOM_FACTOR
from controller.policy.proposers.predictive import step_down
from controller.policy.proposers.predictive.announcements import find_announced_rate
from controller.policy.proposers.predictive.candidates import Candidate, CandidateGenerator
from controller.policy.proposers.predictive.cost_model import (
    BestCandidate,
    get_penalties,
    select_best_candidate,
)
from controller.policy.proposers.predictive.forecast import Forecast, Forecaster
from controller.policy.proposers.predictive.overload import ScaleUpRequest, assess_overload
from controller.policy.proposers.predictive.rate_trend import (
    RateTrend,
    estimate_restart_timing,
    get_lag_budget,
    update_rate_trend,
)
from controller.policy.rules.catch_up import check_lag_blocks_scale_down
from schemas.reason_codes import ReasonCode
from schemas.units import MINUTE


def run_predictive_strategy(
    context: DecisionContext, strategy_state: StrategyState
) -> tuple[Proposal | Hold, StrategyState]:
    trend, predictive_state = update_rate_trend(context, strategy_state.predictive)
    predictive_state = step_down.update_low_period(
        predictive_state, context.state, trend.sample_interval_seconds
    )
    planner = _Planner(context, trend, predictive_state)
    result = (
        planner.handle_overload()
        or planner.handle_announcements()
        or planner.check_metrics()
        or planner.handle_step_down()
        or planner.follow_forecast()
    )
    return result, replace(strategy_state, predictive=planner.predictive_state)


class _Planner:
    def __init__(
        self, context: DecisionContext, trend: RateTrend, predictive_state: PredictiveState
    ) -> None:
        self._context, self._state, self._trend = context, context.state, trend
        self.predictive_state = predictive_state

    def handle_overload(self) -> Proposal | Hold | None:
        result = assess_overload(self._context, self._trend, self.predictive_state.saturated_since)
        return self._propose_scale_up(result) if isinstance(result, ScaleUpRequest) else result

    def handle_announcements(self) -> Proposal | Hold | None:
        context, trend = self._context, self._trend
        if not (context.inputs.announcements and trend.source_rates):
            return None
        if not (rate_and_announcement := find_announced_rate(context, trend.total_rate)):
            return None
        rate, announcement = rate_and_announcement
        template = (
            t"{announcement.factor:g} times the usual load, about {rate:rate}, is announced from "
            t"{announcement.start:%H:%M %Z} to {announcement.end:%H:%M}"
        )
        generator = CandidateGenerator(context, trend.source_rates)
        if generator.current.capacity >= rate:
            return create_hold(ReasonCode.ANNOUNCED, t"{template}, which is within capacity")
        reason = Reason(ReasonCode.ANNOUNCED, template)
        return self._propose_scale_up(ScaleUpRequest(generator, rate * HEADROOM_FACTOR, reason))

    def check_metrics(self) -> Hold | None:
        reason = self._context.missing_metrics_reason
        return Hold(reason) if reason else None

    def handle_step_down(self) -> Proposal | None:
        context, state, period = self._context, self._state, self.predictive_state.low_period
        if not (
            period
            and step_down.is_step_down_confirmed(period, state.time, context.policy.max_delay)
        ):
            return None
        if context.outage_reason or self._check_lag():
            return None
        generator, rate = self._create_generator(), max(period.peak_rate, self._trend.total_rate)
        min_rate = rate * self._get_headroom_factor(HEADROOM_FACTOR * ESTIMATE_HEADROOM_FACTOR)
        (candidate,), _ = generator.generate_candidates(
            min_rate, 0, context.get_slot_budget().value
        )
        parallelism, current_cu = generator.get_parallelism(candidate), generator.current.cu
        saved_cu = current_cu - state.get_cost(parallelism).cu
        remaining_seconds = step_down.predict_remaining_seconds(state, period, candidate.capacity)
        if (
            saved_cu < current_cu * MIN_STEP_DOWN_SAVING_RATIO
            or saved_cu * remaining_seconds < RESCALE_PENALTY_SECONDS * current_cu
        ):
            self.predictive_state = replace(
                self.predictive_state, low_period=None, reference_rate=0
            )
            return None
        self.predictive_state = replace(self.predictive_state, stepped_down_at=state.time)
        reason = Reason(
            ReasonCode.SAVING,
            t"the arrival rate fell from {self.predictive_state.reference_rate:rate} to "
            t"{rate:rate} {state.time - period.since:duration} ago",
        )
        return Proposal(ProposalKind.STRATEGY, (reason,), parallelism)

    def follow_forecast(self) -> Proposal | Hold:
        state, plan = self._state, self.predictive_state.plan
        if not (plan and self._is_plan_current(plan)):
            is_cold = state.estimates.capacities and state.time < state.estimates.warmup_ends_at
            if is_cold or not state.run.is_warm(state.time):
                return create_hold(ReasonCode.WARMING_UP, t"the job is warming up after its start")
            plan = self._create_plan()
            self.predictive_state = replace(self.predictive_state, plan=plan)
        reason = Reason(plan.code, t"{plan.message}")
        if plan.parallelism is None:
            return Hold(reason)
        return Proposal(ProposalKind.STRATEGY, (reason,), plan.parallelism)

    def _is_plan_current(self, plan: CapacityPlan) -> bool:
        state = self._state
        if state.time - plan.planned_at >= PLANNING_INTERVAL_SECONDS:
            return False
        if max(state.run.running_since or 0, state.changes.changed_at or 0) > plan.planned_at:
            return False
        if plan.parallelism is None:
            return True
        low_rate, high_rate = sorted((self._trend.total_rate, plan.arrival_rate))
        return high_rate <= low_rate * REPLAN_RATE_FACTOR and not self._check_lag()

    def _create_plan(self) -> CapacityPlan:
        outage_reason = self._context.outage_reason
        reason, parallelism = (outage_reason, None) if outage_reason else self._select_parallelism()
        if reason.code in (ReasonCode.STEADY, ReasonCode.LEARNING):
            reason = self._context.unmeasured_source_reason or reason
        message = render_message(reason.template)
        return CapacityPlan(
            self._state.time, self._trend.total_rate, reason.code, message, parallelism
        )

    def _select_parallelism(self) -> tuple[Reason, ParallelismByVertex | None]:
        """The parallelism is None if the current one should stay."""
        context, state, trend = self._context, self._state, self._trend
        if (forecast := self._compute_forecast()) is None:
            template = (
                t"a forecast needs {MIN_HISTORY_MINUTES * MINUTE:duration} of history; until then, "
                t"only an overload is handled"
            )
            return Reason(ReasonCode.LEARNING, template), None
        generator = self._create_generator()
        rate = max(trend.total_rate, self.predictive_state.smoothed_rate or 0)
        headroom_factor = self._get_headroom_factor(HEADROOM_FACTOR)
        min_rate = max(rate, trend.extrapolate_rate(MINUTE)) * headroom_factor
        max_rate, max_slots = forecast.peak_rates.max(), context.get_slot_budget().value
        candidates, _ = generator.generate_candidates(min_rate, max_rate, max_slots)
        best_candidate, current_candidate = (
            self._select_candidate(candidates, generator, forecast),
            generator.current,
        )
        parallelism = generator.get_parallelism(best_candidate.candidate)
        is_cheaper = state.get_cost(parallelism).cu < current_candidate.cu
        # The errors after a step-down inflate the forecast's peak, so it then causes no scale-up.
        is_inflated = (
            state.time - self.predictive_state.stepped_down_at < FORECAST_ADAPTATION_SECONDS
        )
        required_rate = max(
            min_rate, 0 if is_inflated else best_candidate.peak_rate * headroom_factor
        )
        adds_required_capacity = (
            min(required_rate, best_candidate.candidate.capacity) > current_candidate.capacity
        )
        if not (best_candidate.is_better_than_current and (is_cheaper or adds_required_capacity)):
            load_description = (
                t"no records arrive"
                if generator.bottleneck_id is None
                else t"arrival rate is {rate:rate} and capacity is "
                t"{current_candidate.capacity:rate}"
            )
            return Reason(
                ReasonCode.STEADY, t"{load_description}; no other allocation is worth a restart"
            ), None
        if is_cheaper and (blocker := self._check_lag() or self._check_stabilization_window()):
            return blocker, None
        template = (
            t"arrival rate is {rate:rate}, with a forecast peak of "
            t"{max(best_candidate.peak_rate, rate):rate} in the next "
            t"{best_candidate.lifetime_seconds:duration}"
        )
        return Reason(
            ReasonCode.SAVING if is_cheaper else ReasonCode.FORECAST, template
        ), parallelism

    def _propose_scale_up(self, request: ScaleUpRequest) -> Proposal | Hold:
        generator, min_rate, reason = request
        max_slots, current_parallelism = (
            self._context.get_slot_budget().value,
            self._context.current_parallelism,
        )
        (candidate,), shortfall = generator.generate_candidates(min_rate, 0, max_slots)
        can_exceed_minimum = not shortfall and sum(candidate.slots_by_group.values()) < max_slots
        if can_exceed_minimum and (forecast := self._compute_forecast()):
            candidates, _ = generator.generate_candidates(
                min_rate, forecast.peak_rates.max(), max_slots
            )
            candidate = self._select_candidate(candidates, generator, forecast).candidate
        if shortfall and candidate.capacity < generator.current.capacity * MIN_SCALE_FACTOR:
            return Hold(shortfall, (reason,))
        desired_parallelism = generator.get_parallelism(candidate)
        parallelism = {
            id: max(desired_parallelism[id], current_parallelism[id]) for id in desired_parallelism
        }
        reasons = (reason, shortfall) if shortfall else (reason,)
        return Proposal(ProposalKind.STRATEGY, reasons, parallelism)

    def _get_headroom_factor(self, known_lag_factor: float) -> float:
        return UNKNOWN_LAG_HEADROOM_FACTOR if self._state.lag_seconds is None else known_lag_factor

    def _check_lag(self) -> Reason | None:
        return check_lag_blocks_scale_down(self._context, MAX_SCALE_DOWN_LAG_RATIO)

    def _check_stabilization_window(self) -> Reason | None:
        age_seconds = self._context.now - (self._state.changes.changed_at or -math.inf)
        if age_seconds >= STABILIZATION_WINDOW_SECONDS:
            return None
        return Reason(
            ReasonCode.SETTLING,
            t"scale-down deferred: the last change was {age_seconds:duration} ago (stabilization "
            t"window {STABILIZATION_WINDOW_SECONDS:duration})",
        )

    def _create_generator(self) -> CandidateGenerator:
        """A source with little input now keeps half of its baseline rate."""
        backlogs = self._state.metrics.backlogs
        source_rates = {
            id: max(rate, backlogs[id].baseline_rate / 2)
            for id, rate in self._trend.source_rates.items()
        }
        return CandidateGenerator(self._context, source_rates)

    def _compute_forecast(self) -> Forecast | None:
        state, model = self._state, self.predictive_state.forecast_model
        lag_budget_seconds = get_lag_budget(state, self._context.policy)
        forecaster = Forecaster(state.history.chunks, state.time, lag_budget_seconds)
        if forecaster.history_minutes < MIN_HISTORY_MINUTES:
            return None
        if model is None or forecaster.is_stale(model, state.time):
            model = forecaster.fit_model(state.time)
            self.predictive_state = replace(self.predictive_state, forecast_model=model)
        return forecaster.predict(model)

    def _select_candidate(
        self, candidates: list[Candidate], generator: CandidateGenerator, forecast: Forecast
    ) -> BestCandidate:
        state, policy = self._state, self._context.policy
        penalties = get_penalties(
            estimate_restart_timing(state, policy),
            policy.max_delay,
            get_lag_budget(state, policy),
            state.changes.get_daily_count(self._context.now) if forecast.has_whole_day else None,
        )
        return select_best_candidate(
            candidates, generator.current, forecast, state.billed_resource_spec, penalties
        )
