"""Parses a CSV column whose format is not known in advance."""

from collections.abc import Callable, Iterable, Mapping

from schemas.errors import InputError


def parse_column[Value](
    line_by_cell: Mapping[str, int],
    formats: Iterable[str],
    parse_cell: Callable[[str, str], Value | None],
    build_error: Callable[[str, int], InputError],
    describe_ambiguity: Callable[[Value, Value], str],
) -> dict[str, Value]:
    """Return the values by cell, in the one of `formats` that parses all cells.

    If none does, raise the error of the format that parsed the most lines. If two do, their
    values must be equal.
    """
    candidates, failures = [], []
    for cell_format in formats:
        values_by_cell = {}
        for cell, line_number in line_by_cell.items():
            if (value := parse_cell(cell, cell_format)) is None:
                failures.append((line_number, cell))
                break
            values_by_cell[cell] = value
        else:
            candidates.append(values_by_cell)
    if not candidates:
        line_number, cell = max(failures)
        raise build_error(cell, line_number)
    values_by_cell, alternative_values_by_cell = candidates[0], candidates[-1]
    for cell, line_number in line_by_cell.items():
        if values_by_cell[cell] != alternative_values_by_cell[cell]:
            description = describe_ambiguity(values_by_cell[cell], alternative_values_by_cell[cell])
            raise InputError(f"line {line_number}: {cell!r} may be {description}")
    return values_by_cell
