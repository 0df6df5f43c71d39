import pytest

from controller.metrics.connectors import parse_kafka_offset_id

KAFKA_SCOPE = "Source__in.KafkaSourceReader"
DYNAMIC_SCOPE = "Source__in.DynamicKafkaSource.kafkaCluster.east.KafkaSourceReader"
LEGACY_SCOPE = "Source__in.KafkaConsumer"


@pytest.mark.parametrize(
    ("scope", "gauge_name"),
    [
        (KAFKA_SCOPE, "currentOffset"),
        (DYNAMIC_SCOPE, "currentOffset"),
        (LEGACY_SCOPE, "currentOffsets"),
    ],
)
def test_kafka_offset_id_is_parsed(scope, gauge_name):
    metric_id = f"{scope}.topic.a_b.partition.12.{gauge_name}"
    assert parse_kafka_offset_id(metric_id) == (scope, "a_b", 12)


@pytest.mark.parametrize(
    "metric_id",
    [
        f"{KAFKA_SCOPE}.topic.a_b.partition.12.committedOffset",
        f"{KAFKA_SCOPE}.topic.a_b.partition.all.currentOffset",
        "Source__in.KinesisConsumer.stream.carts.shardId.1.millisBehindLatest",
        "Source__in.pendingRecords",
    ],
)
def test_other_metric_ids_are_not_kafka_offsets(metric_id):
    assert parse_kafka_offset_id(metric_id) is None
