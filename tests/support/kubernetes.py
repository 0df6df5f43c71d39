"""A real API server with Flink's CRDs, and resources that the stand-in operator reconciles."""

import threading
import uuid
from contextlib import contextmanager

from deploy.local import wait_until
from deploy.local.custom_resources import FLINK_API_GROUP, apply_crd
from deploy.local.kubernetes import Kubernetes
from tests.support.kubernetes_operator.local_cluster import LocalCluster
from tests.support.kubernetes_operator.reconciler import Reconciler
from tests.support.kubernetes_operator.specs import OVERRIDES_OPTION
from tests.support.kubernetes_operator.status import encode_spec

_ANY_OBJECT_SCHEMA = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_STRING_SCHEMA = {"type": "string"}
_INTEGER_SCHEMA = {"type": "integer"}


def _build_object_schema(**properties):
    return {"type": "object", "properties": properties}


_PROCESS_SCHEMA = _build_object_schema(
    resource=_build_object_schema(cpu={"type": "number"}, memory=_STRING_SCHEMA),
    resources=_ANY_OBJECT_SCHEMA,
    replicas=_INTEGER_SCHEMA,
    podTemplate=_ANY_OBJECT_SCHEMA,
)
_JOB_PROPERTIES = {
    "restartNonce": _INTEGER_SCHEMA,
    "flinkConfiguration": _ANY_OBJECT_SCHEMA,
    "job": _build_object_schema(
        **dict.fromkeys(
            ("upgradeMode", "state", "jarURI", "entryClass", "initialSavepointPath"), _STRING_SCHEMA
        ),
        args={"type": "array", "items": _STRING_SCHEMA},
        parallelism=_INTEGER_SCHEMA,
        savepointRedeployNonce=_INTEGER_SCHEMA,
        allowNonRestoredState={"type": "boolean"},
    ),
}
_DEPLOYMENT_SCHEMA = _build_object_schema(
    **dict.fromkeys(("flinkVersion", "mode", "image", "serviceAccount"), _STRING_SCHEMA),
    podTemplate=_ANY_OBJECT_SCHEMA,
    taskManager=_PROCESS_SCHEMA,
    jobManager=_PROCESS_SCHEMA,
    **_JOB_PROPERTIES,
)
_SPEC_SCHEMAS = {
    "FlinkDeployment": _DEPLOYMENT_SCHEMA,
    "FlinkSessionJob": _build_object_schema(deploymentName=_STRING_SCHEMA, **_JOB_PROPERTIES),
    "FlinkBlueGreenDeployment": _build_object_schema(
        configuration=_ANY_OBJECT_SCHEMA,
        template=_build_object_schema(metadata=_ANY_OBJECT_SCHEMA, spec=_DEPLOYMENT_SCHEMA),
    ),
}


def build_crd(group, version, kind, spec=_ANY_OBJECT_SCHEMA):
    plural = f"{kind.lower()}s"
    crd_version = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _build_object_schema(spec=spec, status=_ANY_OBJECT_SCHEMA)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [crd_version],
        },
    }


def create_crd(server, group, version, kind):
    apply_crd(server, build_crd(group, version, kind))


@contextmanager
def start_api_server(crds=None):
    """`crds` replaces the stand-in's CustomResourceDefinitions."""
    with Kubernetes() as server:
        for crd in crds or [
            build_crd(FLINK_API_GROUP, "v1beta1", kind, spec)
            for kind, spec in _SPEC_SCHEMAS.items()
        ]:
            apply_crd(server, crd)
        yield server


def build_session_cluster_spec():
    return {key: value for key, value in build_application_spec().items() if key != "job"}


def build_session_job_spec(cluster_name="pool"):
    return {"deploymentName": cluster_name, "job": {"upgradeMode": "savepoint"}}


def create_namespace(server, **labels):
    name = f"test-{uuid.uuid4().hex[:8]}"
    metadata = {"name": name, "labels": labels}
    server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return name


def build_application_spec(config=None, **spec):
    """Return a FlinkDeployment spec that matches the defaults of `deploy.local.Flink`."""
    return {
        "flinkVersion": "v2_2",
        "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "32", **(config or {})},
        "jobManager": {"resource": {"cpu": 1, "memory": "1600m"}},
        "taskManager": {"resource": {"cpu": 2, "memory": "1728m"}},
        "job": {"upgradeMode": "savepoint", "parallelism": 1},
        **spec,
    }


