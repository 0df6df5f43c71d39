"""The source connectors' gauges. REST, ingest and Prometheus derive their metric names from here.

A path is a gauge's groups and name, relative to its operator. `<key>` is a key-value group, which
REST spells `key.value` and reporters spell `key` with a label. `*` is a group named by its value.
"""

import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple


class Signal(Enum):
    PENDING_RECORDS = auto()
    """Summed over gauges and subtasks."""
    ENUMERATOR_PENDING_RECORDS = auto()
    """A JobManager gauge. Used if the readers have no PENDING_RECORDS."""
    CONNECTOR_LAG = auto()
    """Milliseconds; the maximum over gauges and subtasks."""
    EVENT_TIME_LAG = auto()
    """Milliseconds; the maximum for each subtask."""
    PARTITION = auto()
    """One gauge exists per partition or shard, whatever its value."""
    ACTIVE_SPLIT_COUNT = auto()
    """Overrides PARTITION, whose names outlive removed partitions."""


_KAFKA_OFFSET_PATH = "KafkaSourceReader.<topic>.<partition>.currentOffset"
_KAFKA_CLUSTER_GROUP = "DynamicKafkaSource.<kafkaCluster>"
_SHARD_LAG_PATH = "<stream>.<shardId>.millisBehindLatest"


def _build_shard_paths(group: str) -> dict[Signal, str]:
    return dict.fromkeys((Signal.CONNECTOR_LAG, Signal.PARTITION), f"{group}.{_SHARD_LAG_PATH}")


CONNECTORS: Mapping[str, Mapping[Signal, str]] = {
    "Any source": {
        Signal.PENDING_RECORDS: "pendingRecords",
        Signal.EVENT_TIME_LAG: "currentEmitEventTimeLag",
    },
    "Kafka": {Signal.PENDING_RECORDS: "pendingRecords", Signal.PARTITION: _KAFKA_OFFSET_PATH},
    "FlinkKafkaConsumer": {Signal.PARTITION: "KafkaConsumer.<topic>.<partition>.currentOffsets"},
    "DynamicKafkaSource": {
        Signal.PENDING_RECORDS: f"{_KAFKA_CLUSTER_GROUP}.pendingRecords",
        Signal.PARTITION: f"{_KAFKA_CLUSTER_GROUP}.{_KAFKA_OFFSET_PATH}",
        Signal.ACTIVE_SPLIT_COUNT: "DynamicKafkaSource.activeSplitCount",
    },
    "Kinesis": _build_shard_paths("KinesisStreamSource.<accountId>.<region>"),
    "FlinkKinesisConsumer": _build_shard_paths("KinesisConsumer"),
    "DynamoDB Streams": _build_shard_paths("DynamoDbStreamsSource.<accountId>.<region>"),
    # The groups are the topic partition and the consumer's name.
    "Pulsar": {Signal.PARTITION: "PulsarConsumer.*.*.numMsgsReceived"},
    "Iceberg": {Signal.ENUMERATOR_PENDING_RECORDS: "coordinator.enumerator.pendingRecords"},
    "Flink CDC": {Signal.CONNECTOR_LAG: "currentFetchEventTimeLag"},
}

SPLIT_ASSIGNMENT_SECONDS = 5
"""At this uptime a reader has been assigned its splits, and has fetched from those with records."""
_PULSAR_PARTITION_PATTERN = re.compile(r".+[-_.]partition[-_.]\d+(?=[._])")


class Gauge(NamedTuple):
    path: str
    signals: frozenset[Signal]
    label_keys: tuple[str, ...]
    """The keys in `path`. Not empty if the gauge is per cluster, shard or partition."""
    rest_pattern: re.Pattern[str]


def _build_gauge(path: str) -> Gauge:
    signals = frozenset(
        signal
        for paths_by_signal in CONNECTORS.values()
        for signal, other_path in paths_by_signal.items()
        if other_path == path
    )
    # REST replaces the dots within a group's name or value.
    pattern = re.sub(r"<(\w+)>", r"\1.*", path).replace(".", r"\.").replace("*", "[^.]+")
    return Gauge(path, signals, tuple(re.findall(r"<(\w+)>", path)), re.compile(rf"\.{pattern}$"))


_PATHS = {path for paths in CONNECTORS.values() for path in paths.values()}
# Longest first, since `pendingRecords` is a suffix of other paths.
GAUGES = tuple(map(_build_gauge, sorted(_PATHS, key=lambda path: (-len(path), path))))
_GAUGE_NAMES = frozenset(path.rpartition(".")[2] for path in _PATHS)


def find_rest_gauge(metric_id: str) -> Gauge | None:
    """Return the gauge of `metric_id`, which starts with an operator's name."""
    if metric_id.rpartition(".")[2] not in _GAUGE_NAMES:
        return None
    return next((gauge for gauge in GAUGES if gauge.rest_pattern.search(metric_id)), None)


class KafkaOffsetId(NamedTuple):
    scope: str
    topic: str
    partition: int


def parse_kafka_offset_id(metric_id: str) -> KafkaOffsetId | None:
    """Return None unless `metric_id` is the REST id of a Kafka partition's current offset."""
    gauge = find_rest_gauge(metric_id)
    if not gauge or gauge.label_keys[-2:] != ("topic", "partition"):
        return None
    scope, _, topic, _, partition, _ = metric_id.rsplit(".", 5)
    return KafkaOffsetId(scope, topic, int(partition)) if partition.isdecimal() else None


class EnumeratorBacklog:
    """Validates the values of an enumerator's gauge during one run.

    After a rescale, Flink keeps the gauge of the previous enumerator, whose value is frozen.
    """

    def __init__(self) -> None:
        self._first_value: float | None = None
        self._has_changed = False

    def validate_value(self, value: float, *, has_restarted: bool) -> float | None:
        if self._first_value is None:
            self._first_value = value
        self._has_changed |= value != self._first_value
        return value if self._has_changed or not has_restarted else None


def get_partition_id(metric_name: str) -> str:
    """Strip the consumer's name from a Pulsar metric: a partition may have had several."""
    match = (
        _PULSAR_PARTITION_PATTERN.match(metric_name) if "PulsarConsumer" in metric_name else None
    )
    return match[0] if match else metric_name
