"""The format-independent sample, and its encoding on the samples topic."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from controller.metrics import names
from controller.metrics.connectors import Gauge, Signal, get_partition_id
from schemas.errors import InputError
from schemas.fields import MAX_PARALLELISM

_MAX_LABEL_LENGTH = 300
_MAX_VALUE = 1e19
_MAX_EPOCH_SECONDS = 32_503_680_000  # The year 3000.
_JVM_METRICS = frozenset(names.JVM_METRICS_BY_NAME.values())
ENUMERATOR_METRICS = names.METRICS_BY_SIGNAL[Signal.ENUMERATOR_PENDING_RECORDS]
# Undefined (negative) values of these are samples too: a partition counts before its first record,
# and a scrape round would wait for a lag series that had stopped.
_METRICS_WITH_UNDEFINED_VALUES = (
    names.METRICS_BY_SIGNAL[Signal.PARTITION]
    | names.METRICS_BY_SIGNAL[Signal.CONNECTOR_LAG]
    | names.METRICS_BY_SIGNAL[Signal.EVENT_TIME_LAG]
)
_PARTITION_LABELS = ("topic", "partition", "shardId")


class DataPoint(NamedTuple):
    """A value as a wire format parses it, before validation."""

    name: str
    labels: Mapping[str, Any]
    time: float
    value: float
    delta_start_time: float | None = None
    """Set if `value` is the increase since this time; 0 for a delta without a start time."""


class Sample(msgspec.Struct, array_like=True, gc=False):
    """Encoded by position, so the field order is part of the message format."""

    metric: str
    time: float
    value: float
    delta_start_time: float | None
    task_manager_id: str
    """As `names.sanitize_label` returns it. Empty for a JobManager."""
    origin: str
    """The host and the scrape address, which distinguish processes with the same id."""
    job_id: str = ""
    """Empty for a JVM metric."""
    vertex_id: str = ""
    subtask_index: int = 0
    attempt_id: str = ""
    series_key: str = ""
    """The chained operator, and any cluster, shard or partition."""


class SampleBatch(msgspec.Struct):
    """The samples of the job whose id is the message key, or JVM samples."""

    version: Literal[1]
    samples: list[Sample]


_BATCH_DECODER = msgspec.msgpack.Decoder(SampleBatch)


def encode_batch(samples: list[Sample]) -> bytes:
    return msgspec.msgpack.encode(SampleBatch(1, samples))


def parse_batch(encoded_batch: bytes) -> list[Sample]:
    try:
        return _BATCH_DECODER.decode(encoded_batch).samples
    except (ValueError, RecursionError) as error:
        raise InputError(f"not a batch of samples of version 1: {error}") from None


def to_epoch_seconds(timestamp: float) -> float:
    """Infer the unit (s, ms, µs or ns) from the magnitude, since messages do not state it."""
    for units_per_second in (1, 1e3, 1e6):
        if timestamp < _MAX_EPOCH_SECONDS * units_per_second:
            return timestamp / units_per_second
    return timestamp / 1e9


def build_sample(point: DataPoint) -> Sample | None:
    """Return None if the metric is not needed or its value is undefined."""
    name, labels, time, value, start_time = point
    if not (match := names.find_metric(name)):
        return None
    metric, gauge = match
    if not 0 <= value <= _MAX_VALUE:
        if not (-_MAX_VALUE <= value < 0 and metric in _METRICS_WITH_UNDEFINED_VALUES):
            return None
        value = -1.0
    if not (0 < time < _MAX_EPOCH_SECONDS and 0 <= (start_time or 0) <= time):
        raise InputError(f"{metric} has an invalid timestamp; check the shipper's timestamps")
    get_label = labels.get
    address = get_label("instance") or get_label("url") or get_label("service.instance.id") or ""
    origin = f"{get_label('host') or ''} {address}"[:_MAX_LABEL_LENGTH]
    task_manager_id = names.sanitize_label(_format_label(get_label("tm_id")))
    if metric in _JVM_METRICS:
        return Sample(metric, time, value, start_time, task_manager_id, origin)
    if metric == names.RESTART_COUNT:
        return Sample(metric, time, value, start_time, "", origin, _require_label(point, "job_id"))
    series_key = ""
    if gauge or metric in names.SOURCE_COUNTERS:
        operator_name = _format_label(get_label("operator_name"))
        if not (gauge or operator_name.startswith("Source")):
            return None
        series_key = _format_label(get_label("operator_id")) or names.sanitize_label(operator_name)
        if gauge:
            series_key = _format_series_key(series_key, gauge, point)
        if metric in ENUMERATOR_METRICS:
            job_id, vertex_id = _require_label(point, "job_id"), _require_label(point, "task_id")
            return Sample(
                metric, time, value, start_time, "", origin, job_id, vertex_id, 0, "", series_key
            )
    index_label = _require_label(point, "subtask_index")
    if not index_label.isdecimal() or (subtask_index := int(index_label)) >= MAX_PARALLELISM:
        raise InputError(f"{metric}: subtask_index should be an integer below {MAX_PARALLELISM}")
    return Sample(
        metric,
        time,
        value,
        start_time,
        task_manager_id,
        origin,
        _require_label(point, "job_id"),
        _require_label(point, "task_id"),
        subtask_index,
        _format_label(get_label("task_attempt_id") or get_label("task_attempt_num")),
        series_key,
    )


def _format_series_key(operator_id: str, gauge: Gauge, point: DataPoint) -> str:
    """Return a key that is unique among the subtask's gauges with the same name."""
    if "*" in gauge.path:
        return get_partition_id(point.name)[-_MAX_LABEL_LENGTH:]
    labels = [
        _require_label(point, key)
        if key in _PARTITION_LABELS
        else _format_label(point.labels.get(key))
        for key in gauge.label_keys
    ]
    # A partition is counted once, regardless of its operator's labels.
    return " ".join(labels if Signal.PARTITION in gauge.signals else [operator_id, *labels])


def _format_label(value: object) -> str:
    return "" if value is None else str(value)[:_MAX_LABEL_LENGTH]


def _require_label(point: DataPoint, key: str) -> str:
    if value := _format_label(point.labels.get(key)):
        return value
    raise InputError(
        f"{point.name[:200]} lacks the label {key}; keep it in the shipper, "
        "and remove it from the reporter's scope.variables.excludes"
    )
