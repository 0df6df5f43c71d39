"""Checks Read ACLs without consuming, storing an offset or joining a group."""

import time
from collections.abc import Sequence

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from schemas.config.kafka import KafkaConfig
from streams.kafka.config import build_consumer_config
from streams.kafka.errors import (
    KafkaClientError,
    build_group_acl_error,
    build_topic_acl_error,
    is_client_error,
)

_NONEXISTENT_PARTITION = 2**31 - 1
_POLL_TIMEOUT_SECONDS = 0.05


def find_read_acl_errors(
    settings: KafkaConfig, group: str, topics: Sequence[str], timeout_seconds: float
) -> list[KafkaClientError]:
    """Commit to a nonexistent partition: the broker checks the ACLs first, and stores nothing.

    Raises `KafkaException` if the broker does not respond. This uses a consumer, because
    librdkafka's admin client aborts the process if the coordinator fails during the request.
    """
    responses: list[tuple[KafkaError | None, list[TopicPartition]]] = []
    callbacks = {"on_commit": lambda *response: responses.append(response)}
    # Never closed: `close` blocks until the response arrives, however long the outage lasts.
    consumer = Consumer(build_consumer_config(settings, group, is_embedded=False) | callbacks)
    consumer.commit(offsets=[TopicPartition(topic, _NONEXISTENT_PARTITION, 0) for topic in topics])
    deadline = time.monotonic() + timeout_seconds
    while not responses:
        if time.monotonic() > deadline:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        event = consumer.poll(_POLL_TIMEOUT_SECONDS)
        if event is not None and _is_group_denied(event.error()):
            return [build_group_acl_error(settings)]
    error, partitions = responses[0]
    if _is_group_denied(error):
        return [build_group_acl_error(settings)]
    if error and is_client_error(error):
        raise KafkaException(error)
    denied_topics = {
        partition.topic
        for partition in partitions
        if partition.error and partition.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    }
    return [build_topic_acl_error(topic, "Read") for topic in topics if topic in denied_topics]


def _is_group_denied(error: KafkaError | None) -> bool:
    return error is not None and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
