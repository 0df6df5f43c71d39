"""Snapshots and traffic history from a real Prometheus."""

from urllib.parse import unquote_plus

import httpx
import pytest

from benchmarks.shippers import TASK_METRIC_PREFIX, build_task_labels
from controller.metrics.prometheus.client import PrometheusClient
from controller.metrics.prometheus.source import PrometheusSource
from controller.metrics.prometheus.traffic import fetch_traffic_history
from controller.policy.issuing import decide_and_record
from controller.policy.model.job_state import JobState
from schemas.config.policy import Policy
from schemas.config.prometheus import PrometheusConfig
from schemas.units import HOUR
from tests.support.http_server import HttpServer, Response
from tests.support.prometheus_history import PrometheusWithHistory
from tests.support.scraped_job import (
    JOB_NAME,
    NOW,
    TASK_MANAGER_IDS,
    build_graph,
    build_job_series,
    build_site_series,
    format_series_name,
)

OPERATOR_PREFIX = f"{TASK_METRIC_PREFIX}operator_"


@pytest.fixture(scope="module")
def prometheus_config():
    with PrometheusWithHistory(build_site_series()) as server:
        yield PrometheusConfig(url=server.address)


async def test_one_minute_scrape_interval_yields_rates_and_utilization(prometheus_config):
    state, snapshots = JobState(job=JOB_NAME), []
    async with PrometheusClient(prometheus_config) as client:
        source = PrometheusSource(client, 10)
        for now in range(NOW - 300, NOW, 10):
            snapshots += await source.build_snapshots([build_graph(now)], now)
    for snapshot in snapshots:
        _, state = decide_and_record(snapshot, Policy(), state, snapshot.time.timestamp())
    assert len(snapshots) == 5
    assert state.arrival_rate == pytest.approx(210)
    assert state.loads["count"].mean_utilization == pytest.approx(0.4)
    assert [jvm.memory_used for jvm in snapshots[-1].task_managers] == [0.25, None]
    task_manager = snapshots[-1].task_managers[0]
    assert (task_manager.managed_memory_used, task_manager.network_memory_used) == (0.75, 0.125)
    assert (task_manager.cpu_limit, task_manager.free_slots) == (1.5, 1)
    assert snapshots[-1].job_manager.cpu_limit == 0.5


@pytest.fixture(scope="module")
def connector_prometheus():
    graph, times = build_graph(NOW), range(int(NOW - HOUR), NOW + 1, 60)
    series = build_job_series(graph, times, 100, task_manager_ids=TASK_MANAGER_IDS[:1])
    series = {name: points for name, points in series.items() if "pendingRecords" not in name}
    for index in range(2):
        labels = build_task_labels(graph, graph.operators[0], index, TASK_MANAGER_IDS[0])
        for cluster in ("east", "west"):
            name = f"{OPERATOR_PREFIX}DynamicKafkaSource_kafkaCluster_pendingRecords"
            points = [(time, time - times[0]) for time in times]
            series[format_series_name(name, labels | {"kafkaCluster": cluster})] = points
        for name, value in {
            "currentEmitEventTimeLag": 70 if index else -1,
            "currentFetchEventTimeLag": 50,
            f"PulsarConsumer_persistent:__a_b_c_partition_{index}_reader_numMsgsReceived": 0,
        }.items():
            points = [(time, value) for time in times]
            series[format_series_name(OPERATOR_PREFIX + name, labels)] = points
    for suffix, value in (("Used", 1), ("Max", 4)):
        name = f"flink_taskmanager_Status_JVM_Memory_Heap_{suffix}"
        labels = {"host": "10_0_0_7", "tm_id": TASK_MANAGER_IDS[0]}
        series[format_series_name(name, labels)] = [(time, value) for time in times]
    with PrometheusWithHistory(series) as server:
        yield server


def create_gateway(prometheus, rejected_text):
    """Return a server that forwards to `prometheus` each request without `rejected_text`."""

    def forward_request(request):
        if rejected_text in request.target + unquote_plus(request.body.decode()):
            return Response(400, {"status": "error", "error": f"{rejected_text} is unsupported"})
        response = httpx.request(
            request.method,
            f"http://{prometheus.address}{request.target}",
            content=request.body,
            headers=request.headers,
            trust_env=False,
            verify=False,
        )
        return Response(response.status_code, response.json())

    return HttpServer(forward_request)


@pytest.mark.parametrize(
    ("rejected_text", "max_request_count"),
    [
        pytest.param("no request", 15, id="prometheus"),
        pytest.param("__name__=~", 17, id="exact names only"),
        pytest.param("/label/", 25, id="queries only"),
    ],
)
async def test_connector_gauges_are_queried_and_summed_over_kafka_clusters(
    connector_prometheus, rejected_text, max_request_count
):
    with create_gateway(connector_prometheus, rejected_text) as gateway:
        async with PrometheusClient(PrometheusConfig(url=gateway.url)) as client:
            source = PrometheusSource(client, 10)
            for now in range(NOW - 300, NOW + 1, 60):
                gateway.requests.clear()
                (snapshot,) = await source.build_snapshots([build_graph(now)], now)
            assert len(gateway.requests) <= max_request_count
            _, rates = await fetch_traffic_history(client, build_graph(NOW), NOW)
    assert snapshot.task_managers[0].memory_used == 0.25
    vertex = snapshot.operators[0]
    assert (vertex.pending_records, vertex.partitions) == (4 * HOUR, 2)
    assert (vertex.event_time_lag_ms, vertex.connector_lag_ms) == ([None, 70], 50)
    assert rates[-1] == pytest.approx(204)


async def test_traffic_history_spans_deployments_and_excludes_concurrent_jobs(prometheus_config):
    async with PrometheusClient(prometheus_config) as client:
        times, rates = await fetch_traffic_history(client, build_graph(NOW), NOW)
        assert await fetch_traffic_history(client, build_graph(NOW, "unknown id"), NOW) is None
        startup_time = NOW - HOUR + 180
        assert await fetch_traffic_history(client, build_graph(startup_time), startup_time) is None
    assert rates[times > NOW - HOUR + 300] == pytest.approx(210)
    previous_rates = rates[(times > NOW - 2 * HOUR + 300) & (times < NOW - HOUR - 300)]
    assert previous_rates == pytest.approx([60] * 50)