class ManagedResource:
    """A Flink resource that the stand-in operator reconciles against a real demo job."""

    def __init__(self, server, namespace, name, spec, job=None, kind="FlinkDeployment", **metadata):
        self.server, self.job = server, job
        self.path = f"/apis/{FLINK_API_GROUP}/v1beta1/namespaces/{namespace}/{kind.lower()}s/{name}"
        self.manifest = {
            "apiVersion": f"{FLINK_API_GROUP}/v1beta1",
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace, **metadata},
            "spec": spec,
        }
        self.cluster = job and LocalCluster(job)
        self.operator_config = {}
        """Operator-wide settings, such as `kubernetes.operator.deployment.rollback.enabled`."""
        self.apply_manifest("kubectl")
        self.report_stable()

    @property
    def savepoints(self):
        return self.cluster.savepoints

    @property
    def unschedulable_memory(self):
        """A TaskManager memory size that fits on no node, so the job waits for slots."""
        return self.cluster.unschedulable_memory

    @unschedulable_memory.setter
    def unschedulable_memory(self, memory):
        self.cluster.unschedulable_memory = memory

    def apply_manifest(self, manager):
        self.server.apply(self.manifest, manager=manager)

    def replace_with_manifest(self, manager):
        """Drop every field and annotation that the manifest does not have."""
        version = {"resourceVersion": self.read_object()["metadata"]["resourceVersion"]}
        body = self.manifest | {"metadata": self.manifest["metadata"] | version}
        self.server.request_json(self.path, "PUT", json=body, params={"fieldManager": manager})

    def read_object(self):
        return self.server.request_json(self.path)

    @property
    def spec(self):
        return self.read_object()["spec"]

    @property
    def overrides(self):
        return self.spec["flinkConfiguration"].get(OVERRIDES_OPTION)

    def patch_object(self, body, manager="kubectl-patch", subresource=""):
        self.server.patch_object(self.path + subresource, body, manager)

    def set_annotation(self, name, text):
        self.patch_object({"metadata": {"annotations": {f"flink-autopilot/{name}": text}}})

    def report_status(self, **status):
        self.patch_object({"status": status}, "operator", "/status")

    def report_stable(self, deployed_spec=None, resource=None):
        """Report `deployed_spec`, by default the resource's spec, as running."""
        resource = resource or self.read_object()
        spec = encode_spec(deployed_spec or resource["spec"])
        self.report_status(
            observedGeneration=resource["metadata"]["generation"],
            error=None,
            lifecycleState="STABLE",
            jobStatus={"state": "RUNNING", "jobId": self.job and self.job.id},
            reconciliationStatus={
                "state": "DEPLOYED",
                "lastReconciledSpec": spec,
                "lastStableSpec": spec,
            },
            **(
                {"jobManagerDeploymentStatus": "READY"}
                if resource["kind"] == "FlinkDeployment"
                else {}
            ),
        )

    def report_upgrading(self, resource=None):
        resource = resource or self.read_object()
        self.report_status(
            observedGeneration=resource["metadata"]["generation"],
            lifecycleState="UPGRADING",
            jobStatus={"state": "FINISHED"},
            reconciliationStatus={
                "state": "UPGRADING",
                "lastReconciledSpec": encode_spec(resource["spec"]),
            },
        )

    def scale_in_place(self):
        """The operator reports the change as deployed as soon as Flink accepts the request."""
        overrides = dict(entry.split(":") for entry in self.overrides.split(","))
        bounds = {
            vertex_id: {"parallelism": {"lowerBound": 1, "upperBound": int(parallelism)}}
            for vertex_id, parallelism in overrides.items()
        }
        self.job.flink.request_json(
            f"/jobs/{self.job.id}/resource-requirements", "PUT", json=bounds
        )
        self.report_stable()

    def reconcile_once(self):
        """Run one pass of the stand-in operator, and return the status that it wrote."""
        reconciler = Reconciler(self.server, self.path, self.cluster, self.operator_config)
        reconciler.reconcile()
        return reconciler.status

    def reconcile(self):
        """Reconcile until the job runs, has failed, or waits for an unschedulable TaskManager."""

        def is_settled():
            status = self.reconcile_once()
            if status.job_state == "CREATED":
                return not self.cluster.request_json("/taskmanagers")["taskmanagers"]
            return status.job_state in ("RUNNING", "FAILED")

        wait_until(is_settled, "the operator to deploy the spec")

    @contextmanager
    def run_operator(self):
        """Reconcile in a background thread."""
        stop_event = threading.Event()

        def reconcile_until_stopped():
            while not stop_event.wait(0.3):
                self.reconcile_once()

        thread = threading.Thread(target=reconcile_until_stopped, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop_event.set()
            thread.join(120)
