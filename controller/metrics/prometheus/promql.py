"""Formats PromQL selectors, with label values escaped."""

import json
import re
from collections.abc import Iterable

SOURCE_OPERATOR_MATCHER = 'operator_name=~"Source.*"'


def format_equality_matcher(label: str, value: str) -> str:
    # Every JSON escape sequence has the same meaning in PromQL.
    return f"{label}={json.dumps(value, ensure_ascii=False)}"


def format_set_matcher(label: str, values: Iterable[str]) -> str:
    # Not re.escape: it also escapes whitespace, and Go's regexp rejects some of those escapes.
    patterns = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in sorted(values))
    return format_equality_matcher(label, "|".join(patterns)).replace("=", "=~", 1)


def format_selector(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join(matchers)}}}"
