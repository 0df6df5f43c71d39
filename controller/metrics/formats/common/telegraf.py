"""Telegraf's metric model, for both of its serializations."""

from collections.abc import Iterator, Mapping
from typing import Any

from controller.metrics.names import find_metric
from controller.metrics.samples import DataPoint

# Metric version 1 names the field after the type, and version 2 after the metric.
_TYPE_FIELD_NAMES = ("gauge", "counter", "value")


def convert_fields(
    measurement: str, tags: Mapping[str, Any], fields: Mapping[str, Any], time: float
) -> Iterator[DataPoint]:
    for field, value in fields.items():
        name = measurement if field in _TYPE_FIELD_NAMES else field
        if find_metric(name) and value is not None:
            if type(value) not in (float, int):
                raise ValueError(f"the value of {name} is not a number")
            yield DataPoint(name, tags, time, float(value))
