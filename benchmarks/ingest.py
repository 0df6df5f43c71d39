"""Ingest's messages per CPU-second over real Kafka and Redis, against the Faust baseline.

    python -m benchmarks.ingest [--jobs N] [--rounds N] [FORMAT ...]

One process runs both stages as in the service, and the CPU time of all threads counts. Each round
is one scrape of a synthetic fleet, in which ingest uses one message in ten. It ends when each job's
snapshot has been consumed and verified. The job graphs are static, so requests to Flink's REST API
are not measured.
"""

import argparse
import multiprocessing
import random
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, cast

import psutil
import uvloop
from confluent_kafka import Consumer, Producer

from benchmarks.faust_baseline import MIN_SPEEDUP, measure_baseline
from benchmarks.shippers import (
    SINGLE_SAMPLE_ENCODERS,
    TASK_METRIC_PREFIX,
    Metric,
    generate_task_metrics,
)
from controller.state.client import StateStore
from controller.targets.base import Target
from controller.targets.registry import Cluster
from deploy.local import Kafka, Redis
from schemas.config.settings import Settings
from schemas.messages.snapshot import Snapshot, parse_snapshot
from streams.ingest.service import run_ingest
from streams.kafka.client import KafkaClient
from streams.runtime.context import Runtime

VERTEX_COUNT = 10
PARALLELISM = 8
SCRAPE_INTERVAL_SECONDS = 10
# Some differ from a used name only in their scope or suffix.
UNUSED_METRIC_NAMES = (
    "numRecordsInPerSecond",
    "numRecordsOutPerSecond",
    "numBytesIn",
    "busyTimeMsPerSecond",
    "buffers_inPoolUsage",
    "Shuffle_Netty_Input_numBuffersInRemote",
    "checkpointStartDelayNanos",
    "operator_numRecordsOutPerSecond",
    "operator_currentInputWatermark",
)
_TIMEOUT_SECONDS = 60


def build_snapshots(job_count: int, start_time: float, age_seconds: float | None) -> list[Snapshot]:
    """Return the jobs' snapshots at `age_seconds`, or only their graphs if it is None."""
    rates = {"records_in": 900, "records_out": 900, "busy_ms": 600, "idle_ms": 400}
    counters = (
        {
            name: [rate * age_seconds] * PARALLELISM
            for name, rate in (rates | {"backpressured_ms": 0}).items()
        }
        if age_seconds
        else {}
    )
    vertices = [
        {
            "id": f"{index:032x}",
            "parallelism": PARALLELISM,
            "inputs": [{"from": f"{index - 1:032x}"}][:index],
        }
        | counters
        for index in range(VERTEX_COUNT)
    ]
    common_fields = {
        "version": 1,
        "status": "RUNNING",
        "running_since": start_time,
        "operators": vertices,
    }
    return [
        Snapshot.model_validate(
            common_fields
            | {
                "job": f"job-{index}",
                "job_id": f"{index:032x}",
                "time": start_time + (age_seconds or 0),
            }
        )
        for index in range(job_count)
    ]


class StaticGraphTarget:
    def __init__(self, graphs: list[Snapshot]) -> None:
        self._graphs = graphs

    async def read_snapshots(self, *, metrics: bool) -> list[Snapshot]:
        return self._graphs

    async def get_annotations(self) -> dict[str, Any]:
        return {}


def run_ingest_worker(raw_settings: dict[str, Any], job_count: int, start_time: float) -> None:
    async def serve_ingest() -> None:
        settings = Settings.model_validate(raw_settings)
        assert settings.kafka and settings.redis
        runtime = Runtime(settings, StateStore(settings.redis), KafkaClient(settings.kafka))
        target = cast("Target", StaticGraphTarget(build_snapshots(job_count, start_time, None)))
        runtime.clusters = {"fleet": Cluster(target, "ingest")}
        await runtime.kafka_client.ensure_topics()
        await run_ingest(runtime)

    uvloop.run(serve_ingest())


def generate_scrape_messages(
    snapshots: list[Snapshot], encode_metric: Callable[[Metric], bytes]
) -> Iterator[bytes]:
    """A label changes each round, because a real fleet's label sets would not fit in a cache."""
    for snapshot in snapshots:
        messages = []
        for metric in generate_task_metrics(snapshot, [f"{snapshot.job}-taskmanager-1-1"]):
            labels = {**metric.labels, "round": str(metric.time)}
            message = encode_metric(metric._replace(labels=labels))
            name = metric.name.encode()
            messages += [
                message,
                *(
                    message.replace(name, (TASK_METRIC_PREFIX + unused_name).encode())
                    for unused_name in UNUSED_METRIC_NAMES
                ),
            ]
        random.Random(0).shuffle(messages)
        yield from messages


