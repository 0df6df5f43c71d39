"""A plan with its allocations, its timeline for the next week, and its cost."""

from datetime import datetime
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from controller.policy.context import DecisionContext
from controller.policy.plans.review import review_plan
from controller.policy.sizing.triggers import (
    build_timeline,
    get_active_trigger,
    iterate_upcoming_triggers,
)
from schemas.config.plan import Period, Plan
from schemas.errors import InputError
from schemas.units import HOUR, WEEK

_UPCOMING_TRIGGER_COUNT = 5
_TRIGGER_KEYS = "repeat", "date", "days", "at"


class PeriodView(BaseModel):
    when: str
    parallelism: int | None = None
    """The highest of any vertex, within the limits. Like `cu`, null without a snapshot."""
    cu: float | None = None
    options: dict[str, str] = {}
    """The period as Flink options, for a deployment."""
    notes: list[str] = []
    fault: str | None = None
    """Why the period is invalid for the job."""


class TimeInterval(BaseModel):
    start: datetime
    end: datetime
    period: int
    """An index into `periods`."""
    cu: float | None


class UpcomingTrigger(BaseModel):
    time: datetime
    period: int


class PlanView(BaseModel):
    name: str | None
    plan: dict[str, Any]
    """In the format of a plan file."""
    periods: list[PeriodView]
    in_force: int | None
    """The index of the period that is active if the plan is applied now."""
    next_triggers: list[UpcomingTrigger]
    week: list[TimeInterval]
    """Starting now, in the plan's time zone."""
    cu_hours_a_week: float | None


def build_plan_view(
    name: str | None, plan: Plan, context: DecisionContext | None, now: float
) -> PlanView:
    def to_local_time(timestamp: float) -> datetime:
        return datetime.fromtimestamp(timestamp, ZoneInfo(plan.timezone))

    periods = [_build_period_view(period, context) for period in plan.periods]
    timeline, active_trigger = build_timeline(plan, now, now + WEEK), get_active_trigger(plan, now)
    cu_hours = None
    if context and not any(period.fault for period in periods):
        # The job keeps its current allocation until the first trigger.
        first_trigger_time = timeline[0].start if timeline else now + WEEK
        cu_seconds = (first_trigger_time - now) * context.state.get_cost().cu
        cu_seconds += sum(
            (end_time - start_time) * (periods[index].cu or 0)
            for start_time, end_time, index in timeline
        )
        cu_hours = round(cu_seconds / HOUR, 2)
    return PlanView(
        name=name,
        plan=dump_plan(plan),
        periods=periods,
        in_force=active_trigger.period_index if active_trigger else None,
        next_triggers=[
            UpcomingTrigger(time=to_local_time(trigger.time), period=trigger.period_index)
            for trigger in islice(iterate_upcoming_triggers(plan, now), _UPCOMING_TRIGGER_COUNT)
        ],
        week=[
            TimeInterval(
                start=to_local_time(start_time),
                end=to_local_time(end_time),
                period=index,
                cu=periods[index].cu,
            )
            for start_time, end_time, index in timeline
        ],
        cu_hours_a_week=cu_hours,
    )


def dump_plan(plan: Plan) -> dict[str, Any]:
    """Include defaults, so that nothing is inherited from a same-named plan in a lower layer."""
    periods = [_dump_period(period) for period in plan.periods]
    return plan.model_dump(mode="json", exclude={"periods"}) | {"periods": periods}


def _dump_period(period: Period) -> dict[str, Any]:
    """Put the trigger's keys first, and use the short form for an operator's parallelism."""
    fields = period.dump_set_fields()
    for name, operator in fields.get("operators", {}).items():
        if operator.keys() == {"parallelism"}:
            fields["operators"][name] = operator["parallelism"]
    return {key: fields[key] for key in _TRIGGER_KEYS if key in fields} | fields


def _build_period_view(period: Period, context: DecisionContext | None) -> PeriodView:
    if context is None:
        return PeriodView(when=period.description)
    try:
        review = review_plan(period, context)
    except InputError as error:
        return PeriodView(when=period.description, fault=str(error))
    unapplied_notes = [
        f"Not applied: {difference.what} ({difference.how})"
        for difference in review.differences
        if not difference.applied
    ]
    parallelism = review.size.parallelism if review.size else context.current_parallelism
    return PeriodView(
        when=period.description,
        parallelism=max(parallelism.values()),
        cu=review.cu,
        options=review.options,
        notes=review.notes + unapplied_notes,
    )
