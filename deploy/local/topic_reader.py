"""Reads a topic up to its current end offsets. Each iteration resumes after the previous one."""

from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer, Message, TopicPartition

from deploy.local.process import LocalError


class TopicReader:
    def __init__(self, bootstrap_servers: str, topic: str, partitions: int = 1) -> None:
        self._consumer_config = {
            "bootstrap.servers": bootstrap_servers,
            "group.id": topic + "-tail",
        }
        self._positions = [TopicPartition(topic, partition, 0) for partition in range(partitions)]

    def __iter__(self) -> Iterator[Message]:
        with closing(Consumer({**self._consumer_config, "fetch.wait.max.ms": 10})) as consumer:
            for position in self._positions:
                _, end_offset = consumer.get_watermark_offsets(position, timeout=30)
                consumer.assign([position])
                while position.offset < end_offset:
                    if (message := consumer.poll(30)) is None or message.error():
                        raise LocalError(f"Could not read the topic {position.topic}.")
                    position.offset += 1
                    yield message
