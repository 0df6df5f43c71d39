"""A Flink cluster as Kubernetes objects, in native or in standalone mode."""

import json
import math
import uuid
from contextlib import suppress

from deploy.local import wait_until
from deploy.local.flink_image import CONFIG_MOUNT_PATH
from deploy.local.kubernetes import NotFoundError
from deploy.local.service_proxy import REST_PORT
from tests.support.kubernetes_operator import specs
from tests.support.kubernetes_operator.cluster import Cluster

_APPLICATION_DEFAULTS = {
    "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    "execution.shutdown-on-application-finish": "false",
    "execution.submit-failed-job-on-application-error": "true",
}
_POD_IP_VARIABLE = "_POD_IP_ADDRESS"


def build_owner_reference(resource):
    reference = {key: resource[key] for key in ("apiVersion", "kind")}
    return reference | {key: resource["metadata"][key] for key in ("name", "uid")}


class PodCluster(Cluster):
    """In native mode, Flink itself creates the TaskManagers' pods. HA is Flink's own."""

    def __init__(self, server, url, resource):
        self.url = url
        self._server, self._resource = server, resource
        self._name, self._namespace = (resource["metadata"][key] for key in ("name", "namespace"))
        self._core_path = f"/api/v1/namespaces/{self._namespace}"

    def deploy(self, spec, options, job_id, savepoint_path):
        self._delete_execution_plans()
        is_native = spec.get("mode", "native") == "native"
        options = self._build_infrastructure_options(spec, options) | options
        if "job" in spec:
            options = _build_job_options(spec, job_id, savepoint_path, is_native) | options
        config_text = "".join(f"{key}: {json.dumps(value)}\n" for key, value in options.items())
        config_name = f"flink-config-{self._name}"
        self._apply_object("v1", "ConfigMap", config_name, data={"config.yaml": config_text})
        labels = {"app": self._name, "type": f"flink-{spec.get('mode', 'native')}-kubernetes"}
        selector = labels | {"component": "jobmanager"}
        service_spec = {"selector": selector, "ports": [{"name": "rest", "port": REST_PORT}]}
        self._apply_object("v1", "Service", f"{self._name}-rest", spec=service_spec)
        arguments = _build_job_manager_arguments(spec, savepoint_path, is_native)
        replica_count = spec["jobManager"].get("replicas", 1)
        self._apply_deployment(self._name, spec, "jobManager", labels, arguments, replica_count)
        if not is_native:
            name, replica_count = f"{self._name}-taskmanager", _count_task_managers(spec, options)
            self._apply_deployment(
                name, spec, "taskManager", labels, ["taskmanager"], replica_count
            )

    def delete(self, job_id, *, should_keep_ha_metadata):
        for name in (self._name, f"{self._name}-taskmanager"):
            self._delete_object(f"/apis/apps/v1/namespaces/{self._namespace}/deployments/{name}")
        wait_until(
            lambda: not self._server.list_objects(f"{self._core_path}/pods", f"app={self._name}"),
            "the cluster's pods to be deleted",
            interval_seconds=0.5,
        )
        if not should_keep_ha_metadata:
            for name in self._read_ha_data():
                self._delete_object(f"{self._core_path}/configmaps/{name}")

    def has_ha_metadata(self):
        return any(not name.endswith("-cluster-config-map") for name in self._read_ha_data())

    def has_ha_checkpoint(self):
        return any(
            key.startswith("checkpointID-")
            for data in self._read_ha_data().values()
            for key in data
        )

    def _read_ha_data(self):
        path = f"{self._core_path}/configmaps"
        return {
            config_map["metadata"]["name"]: config_map.get("data", {})
            for config_map in self._server.list_objects(path, f"app={self._name}")
            if config_map["metadata"]["name"].endswith("-config-map")
        }

    def _delete_execution_plans(self):
        """Otherwise the JobManager would recover the old plan, and ignore the new options."""
        for name, data in self._read_ha_data().items():
            keys = [key for key in data if key.startswith(("executionPlan-", "jobGraph-"))]
            path = f"{self._core_path}/configmaps/{name}"
            self._server.patch_object(path, {"data": dict.fromkeys(keys)})

    def _build_infrastructure_options(self, spec, options):
        infrastructure_options = {
            "kubernetes.cluster-id": self._name,
            "kubernetes.namespace": self._namespace,
            "kubernetes.container.image.ref": spec["image"],
            "kubernetes.taskmanager.cpu.amount": specs.get_resources(spec, "taskManager")["cpu"],
            "high-availability.cluster-id": self._name,
            # In native mode, Flink creates no pod whose ports are ephemeral.
            "taskmanager.rpc.port": "6122",
            "blob.server.port": "6124",
            "high-availability.jobmanager.port": "6123",
            "jobmanager.rpc.address": f"{self._name}-rest.{self._namespace}",
        }
        # With a result from an earlier deployment, the JobManager would not run the job.
        if ha_directory := options.get("high-availability.storageDir"):
            for store in ("job-result-store", "application-result-store"):
                path = f"{ha_directory}/{store}/{uuid.uuid4()}"
                infrastructure_options[f"{store}.storage-path"] = path
                infrastructure_options[f"{store}.delete-on-commit"] = "false"
        return infrastructure_options

    def _apply_deployment(self, name, spec, process, labels, arguments, replica_count):
        labels = labels | {"component": process.lower()}
        resources = specs.get_resources(spec, process)
        memory_bytes = specs.parse_memory_bytes(resources["memory"])
        address_source = {"fieldRef": {"fieldPath": "status.podIP"}}
        container = {
            "name": "flink-main-container",
            "image": spec["image"],
            "args": arguments,
            "env": [{"name": _POD_IP_VARIABLE, "valueFrom": address_source}],
            "resources": {"limits": {"cpu": str(resources["cpu"]), "memory": str(memory_bytes)}},
            "volumeMounts": [{"name": "config", "mountPath": CONFIG_MOUNT_PATH}],
        }
        if process == "jobManager":
            container["startupProbe"] = {"httpGet": {"path": "/config", "port": REST_PORT}}
        volume = {"name": "config", "configMap": {"name": f"flink-config-{self._name}"}}
        template = {
            "metadata": {"labels": labels},
            "spec": {"containers": [container], "volumes": [volume]},
        }
        deployment_spec = {
            "replicas": replica_count,
            "selector": {"matchLabels": labels},
            "template": template,
        }
        self._apply_object("apps/v1", "Deployment", name, spec=deployment_spec)

    def _apply_object(self, api_version, kind, name, **fields):
        metadata = {"name": name, "ownerReferences": [build_owner_reference(self._resource)]}
        body = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        self._server.apply(body, self._namespace, "operator")

    def _delete_object(self, path):
        with suppress(NotFoundError):
            self._server.request_json(path, "DELETE")


