"""Encodes Flink metrics in each shipper's Kafka message format."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToJson
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_CUMULATIVE,
    AGGREGATION_TEMPORALITY_DELTA,
    MetricsData,
)

from schemas.messages.snapshot import Snapshot, VertexMetrics

TASK_METRIC_PREFIX = "flink_taskmanager_job_task_"
COUNTER_METRIC_NAMES = {
    "records_in": "numRecordsIn",
    "records_out": "numRecordsOut",
    "busy_ms": "accumulateBusyTimeMs",
    "idle_ms": "accumulateIdleTimeMs",
    "backpressured_ms": "accumulateBackPressuredTimeMs",
}


class Metric(NamedTuple):
    name: str
    """The Prometheus metric name."""
    labels: Mapping[str, str]
    time: float
    value: float
    delta_start_time: float | None = None
    """Set only for a delta sample."""


def build_task_labels(
    snapshot: Snapshot, vertex: VertexMetrics, subtask: int, host: str
) -> dict[str, str]:
    attempt_id = int(snapshot.running_since.timestamp()) if snapshot.running_since else 0
    return {
        "host": "10_0_0_7",
        "job_id": snapshot.job_id or "",
        "job_name": snapshot.job,
        "subtask_index": str(subtask),
        "task_attempt_id": f"{attempt_id:032x}_{vertex.id}_{subtask}_0",
        "task_attempt_num": "0",
        "task_id": vertex.id,
        "task_name": vertex.name or vertex.id,
        "tm_id": host,
    }


def generate_task_metrics(snapshot: Snapshot, hosts: Sequence[str]) -> Iterator[Metric]:
    """Yield the task metrics of `snapshot`. Subtasks are assigned to `hosts` round-robin."""
    time = snapshot.time.timestamp()
    for vertex in snapshot.operators:
        for subtask in range(vertex.parallelism):
            labels = build_task_labels(snapshot, vertex, subtask, hosts[subtask % len(hosts)])
            for field, name in COUNTER_METRIC_NAMES.items():
                if values := getattr(vertex, field):
                    yield Metric(TASK_METRIC_PREFIX + name, labels, time, round(values[subtask]))
            if vertex.pending_records is not None:
                operator_labels = labels | {"operator_id": vertex.id, "operator_name": "Source:_in"}
                pending_count = round(vertex.pending_records / vertex.parallelism)
                yield Metric(
                    f"{TASK_METRIC_PREFIX}operator_pendingRecords",
                    operator_labels,
                    time,
                    pending_count,
                )


def encode_prometheus_adapter(metric: Metric) -> bytes:
    labels = {"__name__": metric.name, **metric.labels, "instance": "10.0.0.7:9249", "job": "flink"}
    timestamp = _format_rfc3339(int(metric.time))
    return _encode_json(
        labels=labels, name=metric.name, timestamp=timestamp, value=f"{metric.value:.15g}"
    )


def encode_telegraf_line(metric: Metric, version: int = 1) -> bytes:
    measurement, field = _get_telegraf_names(metric, version)
    escapes = str.maketrans({character: f"\\{character}" for character in " ,="})
    tags = "".join(f",{key}={value.translate(escapes)}" for key, value in metric.labels.items())
    return f"{measurement}{tags} {field}={metric.value} {round(metric.time) * 10**9}\n".encode()


def encode_telegraf_json(metric: Metric, version: int = 1, per_second: int = 1) -> bytes:
    name, field = _get_telegraf_names(metric, version)
    timestamp = round(metric.time) * per_second
    return _encode_json(
        fields={field: metric.value}, name=name, tags=metric.labels, timestamp=timestamp
    )


def encode_vector(metric: Metric, native: bool = False) -> bytes:
    kind, metric_type = (
        ("absolute", "gauge") if metric.delta_start_time is None else ("incremental", "counter")
    )
    event = {"name": metric.name, "tags": metric.labels, "timestamp": _format_rfc3339(metric.time)}
    event |= {"kind": kind, metric_type: {"value": float(metric.value)}}
    return _encode_json(metric=event) if native else _encode_json(**event)


def encode_prometheus_text(metric: Metric) -> bytes:
    """Without a timestamp, as in Flink's Prometheus reporter."""
    labels = "".join(f"{key}={json.dumps(value)}," for key, value in metric.labels.items())
    return f"{metric.name}{{{labels}}} {float(metric.value)}\n".encode()


def encode_otlp_proto(metrics: Sequence[Metric]) -> bytes:
    return _build_otlp_data(metrics).SerializeToString()


def encode_otlp_json(metrics: Sequence[Metric]) -> bytes:
    return MessageToJson(
        _build_otlp_data(metrics), indent=None, use_integers_for_enums=True
    ).encode()


SINGLE_SAMPLE_ENCODERS: dict[str, Callable[[Metric], bytes]] = {
    "prometheus-kafka-adapter": encode_prometheus_adapter,
    "telegraf-line": encode_telegraf_line,
    "telegraf-json": encode_telegraf_json,
    "vector": encode_vector,
    "prometheus-text": encode_prometheus_text,
}


def _build_otlp_data(metrics: Sequence[Metric]) -> MetricsData:
    metrics_data = MetricsData()
    scope = metrics_data.resource_metrics.add().scope_metrics.add()
    for name, labels, time, value, delta_start_time in metrics:
        metric = scope.metrics.add(name=name.replace("_", "."))
        if "numRecords" in name:
            metric.sum.aggregation_temporality = (
                AGGREGATION_TEMPORALITY_CUMULATIVE
                if delta_start_time is None
                else AGGREGATION_TEMPORALITY_DELTA
            )
            start_time_ns = round((delta_start_time or 0) * 1e9)
            point = metric.sum.data_points.add(
                as_int=round(value), start_time_unix_nano=start_time_ns
            )
        else:
            point = metric.gauge.data_points.add(as_double=value)
        point.time_unix_nano = round(time * 1e9)
        for key, text in labels.items():
            point.attributes.add(key=key).value.string_value = text
    return metrics_data


def _get_telegraf_names(metric: Metric, version: int) -> tuple[str, str]:
    return (metric.name, "gauge") if version == 1 else ("prometheus", metric.name)


def _format_rfc3339(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def _encode_json(**fields: Any) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()
