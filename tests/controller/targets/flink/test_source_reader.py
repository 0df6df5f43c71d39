"""Connectors' gauges over REST: on real Flink, and on a mock for states it cannot reproduce."""

from contextlib import aclosing

import httpx
import pytest

from controller.metrics.counters import Counters
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.source_reader import SourceReader
from deploy.local import LoadGenerator
from deploy.local.sql_job import SqlJob, format_table
from schemas.config.connection import HttpClientConfig
from tests.controller.targets.flink.polling import poll_until
from tests.support.connector_job import EXPECTED_SOURCES, describe_sources, run_connector_job

DYNAMIC_SOURCE_GROUP = "Source__in.DynamicKafkaSource"
SHARD_LAG_TEMPLATE = (
    "Source__in.KinesisConsumer.stream.carts.shardId.shardId-{:012}.millisBehindLatest"
)


async def test_all_connectors_are_read_and_frozen_enumerator_gauge_is_unknown(
    flink, kafka, target, transport
):
    with run_connector_job(flink, kafka) as (name, job_id):

        async def read_sources():
            return describe_sources(await target.read_snapshot(name))

        await poll_until(read_sources, lambda sources: sources == EXPECTED_SOURCES)
        transport.requests.clear()
        await read_sources()
        assert len(transport.find_requests("GET", "/jm-operator-metrics")) == 1
        assert len(transport.find_requests("GET", r"/vertices/\w+/metrics")) == len(
            EXPECTED_SOURCES
        )
        assert len(transport.find_requests("GET", "/taskmanagers/.+/metrics")) == 1

        path = f"/jobs/{job_id}/resource-requirements"
        bounds = {"parallelism": {"lowerBound": 1, "upperBound": 3}}
        flink.request_json(path, "PUT", json=dict.fromkeys(flink.request_json(path), bounds))
        await poll_until(lambda: set(flink.get_parallelism(job_id).values()) == {3})
        await target.read_snapshot(name)
        transport.requests.clear()
        snapshot = await poll_until(
            lambda: target.read_snapshot(name),
            lambda _: any(
                request.url.query
                for request in transport.find_requests("GET", "/jm-operator-metrics")
            ),
        )
        iceberg_source = next(vertex for vertex in snapshot.operators if "iceberg" in vertex.name)
        metrics_path = f"/jobs/{job_id}/vertices/{iceberg_source.id}/jm-operator-metrics"
        (gauge,) = (
            metric["id"]
            for metric in flink.request_json(metrics_path)
            if "pendingRecords" in metric["id"]
        )
        # The new enumerator's gauge would be 3000.
        assert flink.request_json(metrics_path, params={"get": gauge})[0]["value"] == "2000"
        assert iceberg_source.pending_records is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "watermark",
    ["", ", ts AS TO_TIMESTAMP_LTZ(0, 3), WATERMARK FOR ts AS ts"],
    ids=["none", "1970"],
)
async def test_saturated_sql_source_reports_partitions_and_kafka_timestamp_lag(
    watermark, flink, kafka, target, request
):
    topic = f"sql.orders.{len(watermark)}"
    kafka.create_topic(topic, 8)
    options = {"connector": "kafka", "topic": topic, "format": "raw"}
    options |= {"properties.bootstrap.servers": kafka.bootstrap_servers}
    options |= {"scan.startup.mode": "earliest-offset"}
    statements = [
        format_table("orders", f"payload STRING{watermark}", options),
        format_table("discarded", "id BIGINT", {"connector": "blackhole"}),
        "INSERT INTO discarded SELECT sleep(CHAR_LENGTH(payload), 100) FROM orders",
    ]
    load = LoadGenerator(kafka.bootstrap_servers, topic, 8)
    request.addfinalizer(load.stop)
    with SqlJob(flink, topic, statements) as job:
        load.send(4000)

        async def read_source():
            return (await target.read_snapshot(job.name)).operators[0]

        source = await poll_until(
            read_source, lambda source: source.partitions and source.event_time_lag_ms
        )
        assert source.partitions == 8
        later_source = await poll_until(
            read_source,
            lambda current_source: (
                current_source.event_time_lag_ms[0] > source.event_time_lag_ms[0] + 2000
            ),
        )
        assert later_source.event_time_lag_ms[0] < 600_000


