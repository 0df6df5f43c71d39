"""Creates Autopilot's own topics, produces to them and queries their offsets."""

import asyncio
import threading
from collections.abc import Callable, Container
from contextlib import closing, suppress
from typing import Literal, NamedTuple, get_args

import structlog
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from schemas.config.kafka import KafkaConfig
from streams.kafka.acl import find_read_acl_errors
from streams.kafka.auth import get_auth
from streams.kafka.config import (
    build_connection_error,
    build_consumer_config,
    build_producer_config,
)
from streams.kafka.errors import (
    KafkaClientError,
    build_group_acl_error,
    build_topic_acl_error,
    is_client_error,
)

Topic = Literal["metrics", "commands", "events", "dead-letters", "announcements", "samples"]
Group = Literal["agents", "actuators", "ingest", "assemblers"]

_REQUEST_TIMEOUT_SECONDS = 5
_CREATE_TOPICS_TIMEOUT_SECONDS = 20
_POLL_TIMEOUT_SECONDS = 0.2
_FLUSH_TIMEOUT_SECONDS = 1
_AUTHORIZATION_ERROR_CODES = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
_CONFIG_ERROR_CODES = (
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REQUEST,
    KafkaError.POLICY_VIOLATION,
)
_COMPRESSION_FIX = "set `compression.type: none` under `kafka.properties`"
_FIXES_BY_ERROR_CODE = {
    KafkaError.MSG_SIZE_TOO_LARGE: "increase its max.message.bytes",
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE: _COMPRESSION_FIX,
    KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT: _COMPRESSION_FIX,
}
# Snapshots and samples are stale within minutes, and a fleet produces gigabytes of them a day.
# Only closed segments are deleted; 10 min is the minimum that MSK's tiered storage accepts.
_TOPIC_CONFIG: dict[str, dict[str, str]] = {
    "metrics": {"retention.ms": str(3600_000), "segment.ms": str(600_000)},
    "samples": {"retention.ms": str(600_000), "segment.ms": str(600_000)},
}
# The properties of each attempt to create a topic. MSK Serverless rejects `segment.ms`, and other
# services have a minimum retention.
_TOPIC_PROPERTY_ATTEMPTS = (("retention.ms", "segment.ms"), ("retention.ms",), ())

log = structlog.get_logger()


class PartitionOffsets(NamedTuple):
    committed: int | None
    start: int
    end: int


