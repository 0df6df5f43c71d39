"""The wire formats by name, and format detection."""

import re
from collections.abc import Iterable
from typing import Protocol

import msgspec

from controller.metrics.formats import (
    otlp_json,
    otlp_proto,
    prometheus_kafka_adapter,
    prometheus_text,
    telegraf_json,
    telegraf_line,
    vector,
)
from controller.metrics.samples import DataPoint
from schemas.config.ingest import FormatName
from schemas.errors import InputError


class Format(Protocol):
    def parse_points(self, message: bytes, received_at: float) -> Iterable[DataPoint]:
        """`received_at` is the default timestamp. Raises `ValueError` for a malformed message."""


FORMATS: dict[FormatName, Format] = {
    "prometheus-kafka-adapter": prometheus_kafka_adapter,
    "telegraf-line": telegraf_line,
    "telegraf-json": telegraf_json,
    "otlp-proto": otlp_proto,
    "otlp-json": otlp_json,
    "vector": vector,
    "prometheus-text": prometheus_text,
}
LINE_FORMATS: set[FormatName] = {"telegraf-line", "prometheus-text"}
"""Their `parse_points` takes one line at a time."""

_FORMATS_BY_JSON_KEY: dict[str, FormatName] = {
    "labels": "prometheus-kafka-adapter",
    "fields": "telegraf-json",
    "metrics": "telegraf-json",
    "resourceMetrics": "otlp-json",
    "kind": "vector",
    "metric": "vector",
}
_JsonObject = dict[str, msgspec.Raw]
_JSON_DECODER = msgspec.json.Decoder(_JsonObject | list[_JsonObject])
# Optional comment lines, then a measurement name followed by tags or by a field.
_LINE_PROTOCOL_PATTERN = re.compile(rb"\s*+(?:#.*+\s*+)*+[^\s{,]++(?:,| ++[^\s={]++=)")


def is_protobuf(message: bytes) -> bool:
    """Look for the tags of fields 1 and 2: a line feed, and a byte that no text format contains."""
    return message.startswith(b"\n") and b"\x12" in message


def detect_format(message: bytes) -> FormatName:
    if is_protobuf(message):
        return "otlp-proto"
    if not message.lstrip().startswith((b"{", b"[")):
        return "telegraf-line" if _LINE_PROTOCOL_PATTERN.match(message) else "prometheus-text"
    for document in _JSON_DECODER.decode_lines(message):
        for json_object in document if isinstance(document, list) else [document]:
            for key, format_name in _FORMATS_BY_JSON_KEY.items():
                if key in json_object:
                    return format_name
    raise InputError(f"JSON of no known shipper; send one of {', '.join(FORMATS)}")
