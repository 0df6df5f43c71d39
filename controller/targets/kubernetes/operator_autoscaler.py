"""Detects the Kubernetes operator's autoscaler where only the operator's defaults enable it.

The operator removes its own options from the JobManager's configuration. But its autoscaler keeps
a ConfigMap for each job, which it empties when it is disabled.
"""

import time

from controller.targets.kubernetes.client import CONFIG_MAPS, KubernetesClient
from controller.targets.kubernetes.resource import FlinkResource

_CACHE_TTL_SECONDS = 60


class AutoscalerDetector:
    def __init__(self, client: KubernetesClient) -> None:
        self._client = client
        self._results_by_uid: dict[str, tuple[float, bool]] = {}
        """The expiry time and the result. A ConfigMap can have 1 MB, so results are cached."""

    async def has_autoscaler_state(self, resource: FlinkResource, *, use_cache: bool) -> bool:
        now = time.monotonic()
        expiry_time, has_state = self._results_by_uid.get(resource.uid, (now, False))
        if expiry_time <= now or not use_cache:
            config_maps = await self._client.list_optional_objects(
                CONFIG_MAPS, name=f"autoscaler-{resource.name}"
            )
            has_state = any(config_map.get("data") for config_map in config_maps)
            self._results_by_uid[resource.uid] = now + _CACHE_TTL_SECONDS, has_state
        return has_state

    def prune_cache(self, resources: list[FlinkResource]) -> None:
        for uid in self._results_by_uid.keys() - {resource.uid for resource in resources}:
            del self._results_by_uid[uid]
