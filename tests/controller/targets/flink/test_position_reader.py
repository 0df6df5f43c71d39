"""Kafka source positions on a mock, for connectors and states that local Flink lacks."""

from contextlib import aclosing
from datetime import UTC, datetime

import httpx
import pytest

from controller.targets.flink.client import FlinkClient
from controller.targets.flink.position_reader import PositionReader
from controller.targets.positions import SourceTopic
from schemas.config.connection import HttpClientConfig
from schemas.messages.snapshot import Snapshot, VertexMetrics

KAFKA_SOURCE = "Source__orders.KafkaSourceReader"
DYNAMIC_SOURCE = "Source__orders.DynamicKafkaSource.kafkaCluster.east.KafkaSourceReader"
LEGACY_CONSUMER = "Source__orders.KafkaConsumer"


async def read_source(gauges, *, uptime_ms=600_000, clock_ms=599_000, is_complete=True):
    metrics = {
        "read-records-complete": is_complete,
        "write-records-complete": is_complete,
        "accumulated-busy-time": "NaN" if clock_ms is None else clock_ms,
    }
    subtask = {"subtask": 0, "status": "RUNNING", "start-time": 0, "taskmanager-id": "tm"}
    subtask |= {"status-duration": {}, "metrics": metrics}
    urls = []

    def handle_request(request):
        urls.append(str(request.url))
        if request.url.path.endswith("/checkpoints"):
            return httpx.Response(404, json={"errors": ["Checkpointing has not been enabled."]})
        if not request.url.path.endswith("/metrics"):
            return httpx.Response(200, json={"now": uptime_ms, "subtasks": [subtask]})
        if "get" not in request.url.params:
            return httpx.Response(200, json=[{"id": name} for name in gauges])
        names = request.url.params["get"].split(",")
        return httpx.Response(200, json=[{"id": name, "max": gauges[name]} for name in names])

    now = datetime.now(UTC)
    vertices = [VertexMetrics(id="a", parallelism=1, inputs=[])]
    snapshot = Snapshot(
        version=1, job="j", time=now, status="RUNNING", running_since=now, operators=vertices
    )
    client = FlinkClient(
        "http://127.0.0.1:1", HttpClientConfig(), httpx.MockTransport(handle_request)
    )
    async with aclosing(client):
        positions = await PositionReader(client, "/jobs/1").read_positions(snapshot)
    return positions.sources.get("a"), urls


def build_gauges(scope, offsets, suffix=""):
    return {
        f"{scope}.topic.a_b.partition.{index}.{kind}Offset{suffix}": offset
        for index, offset_pair in enumerate(offsets)
        for kind, offset in zip(("current", "committed"), offset_pair, strict=True)
    }


@pytest.mark.parametrize(
    ("scope", "suffix", "unset_offset", "clock_ms"),
    [
        (KAFKA_SOURCE, "", -1, 599_000),
        (DYNAMIC_SOURCE, "", -1, 599_000),
        (LEGACY_CONSUMER, "s", -915623761773, None),
    ],
)
async def test_position_is_next_after_emitted_offset_or_committed_offset(
    scope, suffix, unset_offset, clock_ms
):
    gauges = build_gauges(
        scope, [(41, 30), (unset_offset, 7), (unset_offset, unset_offset)], suffix
    )

    source, _ = await read_source(gauges, clock_ms=clock_ms)

    topic = SourceTopic(scope, "a_b")
    assert source.positions == {(topic, 0): 42, (topic, 1): 7}
    assert len(source.partitions) == 3
    assert source.has_clock == (clock_ms is not None)


async def test_age_of_frozen_gauges_is_derived_from_task_clock():
    source, _ = await read_source(build_gauges(KAFKA_SOURCE, [(41, 30)]), clock_ms=480_000)

    assert source.age_seconds == 120


async def test_gauges_of_previous_attempt_are_not_read():
    source, urls = await read_source(build_gauges(KAFKA_SOURCE, [(41, 30)]), is_complete=False)

    assert source is None and not any("/metrics" in url for url in urls)


async def test_1000_partitions_need_few_requests_within_url_length_limit():
    source, urls = await read_source(build_gauges(KAFKA_SOURCE, [(41, 30)] * 1000))

    assert len(source.positions) == 1000
    assert len(urls) < 35 and max(map(len, urls)) < 4000
