"""Stage 1 of ingest: republishes the needed samples of shipper topics in batches, keyed by job."""

import asyncio
import time
from collections import defaultdict

from confluent_kafka import KafkaError, KafkaException, Message, Producer
from prometheus_client import Counter

from controller.metrics.decoder import decode_message
from controller.metrics.names import find_metric_name
from controller.metrics.samples import Sample, encode_batch
from schemas.config.ingest import IngestConfig
from streams.ingest.consumer import create_consumer
from streams.kafka.client import KafkaClient
from streams.kafka.config import build_connection_error, build_producer_config
from streams.kafka.consumer import CONNECTION_CHECK_INTERVAL_SECONDS, METADATA_TIMEOUT_SECONDS
from streams.kafka.dead_letters import send_dead_letter
from streams.kafka.errors import KafkaClientError
from streams.runtime.supervisor import Supervisor

_COMPONENT = "ingest"
_LINGER_SECONDS = 1.0
_FLUSH_TIMEOUT_SECONDS = 1
_MAX_BUFFERED_SAMPLES = 100_000
_MAX_BATCH_SAMPLES = 400  # Fits Kafka's default message size even with the longest labels.
_MAX_POLL_MESSAGES = 2000
_MESSAGES = Counter("autopilot_ingest_messages", "Messages consumed from shipper topics.")
_SAMPLES = Counter("autopilot_ingest_samples", "Needed samples decoded from those messages.")


class Repartitioner:
    def __init__(self, client: KafkaClient, config: IngestConfig) -> None:
        self._client, self._topic = client, client.get_name("samples")
        self._formats_by_topic = {topic.name: topic.format for topic in config.topics}
        self._consumer = create_consumer(
            config.kafka or client.settings,
            client.get_name("ingest"),
            list(self._formats_by_topic),
            should_replay=False,
        )
        delivery_config = {
            "delivery.report.only.error": True,
            "on_delivery": self._record_delivery_error,
        }
        self._producer = Producer(build_producer_config(client.settings) | delivery_config)
        self._samples_by_job: dict[str, list[Sample]] = defaultdict(list)
        self._buffered_count = 0
        self._next_send_time = 0.0
        self._partition_count = 0
        self._pending_error: KafkaClientError | None = None

    async def run(self, supervisor: Supervisor) -> None:
        liveness, consumer = supervisor.get_liveness(_COMPONENT), self._consumer
        async with consumer, asyncio.TaskGroup() as tasks:
            await asyncio.to_thread(self._update_partition_count)
            tasks.create_task(self._watch_partition_count())
            tasks.create_task(
                supervisor.run_periodically(
                    _COMPONENT, self._check_health, CONNECTION_CHECK_INTERVAL_SECONDS
                )
            )
            try:
                while True:
                    last_message, failures = await consumer.run_in_thread(self._process_messages)
                    for message, error in failures:
                        topic, partition = message.topic() or "", message.partition() or 0
                        offset, message_value = message.offset() or 0, message.value()
                        send_dead_letter(
                            self._client, topic, partition, offset, message_value, error
                        )
                    if last_message is not None:
                        liveness.record_message(
                            last_message.partition() or 0, last_message.offset() or 0
                        )
            finally:
                await consumer.run_in_thread(self._flush_samples)

    async def _check_health(self) -> None:
        """Errors are raised here, so that one unreadable topic does not stop the others."""
        error, self._pending_error = self._pending_error, None
        await self._consumer.fetch_partition_counts()
        if error:
            raise error

    async def _watch_partition_count(self) -> None:
        """A failure ends `run`, and the supervisor restarts it with a new producer."""
        while True:
            await asyncio.sleep(CONNECTION_CHECK_INTERVAL_SECONDS)
            await asyncio.to_thread(self._update_partition_count)

    def _process_messages(self) -> tuple[Message | None, list[tuple[Message, Exception]]]:
        """Poll and decode; return the last message, and each unusable message with its error."""
        messages = self._consumer.poll_messages(_MAX_POLL_MESSAGES)
        failures: list[tuple[Message, Exception]] = []
        samples_by_job, sample_count = self._samples_by_job, 0
        relevant_messages = [
            message
            for message in messages
            if find_metric_name(message.value() or b"") or message.error()
        ]
        for message in relevant_messages:
            if kafka_error := message.error():
                self._pending_error = self._consumer.translate_error(kafka_error)
                continue
            timestamp_ms = message.timestamp()[1]
            received_at = timestamp_ms / 1000 if timestamp_ms > 0 else time.time()
            format_name = self._formats_by_topic[message.topic() or ""]
            try:
                samples, error = decode_message(message.value() or b"", received_at, format_name)
            except Exception as unexpected_error:
                failures.append((message, unexpected_error))
                continue
            for sample in samples:
                samples_by_job[sample.job_id].append(sample)
            sample_count += len(samples)
            if error:
                failures.append((message, error))
        _MESSAGES.inc(len(messages))
        _SAMPLES.inc(sample_count)
        self._buffered_count += sample_count
        is_full = self._buffered_count >= _MAX_BUFFERED_SAMPLES
        if is_full or time.monotonic() >= self._next_send_time:
            self._send_samples()
        return messages[-1] if messages else None, failures

    def _send_samples(self) -> None:
        self._producer.poll(0)
        try:
            for job_id, samples in self._samples_by_job.items():
                for start_index in range(0, len(samples), _MAX_BATCH_SAMPLES):
                    encoded_batch = encode_batch(
                        samples[start_index : start_index + _MAX_BATCH_SAMPLES]
                    )
                    if job_id:
                        self._producer.produce(self._topic, encoded_batch, job_id)
                    else:  # JVM samples have no job id, so they are broadcast.
                        for partition in range(self._partition_count):
                            self._producer.produce(self._topic, encoded_batch, partition=partition)
        except BufferError:
            self._pending_error = build_connection_error(self._client.settings)
        self._samples_by_job.clear()
        self._buffered_count, self._next_send_time = 0, time.monotonic() + _LINGER_SECONDS

    def _flush_samples(self) -> None:
        self._send_samples()
        self._producer.flush(_FLUSH_TIMEOUT_SECONDS)

    def _update_partition_count(self) -> None:
        try:
            topics = self._producer.list_topics(self._topic, METADATA_TIMEOUT_SECONDS).topics
        except KafkaException:
            raise build_connection_error(self._client.settings) from None
        self._partition_count = len(topics[self._topic].partitions)

    def _record_delivery_error(self, error: KafkaError, _: Message) -> None:
        self._pending_error = self._client.translate_error("samples", error)
