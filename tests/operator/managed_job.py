"""The demo job as a resource of the operator, with a load and checks of its keyed state."""

import json
import uuid
from contextlib import suppress

import httpx

from deploy.local import JobOptions, wait_until
from deploy.local.custom_resources import FLINK_API_GROUP, build_base_spec
from deploy.local.demo_job import DemoWorkload
from deploy.local.distributions import build_demo_jar
from deploy.local.kubernetes import ConflictError, NotFoundError
from deploy.local.topic_reader import TopicReader
from tests.support.kubernetes import create_namespace

JOB_NAME = "orders"
KEY_COUNT = 1000
LOAD_RATE = 20
TIMEOUT_SECONDS = 300
INITIAL_MEMORY = "1728m"
CRASHING_MEMORY = "1152m"
"""Leaves an old generation of 150 MiB, less than the job allocates when it is restored."""
AUTOPILOT_POLICY = {"mode": "autopilot", "strategy": "adaptive"}
"""Its default rules propose no change for this load."""
ROLLBACK_CONFIG = {
    "kubernetes.operator.deployment.rollback.enabled": "true",
    "kubernetes.operator.deployment.readiness.timeout": "20 s",  # The default is 5 min.
}
ROLLBACK_DELAY_SECONDS = 40
"""The readiness timeout, one reconcile interval, and a margin."""
_PRELOAD_BYTES = 160 << 20
_SESSION_CLUSTER_NAME = "pool"


def wait_for(condition, description, timeout_seconds=TIMEOUT_SECONDS):
    return wait_until(condition, description, timeout_seconds, interval_seconds=0.5)


class ManagedJob:
    """A FlinkDeployment in application mode, with Kubernetes HA, in a namespace of its own."""

    kind = "FlinkDeployment"

    def __init__(self, environment, kafka, directory, mode="native"):
        self.environment, self.server = environment, environment.server
        self.directory, self.mode = directory, mode
        self.namespace = create_namespace(self.server)
        options = JobOptions(
            JOB_NAME, sleep_ms=0, parallelism=2, checkpoint_seconds=5, preload_bytes=_PRELOAD_BYTES
        )
        self.workload = DemoWorkload(kafka, options, partitions=4)
        self._output_reader = TopicReader(kafka.bootstrap_servers, f"{options.topic}-counts")
        self._http_client = httpx.Client(timeout=30, trust_env=False)
        self.path = self.get_path(self.kind, JOB_NAME)

    def get_path(self, kind, name=""):
        namespace_path = f"/apis/{FLINK_API_GROUP}/v1beta1/namespaces/{self.namespace}"
        return f"{namespace_path}/{kind.lower()}s/{name}".rstrip("/")

    def build_job_spec(self):
        return {
            "jarURI": f"local://{build_demo_jar()}",
            "entryClass": "DemoJob",
            "args": self.workload.build_arguments(),
            "parallelism": self.workload.options.parallelism,
            "upgradeMode": "savepoint",
        }

    def build_cluster_spec(self):
        return build_base_spec(self.directory, {"taskmanager.numberOfTaskSlots": "4"}) | {
            "mode": self.mode,
            "jobManager": {"resource": {"cpu": 1, "memory": "1024m"}},
            "taskManager": {"resource": {"cpu": 1, "memory": INITIAL_MEMORY}},
        }

    def build_spec(self):
        return self.build_cluster_spec() | {"job": self.build_job_spec()}

    def apply_resource(self, kind, name, spec):
        metadata = {"name": name, "namespace": self.namespace}
        api_version = f"{FLINK_API_GROUP}/v1beta1"
        self.server.apply(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        )

    def create(self):
        self.apply_resource(self.kind, JOB_NAME, self.build_spec())

    def wait_for_initial_state(self):
        """Checkpoint a count for every key, so that any later count of 1 shows a loss of state."""
        self.wait_until_stable()
        self.workload.load.send(KEY_COUNT)
        self.wait_for_exact_counts()
        self.wait_for_checkpoint()
        self.count_reset_keys()

    def close(self):
        self.workload.load.stop()
        self._http_client.close()
        for kind in ("FlinkBlueGreenDeployment", "FlinkSessionJob", "FlinkDeployment"):
            self.server.request_json(self.get_path(kind), "DELETE")

    def read_object(self):
        return self.server.request_json(self.path)

    def read_deployment(self):
        """Return the FlinkDeployment of the cluster that runs the job."""
        return self.read_object()

    def read_status(self):
        """Return the status of the resource that submitted the job."""
        return self.read_deployment().get("status", {})

    def read_spec_memory(self):
        return self.read_deployment()["spec"]["taskManager"]["resource"]["memory"]

    def patch_spec(self, **spec):
        return self.server.patch_object(self.path, {"spec": spec})

    def replace_resource(self, spec):
        """As `kubectl replace` does, drop every field and annotation that others have written."""

        def try_replace():
            body = self.read_object() | {"spec": spec}
            body["metadata"].pop("annotations", None)
            with suppress(ConflictError):
                return self.server.request_json(self.path, "PUT", json=body)
            return None

        wait_for(try_replace, "the resource to be replaced")

    def set_policy(self, **policy):
        annotations = {"flink-autopilot/policy": json.dumps(policy)}
        self.server.patch_object(self.path, {"metadata": {"annotations": annotations}})

    def list_pods(self, component):
        path = f"/api/v1/namespaces/{self.namespace}/pods"
        return self.server.list_objects(path, f"component={component}")

    def list_events(self):
        return self.server.list_objects(f"/api/v1/namespaces/{self.namespace}/events")

    def has_unschedulable_pod(self):
        return any(
            condition.get("reason") == "Unschedulable"
            for pod in self.list_pods("taskmanager")
            for condition in pod["status"].get("conditions", [])
        )

    def has_run_out_of_memory(self):
        history = (self.request_job("/exceptions") or {}).get("exceptionHistory", {})
        return any("OutOfMemory" in entry["stacktrace"] for entry in history.get("entries", []))

    def request_flink(self, path):
        """Return the response of the job's cluster, or None if the request fails."""
        url = self.environment.kubelet.proxy.rest_url_template.format(
            name=self.read_deployment()["metadata"]["name"], namespace=self.namespace
        )
        with suppress(httpx.HTTPError):
            return self._http_client.get(url + path).raise_for_status().json()
        return None

    def request_job(self, path=""):
        job_id = self.read_status().get("jobStatus", {}).get("jobId")
        return job_id and self.request_flink(f"/jobs/{job_id}{path}")

    def read_parallelism(self):
        """Return the parallelism of each vertex, or None unless all tasks run."""
        vertices = (self.request_job() or {}).get("vertices", [])
        if vertices and all(vertex["status"] == "RUNNING" for vertex in vertices):
            return [vertex["parallelism"] for vertex in vertices]
        return None

    def read_task_manager_mib(self):
        task_managers = (self.request_flink("/taskmanagers") or {}).get("taskmanagers", [])
        return {
            task_manager["memoryConfiguration"]["totalProcessMemory"] >> 20
            for task_manager in task_managers
        }

    def read_size(self):
        return self.read_task_manager_mib(), self.read_parallelism()

    def wait_until_stable(self):
        def is_stable():
            status = self.read_status()
            return (
                status.get("lifecycleState") == "STABLE"
                and status["jobStatus"].get("state") == "RUNNING"
                and self.read_parallelism()
            )

        wait_for(is_stable, "the job to be STABLE and RUNNING")

    def wait_for_checkpoint(self):
        """Wait for a checkpoint that starts after this call."""
        start_count = wait_for(lambda: self.request_job("/checkpoints"), "Flink")["counts"]
        expected_count = start_count["completed"] + start_count["in_progress"] + 1
        wait_for(
            lambda: self.request_job("/checkpoints")["counts"]["completed"] >= expected_count,
            "a checkpoint",
        )

    def wait_for_exact_counts(self, timeout_seconds=120):
        """Send one more record for every key, and compare each key's count with its input."""
        load = self.workload.load
        load.rate = 0
        load.send(KEY_COUNT)
        wait_for(
            lambda: self.workload.read_output_counts() == load.get_delivered_counts(),
            "the output counts to equal the input counts",
            timeout_seconds,
        )
        load.rate = LOAD_RATE

    def count_reset_keys(self):
        """Return how many counts of 1 the job has written since the previous call."""
        return sum(message.value() == b"1" for message in self._output_reader)

    def assert_state_intact(self):
        self.wait_for_exact_counts()
        assert self.count_reset_keys() == 0, "the job ran without its state for a while"


