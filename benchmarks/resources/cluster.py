"""Starts Kafka, Redis, Kubernetes and the operator, and reads the jobs' pods and REST APIs."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
from kubernetes.utils import parse_quantity

from benchmarks.real.cluster import enter_server
from benchmarks.real.monitor import record_deployment
from benchmarks.resources.manifest import build_operator_config
from benchmarks.resources.recording import NAMESPACE, Job, Pod
from deploy.local import Kafka, Process, Redis
from deploy.local.cpu_limit import install_cpulimit
from deploy.local.custom_resources import apply_crd, read_operator_crds
from deploy.local.flink_operator import FlinkOperator
from deploy.local.kubelet import Kubelet
from deploy.local.kubernetes import Kubernetes

# The node never limits an autoscaler. The pods use far less than they request.
_NODES = {"node": {"cpu": "256", "memory": "1024Gi"}}
_KUBELET_SYNC_SECONDS = 2
_REQUEST_TIMEOUT_SECONDS = 10


@dataclass
class Cluster:
    kafka: Kafka
    redis: Redis
    server: Kubernetes
    kubelet: Kubelet
    processes: dict[str, Process]
    state_directory: Path
    http_client: httpx.Client

    def list_pods(self) -> dict[str, list[Pod]]:
        """Return the pods by job name."""
        pods_by_job = defaultdict(list)
        for manifest in self.server.list_objects(f"/api/v1/namespaces/{NAMESPACE}/pods"):
            labels = manifest["metadata"]["labels"]
            requests = manifest["spec"]["containers"][0]["resources"]["requests"]
            pod = Pod(
                manifest["metadata"]["name"],
                is_task_manager=labels["component"] == "taskmanager",
                requested_cores=float(parse_quantity(requests["cpu"])),
                requested_bytes=int(parse_quantity(requests["memory"])),
            )
            if process_id := self.kubelet.get_process_id(manifest):
                with suppress(psutil.NoSuchProcess):
                    process = psutil.Process(process_id)
                    pod.cpu_seconds = sum(process.cpu_times()[:2])
                    pod.resident_bytes = process.memory_info().rss
            pods_by_job[labels["app"]].append(pod)
        return pods_by_job

    def poll_job(self, job: Job) -> int:
        """Record the job's `Deployment`, and return the number of its running tasks."""
        request_json = partial(self._request_flink, job)
        # A job has no REST API during a redeployment.
        with suppress(httpx.HTTPError):
            for overview in request_json("/jobs/overview")["jobs"]:
                record_deployment(request_json, job.directory, overview["jid"])
                return int(overview["tasks"]["running"])
        return 0

    def _request_flink(self, job: Job, path: str) -> Any:
        url = self.kubelet.proxy.rest_url_template.format(name=job.name, namespace=NAMESPACE)
        return self.http_client.get(url + path).raise_for_status().json()


@contextmanager
def start_cluster(classpath: str, crd_directory: Path, log_directory: Path) -> Iterator[Cluster]:
    crds = read_operator_crds(crd_directory)
    install_cpulimit()
    log_directory.mkdir(parents=True)
    with ExitStack() as stack:
        state_directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-flink-state")))
        kafka, redis, server = Kafka(), Redis(), Kubernetes()
        processes: dict[str, Process] = {}
        for service in (kafka, redis, server):
            processes |= enter_server(stack, service, log_directory)
        for crd in crds:
            apply_crd(server, crd)
        server.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        server.start_controllers()
        kubelet = Kubelet(
            server,
            _NODES,
            log_directory,
            should_limit_cpu=True,
            sync_interval_seconds=_KUBELET_SYNC_SECONDS,
        )
        stack.enter_context(kubelet)
        config = build_operator_config()
        stack.enter_context(FlinkOperator(kubelet, classpath, config, log_directory))
        http_client = httpx.Client(timeout=_REQUEST_TIMEOUT_SECONDS, trust_env=False)
        stack.enter_context(http_client)
        yield Cluster(kafka, redis, server, kubelet, processes, state_directory, http_client)
