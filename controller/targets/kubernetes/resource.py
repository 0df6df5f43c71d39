"""A Flink custom resource, with the status that the Kubernetes operator reports."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

from controller.targets.kubernetes.client import FIELD_MANAGER, SESSION_JOBS, KubernetesObject
from controller.targets.kubernetes.spec import Spec, SpecValues
from schemas.errors import InputError

_MAX_ERROR_CHARACTERS = 300
_LAST_STATE_PLACEHOLDER_PATH = "KUBERNETES_OPERATOR_LAST_STATE"
_JOB_NOT_FOUND_ERROR = "Job Not Found"


def get_nested(node: Any, *path: str) -> Any:
    """Return the value at `path`, or None if any key is missing."""
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


@dataclass
class FlinkResource:
    plural: str
    body: KubernetesObject
    session_cluster: FlinkResource | None = None
    """For a session job, its FlinkDeployment, if that exists."""
    parent: FlinkResource | None = None
    """The FlinkBlueGreenDeployment of which this is the active child."""

    def with_body(self, body: KubernetesObject) -> FlinkResource:
        return replace(self, body=body)

    def get_field(self, *path: str) -> Any:
        return get_nested(self.body, *path)

    def get_annotation(self, key: str) -> str | None:
        value: str | None = self.get_field("metadata", "annotations", key)
        return value

    def parse_annotation[Model: BaseModel](self, key: str, model: type[Model]) -> Model | None:
        text = self.get_annotation(key)
        try:
            return model.model_validate_json(text) if text else None
        except ValidationError:
            raise InputError(
                f"the annotation {key} is malformed or has an unsupported version"
            ) from None

    def build_merge_patch(
        self, values: SpecValues, annotations: dict[str, str | None]
    ) -> KubernetesObject:
        """`resourceVersion` is a precondition: the patch conflicts if the resource has changed."""
        resource_version = self.get_field("metadata", "resourceVersion")
        return {
            "metadata": {"resourceVersion": resource_version, "annotations": annotations},
            "spec": self.spec.build_merge_patch(values),
        }

    @property
    def owner(self) -> FlinkResource:
        """The resource that users edit, which has the job's name, annotations and Events."""
        return self.parent or self

    @property
    def uid(self) -> str:
        return str(self.get_field("metadata", "uid"))

    @property
    def parent_uid(self) -> str | None:
        references = self.get_field("metadata", "ownerReferences") or []
        uids = (owner["uid"] for owner in references if owner["kind"] == "FlinkBlueGreenDeployment")
        return next(uids, None)

    @property
    def is_releasing(self) -> bool:
        """Whether a blue/green release is in progress."""
        state = self.owner.get_field("status", "blueGreenState") or ""
        return self.parent is not None and not state.startswith("ACTIVE")

    @property
    def name(self) -> str:
        return str(self.get_field("metadata", "name"))

    @property
    def has_job(self) -> bool:
        """False for a session cluster."""
        return self.get_field("spec", "job") is not None

    @property
    def is_session_job(self) -> bool:
        return self.plural == SESSION_JOBS

    @property
    def is_standalone(self) -> bool:
        return self.spec.get_lowercase("mode") == "standalone"

    @property
    def cluster(self) -> FlinkResource | None:
        return self.session_cluster if self.is_session_job else self

    @cached_property
    def spec(self) -> Spec:
        return Spec(self.get_field("spec") or {})

    @cached_property
    def deployed_spec(self) -> Spec:
        """The spec that the operator last deployed, including its autoscaler's changes."""
        is_rolled_back = self.reconciliation_state == "ROLLED_BACK"
        field = "lastStableSpec" if is_rolled_back else "lastReconciledSpec"
        try:
            return Spec(json.loads(self.get_field("status", "reconciliationStatus", field))["spec"])
        except TypeError, ValueError, KeyError, AttributeError:
            return Spec({})

    @property
    def job_id(self) -> str:
        return self.get_field("status", "jobStatus", "jobId") or ""

    @property
    def job_state(self) -> str:
        return self.get_field("status", "jobStatus", "state") or ""

    @property
    def job_manager_count(self) -> int:
        return self.get_field("spec", "jobManager", "replicas") or 1

    @property
    def job_manager_status(self) -> str:
        return self.get_field("status", "jobManagerDeploymentStatus") or ""

    @property
    def upgrade_savepoint_path(self) -> str:
        """The savepoint or checkpoint of the operator's last upgrade; empty if it is unknown."""
        path = self.get_field("status", "jobStatus", "upgradeSavepointPath")
        return "" if path == _LAST_STATE_PLACEHOLDER_PATH else path or self.legacy_savepoint_path

    @property
    def legacy_savepoint_path(self) -> str:
        """The last upgrade's savepoint, in the only field that operators before 1.10 have."""
        savepoint = self.get_field("status", "jobStatus", "savepointInfo", "lastSavepoint") or {}
        return savepoint.get("location") or "" if savepoint.get("triggerType") == "UPGRADE" else ""

    @property
    def lifecycle_state(self) -> str:
        return self.get_field("status", "lifecycleState") or ""

    @property
    def reconciliation_state(self) -> str:
        return self.get_field("status", "reconciliationStatus", "state") or ""

    @property
    def error_message(self) -> str:
        text = self.get_field("status", "error") or ""
        # The operator reports this during a normal start, and may keep it once the job runs.
        if text == _JOB_NOT_FOUND_ERROR and (self.is_running or not self.has_stable_spec):
            return ""
        try:
            return str(json.loads(text)["message"])[:_MAX_ERROR_CHARACTERS]
        except TypeError, ValueError, KeyError:
            return text[:_MAX_ERROR_CHARACTERS]

    @property
    def is_status_current(self) -> bool:
        """Whether the status describes the current generation of the spec."""
        observed_generation = self.get_field("status", "observedGeneration") or 0
        return bool(observed_generation >= self.get_field("metadata", "generation"))

    @property
    def is_suspended(self) -> bool:
        return self.spec.get_lowercase("job.state") == "suspended"

    @property
    def is_rolled_back(self) -> bool:
        return self.is_status_current and self.reconciliation_state == "ROLLED_BACK"

    @property
    def is_upgrading(self) -> bool:
        is_reconciling = self.reconciliation_state in ("UPGRADING", "ROLLING_BACK")
        return is_reconciling or not self.is_status_current

    @property
    def is_running(self) -> bool:
        return self.job_state == "RUNNING"

    @property
    def is_failed(self) -> bool:
        return self.lifecycle_state == "FAILED"

    @property
    def needs_manual_restore(self) -> bool:
        """Whether the cluster is gone, and the operator no longer knows the job's state."""
        error_text = self.get_field("status", "error") or ""
        return self.job_manager_status == "MISSING" and "Manual restore required" in error_text

    @property
    def has_stable_spec(self) -> bool:
        """Whether the operator has seen the job run with the last reconciled spec."""
        status = self.get_field("status", "reconciliationStatus") or {}
        stable_spec = status.get("lastStableSpec")
        return stable_spec is not None and stable_spec == status.get("lastReconciledSpec")

    @property
    def is_deployed(self) -> bool:
        """Whether the current spec is deployed, and the next reconciliation will observe the job.

        The operator reports STABLE up to a reconcile interval (60 s) after the job has started.
        """
        return (
            self.is_status_current
            and self.reconciliation_state == "DEPLOYED"
            and self.deployed_spec.get_lowercase("job.state") != "suspended"
            and (self.is_session_job or self.job_manager_status in ("READY", "DEPLOYED_NOT_READY"))
        )

    @property
    def is_stable(self) -> bool:
        """Whether the operator has reconciled the current spec and reports the job as running."""
        is_healthy = self.is_running and not self.error_message
        return self.is_deployed and self.lifecycle_state == "STABLE" and is_healthy

    def format_field_managers(self, keys: list[str]) -> str:
        """Name the other field managers that own `keys` of the spec.

        A deleted key has no owner, so the fallback is the last manager that wrote to the spec.
        """
        entries = [
            entry
            for entry in self.get_field("metadata", "managedFields") or []
            if entry.get("manager") != FIELD_MANAGER and "f:spec" in entry.get("fieldsV1", {})
        ]
        paths = [[f"f:{name}" for name in ("spec", *self.spec.get_path(key))] for key in keys]
        owner_entries = [
            entry
            for entry in entries
            if any(get_nested(entry, "fieldsV1", *path) is not None for path in paths)
        ]
        latest_entries = sorted(entries, key=lambda entry: entry.get("time", ""))[-1:]
        managers = {entry["manager"] for entry in owner_entries or latest_entries}
        return ", ".join(sorted(managers)) or "another client"
