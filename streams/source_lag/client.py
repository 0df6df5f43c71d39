"""Blocking, read-only requests to one Kafka cluster: no group is joined, no offset committed."""

import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from itertools import chain
from typing import Any, NamedTuple

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from schemas.config.kafka import KafkaConfig, SourceKafkaConfig
from schemas.errors import AutopilotError
from streams.kafka.auth import get_auth
from streams.kafka.config import (
    build_connection_error,
    build_record_probe_config,
    build_source_admin_config,
)
from streams.kafka.errors import KafkaClientError

REQUEST_TIMEOUT_SECONDS = 4
_PROBE_TIMEOUT_SECONDS = 2

type Partition = tuple[str, int]


class Watermarks(NamedTuple):
    start: int
    stable: int
    """The last stable offset: where the oldest open transaction begins, or else `end`."""
    end: int


class Probe(NamedTuple):
    """The first committed record at or after an offset."""

    offset: int
    """The last stable offset if there is no such record."""
    timestamp: float | None
    """In epoch seconds."""


class SourceKafkaClient:
    """Not thread-safe. Raises `KafkaClientError` with the cause and the fix."""

    def __init__(self, settings: SourceKafkaConfig) -> None:
        self.unreadable_topics: set[str] = set()
        """Topics on which the latest probe was denied the Read operation."""
        self._settings = KafkaConfig.model_construct(
            bootstrap_servers=settings.bootstrap_servers,
            sasl=settings.sasl,
            tls=settings.tls,
            properties=settings.properties,
        )
        self._admin: AdminClient | None = None
        self._consumer: Consumer | None = None

    def list_topics(self) -> dict[str, int]:
        """Return the partition count of each topic that the principal may describe."""
        admin = self._get_admin()
        try:
            admin.poll(0)
            topics = admin.list_topics(timeout=REQUEST_TIMEOUT_SECONDS).topics
        except KafkaException:
            raise self._disconnect() from None
        get_auth(self._settings).clear_error()
        return {name: len(topic.partitions) for name, topic in topics.items()}

    def read_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, Watermarks]:
        """Omit partitions that have no leader. Costs three requests per leader."""
        if not partitions:
            return {}
        admin = self._get_admin()
        admin.poll(0)  # Serves the OAuth and error callbacks.
        earliest, latest = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
        queries = (
            (earliest, IsolationLevel.READ_UNCOMMITTED),
            (latest, IsolationLevel.READ_COMMITTED),
            (latest, IsolationLevel.READ_UNCOMMITTED),
        )
        futures: dict[Partition, list[Future[Any]]] = {partition: [] for partition in partitions}
        for spec, isolation_level in queries:
            requests = admin.list_offsets(
                {TopicPartition(*partition): spec for partition in partitions},
                isolation_level=isolation_level,
                request_timeout=REQUEST_TIMEOUT_SECONDS,
            )
            for key, future in requests.items():
                futures[key.topic, key.partition].append(future)
        wait(list(chain.from_iterable(futures.values())), REQUEST_TIMEOUT_SECONDS + 1)
        watermarks = {}
        for partition, partition_futures in futures.items():
            if all(future.done() and not future.exception() for future in partition_futures):
                start, stable, end = (future.result().offset for future in partition_futures)
                if min(start, stable, end) >= 0:
                    watermarks[partition] = Watermarks(start, min(stable, end), end)
        if not watermarks:
            raise self._disconnect()
        return watermarks

    def probe_records(self, offsets: Mapping[Partition, int]) -> dict[Partition, Probe]:
        """Fetch one record batch per partition. Keys and values are never accessed."""
        if not offsets:
            return {}
        if self._consumer is None:
            self._consumer = Consumer(build_record_probe_config(self._settings))
        consumer, remaining_partitions = self._consumer, set(offsets)
        probes: dict[Partition, Probe] = {}
        deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
        try:
            consumer.incremental_assign(
                [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
            )
            while remaining_partitions and (timeout_seconds := deadline - time.monotonic()) > 0:
                if (message := consumer.poll(timeout_seconds)) is None:
                    continue
                partition = message.topic() or "", message.partition() or 0
                if partition not in remaining_partitions:
                    continue
                error = message.error()
                if error is None or error.code() == KafkaError._PARTITION_EOF:
                    timestamp_ms = -1 if error else message.timestamp()[1]
                    timestamp = timestamp_ms / 1000 if timestamp_ms > 0 else None
                    probes[partition] = Probe(message.offset() or 0, timestamp)
                    self.unreadable_topics.discard(partition[0])
                elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    self.unreadable_topics.add(partition[0])
                remaining_partitions.remove(partition)
                consumer.incremental_unassign([TopicPartition(*partition)])
            consumer.incremental_unassign(
                [TopicPartition(*partition) for partition in remaining_partitions]
            )
        except KafkaException:
            raise self._disconnect() from None
        return probes

    def close(self) -> None:
        consumer, self._consumer, self._admin = self._consumer, None, None
        if consumer is not None:
            consumer.close()

    def _get_admin(self) -> AdminClient:
        if self._admin is None:
            try:
                self._admin = AdminClient(build_source_admin_config(self._settings))
            except AutopilotError as error:
                raise _rename_settings_key(error) from None
        return self._admin

    def _disconnect(self) -> KafkaClientError:
        """Discard both clients: a client never reconnects after an empty broker list."""
        if self._admin is not None:
            self._admin.poll(0)
        self.close()
        return _rename_settings_key(build_connection_error(self._settings))


def _rename_settings_key(error: AutopilotError) -> KafkaClientError:
    """The shared connection code names the `kafka` key in its errors."""
    return KafkaClientError(str(error).replace("`kafka.", "`source_kafka."))
