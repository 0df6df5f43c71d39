"""The REST clients of a namespace's Flink clusters."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from controller.targets.base import TargetError
from controller.targets.flink.client import FlinkClient, UnsupportedOperationError, gather_all
from controller.targets.flink.cluster_reader import ClusterReader
from controller.targets.flink.rescaler import Rescaler
from controller.targets.flink.responses import ResourceRequirement
from controller.targets.kubernetes.flink_job import FlinkJob, read_flink_job
from controller.targets.kubernetes.job_tracker import FlinkJobReport
from controller.targets.kubernetes.resource import FlinkResource
from schemas.config.kubernetes import DNS_LABEL_PATTERN, FlinkRestConfig


class FlinkClusters:
    def __init__(self, rest_config: FlinkRestConfig, namespace: str) -> None:
        self._rest_config, self._namespace = rest_config, namespace
        self._readers: dict[str, ClusterReader] = {}
        self._rescalers: dict[str, Rescaler] = {}

    async def read_reports(
        self, resources_by_job: Mapping[str, FlinkResource], *, metrics: bool
    ) -> dict[str, FlinkJobReport | TargetError]:
        """Return each job's report or its cluster's error. Inactive jobs are omitted."""
        job_ids_by_cluster: dict[str, dict[str, str]] = defaultdict(dict)
        clusters: dict[str, FlinkResource] = {}
        for job, resource in resources_by_job.items():
            if resource.cluster and resource.job_id and not resource.is_suspended:
                clusters[resource.cluster.name] = resource.cluster
                job_ids_by_cluster[resource.cluster.name][job] = resource.job_id
        cluster_results = await gather_all(
            self._read_cluster(clusters[cluster_name], job_ids, metrics)
            for cluster_name, job_ids in job_ids_by_cluster.items()
        )
        return {job: report for reports in cluster_results for job, report in reports.items()}

    async def read_job(self, resource: FlinkResource) -> FlinkJob | None:
        if not (resource.cluster and resource.job_id):
            return None
        return await read_flink_job(self.get_reader(resource).client, resource.job_id)

    async def read_requested_parallelism(self, resource: FlinkResource) -> dict[str, int] | None:
        """Return the adaptive scheduler's upper bounds by vertex id; None for other schedulers."""
        path = f"/jobs/{resource.job_id}/resource-requirements"
        try:
            requirements = await self.get_reader(resource).client.get(
                path, dict[str, ResourceRequirement]
            )
        except UnsupportedOperationError:
            return None
        return {
            vertex_id: requirement.parallelism.upper_bound
            for vertex_id, requirement in requirements.items()
        }

    def get_reader(self, resource: FlinkResource) -> ClusterReader:
        cluster = resource.cluster or resource
        cluster_name = cluster.name
        if not DNS_LABEL_PATTERN.fullmatch(cluster_name):
            raise TargetError(
                f"The cluster name {cluster_name} is not a DNS label. Use a name without dots."
            )
        if cluster_name not in self._readers:
            url = self._rest_config.render_url(cluster_name, self._namespace)
            # The Service selects every JobManager replica, and each has its own metric cache.
            is_sticky = cluster.job_manager_count > 1
            client = FlinkClient(url, self._rest_config, is_sticky=is_sticky)
            self._readers[cluster_name] = ClusterReader(client)
        return self._readers[cluster_name]

    def get_rescaler(self, resource: FlinkResource) -> Rescaler:
        cluster_name = (resource.cluster or resource).name
        if cluster_name not in self._rescalers:
            self._rescalers[cluster_name] = Rescaler(self.get_reader(resource))
        return self._rescalers[cluster_name]

    async def close_clients(self, *, except_clusters: Collection[str] = ()) -> None:
        for cluster_name in self._readers.keys() - except_clusters:
            self._rescalers.pop(cluster_name, None)
            if reader := self._readers.pop(cluster_name, None):
                await reader.client.aclose()

    async def _read_cluster(
        self, resource: FlinkResource, job_ids: Mapping[str, str], metrics: bool
    ) -> Mapping[str, FlinkJobReport | TargetError]:
        try:
            reader = self.get_reader(resource)
            active_jobs = await reader.list_active_jobs()
            active_ids = {overview.jid for overview in active_jobs}
            managed_ids = {job: job_id for job, job_id in job_ids.items() if job_id in active_ids}
            cluster = await reader.read_cluster_state(active_jobs, metrics=metrics)
            snapshots = await reader.read_snapshots(cluster, managed_ids, metrics=metrics)
        except TargetError as error:
            return dict.fromkeys(job_ids, error)
        return {
            snapshot.job: FlinkJobReport(snapshot, cluster.options.values) for snapshot in snapshots
        }
