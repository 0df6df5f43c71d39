"""Ingest processes on real Kafka and Redis, with graphs from a real Flink."""

import json
import time
from contextlib import closing

from confluent_kafka import Consumer, Producer

from benchmarks import shippers
from benchmarks.shippers import Metric
from controller.targets.flink.target import FlinkTarget
from deploy.local import wait_until
from schemas.config.flink import FlinkClusterConfig
from schemas.reason_codes import ReasonCode
from tests.support.service import ServiceProcess, build_shared_settings

COUNTER_RATES = {
    "records_in": 100,
    "records_out": 100,
    "busy_ms": 500,
    "idle_ms": 500,
    "backpressured_ms": 0,
}
ENCODERS_BY_CODEC = {
    "gzip": shippers.encode_prometheus_adapter,
    "lz4": shippers.encode_telegraf_line,
    "snappy": shippers.encode_vector,
    "zstd": lambda metric: shippers.encode_otlp_proto([metric]),
}


class JsonTopicReader:
    """Accumulates the JSON messages of a topic from its beginning."""

    def __init__(self, kafka, name):
        config = {"bootstrap.servers": kafka.bootstrap_servers, "auto.offset.reset": "earliest"}
        self._consumer = Consumer(config | {"group.id": f"{name}-reader"})
        self._consumer.subscribe([name])
        self._messages = []

    def read_messages(self):
        self._messages += [
            json.loads(message.value()) for message in self._consumer.consume(1000, 0.2)
        ]
        return self._messages

    def close(self):
        self._consumer.close()


def build_scrape(graph):
    """Return synthetic counters for the real job's tasks, and its TaskManager's heap metrics."""
    now = int(time.time())
    uptime_seconds = now - int(graph.running_since.timestamp())
    vertices = [
        vertex.model_copy(
            update={
                field: [rate * uptime_seconds] * vertex.parallelism
                for field, rate in COUNTER_RATES.items()
            }
        )
        for vertex in graph.operators
    ]
    metrics = list(
        shippers.generate_task_metrics(graph.model_copy(update={"operators": vertices}), ["tm_1"])
    )
    heap_prefix = "flink_taskmanager_Status_JVM_Memory_Heap_"
    process_labels = {key: metrics[0].labels[key] for key in ("host", "tm_id")}
    metrics += [
        Metric(f"{heap_prefix}Used", process_labels, 0, 30),
        Metric(f"{heap_prefix}Max", process_labels, 0, 100),
    ]
    return [metric._replace(time=now) for metric in metrics]


async def test_two_processes_ingest_compressed_messages_and_fail_over(
    flink, kafka, redis, demo_job, tmp_path
):
    job, settings = demo_job(parallelism=2), build_shared_settings(kafka, redis)
    prefix = settings["kafka"]["prefix"]
    kafka.create_topic(prefix, 4)
    settings |= {
        "flink": {"url": flink.url, "metrics": "ingest"},
        "ingest": {"topics": [prefix, f"{prefix}-missing"]},
        "interval": "1s",
    }
    producer_config = {
        "bootstrap.servers": kafka.bootstrap_servers,
        "sticky.partitioning.linger.ms": 0,
    }
    producer_config["log_level"] = 0
    producers = {
        codec: Producer(producer_config | {"compression.type": codec})
        for codec in ENCODERS_BY_CODEC
    }
    first_service = ServiceProcess(tmp_path / "first", **settings)
    second_service = ServiceProcess(tmp_path / "second", "--role", "ingest", **settings)
    with (
        first_service.start(ready=False),
        second_service.start(ready=False),
        closing(JsonTopicReader(kafka, f"{prefix}.metrics")) as snapshots,
        closing(JsonTopicReader(kafka, f"{prefix}.dead-letters")) as dead_letters,
    ):
        assert (
            "numRecordsIn"
            in first_service.wait_for_job(job.name, code=ReasonCode.MISSING_METRICS)["reason"]
        )
        wait_until(
            lambda: first_service.find_log_entries(f"topic {prefix}-missing was not found"),
            "the missing topic to be logged",
        )
        target = FlinkTarget(FlinkClusterConfig(url=flink.url), qualify=False)
        graph = await target.read_snapshot(job.name, metrics=False)
        await target.aclose()

        def wait_for_snapshot(codec):
            start_time = time.time()

            def produce_and_find_snapshots():
                for metric in build_scrape(graph):
                    for name in (metric.name, f"{metric.name}PerSecond"):
                        producers[codec].produce(
                            prefix, ENCODERS_BY_CODEC[codec](metric._replace(name=name))
                        )
                assert producers[codec].flush(30) == 0
                min_record_count = 100 * (start_time - graph.running_since.timestamp())
                return [
                    snapshot
                    for snapshot in snapshots.read_messages()
                    if snapshot["job"] == job.name
                    and all(
                        min(record_count or 0 for record_count in vertex.get("records_in", [0]))
                        > min_record_count
                        for vertex in snapshot["operators"]
                    )
                    and snapshot["task_managers"][0].get("memory_used") == 0.3
                ]

            return wait_until(produce_and_find_snapshots, f"a snapshot from {codec} messages")

        for invalid_message in (
            None,
            b"\xff\x00",
            b"cpu idle=3",
            shippers.encode_prometheus_adapter(build_scrape(graph)[0])[:-3],
        ):
            producers["gzip"].produce(prefix, invalid_message)
        for codec in ("gzip", "lz4", "snappy"):
            wait_for_snapshot(codec)
        (dead_letter,) = wait_until(dead_letters.read_messages, "the dead letter")
        assert (dead_letter["topic"], dead_letter["cause"][:14]) == (prefix, "not valid JSON")
        dead_letter_counts = [
            service.get_metric("autopilot_dead_letters_total", topic=prefix)
            for service in (first_service, second_service)
        ]
        assert sum(filter(None, dead_letter_counts)) == 1
        assert all(
            service.get_metric("autopilot_ingest_samples_total")
            for service in (first_service, second_service)
        )

        snapshot_counter = "autopilot_collected_snapshots_total"
        assigned_service, standby_service = sorted(
            (first_service, second_service),
            key=lambda service: -(service.get_metric(snapshot_counter) or 0),
        )
        assigned_service.stop()
        initial_count = standby_service.get_metric(snapshot_counter) or 0
        wait_for_snapshot("zstd")
        assert standby_service.get_metric(snapshot_counter) > initial_count
