from datetime import datetime
from itertools import islice

import pytest

from controller.policy.sizing.triggers import (
    build_timeline,
    get_active_trigger,
    iterate_upcoming_triggers,
)
from schemas.config.plan import Plan
from schemas.units import DAY, HOUR
from tests.support.snapshot_harness import MONDAY, to_datetime


def parse_timestamp(text):
    return datetime.fromisoformat(text).timestamp()


def list_trigger_times(period, start, trigger_count, timezone="UTC"):
    plan = Plan(timezone=timezone, periods=[{"at": "09:00", "parallelism": 1} | period])
    return [
        f"{to_datetime(trigger.time):%m-%d %H:%M}"
        for trigger in islice(
            iterate_upcoming_triggers(plan, parse_timestamp(start)), trigger_count
        )
    ]


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ({"repeat": "once", "date": "2027-03-05"}, ["03-05"]),
        ({"repeat": "daily"}, ["01-05", "01-06", "01-07"]),
        ({"repeat": "weekly", "days": ["mon", "Friday"]}, ["01-08", "01-11", "01-15"]),
        ({"repeat": "monthly", "days": [30, 31]}, ["01-30", "01-31", "02-28"]),
        ({"repeat": "monthly", "days": 31}, ["01-31", "02-28", "03-31"]),
    ],
)
def test_repeat_rule_gives_trigger_dates(period, expected):
    assert list_trigger_times(period, "2027-01-04T09:00Z", 3) == [
        f"{trigger_date} 09:00" for trigger_date in expected
    ]


def test_daylight_saving_transition_triggers_once():
    night_period = {"repeat": "daily", "at": "02:30"}
    spring_times = list_trigger_times(night_period, "2027-03-27T00:00Z", 3, "Europe/Paris")
    assert spring_times == ["03-27 01:30", "03-28 01:00", "03-29 00:30"]
    autumn_times = list_trigger_times(night_period, "2027-10-30T00:00Z", 3, "Europe/Paris")
    assert autumn_times == ["10-30 00:30", "10-31 00:30", "11-01 01:30"]


def test_skipped_local_time_keeps_trigger_order():
    periods = [{"repeat": "daily", "at": time, "parallelism": 1} for time in ("03:00", "02:15")]
    plan = Plan(timezone="Europe/Paris", periods=periods)
    assert get_active_trigger(plan, parse_timestamp("2027-03-28T12:00Z")).period_index == 0


def test_timeline_covers_interval_from_first_trigger():
    plan = Plan(
        periods=[{"repeat": "daily", "at": at, "parallelism": 1} for at in ("09:00", "19:00")]
    )
    intervals = build_timeline(plan, MONDAY, MONDAY + DAY)
    assert [((end - start) / HOUR, period) for start, end, period in intervals] == [
        (9, 1),
        (10, 0),
        (5, 1),
    ]
    future_plan = Plan(
        periods=[{"repeat": "once", "date": "2030-01-01", "at": "9am", "parallelism": 1}]
    )
    assert (
        get_active_trigger(future_plan, MONDAY),
        build_timeline(future_plan, MONDAY, MONDAY + DAY),
    ) == (
        None,
        [],
    )
