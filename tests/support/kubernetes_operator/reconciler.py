"""The life cycle of one job, as release 1.16.1 of the operator runs it, state loss included."""

import json
import time
import uuid
from contextlib import suppress

import httpx

from deploy.local import LocalError
from tests.support.kubernetes_operator import specs
from tests.support.kubernetes_operator.specs import ChangeType, replace_job_fields
from tests.support.kubernetes_operator.status import TERMINAL_JOB_STATES, Status

LAST_STATE_PATH = "KUBERNETES_OPERATOR_LAST_STATE"
_DEFAULT_SETTINGS = {
    "deployment.rollback.enabled": "false",
    "deployment.readiness.timeout": "5 min",
    "job.upgrade.inplace-scaling.enabled": "true",
    "job.upgrade.last-state-fallback.enabled": "true",
    "reconcile.interval": "60 s",
    "observer.progress-check.interval": "10 s",
    "observer.rest-ready.delay": "10 s",
}
_INTERVAL_SETTINGS = {
    "DEPLOYING": "observer.progress-check.interval",
    "DEPLOYED_NOT_READY": "observer.rest-ready.delay",
}


class Reconciler:
    """One pass over the resource at `path`. `defaults` is the operator's configuration.

    `cluster_spec` is the spec of a FlinkSessionJob's session cluster.
    """

    def __init__(self, server, path, cluster, defaults, cluster_spec=None):
        self._server, self._path, self._cluster, self._defaults = server, path, cluster, defaults
        self._resource = server.request_json(path)
        self._spec = self._resource["spec"]
        self._cluster_spec = cluster_spec or self._spec
        self._is_session_job = self._resource["kind"] == "FlinkSessionJob"
        self._options = (
            defaults | specs.get_options(self._cluster_spec) | specs.get_options(self._spec)
        )
        self.status = Status.from_resource(self._resource)

    def reconcile(self):
        """Observe, act, write the status, and return the seconds until the next pass."""
        if self.status.reconciled_spec and not specs.is_suspended(self.status.reconciled_spec):
            self._observe()
        if message := specs.find_validation_error(self._spec):
            self._set_error("ValidationException", message)
        else:
            try:
                self._apply_spec()
            except (httpx.HTTPError, LocalError) as error:
                self._set_error("ReconciliationException", str(error))
        self._write_status()
        setting = _INTERVAL_SETTINGS.get(self.status.job_manager_state, "reconcile.interval")
        return specs.parse_seconds(self._get_setting(setting))

    def _get_setting(self, name):
        return self._options.get(f"kubernetes.operator.{name}", _DEFAULT_SETTINGS[name])

    def _set_error(self, type_name, message):
        error_type = f"org.apache.flink.kubernetes.operator.exception.{type_name}"
        self.status.error = json.dumps({"type": error_type, "message": message})

    def _write_status(self):
        patch = self.status.build_patch(self._resource["kind"])
        self._server.patch_object(f"{self._path}/status", patch, "operator")

    def _observe(self):
        status = self.status
        if self._is_session_job or status.job_manager_state == "DEPLOYED_NOT_READY":
            status.job_manager_state = "READY"
        elif status.job_manager_state == "DEPLOYING" and self._cluster.is_reachable():
            status.job_manager_state = "DEPLOYED_NOT_READY"
        if status.job_manager_state != "READY":
            return
        if "job" in self._spec:
            self._observe_job()
        if status.state == "DEPLOYED" and status.job_state in ("RUNNING", None):
            status.stable_spec = status.reconciled_spec
        if status.is_stable and status.job_state != "FAILED":
            status.error = None

    def _observe_job(self):
        status = self.status
        try:
            jobs = self._cluster.request_json("/jobs/overview")["jobs"]
        except httpx.HTTPError:
            if status.job_state == "RUNNING":
                status.job_state = "RECONCILING"
            status.job_manager_state = "DEPLOYING"
            return
        if job := next((job for job in jobs if job["jid"] == status.job_id), None):
            status.job_state = job["state"]
        elif status.job_state not in TERMINAL_JOB_STATES:
            status.job_state, status.error = "RECONCILING", "Job Not Found"
        if job and job["state"] in TERMINAL_JOB_STATES:
            with suppress(httpx.HTTPError):
                latest_path = self._cluster.find_latest_checkpoint(status.job_id)
                status.savepoint_path = latest_path or status.savepoint_path
        if job and job["state"] == "FAILED":
            self._set_error("JobFailedException", "The job has failed")

    def _apply_spec(self):
        status, spec = self.status, self._spec
        if not status.reconciled_spec:
            status.savepoint_path = spec.get("job", {}).get("initialSavepointPath")
            self._deploy(spec, "savepoint" if status.savepoint_path else "stateless")
            return
        self._write_autoscaler_state()
        is_native = self._cluster_spec.get("mode", "native") == "native"
        change_type = specs.classify_change(status.reconciled_spec, spec, is_native=is_native)
        if change_type is ChangeType.IGNORE and status.state != "UPGRADING":
            status.observed_generation = self._resource["metadata"]["generation"]
            if self._is_rollback_due():
                self._roll_back()
        elif (status.state == "ROLLED_BACK" and spec == status.stable_spec) or (
            change_type is ChangeType.SCALE and self._scale_in_place()
        ):
            self._record_spec(spec, "DEPLOYED")
        elif change_type is ChangeType.SAVEPOINT_REDEPLOY:
            self._delete_cluster(should_keep_ha_metadata=False)
            status.savepoint_path = spec["job"].get("initialSavepointPath")
            self._deploy(spec, "savepoint")
            status.stable_spec = status.reconciled_spec  # Before the job runs.
        elif restore_mode := self._suspend_job(spec["job"].get("upgradeMode", "stateless")):
            self._record_spec(
                replace_job_fields(spec, state="suspended", upgradeMode=restore_mode), "UPGRADING"
            )
            self._write_status()
            self._deploy(spec, restore_mode)

    def _write_autoscaler_state(self):
        """The ConfigMap is empty while the autoscaler is disabled. Here it never scales."""
        metadata = self._resource["metadata"]
        labels = {"app": metadata["name"], "component": "autoscaler"}
        config_map = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"autoscaler-{metadata['name']}", "labels": labels},
        }
        if self._options.get("job.autoscaler.enabled") == "true":
            config_map["data"] = {"collectedMetrics": "opaque"}
        self._server.apply(config_map, metadata["namespace"], "operator")

    def _record_spec(self, spec, state):
        status = self.status
        status.reconciled_spec, status.state, status.error = spec, state, None
        status.observed_generation = self._resource["metadata"]["generation"]
        status.reconciled_at_ms = int(time.time() * 1000)

    def _scale_in_place(self):
        overrides = specs.get_overrides(self._spec)
        if (
            self._get_setting("job.upgrade.inplace-scaling.enabled") != "true"
            or self._options.get("jobmanager.scheduler", "").lower() != "adaptive"
            or self.status.job_state in ("RECONCILING", *TERMINAL_JOB_STATES)
            or specs.get_overrides(self.status.deployed_spec).keys() - overrides.keys()
        ):
            return False
        path = f"/jobs/{self.status.job_id}/resource-requirements"
        try:
            requirements = self._cluster.request_json(path)
            for vertex_id in requirements.keys() & overrides.keys():
                bounds = requirements[vertex_id]["parallelism"]
                bounds["upperBound"] = overrides[vertex_id]
                bounds["lowerBound"] = min(bounds["lowerBound"], bounds["upperBound"])
            self._cluster.request_json(path, "PUT", json=requirements)
        except httpx.HTTPError:
            return False
        return True

    def _suspend_job(self, upgrade_mode):
        """Stop the job and return the mode to restore it in, or None if the upgrade must wait."""
        status, cluster = self.status, self._cluster
        if upgrade_mode == "stateless":
            self._delete_cluster(should_keep_ha_metadata=False)
            return "stateless"
        if specs.is_suspended(status.reconciled_spec):
            return status.reconciled_spec["job"]["upgradeMode"]
        if status.job_state in TERMINAL_JOB_STATES:
            return "savepoint"
        if upgrade_mode == "savepoint":
            if status.job_state == "RUNNING":
                status.savepoint_path = cluster.take_savepoint(status.job_id, should_stop=True)
                status.job_state = "FINISHED"
                return "savepoint"
            if self._get_setting("job.upgrade.last-state-fallback.enabled") != "true":
                return None
        if cluster.has_ha_metadata():
            self._delete_cluster(should_keep_ha_metadata=True)
            return "last-state"
        if status.job_manager_state == "DEPLOYING" and not status.is_stable:
            # The JobManager never started, so the savepoint is still the job's newest state.
            self._delete_cluster(should_keep_ha_metadata=False)
            return "savepoint"
        if status.job_state == "RECONCILING":
            return None
        # Without HA, the job is cancelled. If it has no checkpoint yet, the savepoint is forgotten.
        status.savepoint_path = cluster.find_latest_checkpoint(status.job_id)
        self._delete_cluster(should_keep_ha_metadata=False)
        return "savepoint"

    def _is_rollback_due(self):
        status = self.status
        timeout_seconds = specs.parse_seconds(self._get_setting("deployment.readiness.timeout"))
        return (
            self._get_setting("deployment.rollback.enabled") == "true"
            and status.state == "DEPLOYED"
            and status.stable_spec
            and not status.is_stable
            and time.time() > status.reconciled_at_ms / 1000 + timeout_seconds
            and self._cluster.has_ha_metadata()
        )

    def _roll_back(self):
        status, failed_spec = self.status, self.status.reconciled_spec
        is_stateless = failed_spec["job"]["upgradeMode"] == "stateless"
        restore_mode = self._suspend_job("stateless" if is_stateless else "last-state")
        status.state = "ROLLING_BACK"
        self._write_status()
        self._deploy(status.stable_spec, restore_mode)
        # This is reported once the JobManager's Deployment exists, long before the job runs.
        self._record_spec(replace_job_fields(failed_spec, upgradeMode=restore_mode), "ROLLED_BACK")

    def _delete_cluster(self, *, should_keep_ha_metadata):
        self._cluster.delete(self.status.job_id, should_keep_ha_metadata=should_keep_ha_metadata)
        self.status.job_manager_state, self.status.job_state = "MISSING", "FINISHED"

    def _deploy(self, spec, restore_mode):
        status, savepoint_path = self.status, None
        if specs.is_suspended(spec):
            self._record_spec(replace_job_fields(spec, upgradeMode=restore_mode), "DEPLOYED")
            status.stable_spec = status.reconciled_spec
            return
        if restore_mode == "savepoint":
            savepoint_path = status.savepoint_path
        elif restore_mode == "last-state" and self._cluster.has_ha_checkpoint():
            savepoint_path = status.savepoint_path = LAST_STATE_PATH
        # Otherwise the job starts with empty state, although `status.savepoint_path` may be set.
        if status.job_id and status.job_manager_state != "MISSING":
            self._delete_cluster(should_keep_ha_metadata=False)
        if "job" in spec:
            spec = replace_job_fields(spec, upgradeMode=restore_mode)
            status.job_state = "RECONCILING"
            if restore_mode != "last-state":
                status.job_id = uuid.uuid4().hex
        options = specs.build_cluster_options(spec, self._defaults)
        self._cluster.deploy(spec, options, status.job_id, savepoint_path)
        status.job_manager_state = "DEPLOYING"
        self._record_spec(spec, "DEPLOYED")
