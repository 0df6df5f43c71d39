"""Parsing and formatting of durations, memory sizes, rates and ratios.

`serialize_*` is lossless, for files and wire formats. `format_*` rounds, for display.
"""

import math
import re
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

MINUTE, HOUR, DAY = 60.0, 3600.0, 86400.0
WEEK = 7 * DAY
MIB, GIB = 2**20, 2**30

_SECONDS_PER_UNIT = {
    unit: seconds
    for seconds, units in {
        0.001: "ms milli millis millisecond milliseconds",
        1.0: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        WEEK: "w week weeks",
    }.items()
    for unit in units.split()
}
# As in Flink, `4g` and `4gb` are powers of two.
_BYTES_PER_UNIT = {"b": 1, "bytes": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix in ("", "b", "i", "ib")
}
_QUANTITY_PATTERN = re.compile(r"(\d{1,20}(?:[.,]\d{1,20})?|\.\d{1,20})\s*([a-z]+)\s*")


def parse_number(text: str) -> float:
    """Parse a float. A decimal comma is accepted unless it could be a thousands separator."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"{text!r} is ambiguous; use a decimal point, or remove the comma")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None


def reject_thousands_separator(text: str) -> None:
    """Raise ValueError for `1.000`, which would otherwise be a valid integer: 1."""
    if match := re.fullmatch(r"([1-9]\d{0,2})\.000", text):
        raise ValueError(f"{text} is ambiguous; write {match[1]}000 or {match[1]}")


def _parse_quantity(
    value: object, multipliers_by_unit: dict[str, float] | dict[str, int]
) -> float | None:
    """Return the sum of the terms in `value`, as in `1h30m`, or None if it is malformed."""
    text = str(value).strip().lower()
    terms = _QUANTITY_PATTERN.findall(text)
    if (
        not terms
        or _QUANTITY_PATTERN.sub("", text)
        or any(unit not in multipliers_by_unit for _, unit in terms)
    ):
        return None
    return sum(parse_number(number) * multipliers_by_unit[unit] for number, unit in terms)


def parse_duration(value: object) -> float:
    """Return the duration in seconds, rounded to milliseconds."""
    seconds = 0.0 if str(value) == "0" else _parse_quantity(value, _SECONDS_PER_UNIT)
    if seconds is None:
        raise ValueError(f"{value!r} is not a duration; add a unit, as in 90s, 10m or 4h")
    if seconds > 100 * 365 * DAY:
        raise ValueError(f"{value!r} is more than 100 years; check its unit")
    return round(seconds, 3)


def parse_bytes(value: object) -> int:
    # An integer of 16 MiB or more is implausible in any unit but bytes.
    is_byte_count = isinstance(value, int) and (value == 0 or value >= 16 * MIB)
    byte_count = _parse_quantity(f"{value:d}b" if is_byte_count else value, _BYTES_PER_UNIT)
    if byte_count is None:
        raise ValueError(f"{value!r} is not a memory size; add a unit, as in 4GiB or 4096m")
    if byte_count >= 2**60:
        raise ValueError(f"{value!r} is an exbibyte or more; check its unit")
    return round(byte_count)


def parse_ratio(value: object) -> float:
    text = str(value).strip()
    ratio = parse_number(text.removesuffix("%").strip()) / (100 if text.endswith("%") else 1)
    if not 0 <= ratio <= 1:
        raise ValueError(f"{value!r} is not a ratio from 0 to 100%; write it as 80% or 0.8")
    return ratio


def serialize_duration(seconds: float) -> str:
    for unit, unit_seconds in (("h", HOUR), ("m", MINUTE), ("s", 1)):
        if seconds >= unit_seconds and seconds % unit_seconds == 0:
            return f"{seconds / unit_seconds:.0f}{unit}"
    return f"{seconds * 1000:.0f}ms" if seconds else "0s"


def serialize_bytes(byte_count: int) -> str:
    for unit, unit_bytes in (("GiB", GIB), ("MiB", MIB)):
        if byte_count % unit_bytes == 0:
            return f"{byte_count // unit_bytes}{unit}"
    return f"{byte_count}b"


def format_duration(seconds: float) -> str:
    if seconds >= 2 * DAY:
        return f"{round(seconds / DAY, 1):g} days"
    if seconds >= HOUR:
        return f"{round(seconds / HOUR, 1):g} h"
    if seconds >= 2 * MINUTE or seconds == MINUTE:
        return f"{round(seconds / MINUTE)} min"
    return f"{math.ceil(max(seconds, 0))} s"


def format_bytes(byte_count: float) -> str:
    if byte_count >= GIB:
        return f"{round(byte_count / GIB, 2):g} GiB"
    return f"{byte_count / MIB:.0f} MiB"


def format_rate(rate: float) -> str:
    return f"{rate:,.0f}/s" if rate >= 10 else f"{round(rate, 4):.2g}/s"


Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(serialize_duration, return_type=str),
    WithJsonSchema({"type": "string", "format": "span", "examples": ["90s", "10m", "4h"]}),
]
"""A duration in seconds."""

Memory = Annotated[
    int,
    BeforeValidator(parse_bytes),
    PlainSerializer(serialize_bytes, return_type=str),
    WithJsonSchema({"type": ["string", "integer"], "format": "size", "examples": ["4GiB"]}),
]
"""A memory size in bytes."""

Ratio = Annotated[
    float,
    BeforeValidator(parse_ratio),
    WithJsonSchema({"type": ["string", "number"], "format": "share", "examples": ["80%", 0.8]}),
]
"""A fraction from 0 to 1."""
