"""Builds one job's snapshots from Flink's reports and from its Kubernetes resource."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from controller.targets.flink.blockers import BATCH_JOB_BLOCKER, REACTIVE_MODE_BLOCKER
from controller.targets.flink.job_reader import PROCESS_ID
from controller.targets.kubernetes import blockers
from controller.targets.kubernetes.change_cache import ChangeCache
from controller.targets.kubernetes.oom_counter import OomCounter, OomKills
from controller.targets.kubernetes.patches import AUTOSCALER_ENABLED_OPTIONS
from controller.targets.kubernetes.policy_annotation import (
    POLICY_ANNOTATION,
    parse_policy_annotation,
)
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.spec import FLINK_CONFIG_PREFIX
from schemas.config.settings import Settings
from schemas.errors import InputError
from schemas.messages.allocation import Resources
from schemas.messages.snapshot import Blocker, JobCapabilities, Snapshot, VertexMetrics
from schemas.reason_codes import ReasonCode

_TOPOLOGY_FIELDS = ("id", "name", "parallelism", "max_parallelism", "inputs", "slot_sharing_group")
_VERSIONS_WITHOUT_IN_PLACE_RESCALE = ("v1_13", "v1_14", "v1_15", "v1_16", "v1_17")
_IN_PLACE_RESCALE_OPTION = "kubernetes.operator.job.upgrade.inplace-scaling.enabled"


class FlinkJobReport(NamedTuple):
    """A job as Flink's REST API reports it."""

    snapshot: Snapshot
    job_manager_options: Mapping[str, str]


