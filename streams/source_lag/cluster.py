"""One `source_kafka` entry, with its blocking client kept off the event loop."""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import structlog

from schemas.config.kafka import SourceKafkaConfig
from streams.kafka.errors import KafkaClientError
from streams.source_lag.client import Partition, Probe, SourceKafkaClient, Watermarks

_METADATA_MAX_AGE_SECONDS = 60
_METADATA_MIN_AGE_SECONDS = 5
# Each denied request is an entry in the broker's authorizer log.
_DENIED_RETRY_SECONDS = 600

log = structlog.get_logger()


class TopicOffsets(NamedTuple):
    name: str
    partition_count: int
    time: float
    watermarks: dict[int, Watermarks]


class SourceCluster:
    def __init__(self, settings: SourceKafkaConfig) -> None:
        self.settings = settings
        self.error: str | None = None
        """The error message of the latest request, if it failed."""
        self._client = SourceKafkaClient(settings)
        # One thread per cluster: an outage blocks neither other clusters nor the default executor.
        self._executor = ThreadPoolExecutor(1, "source-kafka")
        self._metadata_by_topic: dict[str, tuple[str, int]] = {}
        self._metadata_time = self._denied_retry_time = -math.inf
        self._reconnect_task: asyncio.Task[object] | None = None

    def is_readable(self, topic: str) -> bool:
        return topic not in self._client.unreadable_topics

    async def read_offsets(self, topics: Collection[str]) -> dict[str, TopicOffsets] | None:
        """Return offsets of existing `topics`, named as in Flink metrics; None in an outage."""
        if self.error is None:
            return await self._run_in_thread(self._read_offsets, topics)
        if self._reconnect_task is None or self._reconnect_task.done():
            self._reconnect_task = asyncio.create_task(
                self._run_in_thread(self._read_offsets, topics)
            )
        return None

    async def probe_records(self, offsets: Mapping[Partition, int]) -> dict[Partition, Probe]:
        if time.monotonic() >= self._denied_retry_time:
            self._denied_retry_time = time.monotonic() + _DENIED_RETRY_SECONDS
        else:
            offsets = {key: offset for key, offset in offsets.items() if self.is_readable(key[0])}
        if self.error or not offsets:
            return {}
        return await self._run_in_thread(self._client.probe_records, offsets) or {}

    async def aclose(self) -> None:
        if self._reconnect_task:
            self._reconnect_task.cancel()
        await asyncio.wrap_future(self._executor.submit(self._client.close))
        self._executor.shutdown()

    async def _run_in_thread[A, R](self, function: Callable[[A], R], argument: A) -> R | None:
        try:
            result = await asyncio.wrap_future(self._executor.submit(function, argument))
        except KafkaClientError as error:
            if str(error) != self.error:
                log.warning(f"source lag cannot be read from the brokers: {error}")
            self.error, self._metadata_time = str(error), -math.inf
            return None
        if self.error:
            log.info("recovered", part="source_kafka", problem=self.error)
        self.error = None
        return result

    def _read_offsets(self, topics: Collection[str]) -> dict[str, TopicOffsets]:
        is_cached = all(topic in self._metadata_by_topic for topic in topics)
        max_age_seconds = _METADATA_MAX_AGE_SECONDS if is_cached else _METADATA_MIN_AGE_SECONDS
        if time.monotonic() - self._metadata_time > max_age_seconds:
            # Kafka rejects two topics whose names differ only by dots and underscores.
            partition_counts = self._client.list_topics().items()
            self._metadata_by_topic = {
                name.replace(".", "_"): (name, partition_count)
                for name, partition_count in partition_counts
            }
            self._metadata_time = time.monotonic()
        existing_topics = {
            topic: self._metadata_by_topic[topic]
            for topic in topics
            if topic in self._metadata_by_topic
        }
        watermarks = self._client.read_watermarks(
            [
                (name, index)
                for name, partition_count in existing_topics.values()
                for index in range(partition_count)
            ]
        )
        now = time.time()
        return {
            topic: TopicOffsets(
                name,
                partition_count,
                now,
                {
                    index: watermarks[name, index]
                    for index in range(partition_count)
                    if (name, index) in watermarks
                },
            )
            for topic, (name, partition_count) in existing_topics.items()
        }
