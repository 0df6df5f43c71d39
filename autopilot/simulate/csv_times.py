"""Parses times in Grafana and spreadsheet formats into epoch seconds."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo

from dateutil import parser

from autopilot.simulate.csv_columns import parse_column
from controller.simulation.simulator import DEFAULT_START_TIME
from schemas.errors import InputError
from schemas.units import DAY, HOUR, MINUTE

DateOrder = Literal["dmy", "mdy", "ymd"]
TimeUnit = Literal["seconds", "minutes", "hours", "spreadsheet"]

TIME_OF_DAY_PATTERN = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[ap]\.?m\.?)?", re.I)

# From 1989 to 2099. Within this range, the magnitude of an epoch time identifies its unit.
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 6e8, 4.1e9
_SECONDS_PER_UNIT = {"seconds": 1, "minutes": MINUTE, "hours": HOUR}
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC).replace(tzinfo=None)
_NUMBER_PATTERN = re.compile(r"[-+\u2212]?\d+(?:[.,]\d+)?(?:[eE]\+?\d\d?)?")
_GROUPED_NUMBER_PATTERN = re.compile(r"\d{1,3}(?:[,.'\s]\d{3}){3,}")
_NUMERIC_DATE_PATTERN = re.compile(r"(?<![\d:])(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?![\d:])\.?")
_MONTH_NAME_PATTERN = re.compile(
    r"(?=.*\d)(?:.*[^a-z])?(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
)
_DEFAULT_DATE = datetime.fromisoformat("2000-01-01")
_ALTERNATE_DEFAULT_DATE = datetime.fromisoformat("2004-03-02")


def is_time(cell: str) -> bool:
    if (number := _parse_number(cell)) is not None:
        return _to_epoch_seconds(number) is not None
    return len(cell) < 80 and any(_parse_date(cell, order) for order in ("dmy", "mdy"))


def parse_times(
    line_by_cell: Mapping[str, int],
    header: str,
    date_order: DateOrder | None,
    time_unit: TimeUnit | None,
    timezone_name: str | None,
) -> dict[str, tuple[float, float]]:
    """Return each cell's first and last occurrence, which differ only at the end of DST."""
    if _parse_number(next(iter(line_by_cell))) is None:
        dates_by_cell = _parse_dates(line_by_cell, date_order)
    elif time_unit == "spreadsheet":
        dates_by_cell = {
            cell: _SPREADSHEET_EPOCH + timedelta(seconds=round(min(max(days, 0), 1e6) * DAY))
            for cell, days in _parse_numbers(line_by_cell).items()
        }
    else:
        numeric_times = _parse_numeric_times(line_by_cell, header, time_unit)
        return {cell: (time, time) for cell, time in numeric_times.items()}
    if not timezone_name and len({date.tzinfo is None for date in dates_by_cell.values()}) > 1:
        cell = next(cell for cell, date in dates_by_cell.items() if not date.tzinfo)
        raise InputError(
            f"line {line_by_cell[cell]}: {cell!r} has no UTC offset, but other times do; "
            "specify --timezone"
        )
    default_timezone, times_by_cell = ZoneInfo(timezone_name) if timezone_name else UTC, {}
    for cell, date in dates_by_cell.items():
        if not 1970 <= date.year < 2200:
            raise _build_invalid_time_error(cell, line_by_cell[cell])
        date = date.replace(tzinfo=date.tzinfo or default_timezone)
        first_time = last_time = date.timestamp()
        if timezone_name:
            last_time = max(first_time, date.replace(fold=1).timestamp())
        times_by_cell[cell] = first_time, last_time
    return times_by_cell


def _build_invalid_time_error(cell: str, line_number: int) -> InputError:
    return InputError(
        f"line {line_number}: cannot parse the time {cell[:60]!r}; use one format in all rows, "
        "such as 2024-01-15 08:00:00, and a UTC offset such as +01:00 instead of a time zone name"
    )


def _parse_number(cell: str) -> float | None:
    if _GROUPED_NUMBER_PATTERN.fullmatch(cell):
        return float(re.sub(r"\D", "", cell))
    if not _NUMBER_PATTERN.fullmatch(cell):
        return None
    return float(cell.replace(",", ".").replace("\u2212", "-"))


def _parse_numbers(line_by_cell: Mapping[str, int]) -> dict[str, float]:
    numbers_by_cell = {}
    for cell, line_number in line_by_cell.items():
        if (number := _parse_number(cell)) is None:
            raise _build_invalid_time_error(cell, line_number)
        numbers_by_cell[cell] = number
    return numbers_by_cell