class KafkaClient:
    def __init__(self, settings: KafkaConfig, *, is_embedded: bool = False) -> None:
        self.settings = settings
        self.is_embedded = is_embedded
        self._close_event = threading.Event()
        self._producer: Producer | None = None
        self._producer_lock = threading.Lock()
        self._poll_threads: list[threading.Thread] = []

    def get_name(self, resource: Topic | Group) -> str:
        """Return the name of a topic or consumer group with `kafka.prefix`."""
        return f"{self.settings.prefix}.{resource}"

    def create_consumer(self, group: Group) -> Consumer:
        return Consumer(
            build_consumer_config(self.settings, self.get_name(group), is_embedded=self.is_embedded)
        )

    def enqueue_message(
        self, topic: Topic, key: str | None, value: bytes
    ) -> asyncio.Future[KafkaClientError | None]:
        """Enqueue without blocking. The future's result is the delivery error, if any."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[KafkaClientError | None] = loop.create_future()

        def resolve_future(error: KafkaError | None) -> None:
            if not future.done():
                future.set_result(self.translate_error(topic, error) if error else None)

        def on_delivery(error: KafkaError | None, _: Message) -> None:
            loop.call_soon_threadsafe(resolve_future, error)

        try:
            self._get_producer().produce(self.get_name(topic), value, key, on_delivery=on_delivery)
        except BufferError:
            future.set_result(build_connection_error(self.settings))
        except KafkaClientError as error:
            future.set_result(error)
        except KafkaException as error:
            resolve_future(error.args[0])
        return future

    async def publish_message(self, topic: Topic, key: str | None, value: bytes) -> None:
        """Wait for the delivery. Raises `KafkaClientError` if it fails."""
        if error := await self.enqueue_message(topic, key, value):
            raise error

    async def ensure_topics(self) -> None:
        """Check that Kafka is reachable, and create the missing topics."""
        try:
            await asyncio.to_thread(self._ensure_topics)
        except KafkaException:
            # A client never reconnects after an empty broker list, which a stopping broker sends.
            self._producer = None
            raise build_connection_error(self.settings) from None

    async def check_read_access(self, group: Group, *topics: Topic) -> None:
        """Raise an ACL error, which Faust or an offset request would report as an outage."""
        if not self.is_embedded:
            await asyncio.to_thread(self._check_read_access, group, list(topics))

    async def has_committed_offsets(self) -> bool:
        """Whether an agent has ever committed an offset."""
        await self.check_read_access("agents", "metrics")
        # Not `fetch_offsets`: a new topic has no leader yet to report its watermarks.
        return await self._query_group(
            "agents", "metrics", lambda _, commits: any(commit.offset >= 0 for commit in commits)
        )

    async def fetch_offsets(self, group: Group, topic: Topic) -> dict[int, PartitionOffsets]:
        """Return the broker's offsets by partition."""
        return await self._query_group(group, topic, _fetch_partition_offsets)

    def create_topics(
        self, admin: AdminClient, topics: list[Topic], *, validate_only: bool
    ) -> None:
        """Omit each topic property that the broker rejects."""
        errors: dict[Topic, KafkaError] = {}
        remaining_topics = topics
        for property_names in _TOPIC_PROPERTY_ATTEMPTS:
            new_topics = [
                self._build_new_topic(topic, property_names) for topic in remaining_topics
            ]
            futures = admin.create_topics(
                new_topics,
                request_timeout=_CREATE_TOPICS_TIMEOUT_SECONDS,
                validate_only=validate_only,
            )
            for topic in remaining_topics:
                error = futures[self.get_name(topic)].exception()
                if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    errors[topic] = error.args[0]
                    continue
                previous_error = errors.pop(topic, None)
                if previous_error and not (property_names or validate_only or error):
                    log.warning(
                        f"Kafka rejected the retention of topic {self.get_name(topic)} "
                        f"({previous_error.str()}), so it has the broker's default; set its "
                        "retention.ms to the minimum that the broker allows"
                    )
            remaining_topics = [
                topic
                for topic, error in errors.items()
                if topic in _TOPIC_CONFIG and error.code() in _CONFIG_ERROR_CODES
            ]
            if not remaining_topics:
                break
        if errors:
            raise self._translate_creation_errors(errors)

    def _build_new_topic(self, topic: Topic, property_names: Container[str]) -> NewTopic:
        topic_config = _TOPIC_CONFIG.get(topic, {})
        return NewTopic(
            self.get_name(topic),
            num_partitions=self.settings.partitions,
            replication_factor=-1,
            config={name: value for name, value in topic_config.items() if name in property_names},
        )

    def _translate_creation_errors(self, errors: dict[Topic, KafkaError]) -> KafkaClientError:
        names, first_error = ", ".join(map(self.get_name, errors)), next(iter(errors.values()))
        if is_client_error(first_error):
            return build_connection_error(self.settings)
        if first_error.code() in _AUTHORIZATION_ERROR_CODES:
            return KafkaClientError(
                f"Kafka lists no topic {names} for this user, and denied Create; create each topic "
                "or allow Create, and add ACLs that allow Read and Write on each"
            )
        return KafkaClientError(
            f"Kafka failed to create {names} ({first_error.str()}); create each topic manually"
        )

    def translate_error(
        self, topic: Topic, error: KafkaError, operation: str = "Write"
    ) -> KafkaClientError:
        """`operation` is the ACL operation that the failed request requires."""
        if is_client_error(error):
            return build_connection_error(self.settings)
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            return build_group_acl_error(self.settings)
        if error.code() in _AUTHORIZATION_ERROR_CODES:
            return build_topic_acl_error(self.get_name(topic), operation)
        fix = _FIXES_BY_ERROR_CODE.get(error.code(), "check the topic and its ACLs")
        return KafkaClientError(
            f"Kafka rejected a request for topic {self.get_name(topic)} ({error.str()}); {fix}"
        )

    async def aclose(self) -> None:
        self._close_event.set()
        for thread in self._poll_threads:
            await asyncio.to_thread(thread.join)

    def _get_producer(self) -> Producer:
        with self._producer_lock:
            if (producer := self._producer) is None:
                producer = self._producer = Producer(build_producer_config(self.settings))
                thread = threading.Thread(target=self._poll_producer, args=[producer], daemon=True)
                thread.start()
                self._poll_threads = [
                    *filter(threading.Thread.is_alive, self._poll_threads),
                    thread,
                ]
            return producer

    def _poll_producer(self, producer: Producer) -> None:
        """Serve delivery callbacks; for a replaced producer, until its queue is empty."""
        while not self._close_event.is_set() and (producer is self._producer or len(producer)):
            producer.poll(_POLL_TIMEOUT_SECONDS)
        producer.flush(_FLUSH_TIMEOUT_SECONDS)

    def _ensure_topics(self) -> None:
        topics: tuple[Topic, ...] = get_args(Topic)
        producer = self._get_producer()
        if self.is_embedded:
            # The embedded broker has no CreateTopics API; a metadata request creates the topic.
            for topic in topics:
                producer.list_topics(self.get_name(topic), timeout=_REQUEST_TIMEOUT_SECONDS)
            return
        existing_topics = producer.list_topics(timeout=_REQUEST_TIMEOUT_SECONDS).topics
        get_auth(self.settings).clear_error()
        missing_topics = [topic for topic in topics if self.get_name(topic) not in existing_topics]
        if missing_topics:
            admin = AdminClient(build_producer_config(self.settings))
            self.create_topics(admin, missing_topics, validate_only=False)

    def _check_read_access(self, group: Group, topics: list[Topic]) -> None:
        names = [self.get_name(topic) for topic in topics]
        # Only an explicit denial prevents a consumer from starting.
        with suppress(KafkaException):
            if errors := find_read_acl_errors(
                self.settings, self.get_name(group), names, _REQUEST_TIMEOUT_SECONDS
            ):
                raise errors[0]

    async def _query_group[Result](
        self, group: Group, topic: Topic, query: Callable[[Consumer, list[TopicPartition]], Result]
    ) -> Result:
        """Call `query` with a temporary consumer and the committed offsets of `group`."""

        def run_query(name: str) -> Result:
            with closing(self.create_consumer(group)) as consumer:
                metadata = consumer.list_topics(name, _REQUEST_TIMEOUT_SECONDS).topics[name]
                partitions = [TopicPartition(name, index) for index in metadata.partitions]
                if not partitions:
                    return query(consumer, [])
                return query(consumer, consumer.committed(partitions, _REQUEST_TIMEOUT_SECONDS))

        try:
            return await asyncio.to_thread(run_query, self.get_name(topic))
        except KafkaException as error:
            raise self.translate_error(topic, error.args[0], "Read") from None


def _fetch_partition_offsets(
    consumer: Consumer, commits: list[TopicPartition]
) -> dict[int, PartitionOffsets]:
    return {
        commit.partition: PartitionOffsets(
            commit.offset if commit.offset >= 0 else None,
            *consumer.get_watermark_offsets(commit, _REQUEST_TIMEOUT_SECONDS),
        )
        for commit in commits
    }
