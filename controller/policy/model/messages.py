"""Renders the text of a reason from its parameters. Nothing parses that text."""

from collections.abc import Callable
from functools import lru_cache
from string.templatelib import Template
from typing import Any

from schemas.units import format_bytes, format_duration, format_rate

MAX_LISTED_VERTICES = 3
MAX_VERTEX_NAME_LENGTH = 48
_CHAIN_SEPARATOR = " -> "


@lru_cache(maxsize=16384)
def shorten_vertex_name(name: str) -> str:
    """Flink names a vertex after its whole operator chain; the two ends identify it."""
    if len(name) <= MAX_VERTEX_NAME_LENGTH:
        return name
    first_operator, *other_operators = name.split(_CHAIN_SEPARATOR)
    abbreviated_chain = _CHAIN_SEPARATOR.join(
        [first_operator, *(["..."] if len(other_operators) > 1 else []), *other_operators[-1:]]
    )
    if len(abbreviated_chain) <= MAX_VERTEX_NAME_LENGTH:
        return abbreviated_chain
    # The end stays, since it has the node id by which a SQL job's vertices differ.
    kept_length = (MAX_VERTEX_NAME_LENGTH - 3) // 2
    return f"{name[:kept_length]}...{name[-kept_length:]}"


_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "duration": format_duration,
    "rate": format_rate,
    "bytes": format_bytes,
    "vertex": lambda name: f'"{shorten_vertex_name(name)}"',
}


def render_message(template: Template) -> str:
    """A parameter may be a template itself. Other format specs are Python's."""
    text_fragments = []
    for part in template:
        if isinstance(part, str):
            text_fragments.append(part)
        elif formatter := _FORMATTERS.get(part.format_spec):
            text_fragments.append(formatter(part.value))
        elif isinstance(part.value, Template):
            text_fragments.append(render_message(part.value))
        else:
            text_fragments.append(format(part.value, part.format_spec))
    return "".join(text_fragments)
