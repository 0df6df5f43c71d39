"""Checks for `autopilot doctor`: `source_kafka`, and the lag signal of each job's sources."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, closing

from controller.policy.model.messages import shorten_vertex_name
from controller.targets.base import Target
from schemas.api.check_result import CheckResult
from schemas.config.kafka import SourceKafkaConfig
from schemas.config.settings import Settings
from schemas.messages.snapshot import Snapshot, VertexMetrics
from streams.source_lag.client import SourceKafkaClient
from streams.source_lag.monitor import LagMonitor
from streams.source_lag.source import SourceTracker


def check_source_kafka(source_config: SourceKafkaConfig, check_name: str) -> Iterator[CheckResult]:
    with closing(SourceKafkaClient(source_config)) as client:
        topic_count = len(client.list_topics())
    if topic_count:
        yield CheckResult(
            check_name, "ok", f"reachable; topics with Describe access: {topic_count}"
        )
    else:
        yield CheckResult(
            check_name, "warning", "lists no topics; allow Describe on the jobs' topics"
        )
    if source_config.sasl and not source_config.tls:
        yield CheckResult(
            check_name, "warning", "the SASL credentials are not encrypted; set `source_kafka.tls`"
        )


async def check_delay_signals(
    settings: Settings, target: Target, snapshots: Sequence[Snapshot]
) -> AsyncIterator[CheckResult]:
    """`snapshots` are of running jobs, with metrics."""
    async with aclosing(LagMonitor(settings)) as monitor:
        await monitor.measure_lag(target, snapshots)
        for snapshot in snapshots:
            job = monitor.jobs.get(snapshot.job)
            results = []
            for source in monitor.attach_results(snapshot).operators:
                if source.inputs or source.finished:
                    continue
                tracker = job.trackers.get(source.id) if job else None
                if tracker and source.broker_lag:
                    is_ok, detail = await _describe_broker_signal(tracker, source)
                else:
                    is_ok, detail = _describe_flink_signal(source, tracker, is_configured=bool(job))
                results.append(
                    (is_ok, f"{shorten_vertex_name(source.name or source.id)}: {detail}")
                )
            if results:
                yield CheckResult(
                    f"job {snapshot.job} delay",
                    "ok" if all(is_ok for is_ok, _ in results) else "warning",
                    ". ".join(detail for _, detail in results),
                )


async def _describe_broker_signal(
    tracker: SourceTracker, source: VertexMetrics
) -> tuple[bool, str]:
    assert source.broker_lag
    detail = (
        f"lag is measured from the broker offsets of {source.broker_lag.partition_count} partitions"
    )
    trackers_by_topic = {
        (cluster, partition_tracker.partition[0]): partition_tracker
        for cluster, partition_tracker in tracker.list_partitions()
    }
    denied_topics = []
    for (cluster, topic), partition_tracker in trackers_by_topic.items():
        await cluster.probe_records({partition_tracker.partition: partition_tracker.log.end_offset})
        if not cluster.is_readable(topic):
            denied_topics.append(topic)
    if denied_topics:
        return False, (
            f"{detail}; allow Read on {', '.join(sorted(denied_topics))}, or else the lag of a "
            "backlog that predates the collector is unknown"
        )
    if source.broker_lag.pending_records is None:
        detail += ", once Flink reports a current position in each partition"
    return True, detail


def _describe_flink_signal(
    source: VertexMetrics, tracker: SourceTracker | None, *, is_configured: bool
) -> tuple[bool, str]:
    gauge_names = []
    if source.connector_lag_ms is not None:
        gauge_names.append("connector lag")
    if any(lag_ms is not None for lag_ms in source.event_time_lag_ms or []):
        gauge_names.append("event-time lag")
    if source.pending_records is not None:
        gauge_names.append("pendingRecords")
    detail = f"lag is estimated from {' and '.join(gauge_names)}"
    if not gauge_names:
        detail = "lag is not measured, only detected from saturation"
    if tracker and tracker.error:
        return False, f"{detail}, because {tracker.error}"
    if source.connector_lag_ms is not None:
        return True, detail
    if is_configured:
        detail += "; it reports no Kafka offsets"
    else:
        detail += "; if it reads Kafka, list that cluster under `source_kafka` for the exact lag"
    if not gauge_names:
        detail += "; a source with record timestamps or `pendingRecords` reports its own lag"
    return bool(gauge_names), detail
