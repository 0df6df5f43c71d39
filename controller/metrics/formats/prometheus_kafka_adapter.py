"""prometheus-kafka-adapter's JSON: one sample of a Prometheus remote write."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from controller.metrics.formats.common.json_documents import (
    DocumentDecoder,
    JsonTimestamp,
    parse_timestamp,
)
from controller.metrics.samples import DataPoint


class _Sample(Struct):
    labels: dict[str, Any]
    value: str | float
    name: str = ""
    timestamp: JsonTimestamp = None


_DECODER = DocumentDecoder(_Sample)


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    for sample in _DECODER.decode_documents(message):
        name = sample.name or str(sample.labels.get("__name__"))
        time = parse_timestamp(sample.timestamp, received_at)
        yield DataPoint(name, sample.labels, time, float(sample.value))
