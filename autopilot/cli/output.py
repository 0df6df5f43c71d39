"""Terminal output. User-defined names are printed as plain text, without control characters."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pydantic_core import to_json
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def sanitize_text(text: object) -> str:
    return _CONTROL_CHARACTER_PATTERN.sub("\N{REPLACEMENT CHARACTER}", str(text))


def format_optional[Value](value: Value | None, formatter: Callable[[Value], str]) -> str | None:
    """Format `value` unless it is None, which `print_table` prints as a dash."""
    return None if value is None else formatter(value)


def format_percentage(ratio: float) -> str:
    return f"{ratio:.0%}"


def print_text(text: str) -> None:
    print(sanitize_text(text), flush=True)


def print_warning(text: str) -> None:
    print(sanitize_text(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(to_json(value).decode(), flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(header, overflow="fold") for header in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(sanitize_text("-" if cell is None else cell)) for cell in row))
    # Piped output is not wrapped, so that each row stays on one line.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
