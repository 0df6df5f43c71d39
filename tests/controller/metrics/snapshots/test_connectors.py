"""Connectors' gauges, from shippers' messages to a snapshot."""

import pytest

from benchmarks.shippers import TASK_METRIC_PREFIX, Metric, encode_prometheus_text
from controller.metrics.decoder import decode_message
from controller.metrics.names import find_metric_name
from tests.controller.metrics.harness import ENCODERS, START_TIME, BuilderHarness, make_scrape

OPERATOR_PREFIX = f"{TASK_METRIC_PREFIX}operator_"
CLUSTER_PREFIX = f"{OPERATOR_PREFIX}DynamicKafkaSource_kafkaCluster_"
SPLIT_COUNT_METRIC = f"{OPERATOR_PREFIX}DynamicKafkaSource_activeSplitCount"
OFFSET_SUFFIX = "KafkaSourceReader_topic_partition_currentOffset"
SHARD_LAG_SUFFIX = "stream_shardId_millisBehindLatest"
PULSAR_METRIC_TEMPLATE = (
    f"{OPERATOR_PREFIX}PulsarConsumer_persistent:__a_b_carts_partition_{{}}_numMsgsReceived"
)
ENUMERATOR_METRIC = "flink_jobmanager_job_operator_coordinator_enumerator_pendingRecords"


def build_shard_gauges(group):
    subtask_lags_ms = [(0, 5000), (0, -1), (1, 9000)]
    return [
        (
            f"{OPERATOR_PREFIX}{group}_{SHARD_LAG_SUFFIX}",
            subtask_index,
            lag_ms,
            {"stream": "s", "shardId": f"shard_{index}"},
        )
        for index, (subtask_index, lag_ms) in enumerate(subtask_lags_ms)
    ]


def build_cluster_gauges(cluster, subtask_index, pending_records):
    labels = {"kafkaCluster": cluster}
    return [
        (f"{CLUSTER_PREFIX}pendingRecords", subtask_index, pending_records, labels),
        (
            f"{CLUSTER_PREFIX}{OFFSET_SUFFIX}",
            subtask_index,
            7,
            labels | {"topic": "clicks", "partition": "0"},
        ),
    ]


SHARD_FIELDS = {"partitions": 3, "connector_lag_ms": 9000}
CLUSTER_GAUGES = [
    *build_cluster_gauges("a", 0, 1),
    *build_cluster_gauges("b", 0, 20),
    *build_cluster_gauges("c", 1, 300),
]
CASES = {
    "kinesis": (build_shard_gauges("KinesisStreamSource_accountId_region"), SHARD_FIELDS),
    "legacy kinesis": (build_shard_gauges("KinesisConsumer"), SHARD_FIELDS),
    "dynamodb": (build_shard_gauges("DynamoDbStreamsSource_accountId_region"), SHARD_FIELDS),
    "dynamic kafka": (CLUSTER_GAUGES, {"partitions": 3, "pending_records": 321}),
    "removed cluster": (
        [*CLUSTER_GAUGES, (SPLIT_COUNT_METRIC, 0, 2, {}), (SPLIT_COUNT_METRIC, 1, 0, {})],
        {"partitions": 2, "pending_records": 21},
    ),
    "empty kafka partition": (
        [
            (
                OPERATOR_PREFIX + OFFSET_SUFFIX,
                index,
                -index,
                {"topic": "t", "partition": str(index)},
            )
            for index in (0, 1)
        ],
        {"partitions": 2},
    ),
    "pulsar": (
        [
            (PULSAR_METRIC_TEMPLATE.format(consumer), 0, 4, {})
            for consumer in ("1_old", "1_new", "12_new")
        ],
        {"partitions": 2},
    ),
    "iceberg": ([(ENUMERATOR_METRIC, None, 800, {})], {"pending_records": 800}),
    "cdc": (
        [
            (f"{OPERATOR_PREFIX}currentFetchEventTimeLag", index, lag_ms, {})
            for index, lag_ms in enumerate((-1, 450))
        ],
        {"connector_lag_ms": 450},
    ),
    "event-time lag": (
        [
            (
                f"{OPERATOR_PREFIX}currentEmitEventTimeLag",
                subtask_index,
                lag_ms,
                {"operator_id": operator_id},
            )
            for subtask_index, lag_ms, operator_id in [(0, 70, "x"), (0, 30, "y"), (1, -1, "x")]
        ],
        {"event_time_lag_ms": [70, None]},
    ),
    "no gauges": ([], {}),
}


