import pytest

from schemas.units import (
    DAY,
    GIB,
    format_duration,
    parse_bytes,
    parse_duration,
    parse_ratio,
    serialize_bytes,
    serialize_duration,
)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("10m", 600), ("10 min", 600), ("4H", 14400), ("1h30m", 5400), ("1,5 h", 5400)],
)
def test_duration_is_parsed_and_round_trips(text, seconds):
    assert parse_duration(text) == seconds == parse_duration(serialize_duration(seconds))


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (-1, "0 s"),
        (0.2, "1 s"),
        (60, "1 min"),
        (90, "90 s"),
        (610, "10 min"),
        (5400, "1.5 h"),
        (2 * DAY, "2 days"),
    ],
)
def test_format_duration_rounds_to_a_readable_unit(seconds, expected):
    assert format_duration(seconds) == expected


@pytest.mark.parametrize("value", ["4GiB", "4g", "4096m", "4 GB", "4Gi", 4 * GIB])
def test_memory_size_is_parsed_in_binary_units(value):
    assert serialize_bytes(parse_bytes(value)) == "4GiB"


@pytest.mark.parametrize("value", ["80%", "80 %", 0.8, "0,8"])
def test_ratio_is_parsed_from_percentage_or_fraction(value):
    assert parse_ratio(value) == 0.8


@pytest.mark.parametrize(
    ("parse_value", "value", "expected_error"),
    [
        (parse_duration, 10, "add a unit"),
        (parse_duration, "-5m", "not a duration"),
        (parse_duration, "1,500s", "ambiguous"),
        (parse_bytes, 4096, "add a unit"),
        (parse_ratio, 80, "80%"),
        (parse_ratio, "nan", "not a ratio"),
    ],
)
def test_ambiguous_or_invalid_value_is_rejected(parse_value, value, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        parse_value(value)