def measure_format(
    kafka: Kafka, redis: Redis, format_name: str, job_count: int, round_count: int
) -> float:
    prefix, brokers = f"bench-{uuid.uuid4().hex[:8]}", kafka.bootstrap_servers
    for topic in (prefix, f"{prefix}.metrics"):
        kafka.create_topic(topic, 4)
    raw_settings = {
        "kafka": {"bootstrap_servers": brokers, "prefix": prefix},
        "redis": {"url": redis.url, "prefix": prefix},
        "ingest": {"topics": [prefix]},
        "interval": "1s",  # Rounds run back to back.
    }
    start_time = int(time.time()) - min(round_count + 3, 8) * SCRAPE_INTERVAL_SECONDS
    worker = multiprocessing.get_context("spawn").Process(
        target=run_ingest_worker, args=(raw_settings, job_count, start_time)
    )
    producer = Producer({"bootstrap.servers": brokers, "linger.ms": 50})
    consumer_config = {
        "bootstrap.servers": brokers,
        "group.id": prefix,
        "auto.offset.reset": "earliest",
    }
    worker.start()
    try:
        with closing(Consumer(consumer_config)) as consumer:
            consumer.subscribe([f"{prefix}.metrics"])
            _wait_for_snapshots(
                consumer, build_snapshots(job_count, start_time, None), should_compare_counters=True
            )
            cpu_seconds, message_count = [], 0
            for round_number in range(1, round_count + 3):
                expected = build_snapshots(
                    job_count, start_time, round_number * SCRAPE_INTERVAL_SECONDS
                )
                timestamp_ms = (start_time + round_number * SCRAPE_INTERVAL_SECONDS) * 1000
                messages = generate_scrape_messages(expected, SINGLE_SAMPLE_ENCODERS[format_name])
                for message_count, message in enumerate(messages, start=1):
                    producer.produce(prefix, message, timestamp=timestamp_ms)
                    if message_count % 50_000 == 0:
                        producer.flush(_TIMEOUT_SECONDS)
                producer.flush(_TIMEOUT_SECONDS)
                # The first two rounds are warm-up: ingest has not yet discovered all series.
                _wait_for_snapshots(consumer, expected, should_compare_counters=round_number > 2)
                cpu_seconds.append(sum(psutil.Process(worker.pid).cpu_times()[:2]))
            return round_count * message_count / float(cpu_seconds[-1] - cpu_seconds[1])
    finally:
        worker.kill()
        worker.join()


def _wait_for_snapshots(
    consumer: Consumer, expected: list[Snapshot], *, should_compare_counters: bool
) -> None:
    pending_snapshots = {snapshot.job: snapshot for snapshot in expected}
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while pending_snapshots:
        if time.monotonic() > deadline:
            raise SystemExit(
                f"Timed out waiting for the expected snapshot of {min(pending_snapshots)}"
            )
        if (message := consumer.poll(1)) and not message.error():
            snapshot = parse_snapshot(message.value() or b"")
            if (expected_snapshot := pending_snapshots.get(snapshot.job)) and (
                snapshot.operators == expected_snapshot.operators
                if should_compare_counters
                else snapshot.time == expected_snapshot.time
            ):
                del pending_snapshots[snapshot.job]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "formats", nargs="*", default=list(SINGLE_SAMPLE_ENCODERS), metavar="FORMAT"
    )
    parser.add_argument("--jobs", type=int, default=25)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 11))
    arguments = parser.parse_args()
    if unknown_formats := set(arguments.formats) - SINGLE_SAMPLE_ENCODERS.keys():
        parser.error(
            f"unknown format {min(unknown_formats)}; use one of {', '.join(SINGLE_SAMPLE_ENCODERS)}"
        )
    with Kafka() as kafka, Redis() as redis:
        baseline_rate, speedups = measure_baseline(kafka), []
        print("| Consumer | Messages per CPU-second | Speedup |\n|---|---:|---:|")
        print(f"| Faust agent, empty body | {baseline_rate:,.0f} | 1 |", flush=True)
        for format_name in arguments.formats:
            rate = measure_format(kafka, redis, format_name, arguments.jobs, arguments.rounds)
            speedups.append(rate / baseline_rate)
            print(f"| Ingest, {format_name} | {rate:,.0f} | {speedups[-1]:.1f} |", flush=True)
    if min(speedups) < MIN_SPEEDUP:
        sys.exit(f"Missed goal: ingest throughput is below {MIN_SPEEDUP} times the baseline")


if __name__ == "__main__":
    main()
