"""Releases of a FlinkBlueGreenDeployment. Suspension and aborted releases are not simulated."""

from contextlib import suppress

from deploy.local.kubernetes import NotFoundError
from tests.support.kubernetes_operator import specs
from tests.support.kubernetes_operator.pod_cluster import build_owner_reference
from tests.support.kubernetes_operator.specs import ChangeType
from tests.support.kubernetes_operator.status import Status, decode_spec, encode_spec

COLOR_LABEL = "flink/blue-green-deployment-type"
_OTHER_COLORS = {"BLUE": "GREEN", "GREEN": "BLUE"}


class BlueGreenReconciler:
    """One pass over the resource at `path`. `get_cluster` maps a child to its `Cluster`."""

    def __init__(self, server, path, get_cluster):
        self._server, self._path, self._get_cluster = server, path, get_cluster
        self._resource = server.request_json(path)
        self._template = self._resource["spec"]["template"]["spec"]

    def reconcile(self):
        status = self._resource.get("status", {})
        phase, _, color = status.get("blueGreenState", "INITIALIZING_BLUE").rpartition("_")
        if phase == "INITIALIZING":
            self._deploy_child(color, self._template["job"].get("initialSavepointPath"))
        elif phase == "TRANSITIONING_TO":
            self._complete_transition(color)
        elif (old_template := _get_template(status)) != self._template:
            self._apply_template(color, old_template)

    def _apply_template(self, color, old_template):
        child = self._read_child(color)
        change_type = specs.classify_change(old_template, self._template, is_native=True)
        if not _is_ready(child):
            # The release is recorded as reconciled, so it is never retried.
            self._write_status(f"ACTIVE_{color}", "FAILING", f"The {color} deployment is not ready")
        elif change_type is ChangeType.IGNORE:
            self._deploy_child(color, child["spec"]["job"].get("initialSavepointPath"))
        elif change_type is ChangeType.SAVEPOINT_REDEPLOY:
            savepoint_path = self._template["job"].get("initialSavepointPath")
            self._deploy_child(_OTHER_COLORS[color], savepoint_path)
        else:
            patch = {"status": {"blueGreenState": f"SAVEPOINTING_{color}"}}
            self._server.patch_object(f"{self._path}/status", patch, "operator")
            job_id = Status.from_resource(child).job_id
            savepoint_path = self._get_cluster(child).take_savepoint(job_id, should_stop=False)
            self._deploy_child(_OTHER_COLORS[color], savepoint_path.removeprefix("file:"))

    def _complete_transition(self, color):
        if _is_ready(self._read_child(color)):
            with suppress(NotFoundError):
                self._server.request_json(self._get_child_path(_OTHER_COLORS[color]), "DELETE")
            patch = {"blueGreenState": f"ACTIVE_{color}", "jobStatus": {"state": "RUNNING"}}
            self._server.patch_object(f"{self._path}/status", {"status": patch}, "operator")

    def _deploy_child(self, color, savepoint_path):
        """Create or replace the child. It inherits no annotations and no labels."""
        path, spec = self._get_child_path(color), self._template
        if savepoint_path:
            spec = specs.replace_job_fields(spec, initialSavepointPath=savepoint_path)
        collection_path, _, name = path.rpartition("/")
        metadata = {
            "name": name,
            "labels": {COLOR_LABEL: color},
            "ownerReferences": [build_owner_reference(self._resource)],
        }
        child = {
            "apiVersion": self._resource["apiVersion"],
            "kind": "FlinkDeployment",
            "metadata": metadata,
            "spec": spec,
        }
        try:
            metadata["resourceVersion"] = self._read_child(color)["metadata"]["resourceVersion"]
            self._server.request_json(path, "PUT", json=child)
        except NotFoundError:
            self._server.request_json(collection_path, "POST", json=child)
        self._write_status(f"TRANSITIONING_TO_{color}", "RECONCILING")

    def _write_status(self, state, job_state, error=None):
        status = {
            "blueGreenState": state,
            "jobStatus": {"state": job_state},
            "error": error,
            "lastReconciledSpec": encode_spec(self._resource["spec"]),
        }
        self._server.patch_object(f"{self._path}/status", {"status": status}, "operator")

    def _get_child_path(self, color):
        path = self._path.replace("/flinkbluegreendeployments/", "/flinkdeployments/")
        return f"{path}-{color.lower()}"

    def _read_child(self, color):
        return self._server.request_json(self._get_child_path(color))


def _get_template(status):
    return decode_spec(status["lastReconciledSpec"])["template"]["spec"]


def _is_ready(child):
    status = Status.from_resource(child)
    return status.lifecycle_state == "STABLE" and status.job_state == "RUNNING"
