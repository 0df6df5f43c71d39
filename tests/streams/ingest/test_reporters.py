"""Ingest of the metrics that Flink's own reporters push, forwarded through Kafka."""

import asyncio
import time
from contextlib import aclosing, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from confluent_kafka import Producer

from controller.metrics.decoder import decode_message
from controller.metrics.snapshots.builder import SnapshotBuilder
from controller.state.client import StateStore
from controller.state.job_status import read_snapshot
from controller.targets.flink.target import FlinkTarget
from deploy.local import DemoJob, Flink, JobOptions, wait_until
from deploy.local.topic_reader import TopicReader
from schemas.config.flink import FlinkClusterConfig
from schemas.config.redis import RedisConfig
from tests.support.connector_job import EXPECTED_SOURCES, describe_sources, run_connector_job
from tests.support.service import ServiceProcess, build_shared_settings

pytestmark = pytest.mark.slow

REPORTERS = {
    "opentelemetry": {
        "factory.class": "org.apache.flink.metrics.otel.OpenTelemetryMetricReporterFactory",
        "exporter.protocol": "HTTP",
        "exporter.endpoint": "{forwarder_url}/v1/metrics",
    },
    "pushgateway": {
        "factory.class": "org.apache.flink.metrics.prometheus.PrometheusPushGatewayReporterFactory",
        "hostUrl": "{forwarder_url}",
        "jobName": "flink",
    },
}


@contextmanager
def run_http_forwarder(kafka, topic):
    """Yield the URL of a server that produces each request body to `topic`, unchanged."""
    producer_config = {"compression.type": "zstd", "message.max.bytes": 2**25}
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers} | producer_config)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            producer.produce(topic, b"".join(self.read_body()))
            producer.flush(30)
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_PUT = do_DELETE = do_POST

        def read_body(self):
            if self.headers["Transfer-Encoding"] != "chunked":
                yield self.rfile.read(int(self.headers["Content-Length"] or 0))
                return
            while chunk_size := int(self.rfile.readline(), 16):
                yield self.rfile.read(chunk_size + 2)[:-2]
            self.rfile.readline()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("reporter", REPORTERS)
def test_lagging_job_scales_up_and_drains_backlog(reporter, kafka, redis, tmp_path):
    settings = build_shared_settings(kafka, redis)
    topic = settings["kafka"]["prefix"]
    kafka.create_topic(topic, 4)
    policy = {"mode": "autopilot", "strategy": "adaptive", "max_parallelism": 6}
    policy |= {"scale_up": {"delay": {"above": "5s", "for": "10s"}}}
    with run_http_forwarder(kafka, topic) as url:
        config = build_reporter_config(reporter, url)
        # Disables the metrics of Flink's REST API.
        config["metrics.fetcher.update-interval"] = "0s"
        with (
            Flink(config, slots=8) as flink,
            closing(DemoJob(flink, kafka, JobOptions(sleep_ms=10), rate=200)) as job,
            ServiceProcess(
                tmp_path,
                flink={"url": flink.url, "metrics": "ingest"},
                ingest={"topics": [topic]},
                interval="2s",
                defaults=policy,
                **settings,
            ) as service,
        ):
            job.submit()
            service.wait_for_job(job.name)
            print(service.wait_for_event(job.name, "applied", timeout=300)["command"]["reason"])
            assert job.get_parallelism()["count"] >= 3

            def get_status_if_backlog_drained():
                (status,) = service.run_cli_json("status")["jobs"]
                return status["backlog"] is not None and status["backlog"] < 200 and status

            status = wait_until(get_status_if_backlog_drained, "the backlog to drain", 200)
            assert status["arrivals"] > 0
            assert not service.get_metric("autopilot_dead_letters_total")
            vertices = flink.request_json(f"/jobs/{job.id}")["vertices"]
            assert not any(vertex["metrics"]["write-records"] for vertex in vertices)
            snapshot = load_stored_snapshot(settings, job.name)
            assert snapshot.operators[0].partitions == 8
            assert 0 < snapshot.task_managers[0].memory_used < 1
            assert 0 < snapshot.job_manager.memory_used < 1


@pytest.mark.parametrize("reporter", REPORTERS)
async def test_connector_and_jvm_metrics_are_decoded_from_reporter_names(reporter, kafka):
    topic = f"connectors-{reporter}"
    kafka.create_topic(topic)
    messages, builder = TopicReader(kafka.bootstrap_servers, topic), SnapshotBuilder(2)
    with run_http_forwarder(kafka, topic) as url:
        config = build_reporter_config(reporter, url)
        for process, collector in (("jobmanager", "ZGC"), ("taskmanager", "G1GC")):
            config[f"env.java.opts.{process}"] = (
                f"-Djava.security.manager=disallow -XX:-UseSerialGC -XX:+Use{collector}"
            )
        with Flink(config, slots=2) as flink, run_connector_job(flink, kafka) as (job_name, _):
            sources = None
            target = FlinkTarget(FlinkClusterConfig(url=flink.url), qualify=False)
            async with aclosing(target), asyncio.timeout(120):
                while sources != EXPECTED_SOURCES:
                    await asyncio.sleep(1)
                    builder.set_graphs(
                        "", [await target.read_snapshot(job_name, metrics=False)], time.time()
                    )
                    for message in messages:
                        samples, error = decode_message(
                            message.value(), message.timestamp()[1] / 1000
                        )
                        assert error is None
                        builder.add_samples(samples, time.time())
                    for _, snapshot in builder.build_due_snapshots(time.time()):
                        print(sources := describe_sources(snapshot))
            total_gc_metric = {"get": "Status.JVM.GarbageCollector.All.Time"}
            wait_until(
                lambda: flink.request_json("/jobmanager/metrics", params=total_gc_metric), "metrics"
            )
            (total_gc,) = flink.request_json("/jobmanager/metrics", params=total_gc_metric)
    assert snapshot.job_manager.gc_ms < float(total_gc["value"]) / 2
    (task_manager,) = snapshot.task_managers
    assert task_manager.gc_ms > 0
    assert task_manager.managed_memory_used == 0 and task_manager.network_memory_used is not None
    assert task_manager.cpu_limit >= 1 and task_manager.free_slots is not None
    if flink.version >= "2.4":
        assert 0 < task_manager.live_memory_used < 0.2


def build_reporter_config(reporter, url):
    options = REPORTERS[reporter] | {"interval": "2s"}
    return {
        f"metrics.reporter.push.{key}": value.format(forwarder_url=url)
        for key, value in options.items()
    }


def load_stored_snapshot(settings, job):
    async def read_from_store():
        async with aclosing(StateStore(RedisConfig(**settings["redis"]))) as store:
            return await read_snapshot(store, job)

    return asyncio.run(read_from_store())
