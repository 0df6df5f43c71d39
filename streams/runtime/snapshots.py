"""Reads a cluster's jobs and publishes their snapshots, for the collector and for ingest."""

import asyncio

from controller.state.control_state import save_annotations
from controller.targets.base import Target
from schemas.messages.snapshot import Snapshot
from streams.runtime.context import Runtime
from streams.runtime.instrumentation import COLLECTED_SNAPSHOTS


async def read_jobs(runtime: Runtime, target: Target, *, metrics: bool) -> list[Snapshot]:
    snapshots = await target.read_snapshots(metrics=metrics)
    # Saved before publishing, so that no agent decides on a job without its annotated policy.
    jobs = [snapshot.job for snapshot in snapshots]
    await save_annotations(runtime.store, jobs, await target.get_annotations())
    return snapshots


async def publish_snapshots(runtime: Runtime, cluster: str, snapshots: list[Snapshot]) -> None:
    """Add the broker lag, wait for all deliveries, and raise the first delivery error."""
    if runtime.settings.source_kafka:
        target = runtime.clusters[cluster].target
        snapshots = await runtime.lag_monitor.add_broker_lag(target, snapshots)
    deliveries = [
        runtime.kafka_client.enqueue_message(
            "metrics", snapshot.job, snapshot.model_dump_json(exclude_none=True).encode()
        )
        for snapshot in snapshots
    ]
    COLLECTED_SNAPSHOTS.labels(cluster).inc(len(snapshots))
    for error in await asyncio.gather(*deliveries):
        if error:
            raise error