def _to_epoch_seconds(number: float) -> float | None:
    """`number` may be in seconds, milliseconds, microseconds or nanoseconds."""
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if _MIN_EPOCH_SECONDS <= (seconds := number / units_per_second) < _MAX_EPOCH_SECONDS:
            return seconds
    return None


def _parse_numeric_times(
    line_by_cell: Mapping[str, int], header: str, time_unit: str | None
) -> dict[str, float]:
    """The cells are epoch times, or offsets from the start of the simulation."""
    numbers_by_cell = _parse_numbers(line_by_cell)
    first_cell = next(iter(numbers_by_cell))
    if _to_epoch_seconds(numbers_by_cell[first_cell]):
        times_by_cell = {}
        for cell, number in numbers_by_cell.items():
            if not (time := _to_epoch_seconds(number)):
                raise _build_invalid_time_error(cell, line_by_cell[cell])
            if "e" in cell.lower() and len(cell) < len("1.704067E+12"):
                raise InputError(
                    f"line {line_by_cell[cell]}: a spreadsheet has rounded the time {cell!r}; "
                    "use the original export, or format the column as a plain number"
                )
            times_by_cell[cell] = time
        return times_by_cell
    header_words = set(re.findall("[a-z]+", header.lower()))
    header_units = (
        unit for unit in _SECONDS_PER_UNIT if {unit, unit[:-1], unit[:3], unit[0]} & header_words
    )
    if not (time_unit := time_unit or next(header_units, None)):
        raise InputError(
            f"line {line_by_cell[first_cell]}: the time {first_cell[:60]!r} has no unit; specify "
            "--time-unit seconds, minutes, hours or spreadsheet (days since 1900)"
        )
    seconds_per_unit = _SECONDS_PER_UNIT[time_unit]
    return {
        cell: DEFAULT_START_TIME + number * seconds_per_unit
        for cell, number in numbers_by_cell.items()
    }


def _parse_dates(
    line_by_cell: Mapping[str, int], date_order: DateOrder | None
) -> dict[str, datetime]:
    """All cells share one order of day and month, so any day after the 12th determines it."""
    match = _NUMERIC_DATE_PATTERN.search(next(iter(line_by_cell)))
    is_ambiguous = not date_order and match and len(match[1]) < 4 and match[2] != "."
    date_orders = ("dmy", "mdy") if is_ambiguous else (date_order or "dmy",)
    return parse_column(
        line_by_cell, date_orders, _parse_date, _build_invalid_time_error, _describe_ambiguity
    )


def _describe_ambiguity(date: datetime, alternative_date: datetime) -> str:
    return f"{date:%d %B} or {alternative_date:%d %B}; specify --date-order dmy or --date-order mdy"


def _parse_date(cell: str, date_order: str) -> datetime | None:
    with suppress(ValueError, ArithmeticError):
        if cell[4:5] == "-":
            with suppress(ValueError):
                return datetime.fromisoformat(cell)
        if match := _NUMERIC_DATE_PATTERN.search(cell):
            field_order = "ymd" if len(match[1]) == 4 else date_order
            fields = dict(zip(field_order, match.group(1, 3, 4), strict=True))
            year = int(fields["y"]) + 2000 * (len(fields["y"]) <= 2)
            if time_of_day := _parse_time_of_day(cell.replace(match[0], " ").strip(" ,T_")):
                return time_of_day.replace(year, int(fields["m"]), int(fields["d"]))
        elif _MONTH_NAME_PATTERN.match(cell.lower()) or re.match(r"\d{8}T", cell):
            date = _parse_with_dateutil(cell, _DEFAULT_DATE)
            # Reject a date without a day or a year, which dateutil takes from the default.
            return date if date == _parse_with_dateutil(cell, _ALTERNATE_DEFAULT_DATE) else None
    return None


@lru_cache(maxsize=100_000)
def _parse_time_of_day(text: str) -> datetime | None:
    if not text:
        return _DEFAULT_DATE
    return _parse_with_dateutil(text, _DEFAULT_DATE) if TIME_OF_DAY_PATTERN.search(text) else None


def _parse_with_dateutil(text: str, default_date: datetime) -> datetime:
    # dateutil inverts the sign of GMT+1, unlike JavaScript and spreadsheets.
    text = re.sub(r"(?:GMT|UTC)(?=[-+])| \([\w ]+\)$", "", " ".join(text.split()))
    return parser.parse(text, default=default_date, tzinfos=_resolve_utc_offset)


def _resolve_utc_offset(abbreviation: str | None, offset_seconds: int | None) -> int | None:
    if abbreviation and offset_seconds is None:
        raise ValueError(f"the time zone abbreviation {abbreviation} is ambiguous")
    return offset_seconds
