"""The baseline: a Faust agent with an empty body that consumes one sample per message."""

import asyncio
import json
import multiprocessing
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import faust
from confluent_kafka import Producer

from deploy.local import Kafka

MIN_SPEEDUP = 5
"""The goal for the throughput of the agent and of ingest, relative to the baseline."""
_WARMUP_MESSAGE_COUNT = 5000
_TIMEOUT_SECONDS = 600


def measure_baseline(kafka: Kafka, message_count: int = 60_000) -> float:
    """Return the agent's messages per CPU-second over a backlog, with Faust's defaults."""
    topic = f"baseline-{uuid.uuid4().hex[:8]}"
    kafka.create_topic(topic, 4)
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for index in range(_WARMUP_MESSAGE_COUNT + message_count):
        producer.produce(topic, _encode_sample(index), f"job-{index % 50}")
        if index % 50_000 == 0:
            producer.flush(_TIMEOUT_SECONDS)
    producer.flush(_TIMEOUT_SECONDS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(
            _measure_agent, kafka.bootstrap_servers, topic, message_count
        ).result()


def _encode_sample(index: int) -> bytes:
    counters = ("records_in", "records_out", "busy_ms", "idle_ms", "backpressured_ms")
    labels = {"job": f"job-{index % 50}", "job_id": "a" * 32, "operator": "b" * 32, "subtask": 0}
    return json.dumps(labels | {"time": time.time()} | dict.fromkeys(counters, index)).encode()


def _measure_agent(brokers: str, topic: str, message_count: int) -> float:
    async def run_app(data_directory: str) -> float:
        app = faust.App(
            topic,
            broker=f"kafka://{brokers}",
            datadir=data_directory,
            store="memory://",
            web_enabled=False,
            web_bind="127.0.0.1",
            topic_allow_declare=False,
            topic_disable_leader=True,
        )
        cpu_seconds: asyncio.Future[float] = asyncio.get_running_loop().create_future()

        async def consume_stream(stream: Any) -> None:
            consumed_count, initial_cpu_seconds = 0, 0.0
            async for _ in stream:
                consumed_count += 1
                if consumed_count == _WARMUP_MESSAGE_COUNT:
                    initial_cpu_seconds = time.process_time()
                elif consumed_count == _WARMUP_MESSAGE_COUNT + message_count:
                    cpu_seconds.set_result(time.process_time() - initial_cpu_seconds)

        app.agent(app.topic(topic, key_serializer="raw", value_serializer="raw"))(consume_stream)
        app.finalize()
        try:
            await app.start()
            return message_count / await asyncio.wait_for(cpu_seconds, _TIMEOUT_SECONDS)
        finally:
            await app.stop()

    with tempfile.TemporaryDirectory() as data_directory:
        return asyncio.run(run_app(data_directory))
