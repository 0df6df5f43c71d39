"""Produces keyed records at a constant rate to a Kafka topic."""

import itertools
import random
import threading
import time
from collections import Counter

from confluent_kafka import KafkaError, Message, Producer

from deploy.local.process import LocalError

HOT_KEY = "hot"
_PAYLOAD = b"x" * 100
# Each tick costs the broker, and every consumer, one request per job.
_TICK_SECONDS = 0.1


class LoadGenerator:
    """Produces `rate` records/s from a thread. `rate` and `hot_key_ratio` may be set at any time.

    Keys are round-robin, except that `hot_key_ratio` of the records have HOT_KEY. Partitions are
    round-robin too, so the hot key skews the keyed operator and not the source.
    """

    def __init__(
        self,
        bootstrap_servers: str,
        topic: str,
        partition_count: int,
        rate: float = 0,
        hot_key_ratio: float = 0,
        key_count: int = 1000,
    ) -> None:
        self.rate = rate
        self.hot_key_ratio = hot_key_ratio
        self._topic = topic
        self._key_cycle = itertools.cycle(f"key-{index}" for index in range(key_count))
        self._partition_cycle = itertools.cycle(range(partition_count))
        self._random = random.Random(0)
        self._delivered_counts: Counter[str] = Counter()
        self._delivery_error: KafkaError | None = None
        self._must_recreate_producer = False
        self._lock = threading.RLock()
        self._stop_event = threading.Event()
        self._producer_config: dict[str, str | int | bool] = {
            "bootstrap.servers": bootstrap_servers,
            "enable.idempotence": True,
            "queue.buffering.max.messages": 0,
            "batch.num.messages": 100,
            "message.timeout.ms": 45_000,
            "log_level": 2,
        }
        self._producer = Producer(self._producer_config)
        self._thread = threading.Thread(target=self._run_loop, name=f"load-{topic}", daemon=True)
        self._thread.start()

    def send(self, record_count: int) -> None:
        """Produce a burst, in addition to the rate."""
        with self._lock:
            for _ in range(record_count):
                key = (
                    HOT_KEY if self._random.random() < self.hot_key_ratio else next(self._key_cycle)
                )
                partition = next(self._partition_cycle)
                self._producer.produce(
                    self._topic, _PAYLOAD, key, partition=partition, on_delivery=self._on_delivery
                )

    def flush(self) -> None:
        """Wait until every in-flight record is acknowledged or has failed."""
        with self._lock:
            if self._producer.flush(60):
                raise LocalError("Timed out after 60 s waiting for Kafka to acknowledge records.")

    def get_delivered_counts(self) -> dict[str, int]:
        """Flush, and return the number of acknowledged records by key."""
        with self._lock:
            self.flush()
            if self._delivery_error:
                raise LocalError(f"Kafka did not acknowledge every record: {self._delivery_error}")
            return dict(self._delivered_counts)

    def stop(self) -> None:
        self._stop_event.set()
        self._thread.join()

    def _run_loop(self) -> None:
        fractional_count, previous_time = 0.0, time.monotonic()
        while not self._stop_event.wait(_TICK_SECONDS):
            now = time.monotonic()
            due_count, fractional_count = divmod(
                fractional_count + self.rate * (now - previous_time), 1
            )
            previous_time = now
            with self._lock:
                self.send(int(due_count))
                self._producer.poll(0)
                # After a broker restart, a producer may never reconnect.
                if self._must_recreate_producer:
                    self._producer = Producer(self._producer_config)
                    self._must_recreate_producer = False

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._delivery_error, self._must_recreate_producer = error, True
        else:
            self._delivered_counts[(message.key() or b"").decode()] += 1
