"""Detects the delimiter, the header and the data rows of a CSV file."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autopilot.settings_loader import detect_encoding
from autopilot.simulate.csv_rates import is_quantity
from autopilot.simulate.csv_times import is_time
from schemas.errors import InputError

MAX_FILE_BYTES = 32 * 2**20
MAX_ROW_COUNT = 1_000_000
MAX_COLUMN_COUNT = 2000
_DETECTION_ROW_COUNT = 2000  # The first data row must be within this many rows.
_NUMBER_PREFIX_PATTERN = re.compile(r"[-+\u2212]?\d")
_SUMMARY_LABEL_PATTERN = re.compile(r"(grand |sub)?totals?|sum|average|avg|mean|min|max", re.I)


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]
    """Each row has as many cells as `header`."""
    time_column: int
    notes: list[str]


def read_table(path: Path) -> Table:
    text = _read_text(path)
    separator_directive = re.match(r'"?sep=(.)', text, re.I)
    delimiters = separator_directive[1] if separator_directive else "\t;|,"
    rows_by_delimiter = {
        delimiter: _parse_rows(text, delimiter, _DETECTION_ROW_COUNT) for delimiter in delimiters
    }
    for is_time_cell in (is_time, _is_plain_number):
        for delimiter, rows in rows_by_delimiter.items():
            for row_index, (_, cells) in enumerate(rows):
                time_column = next(
                    (column for column, cell in enumerate(cells) if is_time_cell(cell)), None
                )
                if time_column is not None and sum(map(_is_data_cell, cells)) > 1:
                    all_rows = _parse_rows(text, delimiter, MAX_ROW_COUNT + 1)
                    return _build_table(all_rows, row_index, time_column)
    raise InputError(
        "no row has a time and a rate; use rows such as `2024-01-15 08:00:00,4200`, "
        "delimited by commas, semicolons or tabs"
    )


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file_bytes = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}; check the path") from None
    if len(file_bytes) > MAX_FILE_BYTES:
        raise InputError(
            f"the file is larger than {MAX_FILE_BYTES >> 20} MiB; export fewer series or fewer days"
        )
    text = file_bytes.decode(detect_encoding(file_bytes), errors="replace")
    if "\0" in text:
        raise InputError("the file is not CSV text; save it as CSV in UTF-8")
    return text


def _is_plain_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+\u2212]?\d+(?:[.,]\d+)?", cell))


def _is_data_cell(cell: str) -> bool:
    return is_quantity(cell) or is_time(cell)


def _parse_rows(text: str, delimiter: str, max_row_count: int) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in islice(filter(any, reader), max_row_count):
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; check for an unclosed quote") from None
    return rows


def _build_table(rows: list[Row], first_data_index: int, time_column: int) -> Table:
    if len(rows) > MAX_ROW_COUNT:
        raise InputError(
            f"more than {MAX_ROW_COUNT:,} rows; export fewer days, or use a longer interval"
        )

    def get_time_cell(row: Row) -> str:
        return row.cells[time_column] if time_column < len(row.cells) else ""

    # A preceding row whose time cell starts with a number is data too, even if it is malformed.
    while first_data_index and _NUMBER_PREFIX_PATTERN.match(
        get_time_cell(rows[first_data_index - 1])
    ):
        first_data_index -= 1
    header_candidates = [
        cells
        for _, cells in rows[:first_data_index]
        if len(cells) > 1 and not cells[0].startswith("#")
    ]
    header = header_candidates[-1] if header_candidates else []
    body_rows = [
        row
        for row in rows[first_data_index:]
        if row.cells != header and not row.cells[0].startswith("#")
    ]
    notes = []
    while not (is_time(cell := get_time_cell(body_rows[-1])) or _NUMBER_PREFIX_PATTERN.match(cell)):
        line_number, cells = body_rows[-1]
        is_summary = any(map(_SUMMARY_LABEL_PATTERN.match, cells))
        if len(list(filter(None, cells))) > 1 and not is_summary:
            break
        body_rows.pop()
        notes.append(f"Line {line_number} of the traffic file was skipped as a footer.")
    column_count = len(header)
    if not header:
        column_count = max(len(row.cells) for row in body_rows)
    elif time_column >= len(header):
        column_count = max(len(header), len(body_rows[0].cells))
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(f"more than {MAX_COLUMN_COUNT:,} columns; export their sum")
    for line_number, cells in body_rows:
        if len(cells) > column_count:
            raise InputError(
                f"line {line_number}: {len(cells)} cells, but {column_count} column names; "
                "name every column, and quote numbers that contain a comma"
            )
        cells.extend([""] * (column_count - len(cells)))
    return Table(header + [""] * (column_count - len(header)), body_rows, time_column, notes)
