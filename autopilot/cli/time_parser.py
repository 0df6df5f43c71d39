"""Parses a start time from the command line."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo

from dateutil import tz
from pydantic import TypeAdapter

from schemas.config.calendar import TimeOfDay, resolve_timezone_name
from schemas.errors import InputError
from schemas.units import parse_duration


def parse_start_time(text: str, timezone: str | None, now: datetime) -> datetime:
    """Parse `now`, `in 30m`, the next `20:00`, or a date and time. `timezone` defaults to local."""
    text, zone = text.strip(), _get_timezone(timezone)
    with suppress(ValueError, OverflowError):
        offset_text = text.lower().removeprefix("in ").removeprefix("+")
        offset = timedelta(seconds=0 if offset_text == "now" else parse_duration(offset_text))
        if offset_text != text.lower() or offset_text == "now":
            return (now + offset).astimezone(zone).replace(microsecond=0)
    with suppress(ValueError):
        local_now = now.astimezone(zone)
        start_time = datetime.combine(local_now, TypeAdapter(TimeOfDay).validate_python(text), zone)
        is_past = start_time.astimezone(UTC) < now.replace(second=0, microsecond=0)
        return _validate_local_time(start_time + timedelta(days=is_past))
    with suppress(ValueError, OverflowError):
        start_time = datetime.fromisoformat(text.upper())
        return (
            start_time
            if start_time.tzinfo
            else _validate_local_time(start_time.replace(tzinfo=zone))
        )
    raise InputError(f"{text!r} is not a time; write 20:00, 2027-11-26T20:00, `in 30m` or now")


def _get_timezone(name: str | None) -> tzinfo | None:
    try:
        return tz.gettz(resolve_timezone_name(name)) if name else tz.tzlocal()
    except ValueError as error:
        raise InputError(str(error)) from None


def _validate_local_time(time: datetime) -> datetime:
    if tz.datetime_ambiguous(time) or not tz.datetime_exists(time):
        raise InputError(
            f"{time:%Y-%m-%d %H:%M} is skipped or repeated by a daylight saving time change; "
            f"add the UTC offset, as in {time.isoformat(timespec='minutes')}"
        )
    return time