class JobTracker:
    """Keeps the last known topology, resources and options for when Flink reports none."""

    def __init__(self, job: str, settings: Settings) -> None:
        self._job, self._settings = job, settings
        self.annotation_policy: dict[str, Any] = {}
        self.change_cache = ChangeCache()
        self.rescaled_deployment_id: str | None = None
        """The deployment whose parallelism this change has requested through Flink's REST API."""
        self.has_autoscaler_state = False
        self.job_manager_options: Mapping[str, str] = {}
        self._oom_counter = OomCounter()
        self._vertices: list[VertexMetrics] = []
        self.flink_resources: Resources | None = None

    def get_autoscaler_option(self, resource: FlinkResource) -> str:
        return self._get_option(resource, *AUTOSCALER_ENABLED_OPTIONS)

    def is_operator_autoscaler_enabled(self, resource: FlinkResource) -> bool:
        """True even if its scaling is disabled, as its stored overrides replace the spec's."""
        if option_value := self.get_autoscaler_option(resource):
            return option_value == "true"
        return self.has_autoscaler_state or (
            resource.is_stable and resource.deployed_spec.overrides != resource.spec.overrides
        )

    def has_high_availability(self, resource: FlinkResource) -> bool:
        """Whether the operator can upgrade the job from HA metadata."""
        mode = self._get_option(resource, "high-availability.type", "high-availability")
        return mode not in ("", "none") and not resource.is_session_job

    def build_snapshot(
        self, resource: FlinkResource, report: FlinkJobReport | None, oom_kills: OomKills | None
    ) -> Snapshot:
        self._oom_counter.update_count(oom_kills, report.snapshot if report else None)
        snapshot = self._record_report(report) if report else self._build_fallback(resource)
        cluster = resource.cluster or resource
        resources, policy_blocker = self.flink_resources, self._refresh_policy(resource)
        try:
            resources = cluster.deployed_spec.parse_resources(resources)
            blocker = policy_blocker or self._find_blocker(resource, snapshot)
        except InputError as error:
            blocker = blockers.build_invalid_resource_blocker(error)
        # The operator's defaults are invisible, but the outcome of the last rescale shows them.
        last_change = self.change_cache.record.last_change
        is_in_place = self.can_rescale_in_place(resource) and not (
            last_change and last_change.is_in_place_disabled
        )
        has_fixed_slots = cluster.is_standalone and (
            resource.is_session_job or "taskManager.replicas" in cluster.spec.values
        )
        return snapshot.model_copy(
            update={
                "resources": resources,
                "oom_count": self._oom_counter.total_count,
                "oom_kind": self._oom_counter.latest_kind,
                "counted_by": PROCESS_ID,
                "free_slots": snapshot.free_slots if has_fixed_slots else None,
                "control": JobCapabilities(
                    rescale="in_place" if is_in_place else "restart",
                    resize=not resource.is_session_job,
                    shared=resource.is_session_job,
                    stateless=resource.spec.is_stateless,
                    blocker=blocker,
                ),
            }
        )

    def _record_report(self, report: FlinkJobReport) -> Snapshot:
        snapshot, self.job_manager_options = report
        self.flink_resources = snapshot.resources
        self._vertices = [
            VertexMetrics.model_construct(
                **{field: getattr(vertex, field) for field in _TOPOLOGY_FIELDS}
            )
            for vertex in snapshot.operators
        ] or self._vertices
        return snapshot

    def _build_fallback(self, resource: FlinkResource) -> Snapshot:
        """Return the snapshot of a job that Flink does not report."""
        if resource.is_suspended:
            status = "SUSPENDED"
        elif resource.is_upgrading:
            # During an upgrade, the operator reports the old job as FINISHED.
            status = "RESTARTING"
        else:
            status = resource.job_state.upper() or "CREATED"
        return Snapshot(
            version=1,
            job=self._job,
            time=datetime.now(UTC),
            status="RECONCILING" if status == "RUNNING" else status,
            operators=self._vertices,
        )

    def _refresh_policy(self, resource: FlinkResource) -> Blocker | None:
        """Set `annotation_policy`, and return a blocker if the annotation is invalid."""
        self.annotation_policy = {}
        try:
            if text := resource.owner.get_annotation(POLICY_ANNOTATION):
                self.annotation_policy = parse_policy_annotation(text, self._job, self._settings)
        except InputError as error:
            return Blocker(code=ReasonCode.BAD_POLICY, reason="; ".join(str(error).splitlines()))
        return None

    def _find_blocker(self, resource: FlinkResource, snapshot: Snapshot) -> Blocker | None:
        last_change, spec = self.change_cache.refresh_last_change(resource), resource.spec
        _ = spec.overrides, spec.parse_resources()  # Each raises InputError if it is malformed.
        if snapshot.control and snapshot.control.blocker == BATCH_JOB_BLOCKER:
            return BATCH_JOB_BLOCKER
        if self._get_option(resource.cluster or resource, "scheduler-mode") == "reactive":
            return REACTIVE_MODE_BLOCKER
        if self.is_operator_autoscaler_enabled(resource) and not self._can_take_over(resource):
            return blockers.OTHER_AUTOSCALER_BLOCKER
        if blocker := blockers.find_revert_blocker(resource, last_change, time.time()):
            return blocker
        # If Autopilot's own change stopped the job, a status blocker would prevent its rollback.
        is_change_intact = last_change and not last_change.find_overwritten_keys(spec)
        is_job_running = snapshot.running_since is not None
        if is_change_intact and not (
            resource.is_suspended or resource.is_releasing or is_job_running
        ):
            return None
        return blockers.find_status_blocker(resource, is_job_running=is_job_running)

    def _can_take_over(self, resource: FlinkResource) -> bool:
        if (text := resource.owner.get_annotation(blockers.TAKE_OVER_ANNOTATION)) is not None:
            return text.strip().lower() == "true"
        return bool(self._settings.kubernetes and self._settings.kubernetes.take_over)

    def can_rescale_in_place(self, resource: FlinkResource) -> bool:
        return (
            (cluster := resource.cluster) is not None
            and not cluster.is_standalone
            and cluster.spec.get_lowercase("flinkVersion") not in _VERSIONS_WITHOUT_IN_PLACE_RESCALE
            and self._get_option(cluster, "jobmanager.scheduler") == "adaptive"
            and self._get_option(resource, _IN_PLACE_RESCALE_OPTION) != "false"
        )

    def _get_option(self, resource: FlinkResource, *keys: str) -> str:
        """Return the value in the spec, in the session cluster's spec, or at the JobManager."""
        spec_values = (
            spec.get_lowercase(FLINK_CONFIG_PREFIX + key)
            for spec in (resource.spec, (resource.cluster or resource).spec)
            for key in keys
        )
        runtime_values = (self.job_manager_options.get(key, "").strip().lower() for key in keys)
        return next(filter(None, (*spec_values, *runtime_values)), "")
