"""Applies the fixes that change a SQL job's graph, and checks the graph that Flink builds."""

import uuid
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from controller.policy.model.graph import build_graph
from controller.policy.sizing.bounds import get_parallelism_bounds
from controller.policy.sizing.fixes import MINI_BATCH_OPTIONS
from controller.targets.flink.target import FlinkTarget
from deploy.local.sql_job import SqlJob, format_table
from schemas.config.flink import FlinkClusterConfig
from schemas.config.policy import Policy

pytestmark = pytest.mark.slow

COPY_QUERY = "SELECT sleep(id, CAST(1 AS DOUBLE)) FROM events"
SUM_QUERY = "SELECT SUM(id) FROM events"


@pytest.fixture
def read_upper_bounds(flink, kafka):
    """The function returns each vertex's upper bound by name, in topological order."""
    topic = f"events-{uuid.uuid4().hex[:8]}"
    kafka.create_topic(topic, 1)

    async def read_upper_bounds(query, config=None, source_options=None, sink_options=None):
        source_options = {
            "connector": "kafka",
            "topic": topic,
            "properties.bootstrap.servers": kafka.bootstrap_servers,
            "scan.startup.mode": "earliest-offset",
            "format": "json",
        } | (source_options or {})
        statements = [
            format_table("events", "id BIGINT", source_options),
            format_table("results", "id BIGINT", {"connector": "print"} | (sink_options or {})),
            f"INSERT INTO results {query}",
        ]
        with SqlJob(flink, topic, statements, {"parallelism.default": "1"} | (config or {})):
            async with aclosing(FlinkTarget(FlinkClusterConfig(url=flink.url), False)) as target:
                graph = build_graph(await target.read_snapshot(topic, metrics=False), {})
        # Without metrics, the snapshot has no partition count.
        graph = {
            vertex_id: vertex if vertex.inputs else replace(vertex, partition_or_key_group_count=1)
            for vertex_id, vertex in graph.items()
        }
        return {
            graph[vertex_id].name: bounds.upper.value
            for vertex_id, bounds in get_parallelism_bounds(graph, Policy()).items()
        }

    return read_upper_bounds


async def test_scan_parallelism_lets_downstream_vertex_scale_independently(read_upper_bounds):
    unchained_bounds = await read_upper_bounds(
        COPY_QUERY, {"pipeline.operator-chaining.enabled": "false"}
    )
    assert list(unchained_bounds.values()) == [1, 1, 1]
    shuffled_bounds = await read_upper_bounds(
        COPY_QUERY, {"parallelism.default": "2"}, {"scan.parallelism": 1}
    )
    assert list(shuffled_bounds.values()) == [1, 128]


async def test_global_aggregate_requires_mini_batch_instead_of_higher_max_parallelism(
    read_upper_bounds,
):
    _, aggregate_bound = (
        await read_upper_bounds(SUM_QUERY, {"pipeline.max-parallelism": "720"})
    ).values()
    assert aggregate_bound == 1
    source_name, aggregate_name = await read_upper_bounds(SUM_QUERY, MINI_BATCH_OPTIONS)
    assert "LocalGroupAggregate" in source_name
    assert aggregate_name.startswith("GlobalGroupAggregate")


async def test_sink_parallelism_lets_sink_scale_after_global_limit(read_upper_bounds):
    query = "SELECT id FROM events LIMIT 1000000"
    assert list(
        (await read_upper_bounds(query, sink_options={"sink.parallelism": 2})).values()
    ) == [1, 1, 128]
