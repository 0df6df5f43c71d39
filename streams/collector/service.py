"""Runs one collection loop per cluster, each under a lease."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial

from controller.metrics.prometheus.client import PrometheusClient
from controller.metrics.prometheus.source import PrometheusSource
from controller.state.lease import LeaseUnavailableError, acquire_lease
from controller.targets.registry import Cluster
from streams.runtime.context import Runtime
from streams.runtime.snapshots import publish_snapshots, read_jobs

_LEASE_RETRY_SECONDS = 1


async def run_collector(runtime: Runtime) -> None:
    supervisor = runtime.supervisor
    supervisor.report_healthy("collector")
    namespaces = runtime.settings.kubernetes.namespaces if runtime.settings.kubernetes else []
    async with asyncio.TaskGroup() as tasks:
        for name, cluster in runtime.clusters.items():
            # Annotations apply to external snapshots too. Ingest reads those of its own clusters.
            needs_annotations = cluster.metrics == "external" and name in namespaces
            if cluster.metrics in ("rest", "prometheus") or needs_annotations:
                run_cluster = partial(_run_cluster_collector, runtime, name, cluster)
                tasks.create_task(supervisor.run_with_restart(f"cluster {name}", run_cluster))
        await asyncio.Future()


async def _run_cluster_collector(runtime: Runtime, name: str, cluster: Cluster) -> None:
    """Only the lease holder reads a cluster, since cumulative counters are local to a process."""
    component, settings = f"cluster {name}", runtime.settings
    while True:
        with suppress(LeaseUnavailableError):
            async with acquire_lease(runtime.store, component), AsyncExitStack() as stack:
                source = None
                if cluster.metrics == "prometheus" and settings.prometheus:
                    client = await stack.enter_async_context(PrometheusClient(settings.prometheus))
                    source = PrometheusSource(client, settings.interval)
                collect = partial(_collect_snapshots, runtime, name, cluster, source)
                await runtime.supervisor.run_periodically(component, collect, settings.interval)
        runtime.supervisor.report_healthy(component)
        await asyncio.sleep(_LEASE_RETRY_SECONDS)


async def _collect_snapshots(
    runtime: Runtime, name: str, cluster: Cluster, source: PrometheusSource | None
) -> None:
    snapshots = await read_jobs(runtime, cluster.target, metrics=cluster.metrics == "rest")
    if source:
        snapshots = await source.build_snapshots(snapshots, runtime.store.get_timestamp())
    if cluster.metrics != "external":
        await publish_snapshots(runtime, name, snapshots)
