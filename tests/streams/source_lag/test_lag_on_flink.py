"""Real Flink and Kafka, with default consumer settings."""

import asyncio
import time
from contextlib import aclosing

import pytest

from autopilot.doctor import run_checks
from controller.targets.flink.target import FlinkTarget
from schemas.config.settings import Settings
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import parse_snapshot
from streams.runtime.snapshots import publish_snapshots
from streams.source_lag.monitor import LagMonitor
from tests.support.fixtures import open_runtime, read_topic
from tests.support.service import build_shared_settings


async def wait_for_lag(monitor, target, job, condition, *, metrics=True):
    async with asyncio.timeout(120):
        while True:
            snapshot = await target.read_snapshot(job.name, metrics=metrics)
            await monitor.measure_lag(target, [snapshot])
            snapshot = monitor.attach_results(snapshot)
            source = snapshot.operators[0] if snapshot.operators else None
            if source and source.broker_lag and condition(source):
                return snapshot
            await asyncio.sleep(0.5)


async def test_snapshots_without_rest_metrics_include_lag_and_doctor_reports_signal(
    flink, kafka, redis, demo_job
):
    job = demo_job(sleep_ms=0, partitions=3)
    job.load.send(300)
    job.load.flush()
    source_config = {"bootstrap_servers": kafka.bootstrap_servers, "jobs": job.name}
    cluster = {"url": flink.url, "name": "main", "metrics": "prometheus"}
    settings = build_shared_settings(kafka, redis, partitions=1) | {
        "flink": cluster,
        "source_kafka": source_config,
    }
    async with open_runtime(settings) as runtime:
        await runtime.kafka_client.ensure_topics()
        target = runtime.clusters["main"].target

        def is_drained(source):
            return source.broker_lag.pending_records == 0

        await wait_for_lag(runtime.lag_monitor, target, job, is_drained, metrics=False)
        await publish_snapshots(
            runtime, "main", [await target.read_snapshot(job.name, metrics=False)]
        )
        (message,) = read_topic(kafka, runtime.kafka_client.get_name("metrics"))

    lag = parse_snapshot(message.value()).operators[0].broker_lag
    assert (lag.end_offset_sum, lag.partition_count, lag.delay_ms) == (300, 3, 0)
    for source_configs, expected in (
        (source_config, "lag is measured from the broker offsets of 3 partitions"),
        (None, "pendingRecords; if it reads Kafka, list that cluster under `source_kafka`"),
    ):
        results = await run_checks(Settings(flink=flink.url, source_kafka=source_configs))
        assert (
            expected in {result.check: result.detail for result in results}[f"job {job.name} delay"]
        )


@pytest.mark.slow
async def test_backlog_is_exact_after_cold_start_and_rescale(flink, kafka, demo_job):
    record_count = 120_000
    job = demo_job(sleep_ms=2, wait=False)
    flink.cancel_job(job.id)
    first_produce_time = time.time()
    for _ in range(record_count // 5000):  # A longer queue times out on a busy machine.
        job.load.send(5000)
        job.load.flush()
    assert sum(job.load.get_delivered_counts().values()) == record_count
    last_produce_time = time.time()
    job.submit()
    settings = Settings(
        flink=flink.url, source_kafka={"bootstrap_servers": kafka.bootstrap_servers}
    )
    async with (
        aclosing(FlinkTarget(settings.flink[0], qualify=False)) as target,
        aclosing(LagMonitor(settings)) as monitor,
    ):
        snapshot = await wait_for_lag(
            monitor, target, job, lambda vertex: vertex.broker_lag.delay_ms
        )
        source = snapshot.operators[0]
        assert source.broker_lag.end_offset_sum == record_count
        pending_record_count = source.broker_lag.pending_records
        assert pending_record_count == pytest.approx(record_count - source.records_in[0], abs=3000)
        assert source.pending_records < pending_record_count / 2
        oldest_time = time.time() - source.broker_lag.delay_ms / 1000
        assert first_produce_time - 2 < oldest_time < last_produce_time + 15

        await target.apply_allocation(
            job.name, JobAllocation(parallelism=snapshot.parallelism | {source.id: 2})
        )

        def is_rescaled(source):
            return source.parallelism == 2 and all(source.records_in or [None])

        lag = (await wait_for_lag(monitor, target, job, is_rescaled)).operators[0].broker_lag
        assert record_count / 2 < lag.pending_records <= pending_record_count
        assert lag.delay_ms > source.broker_lag.delay_ms
