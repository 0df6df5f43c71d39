"""OpenTelemetry metrics as JSON. Protobuf's JSON parser is pure Python, and too slow."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from controller.metrics.formats.common.json_documents import DocumentDecoder
from controller.metrics.names import find_metric
from controller.metrics.samples import DataPoint

_DELTA_TEMPORALITIES = (1, "AGGREGATION_TEMPORALITY_DELTA")
_NO_RECORDED_VALUE_MASK = 1


class _OtlpStruct(Struct, rename="camel", gc=False):
    pass


class _AnyValue(_OtlpStruct):
    string_value: str = ""
    int_value: int | None = None


class _KeyValue(_OtlpStruct):
    key: str
    value: _AnyValue = field(default_factory=_AnyValue)


class _AttributeSet(_OtlpStruct):
    attributes: list[_KeyValue] = field(default_factory=list)

    def get_labels(self) -> dict[str, Any]:
        return {
            pair.key: pair.value.string_value or pair.value.int_value for pair in self.attributes
        }


class _NumberDataPoint(_AttributeSet):
    start_time_unix_nano: int = 0
    time_unix_nano: int = 0
    as_int: int | None = None
    as_double: float | None = None
    flags: int = 0


class _SumOrGauge(_OtlpStruct):
    data_points: list[_NumberDataPoint] = field(default_factory=list)
    aggregation_temporality: int | str = 0


class _Metric(_OtlpStruct):
    name: str = ""
    sum: _SumOrGauge | None = None
    gauge: _SumOrGauge | None = None


class _ScopeMetrics(_OtlpStruct):
    metrics: list[_Metric] = field(default_factory=list)


class _ResourceMetrics(_OtlpStruct):
    resource: _AttributeSet = field(default_factory=_AttributeSet)
    scope_metrics: list[_ScopeMetrics] = field(default_factory=list)


class _MetricsData(_OtlpStruct):
    resource_metrics: list[_ResourceMetrics]


_DECODER = DocumentDecoder(_MetricsData)


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    for metrics_data in _DECODER.decode_documents(message):
        for resource in metrics_data.resource_metrics:
            resource_labels = resource.resource.get_labels()
            for scope in resource.scope_metrics:
                for metric in scope.metrics:
                    if find_metric(metric.name):
                        yield from _convert_metric(metric, resource_labels, received_at)


def _convert_metric(
    metric: _Metric, resource_labels: dict[str, Any], received_at: float
) -> Iterator[DataPoint]:
    instrument = metric.sum or metric.gauge or _SumOrGauge()
    is_delta = instrument.aggregation_temporality in _DELTA_TEMPORALITIES
    for point in instrument.data_points:
        value = point.as_double if point.as_int is None else point.as_int
        if value is not None and not point.flags & _NO_RECORDED_VALUE_MASK:
            yield DataPoint(
                metric.name,
                resource_labels | point.get_labels(),
                point.time_unix_nano / 1e9 or received_at,
                float(value),
                point.start_time_unix_nano / 1e9 if is_delta else None,
            )
