"""OpenTelemetry metrics as protobuf."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_DELTA,
    DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK,
    Metric,
    MetricsData,
)

from controller.metrics.names import find_metric
from controller.metrics.samples import DataPoint


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    try:
        metrics_data = MetricsData.FromString(message)
    except DecodeError as error:
        raise ValueError(str(error)) from None
    for resource in metrics_data.resource_metrics:
        resource_labels = _convert_attributes(resource.resource.attributes)
        for scope in resource.scope_metrics:
            for metric in scope.metrics:
                if find_metric(metric.name):
                    yield from _convert_metric(metric, resource_labels, received_at)


def _convert_metric(
    metric: Metric, resource_labels: dict[str, Any], received_at: float
) -> Iterator[DataPoint]:
    is_delta = metric.sum.aggregation_temporality == AGGREGATION_TEMPORALITY_DELTA
    for point in metric.sum.data_points or metric.gauge.data_points:
        value_field = point.WhichOneof("value")
        if value_field and not point.flags & DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
            yield DataPoint(
                metric.name,
                resource_labels | _convert_attributes(point.attributes),
                point.time_unix_nano / 1e9 or received_at,
                float(getattr(point, value_field)),
                point.start_time_unix_nano / 1e9 if is_delta else None,
            )


def _convert_attributes(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _unwrap_value(pair.value) for pair in attributes}


def _unwrap_value(value: AnyValue) -> str | int:
    return value.string_value or (value.int_value if value.HasField("int_value") else "")
