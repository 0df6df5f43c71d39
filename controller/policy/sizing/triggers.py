"""Computes the times at which the periods of a scheduled plan start."""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from itertools import count, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from schemas.config.plan import Period, Plan


class Trigger(NamedTuple):
    time: float
    local_time: datetime
    """The configured time. It orders two triggers that have the same `time` due to DST."""
    period_index: int


class PeriodInterval(NamedTuple):
    start: float
    end: float
    period_index: int


def get_active_trigger(plan: Plan, now: float) -> Trigger | None:
    """Return the last trigger at or before `now`, or None before the plan's first trigger."""
    iterators = _iterate_period_triggers(plan, now, day_step=-1)
    last_triggers = (
        next((trigger for trigger in triggers if trigger.time <= now), None)
        for triggers in iterators
    )
    return max(filter(None, last_triggers), default=None)


def iterate_upcoming_triggers(plan: Plan, now: float) -> Iterator[Trigger]:
    """Yield the triggers after `now` in order. This is infinite if any period repeats."""
    triggers = heapq.merge(*_iterate_period_triggers(plan, now, day_step=1))
    return (trigger for trigger in triggers if trigger.time > now)


def build_timeline(plan: Plan, start: float, end: float) -> list[PeriodInterval]:
    triggers = [
        *filter(None, [get_active_trigger(plan, start)]),
        *takewhile(lambda trigger: trigger.time < end, iterate_upcoming_triggers(plan, start)),
    ]
    end_times = [*(trigger.time for trigger in triggers[1:]), end]
    return [
        PeriodInterval(max(trigger.time, start), end_time, trigger.period_index)
        for trigger, end_time in zip(triggers, end_times, strict=False)
        if trigger.time < end_time
    ]


def _iterate_period_triggers(plan: Plan, now: float, day_step: int) -> list[Iterator[Trigger]]:
    """Return one iterator per period, which goes forward (1) or backward (-1) from `now`."""
    timezone = ZoneInfo(plan.timezone)
    first_day = datetime.fromtimestamp(now, timezone).date() - timedelta(day_step)

    def iterate_triggers(period_index: int, period: Period) -> Iterator[Trigger]:
        all_days = (first_day + timedelta(offset) for offset in count(0, day_step))
        for day in [period.date] if period.date else all_days:
            if period.is_triggered_on(day):
                yield _build_trigger(period, period_index, day, timezone)

    return [iterate_triggers(index, period) for index, period in enumerate(plan.periods)]


def _build_trigger(period: Period, period_index: int, day: date, timezone: ZoneInfo) -> Trigger:
    """A time that DST repeats fires at its first occurrence; a skipped one, at the transition."""
    local_time = datetime.combine(day, period.at, timezone)
    time, folded_time = int(local_time.timestamp()), int(local_time.replace(fold=1).timestamp())
    if folded_time < time:
        new_offset = datetime.fromtimestamp(time, timezone).utcoffset()
        time = folded_time + bisect_left(
            range(folded_time, time),
            True,
            key=lambda seconds: datetime.fromtimestamp(seconds, timezone).utcoffset() == new_offset,
        )
    return Trigger(time, local_time, period_index)
