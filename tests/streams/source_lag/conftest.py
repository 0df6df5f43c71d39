"""A source with scripted positions on a real Kafka: Flink cannot be stopped at a given offset."""

import time
import uuid
from contextlib import AsyncExitStack, aclosing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer

from controller.targets.positions import JobPositions, SourcePositions, SourceTopic
from schemas.config.settings import Settings
from schemas.messages.snapshot import Snapshot, VertexMetrics
from streams.source_lag.monitor import LagMonitor


class FakeSource:
    """Implements the part of `Target` that `LagMonitor` uses."""

    name = "flink"

    def __init__(self, kafka, monitor, partition_count):
        self.monitor = monitor
        self.topic = f"orders.{uuid.uuid4().hex[:8]}"
        self.partition_count = partition_count
        self.positions = {}
        self.gauges = {"age_seconds": 0.0}
        self.pending_records = None
        self.checkpoint_ids = 0, None
        self.running_since = datetime.now(UTC)
        kafka.create_topic(self.topic, partition_count)
        self._producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})

    def produce(self, partition, record_count, age_seconds=0, producer=None):
        producer = self._producer if producer is None else producer
        timestamp_ms = int(1000 * (time.time() - age_seconds))
        for _ in range(record_count):
            producer.produce(self.topic, b"x" * 100, partition=partition, timestamp=timestamp_ms)
        assert producer.flush(30) == 0

    def restart(self, restored_checkpoint_id):
        self.running_since, self.positions = datetime.now(UTC), {}
        self.checkpoint_ids = (
            max(self.checkpoint_ids[0], restored_checkpoint_id or 0),
            restored_checkpoint_id,
        )

    def build_snapshot(self):
        source = VertexMetrics(
            id="a", parallelism=1, inputs=[], pending_records=self.pending_records
        )
        return Snapshot(
            version=1,
            job="orders",
            job_id="1",
            time=datetime.now(UTC),
            status="RUNNING",
            running_since=self.running_since,
            operators=[source],
        )

    async def read_positions(self, snapshot):
        topic = SourceTopic("Source__orders.KafkaSourceReader", self.topic.replace(".", "_"))
        source = SourcePositions(
            frozenset((topic, index) for index in range(self.partition_count)),
            {(topic, index): position for index, position in self.positions.items()},
            **self.gauges,
        )
        return JobPositions({"a": source}, *self.checkpoint_ids)

    async def measure_lag(self):
        snapshot = self.build_snapshot()
        await self.monitor.measure_lag(self, [snapshot])
        return self.monitor.attach_results(snapshot).operators[0].broker_lag

    def get_error(self):
        return self.monitor.jobs["orders"].trackers["a"].error


@pytest.fixture
async def create_source():
    async with AsyncExitStack() as stack:

        async def create_fake_source(kafka, partition_count=2, source_configs=None):
            source_configs = source_configs or {"bootstrap_servers": kafka.bootstrap_servers}
            monitor = LagMonitor(Settings(source_kafka=source_configs))
            await stack.enter_async_context(aclosing(monitor))
            return FakeSource(kafka, monitor, partition_count)

        yield create_fake_source


@pytest.fixture
async def source(kafka, create_source):
    return await create_source(kafka)
