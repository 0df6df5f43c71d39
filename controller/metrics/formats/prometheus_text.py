"""One line of the Prometheus or OpenMetrics text format."""

import re
from collections.abc import Iterator
from functools import lru_cache

from prometheus_client.parser import parse_labels

from controller.metrics.samples import DataPoint, to_epoch_seconds

_MAX_LINE_BYTES = 16 * 1024
_QUOTED_STRING_REGEX = r'"(?:[^"\\]++|\\.)*+"'
# `parse_labels` loops forever on an unquoted brace.
_LABELS_REGEX = rf'(?:[^"\\{{}}]++|{_QUOTED_STRING_REGEX})*+'
_LINE_PATTERN = re.compile(
    rf"([\w:.]+)\s*(?:\{{({_LABELS_REGEX})\}}|\s)\s*([^\s{{}}]+)(?:\s+([^\s{{}}]+))?"
)
# `parse_labels` is slow, and all counters of a subtask have the same labels.
_parse_labels_cached = lru_cache(8192)(parse_labels)


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    if len(message) > _MAX_LINE_BYTES:
        raise ValueError(f"the line exceeds the limit of {_MAX_LINE_BYTES >> 10} KiB")
    match = _LINE_PATTERN.fullmatch(message.decode(errors="replace"))
    if not match:
        raise ValueError('expected name{label="text"} value [time]')
    name, labels, value, timestamp = match.groups("")
    time = to_epoch_seconds(float(timestamp)) if timestamp else received_at
    yield DataPoint(name, _parse_labels_cached(labels), time, float(value))
