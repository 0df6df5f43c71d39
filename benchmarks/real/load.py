"""Produces a job's input in batches, and logs each batch's timestamp and record count."""

import itertools
import struct
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from threading import Event

from confluent_kafka import KafkaError, Message, Producer

from benchmarks.real.recording import JobCopy
from benchmarks.real.workloads import ITEM_COUNT, STEP_FACTOR
from deploy.local import LocalError

_RECORD = b'{"id":%d,"item":%d,"payload":"%b"}'


class BatchLoad:
    """Sends the same records, with consecutive ids from 0, to each of `topics`.

    `count_due_records` maps the seconds since `start_time` to a cumulative record count.
    """

    def __init__(
        self,
        brokers: str,
        topics: Collection[str],
        partition_ratios: Sequence[float],
        batches_path: Path,
        start_time: float,
        count_due_records: Callable[[float], float],
        payload_bytes: int = 66,
    ) -> None:
        self._topics, self._partition_ratios = topics, partition_ratios
        self._batches_path = batches_path
        self._start_time, self._count_due_records = start_time, count_due_records
        self._payload = b"x" * payload_bytes
        self._error: KafkaError | None = None
        self._producer = Producer(
            {
                "bootstrap.servers": brokers,
                "enable.idempotence": True,
                "delivery.report.only.error": True,
                "queue.buffering.max.messages": 0,
                "log_level": 2,
                "on_delivery": self._record_error,
            }
        )

    def produce_records(
        self, end_time: float, batch_interval_seconds: float, stop_event: Event
    ) -> None:
        """Block until `end_time`. Each partition gets a batch every `batch_interval_seconds`.

        The partitions' batches are evenly staggered. Those due before the call get past timestamps.
        """
        ratios = self._partition_ratios
        sent_counts = [0] * len(ratios)
        called_at = time.time()
        self._batches_path.parent.mkdir(parents=True, exist_ok=True)
        with self._batches_path.open("ab", buffering=0) as batches:
            for index in itertools.count():
                due_time = self._start_time + index * batch_interval_seconds / len(ratios)
                if due_time > end_time or stop_event.wait(due_time - time.time()):
                    break
                partition = index % len(ratios)
                due_count = self._count_due_records(due_time - self._start_time)
                record_count = int(ratios[partition] * due_count) - sent_counts[partition]
                timestamp_ms = int(1000 * (due_time if due_time < called_at else time.time()))
                batches.write(struct.pack("<qq", timestamp_ms, record_count))
                first_id = sum(sent_counts)
                self._send_batch(range(first_id, first_id + record_count), partition, timestamp_ms)
                sent_counts[partition] += record_count
        if self._producer.flush(60) or self._error:
            raise LocalError(
                f"Kafka did not confirm all of {', '.join(self._topics)}: {self._error}"
            )

    def advance_watermarks(self) -> None:
        """Send the id -1, which windowed queries drop, to each partition."""
        for partition in range(len(self._partition_ratios)):
            self._send_batch(range(-1, 0), partition, int(1000 * time.time()))

    def close(self) -> None:
        self._producer.close()

    def _send_batch(self, ids: range, partition: int, timestamp_ms: int) -> None:
        for record_id, topic in itertools.product(ids, self._topics):
            value = _RECORD % (record_id, record_id % ITEM_COUNT, self._payload)
            self._producer.produce(topic, value, partition=partition, timestamp=timestamp_ms)
        self._producer.poll(0)

    def _record_error(self, error: KafkaError | None, _: Message) -> None:
        self._error = error or self._error


def create_step_load(brokers: str, copy: JobCopy, start_time: float, step_time: float) -> BatchLoad:
    """Return the input for all copies of `copy.workload` in its run, with a step at `step_time`."""

    def count_due_records(elapsed_seconds: float) -> float:
        seconds_since_step = max(0, start_time + elapsed_seconds - step_time)
        return copy.workload.base_rate * (elapsed_seconds + (STEP_FACTOR - 1) * seconds_since_step)

    topics, ratios = copy.input_topics.values(), copy.workload.partition_ratios
    return BatchLoad(brokers, topics, ratios, copy.batches_path, start_time, count_due_records)
