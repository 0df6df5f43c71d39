"""Telegraf's JSON: one metric, or a batch."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from controller.metrics.formats.common.json_documents import (
    DocumentDecoder,
    JsonTimestamp,
    parse_timestamp,
)
from controller.metrics.formats.common.telegraf import convert_fields
from controller.metrics.samples import DataPoint


class _Metric(Struct):
    name: str = ""
    fields: dict[str, Any] | None = None
    tags: dict[str, Any] = {}
    timestamp: JsonTimestamp = None
    metrics: list[_Metric] | None = None


_DECODER = DocumentDecoder(_Metric)


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    for document in _DECODER.decode_documents(message):
        for metric in [document] if document.metrics is None else document.metrics:
            if metric.fields is None:
                raise ValueError("a metric has no `fields`")
            time = parse_timestamp(metric.timestamp, received_at)
            yield from convert_fields(metric.name, metric.tags, metric.fields, time)