class BlueGreenJob(ManagedJob):
    kind = "FlinkBlueGreenDeployment"

    def build_spec(self):
        return {"template": {"spec": super().build_spec()}}

    def read_release_state(self):
        return self.read_object().get("status", {}).get("blueGreenState", "INITIALIZING_BLUE")

    def read_deployment(self):
        """Return the active child, or during a transition the new one."""

        def read_child():
            name = f"{JOB_NAME}-{self.read_release_state().rpartition('_')[2].lower()}"
            with suppress(NotFoundError):
                return self.server.request_json(self.get_path("FlinkDeployment", name))
            return None

        return wait_for(read_child, "the child FlinkDeployment")

    def wait_until_stable(self):
        wait_for(lambda: self.read_release_state().startswith("ACTIVE"), "the release to end")
        super().wait_until_stable()

    def start_release(self):
        """Change the template, as a new version of the application does."""
        options = {"pipeline.global-job-parameters": f"release:{uuid.uuid4().hex}"}
        self.patch_spec(template={"spec": {"flinkConfiguration": options}})


class SessionJob(ManagedJob):
    kind = "FlinkSessionJob"

    def build_spec(self):
        job = self.build_job_spec() | {"jarURI": build_demo_jar().as_uri()}
        return {"deploymentName": _SESSION_CLUSTER_NAME, "job": job}

    def create(self):
        self.apply_resource("FlinkDeployment", _SESSION_CLUSTER_NAME, self.build_cluster_spec())
        super().create()

    def read_deployment(self):
        return self.server.request_json(self.get_path("FlinkDeployment", _SESSION_CLUSTER_NAME))

    def read_status(self):
        return self.read_object().get("status", {})


class LastStateJob(ManagedJob):
    """Has no savepoint directory, as that upgrade mode needs none."""

    def build_job_spec(self):
        return super().build_job_spec() | {"upgradeMode": "last-state"}

    def build_cluster_spec(self):
        spec = super().build_cluster_spec()
        del spec["flinkConfiguration"]["execution.checkpointing.savepoint-dir"]
        return spec


class LastStateJobWithoutHa(LastStateJob):
    def build_cluster_spec(self):
        spec = super().build_cluster_spec()
        for option in ("high-availability.type", "high-availability.storageDir"):
            del spec["flinkConfiguration"][option]
        return spec


class ReplicatedJob(ManagedJob):
    """Has a standby JobManager."""

    def build_cluster_spec(self):
        spec = super().build_cluster_spec()
        spec["jobManager"]["replicas"] = 2
        return spec