class MockVertex:
    """Serves `gauges`, which maps each subtask to its metrics. It has no enumerator route."""

    def __init__(self, gauges):
        self.gauges = gauges
        self.requested_ids = []
        transport = httpx.MockTransport(self.handle_request)
        self.client = FlinkClient("http://127.0.0.1:1", HttpClientConfig(), transport)
        self.reader = SourceReader(self.client, "/vertex", None)

    def handle_request(self, request):
        values_by_id = {
            f"{index}.{name}": value
            for index, gauges in self.gauges.items()
            for name, value in gauges.items()
        }
        if request.url.path == "/vertex/subtasks/metrics":
            return httpx.Response(
                200, json=[{"id": metric_id.partition(".")[2]} for metric_id in values_by_id]
            )
        if request.url.path != "/vertex/metrics":
            return httpx.Response(404, json={"errors": [f"Not found: {request.url.path}"]})
        if "get" not in request.url.params:
            return httpx.Response(200, json=[{"id": metric_id} for metric_id in values_by_id])
        metric_ids = request.url.params["get"].split(",")
        self.requested_ids += metric_ids
        metrics = [
            {"id": metric_id, "value": str(values_by_id[metric_id])}
            for metric_id in metric_ids
            if metric_id in values_by_id
        ]
        return httpx.Response(200, json=metrics)

    async def read_source(self, idle_ms=0):
        subtask_count = len(self.gauges)
        counters = Counters(
            records_in=[100] * subtask_count,
            records_out=[100] * subtask_count,
            busy_ms=[60_000] * subtask_count,
            backpressured_ms=[0] * subtask_count,
            idle_ms=[idle_ms] * subtask_count,
        )
        return await self.reader.read_source(counters, (), has_restarted=False)

    async def aclose(self):
        await self.client.aclose()


async def test_active_split_count_overrides_gauges_of_removed_cluster():
    def build_gauges(cluster, partition_count, pending_records, split_count):
        group = f"{DYNAMIC_SOURCE_GROUP}.kafkaCluster.{cluster}"
        offset_template = f"{group}.KafkaSourceReader.topic.clicks.partition.{{}}.currentOffset"
        gauges = {f"{group}.pendingRecords": pending_records}
        gauges |= {offset_template.format(index): 7 for index in range(partition_count)}
        return gauges | {f"{DYNAMIC_SOURCE_GROUP}.activeSplitCount": split_count}

    clusters = [("east", 2, 30, 2), ("west", 1, 400, 1), ("removed", 6, 5000, 0)]
    gauges = {index: build_gauges(*cluster) for index, cluster in enumerate(clusters)}
    async with aclosing(MockVertex(gauges)) as vertex:
        source = await vertex.read_source()
        assert (source.partitions, source.pending_records) == (3, 430)

        del vertex.gauges[1][f"{DYNAMIC_SOURCE_GROUP}.kafkaCluster.west.pendingRecords"]
        assert (await vertex.read_source()).pending_records is None


async def test_shard_gauge_is_requested_only_from_its_subtask():
    async with aclosing(
        MockVertex({index: {SHARD_LAG_TEMPLATE.format(index): index} for index in range(64)})
    ) as vertex:
        source = await vertex.read_source()
    assert (source.partitions, source.connector_lag_ms) == (64, 63)
    assert len(vertex.requested_ids) == 64


@pytest.mark.parametrize(("idle_ms", "expected_lag_ms"), [(1000, 90_000), (130_000, 2000)])
async def test_constant_shard_lag_is_dropped_only_if_subtask_is_idle(idle_ms, expected_lag_ms):
    shards = {SHARD_LAG_TEMPLATE.format(0): 90_000, SHARD_LAG_TEMPLATE.format(1): 1000}
    async with aclosing(MockVertex({0: shards})) as vertex:
        await vertex.read_source()
        shards[SHARD_LAG_TEMPLATE.format(1)] = 2000
        assert (await vertex.read_source(idle_ms)).connector_lag_ms == expected_lag_ms


async def test_source_is_read_without_enumerator_route():
    async with aclosing(MockVertex({0: {"Source__in.currentEmitEventTimeLag": 70}})) as vertex:
        source = await vertex.read_source()
    assert (source.event_time_lag_ms, source.pending_records) == ([70], None)
