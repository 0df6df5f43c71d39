"""Scheduled plans."""

import datetime as dt
import re
import zlib
from calendar import monthrange
from functools import cached_property
from itertools import permutations
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from schemas.config.base import ConfigModel, wrap_in_list
from schemas.config.calendar import (
    WEEKDAYS,
    Date,
    TimeOfDay,
    TimezoneName,
    WeekdayName,
    parse_weekdays,
)
from schemas.config.resource_plan import ResourcePlan
from schemas.fields import CaseInsensitive
from schemas.units import DAY, MINUTE, format_duration

MAX_PERIODS = 100
MIN_TRIGGER_GAP_SECONDS = 30 * MINUTE
# Two years cover every month length, and every combination of day of month and weekday.
_SAMPLE_DATES = [dt.date(2023, 1, 1) + dt.timedelta(days) for days in range(731)]


def _parse_days(value: Any) -> list[WeekdayName | int]:
    days: list[WeekdayName | int] = []
    for raw_days in wrap_in_list(value):
        for token in re.split(r"[,;]", str(raw_days).lower()):
            match = re.fullmatch(r"\s*(\d{1,2})(?:st|nd|rd|th)?\s*", token.replace("last", "31"))
            if match and not 1 <= int(match[1]) <= 31:
                raise ValueError(f"day of month {match[1]} is out of range; write 1 to 31")
            days += [int(match[1])] if match else parse_weekdays(token)
    return list(dict.fromkeys(days))


def validate_plan_name(name: str) -> str:
    if not re.fullmatch(r"\w(?:[\w .-]{0,62}\w)?", name):
        raise ValueError(
            "a plan's name has up to 64 letters, digits, spaces, dots and dashes, "
            "and starts and ends with a letter or digit"
        )
    return name


PlanName = Annotated[str, AfterValidator(validate_plan_name)]


class Period(ResourcePlan):
    """A resource plan that is active from its trigger until the plan's next trigger."""

    repeat: Annotated[Literal["once", "daily", "weekly", "monthly"], CaseInsensitive]
    at: TimeOfDay
    date: Date | None = None
    """Required with `repeat: once`."""
    days: Annotated[list[WeekdayName | int], BeforeValidator(_parse_days)] = Field(
        default_factory=list
    )
    """Weekdays for `weekly`; days of the month for `monthly`, clamped to the month's last day."""

    def is_triggered_on(self, day: dt.date) -> bool:
        match self.repeat:
            case "once":
                return day == self.date
            case "weekly":
                return WEEKDAYS[day.weekday()] in self.days
            case "monthly":
                last_day = monthrange(day.year, day.month)[1]
                return any(day.day == min(int(month_day), last_day) for month_day in self.days)
        return True

    @property
    def second_of_day(self) -> int:
        return self.at.hour * 3600 + self.at.minute * 60 + self.at.second

    @property
    def description(self) -> str:
        days = self.date or ", ".join(map(str, self.days))
        return f"{self.repeat}{f' on {days}' if days else ''} at {self.at:%H:%M}"

    @model_validator(mode="after")
    def _validate_recurrence(self) -> Self:
        if self.repeat == "once" and not self.date:
            raise ValueError("a period that runs once needs a date, as in `date: 2027-11-26`")
        if self.repeat != "once" and self.date:
            raise ValueError("only a period with `repeat: once` has a date; remove it")
        day_types = set(map(type, self.days))
        if self.repeat == "weekly" and day_types != {str}:
            raise ValueError("a weekly period needs weekdays, as in `days: [mon, fri]`")
        if self.repeat == "monthly" and day_types != {int}:
            raise ValueError("a monthly period needs dates, as in `days: [1, 15]`")
        if self.repeat in ("once", "daily") and day_types:
            raise ValueError("only a weekly or monthly period has days; remove them")
        return self


class Plan(ConfigModel):
    version: Literal[1] = 1
    timezone: TimezoneName = "UTC"
    periods: list[Period] = Field(min_length=1, max_length=MAX_PERIODS)
    recommended: bool = False
    """True for a plan that Autopilot recommended, which may be applied in `autopilot` mode."""

    @property
    def is_fixed(self) -> bool:
        return self.recommended and [period.repeat for period in self.periods] == ["once"]

    @cached_property
    def fingerprint(self) -> int:
        return zlib.crc32(self.model_dump_json(exclude_defaults=True).encode())

    @model_validator(mode="after")
    def _validate_trigger_gaps(self) -> Self:
        dates_by_index: dict[int, set[dt.date]] = {}
        for (index, earlier_period), (_, later_period) in permutations(enumerate(self.periods), 2):
            gap_seconds = (later_period.second_of_day - earlier_period.second_of_day) % DAY
            if gap_seconds > MIN_TRIGGER_GAP_SECONDS:
                continue
            # One day if midnight is between the two triggers.
            day_offset = dt.timedelta(
                days=later_period.second_of_day < earlier_period.second_of_day
            )
            if single_date := earlier_period.date or (
                later_period.date and later_period.date - day_offset
            ):
                dates = {single_date} if earlier_period.is_triggered_on(single_date) else set()
            elif not (dates := dates_by_index.get(index, set())):
                dates = dates_by_index[index] = set(
                    filter(earlier_period.is_triggered_on, _SAMPLE_DATES)
                )
            if any(later_period.is_triggered_on(date + day_offset) for date in dates):
                min_gap_text = format_duration(MIN_TRIGGER_GAP_SECONDS)
                raise ValueError(
                    f"the periods {earlier_period.description} and {later_period.description} "
                    f"can trigger within {min_gap_text} of each other; "
                    f"move them more than {min_gap_text} apart"
                )
        return self
