"""A group consumer whose blocking calls run on a dedicated thread."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from schemas.config.kafka import KafkaConfig
from streams.kafka.config import build_connection_error, build_consumer_config
from streams.kafka.errors import KafkaClientError

METADATA_TIMEOUT_SECONDS = 10
CONNECTION_CHECK_INTERVAL_SECONDS = 30
_POLL_TIMEOUT_SECONDS = 0.2
_CLOSE_TIMEOUT_SECONDS = 4

type AssignCallback = Callable[[Consumer, list[TopicPartition]], None]


class ThreadedConsumer:
    """An async context manager that subscribes to `topics`, and leaves `group` on exit.

    `config` overrides librdkafka properties. `on_assign` runs on the consumer thread, and may call
    `assign` to choose start offsets. With `check_connection`, polling raises while the brokers are
    unreachable, because a client that has lost them may never reconnect.
    """

    def __init__(
        self,
        settings: KafkaConfig,
        group: str,
        topics: Sequence[str],
        *,
        is_embedded: bool = False,
        config: Mapping[str, Any] | None = None,
        on_assign: AssignCallback | None = None,
        check_connection: bool = False,
    ) -> None:
        self.partitions: set[int] | None = None
        """The assigned partitions; None until the consumer has joined its group."""
        self._settings = settings
        self._topics = list(topics)
        self._on_assign = on_assign
        self._check_connection = check_connection
        self._next_check_time = time.monotonic() + CONNECTION_CHECK_INTERVAL_SECONDS
        self._consumer = Consumer(
            build_consumer_config(settings, group, is_embedded=is_embedded, overrides=config)
        )
        self._consumer.subscribe(self._topics, on_assign=self._handle_assignment)
        # A single thread, so that closing waits for the last poll.
        self._executor = ThreadPoolExecutor(1, "kafka-consumer")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """`close` blocks while the broker is unresponsive, so a cancelled task stops waiting."""
        close_future = asyncio.wrap_future(self._executor.submit(self._close_consumer))
        self._executor.shutdown(wait=False)
        is_cancelled = error_type is asyncio.CancelledError
        await asyncio.wait([close_future], timeout=_CLOSE_TIMEOUT_SECONDS if is_cancelled else None)

    async def run_in_thread[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on the consumer thread. Raises `KafkaClientError` for a Kafka error."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)
        except KafkaException as error:
            raise self.translate_error(error.args[0]) from None

    def poll_messages(self, max_count: int) -> list[Message]:
        """Block until `max_count` messages or the poll timeout. Call it within `run_in_thread`."""
        if self._check_connection and time.monotonic() >= self._next_check_time:
            self._consumer.list_topics(timeout=METADATA_TIMEOUT_SECONDS)
            self._next_check_time = time.monotonic() + CONNECTION_CHECK_INTERVAL_SECONDS
        return self._consumer.consume(max_count, _POLL_TIMEOUT_SECONDS)

    async def fetch_messages(self, max_count: int) -> list[Message]:
        return await self.run_in_thread(partial(self.poll_messages, max_count))

    async def fetch_partition_counts(self) -> dict[str, int]:
        """Return the counts by topic. Raises `KafkaClientError` if a topic is missing or denied."""
        list_topics = partial(self._consumer.list_topics, timeout=METADATA_TIMEOUT_SECONDS)
        metadata = (await self.run_in_thread(list_topics)).topics
        for topic in self._topics:
            if topic not in metadata or metadata[topic].error:
                raise KafkaClientError(
                    f"topic {topic} was not found on Kafka at {self._settings.bootstrap_servers}; "
                    "check its name in the settings, and its ACLs"
                )
        return {topic: len(metadata[topic].partitions) for topic in self._topics}

    def store_offset(self, topic: str, partition: int, offset: int) -> None:
        """Set the offset of the next automatic commit."""
        with suppress(KafkaException):  # The partition has just been revoked.
            self._consumer.store_offsets(offsets=[TopicPartition(topic, partition, offset)])

    def translate_error(self, error: KafkaError) -> KafkaClientError:
        if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT):
            return build_connection_error(self._settings)
        topics = ", ".join(self._topics)
        return KafkaClientError(
            f"cannot read {topics} ({error.str()}); check the topics and their ACLs"
        )

    def _close_consumer(self) -> None:
        with suppress(KafkaException):  # The group then evicts it after the session timeout.
            self._consumer.close()

    def _handle_assignment(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._on_assign:
            self._on_assign(consumer, partitions)
        self.partitions = {assignment.partition for assignment in partitions}
