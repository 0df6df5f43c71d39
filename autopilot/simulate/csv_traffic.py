"""Reads traffic from a CSV file with one series per column, or with a series label per row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from autopilot.simulate.csv_rates import (
    DecimalMark,
    is_missing_value,
    is_quantity,
    parse_period_seconds,
    parse_rates,
)
from autopilot.simulate.csv_table import Row, Table, read_table
from autopilot.simulate.csv_times import TIME_OF_DAY_PATTERN, DateOrder, TimeUnit, parse_times
from autopilot.simulate.traffic import Traffic, build_traffic
from schemas.config.base import ConfigModel
from schemas.config.calendar import TimezoneName
from schemas.errors import InputError
from schemas.units import format_duration

_LABEL_HEADERS = {"series", "metric", "name", "label", "topic", "partition"}


class CsvFormat(ConfigModel):
    """Resolves formats that the content of a file leaves ambiguous."""

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    time_unit: TimeUnit | None = None
    timezone: TimezoneName | None = None


class RawSample(NamedTuple):
    line_number: int
    time_cell: str
    rate_cell: str


def read_traffic(
    path: Path,
    csv_format: CsvFormat | None = None,
    series_names: Sequence[str] = (),
    should_sum_series: bool = False,
) -> Traffic:
    try:
        table = _merge_date_and_time_columns(read_table(path))
        series, notes = _parse_series(table, csv_format or CsvFormat(), series_names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    traffic = build_traffic(str(path), series, series_names, should_sum_series)
    return replace(traffic, name=path.name, notes=(*table.notes, *notes, *traffic.notes))


def _merge_date_and_time_columns(table: Table) -> Table:
    header, rows, date_column, _ = table
    first_cells = rows[0].cells
    time_column = next(
        (column for column, cell in enumerate(first_cells) if TIME_OF_DAY_PATTERN.fullmatch(cell)),
        date_column,
    )
    if time_column == date_column or TIME_OF_DAY_PATTERN.search(first_cells[date_column]):
        return table
    for _, cells in rows:
        cells[date_column] += f" {cells[time_column]}"
        del cells[time_column]
    del header[time_column]
    return table._replace(time_column=date_column - (time_column < date_column))


def _parse_series(
    table: Table, csv_format: CsvFormat, series_names: Sequence[str]
) -> tuple[dict[str, dict[float, float]], list[str]]:
    """Return the points of each series, and notes about converted units."""
    raw_series = _group_samples(table)
    if series_names and raw_series.keys() >= set(series_names):
        raw_series = {name: raw_series[name] for name in series_names}
    if not (all_samples := sorted(sample for samples in raw_series.values() for sample in samples)):
        return {}, []
    times_by_cell = parse_times(
        _index_first_lines((sample.time_cell, sample.line_number) for sample in all_samples),
        table.header[table.time_column],
        csv_format.date_order,
        csv_format.time_unit,
        csv_format.timezone,
    )
    rates_by_cell = parse_rates(
        _index_first_lines((sample.rate_cell, sample.line_number) for sample in all_samples),
        csv_format.decimal,
    )
    series, distinct_periods_seconds = {}, set()
    for name, samples in raw_series.items():
        points: dict[float, float] = {}
        default_period_seconds = parse_period_seconds(name)
        is_descending = times_by_cell[samples[0].time_cell] > times_by_cell[samples[-1].time_cell]
        for line_number, time_cell, rate_cell in reversed(samples) if is_descending else samples:
            (time, repeated_time), (record_count, period_seconds) = (
                times_by_cell[time_cell],
                rates_by_cell[rate_cell],
            )
            if record_count < 0:
                raise InputError(
                    f"line {line_number}: the rate {rate_cell!r} is negative; correct or remove it"
                )
            distinct_periods_seconds.add(period_seconds := period_seconds or default_period_seconds)
            rate = record_count / period_seconds
            if points.setdefault(repeated_time if time in points else time, rate) != rate:
                raise InputError(
                    f"line {line_number}: conflicting rates for {time_cell!r}; remove one, export "
                    "times with seconds or, if daylight saving time ended then, specify --timezone"
                )
        series[name] = points
    return series, [
        f"Counts per {format_duration(period_seconds)} were converted to records per second."
        for period_seconds in sorted(distinct_periods_seconds - {1})
    ]


def _index_first_lines(cells: Iterable[tuple[str, int]]) -> dict[str, int]:
    line_by_cell: dict[str, int] = {}
    for cell, line_number in cells:
        line_by_cell.setdefault(cell, line_number)
    return line_by_cell


def _group_samples(table: Table) -> dict[str, list[RawSample]]:
    """Group by series name. Text columns are series labels only if times repeat."""
    header, rows, time_column, _ = table
    columns = [
        column
        for column in range(len(header))
        if column != time_column and not _is_index_column(table, column)
    ]
    rate_columns = [column for column in columns if _is_rate_column(rows, column)]
    if len(rate_columns) > 1:
        rate_columns = [
            column for column in rate_columns if header[column].lower() not in _LABEL_HEADERS
        ]
    label_columns = [column for column in columns if column not in rate_columns]
    if len({row.cells[time_column] for row in rows}) == len(rows):
        label_columns = []
    column_names = {column: header[column] or f"column {column + 1}" for column in rate_columns}
    column_names |= {
        column: f"{name} (column {column + 1})"
        for column, name in column_names.items()
        if header.count(name) > 1
    }
    samples_by_series = defaultdict(list)
    for line_number, cells in rows:
        label = " ".join([cells[column] for column in label_columns]).strip()
        for column, name in column_names.items():
            if not is_missing_value(cells[column]):
                series_name = (
                    label if label and len(column_names) == 1 else f"{label} {name}".lstrip()
                )
                sample = RawSample(line_number, cells[time_column], cells[column])
                samples_by_series[series_name].append(sample)
    return samples_by_series


def _is_rate_column(rows: list[Row], column: int) -> bool:
    sampled_rows = rows[:: len(rows) // 1000 + 1]
    cells = [cell for row in sampled_rows if not is_missing_value(cell := row.cells[column])]
    return 2 * sum(map(is_quantity, cells)) >= len(cells)


def _is_index_column(table: Table, column: int) -> bool:
    """Data frames and spreadsheets export row numbers as an unnamed first column."""
    return column == 0 and not table.header[0] and any(table.header)