def build_source_fields(
    harness, time, gauges, encode_metric=encode_prometheus_text, attempt_id="0"
):
    """Encode and add one scrape, and return the source's lag fields if a snapshot is due."""
    samples = [
        sample
        for subtask_index in range(harness.parallelism)
        for sample in make_scrape(
            time, subtask_index, has_pending_records=False, attempt_id=attempt_id
        )
    ]
    for name, subtask_index, value, gauge_labels in gauges:
        labels = {"job_id": "j1", "task_id": "a", "operator_name": "Source:_in"} | gauge_labels
        if subtask_index is not None:
            labels |= {
                "subtask_index": str(subtask_index),
                "tm_id": "tm_1",
                "task_attempt_num": attempt_id,
            }
        message = encode_metric(Metric(name, labels, START_TIME + time, value))
        assert find_metric_name(message)
        (sample,), error = decode_message(message, START_TIME + time)
        assert error is None
        samples.append(sample)
    snapshot = harness.build_snapshot(time, samples)
    fields = {"partitions", "pending_records", "connector_lag_ms", "event_time_lag_ms"}
    return snapshot and snapshot.operators[0].model_dump(include=fields, exclude_none=True)


@pytest.mark.parametrize("encode_metric", ENCODERS.values(), ids=ENCODERS)
@pytest.mark.parametrize(("gauges", "expected"), CASES.values(), ids=CASES)
def test_every_connector_is_decoded_in_every_format(gauges, expected, encode_metric):
    harness = BuilderHarness()
    results = [
        build_source_fields(harness, time, gauges, encode_metric) for time in range(10, 60, 10)
    ]
    assert results[-1] == expected


def test_closed_shard_expires_from_lag_and_partition_count():
    harness, shards = BuilderHarness(), build_shard_gauges("KinesisConsumer")
    for time in (10, 20):
        build_source_fields(harness, time, shards)
    results = {time: build_source_fields(harness, time, shards[:2]) for time in range(30, 700, 10)}
    assert results[60] == {"partitions": 3, "connector_lag_ms": 5000}
    assert results[690] == {"partitions": 2, "connector_lag_ms": 5000}


def test_removed_cluster_expires_from_pending_records():
    harness = BuilderHarness()
    for time in (10, 20):
        build_source_fields(harness, time, CLUSTER_GAUGES)
    results = [build_source_fields(harness, time, CLUSTER_GAUGES[2:]) for time in range(30, 70, 10)]
    assert results[-1]["pending_records"] == 320


def test_enumerator_gauge_is_unknown_after_restart_until_it_changes():
    harness = BuilderHarness()
    results = [
        build_source_fields(
            harness, 10 * index, [(ENUMERATOR_METRIC, None, value, {})], attempt_id="1"
        )
        for index, value in enumerate((800, 800, 500, 500), start=1)
    ]
    assert [result.get("pending_records") for result in results] == [None, None, 500, 500]


def test_summarized_source_reports_only_max_event_time_lag():
    gauges = [
        (f"{OPERATOR_PREFIX}currentEmitEventTimeLag", index, 10 * index, {})
        for index in (1, 4999, 2)
    ]
    assert build_source_fields(BuilderHarness(5000), 10, gauges) == {"event_time_lag_ms": [49_990]}
