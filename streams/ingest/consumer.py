"""Configures ingest's consumers, which skip old messages since stale samples are unusable."""

import time
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaException, TopicPartition

from schemas.config.kafka import KafkaConfig
from schemas.units import MINUTE
from streams.kafka.consumer import METADATA_TIMEOUT_SECONDS, ThreadedConsumer

_LOOKBACK_SECONDS = 2 * MINUTE
_CONSUMER_CONFIG = {
    "enable.auto.offset.store": True,
    "auto.offset.reset": "latest",
    # The default backoff of 1 s, whenever the local queue is full, would limit throughput.
    "fetch.queue.backoff.ms": 10,
    "topic.metadata.refresh.interval.ms": 10_000,
}


def create_consumer(
    settings: KafkaConfig, group: str, topics: list[str], *, should_replay: bool
) -> ThreadedConsumer:
    """Start each assigned partition _LOOKBACK_SECONDS ago.

    Unless `should_replay`, start at the group's committed offset if that is later.
    """
    return ThreadedConsumer(
        settings,
        group,
        topics,
        config=_CONSUMER_CONFIG,
        on_assign=partial(_assign_start_offsets, should_replay=should_replay),
        check_connection=True,
    )


def _assign_start_offsets(
    consumer: Consumer, partitions: list[TopicPartition], *, should_replay: bool
) -> None:
    if not partitions:
        return
    start_time_ms = round((time.time() - _LOOKBACK_SECONDS) * 1000)
    queries = [
        TopicPartition(partition.topic, partition.partition, start_time_ms)
        for partition in partitions
    ]
    # A new or moving partition has no leader to query, and starts at the group's offset.
    with suppress(KafkaException):
        start_positions = consumer.offsets_for_times(queries, METADATA_TIMEOUT_SECONDS)
        if not should_replay:
            committed_offsets = {
                (partition.topic, partition.partition): partition.offset
                for partition in consumer.committed(queries, METADATA_TIMEOUT_SECONDS)
            }
            for position in start_positions:
                committed_offset = committed_offsets[position.topic, position.partition]
                # A negative offset denotes the end of the partition.
                if 0 <= position.offset < committed_offset:
                    position.offset = committed_offset
        consumer.assign(start_positions)
