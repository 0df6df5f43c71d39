"""Vector's metric events, in the codecs `json` and `native_json`."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from controller.metrics.formats.common.json_documents import (
    DocumentDecoder,
    JsonTimestamp,
    parse_timestamp,
)
from controller.metrics.samples import DataPoint


class _MetricValue(Struct):
    value: float | None
    """Vector encodes NaN as null."""


class _Event(Struct):
    name: str = ""
    kind: Literal["absolute", "incremental"] | None = None
    tags: dict[str, Any] | None = None
    timestamp: JsonTimestamp = None
    interval_ms: float | None = None
    gauge: _MetricValue | None = None
    counter: _MetricValue | None = None
    metric: _Event | None = None
    """`native_json` nests the event in this field."""


_DECODER = DocumentDecoder(_Event)


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    for document in _DECODER.decode_documents(message):
        event = document.metric or document
        if event.kind is None:
            raise ValueError("an event has no `kind`")
        metric_value = event.gauge or event.counter
        if metric_value is None or metric_value.value is None:
            continue
        time, delta_start_time = parse_timestamp(event.timestamp, received_at), None
        if event.kind == "incremental":
            delta_start_time = time - event.interval_ms / 1000 if event.interval_ms else 0
        # Vector's own sinks use the last value of a multi-valued tag.
        tags = {
            key: value[-1] if value and type(value) is list else value
            for key, value in (event.tags or {}).items()
        }
        yield DataPoint(event.name, tags, time, metric_value.value, delta_start_time)
