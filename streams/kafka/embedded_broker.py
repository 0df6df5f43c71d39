"""An in-process Kafka broker: librdkafka's mock cluster, on loopback and in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer

_STARTUP_TIMEOUT_SECONDS = 30


@contextmanager
def run_embedded_broker() -> Iterator[str]:
    """Yield the broker's `host:port`."""
    # The broker stops when this client is garbage-collected.
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics(timeout=_STARTUP_TIMEOUT_SECONDS).brokers.values()
    yield f"{broker.host}:{broker.port}"