def _build_job_options(spec, job_id, savepoint_path, is_native):
    job = spec["job"]
    options = _APPLICATION_DEFAULTS | {"$internal.pipeline.job-id": job_id}
    if not is_native:
        return options | {"pipeline.classpaths": [job["jarURI"].replace("local:", "file:")]}
    if savepoint_path:
        options["execution.state-recovery.path"] = savepoint_path
    return options | {
        "pipeline.jars": [job["jarURI"]],
        "$internal.application.main": job["entryClass"],
        "$internal.application.program-args": job["args"],
    }


def _build_job_manager_arguments(spec, savepoint_path, is_native):
    job = spec.get("job")
    if is_native:
        entry_point = "kubernetes-application" if job else "kubernetes-session"
        return ["bash", "-c", f"kubernetes-jobmanager.sh {entry_point}"]
    address_arguments = ["-D", f"jobmanager.rpc.address=$({_POD_IP_VARIABLE})"]
    if not job:
        return ["jobmanager", *address_arguments]
    return [
        *("standalone-job", "--job-classname", job["entryClass"]),
        *(("--fromSavepoint", savepoint_path) if savepoint_path else ()),
        *address_arguments,
        *job["args"],
    ]


def _count_task_managers(spec, options):
    default_parallelism = spec.get("job", {}).get("parallelism", 1)
    parallelism = max(specs.get_overrides(spec).values(), default=default_parallelism)
    slot_count = int(options.get("taskmanager.numberOfTaskSlots", 1))
    return spec["taskManager"].get("replicas") or math.ceil(parallelism / slot_count)
