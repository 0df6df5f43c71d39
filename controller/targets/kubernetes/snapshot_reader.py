"""Builds the snapshots of a namespace's jobs, and keeps a tracker for each job."""

from collections import Counter

from controller.targets.base import TargetError
from controller.targets.flink.client import gather_all
from controller.targets.kubernetes import blockers
from controller.targets.kubernetes.client import KubernetesClient
from controller.targets.kubernetes.flink_clusters import FlinkClusters
from controller.targets.kubernetes.job_tracker import FlinkJobReport, JobTracker
from controller.targets.kubernetes.oom_counter import OomKills
from controller.targets.kubernetes.operator_autoscaler import AutoscalerDetector
from controller.targets.kubernetes.resource import FlinkResource
from schemas.config.settings import Settings
from schemas.messages.snapshot import Snapshot


class SnapshotReader:
    def __init__(
        self, settings: Settings, namespace: str, client: KubernetesClient, clusters: FlinkClusters
    ) -> None:
        self._settings, self._clusters = settings, clusters
        self._autoscaler_detector = AutoscalerDetector(client)
        self.job_prefix = f"{namespace}/" if len(settings.cluster_names) > 1 else ""
        self.trackers: dict[str, JobTracker] = {}

    def get_job_name(self, resource: FlinkResource) -> str:
        return self.job_prefix + resource.owner.name

    def get_tracker(self, resource: FlinkResource) -> JobTracker:
        return self.get_job_tracker(self.get_job_name(resource))

    def get_job_tracker(self, job: str) -> JobTracker:
        if job not in self.trackers:
            self.trackers[job] = JobTracker(job, self._settings)
        return self.trackers[job]

    def prune_caches(self, resources: list[FlinkResource]) -> None:
        """Drop the state of every job that is not among `resources`."""
        jobs = set(map(self.get_job_name, resources))
        self.trackers = {job: tracker for job, tracker in self.trackers.items() if job in jobs}
        self._autoscaler_detector.prune_cache(resources)

    async def read_snapshot(self, *resources: FlinkResource, use_cache: bool = True) -> Snapshot:
        """Return the snapshot, without metrics, of the job that `resources` name."""
        snapshots, errors = await self.read_snapshots(
            list(resources), None, metrics=False, use_cache=use_cache
        )
        if errors:
            raise errors[0]
        return snapshots[0]

    async def read_snapshots(
        self,
        resources: list[FlinkResource],
        oom_kills: dict[str, OomKills] | None,
        *,
        metrics: bool,
        use_cache: bool = True,
    ) -> tuple[list[Snapshot], list[TargetError]]:
        resources_by_job = {
            self.get_job_name(resource): resource for resource in reversed(resources)
        }
        name_counts = Counter(map(self.get_job_name, resources))
        await gather_all(
            self._detect_autoscaler(resource, use_cache) for resource in resources_by_job.values()
        )
        reports = await self._clusters.read_reports(resources_by_job, metrics=metrics)
        snapshots, errors = [], []
        for job, resource in resources_by_job.items():
            report = reports.get(job)
            # Reporting an unreachable job as down could trigger the rollback of a healthy job.
            if isinstance(report, TargetError) and resource.is_stable:
                errors.append(TargetError(f"{job}: {report} See `kubernetes.rest`."))
                continue
            cluster = resource.cluster or resource
            snapshot = self.get_tracker(resource).build_snapshot(
                resource,
                report if isinstance(report, FlinkJobReport) else None,
                None if oom_kills is None else oom_kills.get(cluster.name, set()),
            )
            if name_counts[job] > 1 and snapshot.control:
                blocker = blockers.DUPLICATE_NAME_BLOCKER
                capabilities = snapshot.control.model_copy(update={"blocker": blocker})
                snapshot = snapshot.model_copy(update={"control": capabilities})
            snapshots.append(snapshot)
        return snapshots, errors

    async def _detect_autoscaler(self, resource: FlinkResource, use_cache: bool) -> None:
        tracker = self.get_tracker(resource)
        if not tracker.get_autoscaler_option(resource):
            tracker.has_autoscaler_state = await self._autoscaler_detector.has_autoscaler_state(
                resource, use_cache=use_cache
            )
