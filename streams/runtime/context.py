"""The settings and connections that the roles and operations of a process share."""

import asyncio
from functools import cached_property

from controller.state.client import StateStore
from controller.targets.base import Target
from controller.targets.registry import Cluster, build_clusters
from schemas.config.settings import Settings
from streams.kafka.client import KafkaClient
from streams.runtime.supervisor import Supervisor
lazy from streams.source_lag.monitor import LagMonitor


class Runtime:
    """Opens each connection lazily."""

    def __init__(self, settings: Settings, store: StateStore, kafka_client: KafkaClient) -> None:
        self.settings = settings
        self.store = store
        self.kafka_client = kafka_client
        self.supervisor = Supervisor()

    @cached_property
    def clusters(self) -> dict[str, Cluster]:
        return build_clusters(self.settings)

    @cached_property
    def lag_monitor(self) -> LagMonitor:
        return LagMonitor(self.settings)

    def get_target(self, job: str) -> Target | None:
        """Resolve the cluster from the settings and the name `job`, without a request."""
        cluster_names = self.settings.cluster_names
        cluster = self.clusters.get(
            cluster_names[0] if len(cluster_names) == 1 else job.partition("/")[0]
        )
        return cluster.target if cluster else None

    async def aclose(self) -> None:
        """Close concurrently, so that one unresponsive server does not delay the others."""
        resources = [cluster.target for cluster in vars(self).get("clusters", {}).values()]
        resources += [self.kafka_client, self.store]
        if "lag_monitor" in vars(self):
            resources.append(self.lag_monitor)
        await asyncio.gather(*(resource.aclose() for resource in resources))
