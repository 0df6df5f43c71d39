"""Lenient parsing of times of day, dates, weekdays and time zones."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache
from typing import Annotated, Any, Literal, get_args
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, ValidationInfo

WeekdayName = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[WeekdayName, ...] = get_args(WeekdayName)
_FULL_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
)
_TIME_OF_DAY_PATTERN = re.compile(
    r"(\d{1,2})(?:[:.h](\d\d)(?::(\d\d))?|(?=\s*[ap]))\s*(?:([ap])\.?m\.?)?"
)


def _parse_time_of_day(value: Any, info: ValidationInfo) -> time:
    if isinstance(value, time):
        return value
    match = isinstance(value, str) and _TIME_OF_DAY_PATTERN.fullmatch(value.strip().lower())
    if not match:
        raise ValueError(f'{value!r} is not a time of day; write it as "19:00"')
    hour, minute, second = (int(group or 0) for group in match.groups()[:3])
    meridiem = match[4]
    if meridiem and 1 <= hour <= 12:
        hour = hour % 12 + 12 * (meridiem == "p")
    if (hour, minute, second) == (24, 0, 0) and not meridiem:
        # For a start time, 00:00 would be one day too early.
        if info.field_name != "end":
            raise ValueError('24:00 can only end an interval; write "00:00" on the next day')
        hour = 0
    return time(hour, minute, second)


def _normalize_weekday(value: Any) -> Any:
    text = str(value).strip().lower()
    matches = [name[:3] for name in _FULL_WEEKDAY_NAMES if len(text) >= 2 and name.startswith(text)]
    return matches[0] if matches else value


def parse_weekdays(text: str) -> list[WeekdayName]:
    """Parse one weekday, or an inclusive range such as mon-fri."""
    bounds = [_normalize_weekday(bound) for bound in text.split("-", 1)]
    if not all(bound in WEEKDAYS for bound in bounds):
        raise ValueError(f"{text.strip()!r} is not a day; write a weekday as mon, a date as 15")
    first_index, last_index = WEEKDAYS.index(bounds[0]), WEEKDAYS.index(bounds[-1])
    return [
        WEEKDAYS[(first_index + offset) % 7] for offset in range((last_index - first_index) % 7 + 1)
    ]


def _parse_date(value: Any) -> date:
    text, candidate_dates = " ".join(str(value).replace(",", " ").split()), set()
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            candidate_dates.add(datetime.strptime(text, date_format).date())  # noqa: DTZ007
    if len(candidate_dates) == 1 and 2000 <= (parsed_date := min(candidate_dates)).year < 3000:
        return parsed_date
    cause = "has an ambiguous day and month order" if len(candidate_dates) > 1 else "is not a date"
    raise ValueError(f"{str(value)!r} {cause}; write year, month and day, as in 2027-11-26")


@cache
def _get_timezone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def resolve_timezone_name(name: str) -> str:
    """Return the IANA spelling of `name`, which is case-insensitive."""
    if iana_name := _get_timezone_names().get(name.strip().lower().replace(" ", "_")):
        return iana_name
    raise ValueError(f"{name!r} is not a time zone; use a name such as UTC or Europe/Paris")


TimeOfDay = Annotated[
    time,
    BeforeValidator(_parse_time_of_day),
    PlainSerializer(lambda value: value.isoformat("seconds" if value.second else "minutes"), str),
]
Date = Annotated[date, BeforeValidator(_parse_date)]
Weekday = Annotated[WeekdayName, BeforeValidator(_normalize_weekday)]
TimezoneName = Annotated[str, AfterValidator(resolve_timezone_name)]
