"""Parses rates in Grafana and spreadsheet formats: `4200`, `4.200,5`, `4.20 K`, `12 ops/min`."""

import re
from collections.abc import Mapping
from typing import Literal

from autopilot.simulate.csv_columns import parse_column
from schemas.errors import InputError
from schemas.units import HOUR, MINUTE

DecimalMark = Literal["point", "comma"]
ParsedRate = tuple[float, float | None]
"""A record count, and its period in seconds if the cell has a time unit."""

_MISSING_VALUES = {
    *("", "-", "--", "\u2013", "\u2014"),
    *("null", "nan", "none", "na", "n/a", "#n/a", "undefined"),
}
_MULTIPLIERS = {"k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "G": 1e9, "Bil": 1e9, "T": 1e12}
_SECONDS_PER_UNIT = {"s": 1, "m": MINUTE, "h": HOUR}
_PERIOD_REGEX = r"(?:/|per[ _])\s*(s|sec|second|m|min|minute|h|hr|hour)\b"
_RECORD_UNIT_REGEX = (
    r"c|ops?|io|rd|wr|req|requests?|rec|records?|rows?|msgs?|messages?|evts?|events?"
)
_QUANTITY_PATTERN = re.compile(
    r"'?([-+\u2212]?)([.,]?\d[\d.,'\u2019\s]*)([eE][-+]?\d{1,2})?\s*(.*)", re.S
)
_UNIT_PATTERN = re.compile(
    rf"({'|'.join(_MULTIPLIERS)})?\s*"
    rf"(?:(?:{_RECORD_UNIT_REGEX})?\s*(?:{_PERIOD_REGEX})?|(?:[cemorw]|req|rec|io)p([sm]))"
)
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{grouping_separator}'\u2019\s]\d{{2,3}})*"
        rf"[{grouping_separator}'\u2019\s]\d{{3}})"
        rf"(?:[{decimal_separator}](\d*))?"
    )
    for mark, decimal_separator, grouping_separator in (("point", ".", ","), ("comma", ",", "."))
}


def is_missing_value(cell: str) -> bool:
    return cell.lower() in _MISSING_VALUES


def is_quantity(cell: str) -> bool:
    return bool(_QUANTITY_PATTERN.fullmatch(cell))


def parse_period_seconds(header: str) -> float:
    """Return the period in a header such as `orders/min`, or 1 if it has none."""
    match = re.search(_PERIOD_REGEX, header, re.I)
    return _SECONDS_PER_UNIT[match[1][0].lower()] if match else 1


def parse_rates(
    line_by_cell: Mapping[str, int], decimal_mark: DecimalMark | None
) -> dict[str, ParsedRate]:
    """All cells share one decimal mark, so any unambiguous cell determines it."""
    decimal_marks = [decimal_mark] if decimal_mark else list(_NUMBER_PATTERNS)
    return parse_column(
        line_by_cell, decimal_marks, _parse_rate, _build_invalid_rate_error, _describe_ambiguity
    )


def _describe_ambiguity(rate: ParsedRate, alternative_rate: ParsedRate) -> str:
    return f"{rate[0]:g} or {alternative_rate[0]:g}; specify --decimal point or --decimal comma"


def _build_invalid_rate_error(cell: str, line_number: int) -> InputError:
    fix = "use records per second, as in 4200.5 or 4.2 K"
    if any(_parse_rate(cell, mark) for mark in _NUMBER_PATTERNS):
        fix = "its decimal mark differs from the other rates or from --decimal; use one mark"
    return InputError(f"line {line_number}: cannot parse the rate {cell[:60]!r}; {fix}")


def _parse_rate(cell: str, decimal_mark: str) -> ParsedRate | None:
    if not (quantity_match := _QUANTITY_PATTERN.fullmatch(cell)):
        return None
    sign, digits, exponent, unit_text = quantity_match.groups("")
    number_match = _NUMBER_PATTERNS[decimal_mark].fullmatch(digits.strip())
    unit_match = _UNIT_PATTERN.fullmatch(unit_text)
    if not number_match or not unit_match or (exponent and not f"0{number_match[1]}".isdecimal()):
        return None
    integer_part = (
        number_match[1] if number_match[1].isdecimal() else re.sub(r"\D", "", number_match[1])
    )
    multiplier = _MULTIPLIERS.get(unit_match[1], 1)
    record_count = float(f"{integer_part}.{number_match[2] or 0}{exponent}") * multiplier
    period_unit = unit_match[2] or unit_match[3]
    period_seconds = _SECONDS_PER_UNIT[period_unit[0]] if period_unit else None
    return record_count if sign in "+" else -record_count, period_seconds
