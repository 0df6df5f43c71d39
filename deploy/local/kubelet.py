"""A fake kubelet that runs Flink's pods as local processes, each on its own loopback address."""

import ipaddress
import itertools
import math
import os
import secrets
import signal
import socket
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from deploy.local.cpu_limit import limit_cpu, read_cpu_limit
from deploy.local.flink_image import CONFIG_MOUNT_PATH, FLINK_IMAGE, start_container
from deploy.local.kubernetes import ConflictError, Kubernetes, NotFoundError
from deploy.local.process import LOOPBACK, LOW_OVERHEAD_JVM_OPTIONS, Process, Service
from deploy.local.service_proxy import REST_PORT, ServiceProxy

_RESTART_BACKOFF_SECONDS = (0, 10, 20, 40, 80, 160, 300)


@dataclass
class _Container:
    """The first container of a pod. `process` is None while it does not run."""

    address: str
    directory: Path
    process: Process | None = None
    cpu_limiter: Process | None = None
    state: dict[str, Any] = field(
        default_factory=lambda: {"waiting": {"reason": "ContainerCreating"}}
    )
    last_state: dict[str, Any] = field(default_factory=dict)
    is_ready: bool = False
    is_oom_killed: bool = False
    start_count: int = 0
    restart_at: float = 0
    kill_at: float | None = None
    reported_status: dict[str, Any] | None = None


class Kubelet(Service):
    """Serves every node in `nodes`, which maps each name to its allocatable resources.

    It runs the pods of FLINK_IMAGE. Other pods stay Pending, but occupy their node. It enforces no
    memory limits, and CPU limits only with `should_limit_cpu`. Logs are kept under `directory`, by
    namespace and pod name.
    """

    def __init__(
        self,
        server: Kubernetes,
        nodes: Mapping[str, Mapping[str, str]],
        directory: Path,
        *,
        should_limit_cpu: bool = False,
        sync_interval_seconds: float = 0.5,
    ) -> None:
        self._should_limit_cpu = should_limit_cpu
        self._sync_interval_seconds = sync_interval_seconds
        self.proxy = ServiceProxy(directory)
        self._server, self._nodes, self._directory = server, nodes, directory
        self._containers: dict[str, _Container] = {}
        # A random subnet, since other kubelets may run on this host.
        first_address = ipaddress.ip_address("127.1.0.1") + (secrets.randbelow(1 << 13) << 10)
        self._addresses = (str(first_address + index) for index in itertools.count())
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="kubelet", daemon=True)
        java_options = [
            *LOW_OVERHEAD_JVM_OPTIONS,
            f"-Djdk.net.hosts.file={self.proxy.hosts_path}",
            # A Service's name resolves to its pods, whose addresses change.
            "-Dsun.net.inetaddr.ttl=0",
            "-Dsun.net.inetaddr.negative.ttl=0",
        ]
        self.pod_env = {
            "PATH": os.environ["PATH"],
            "KUBECONFIG": str(server.write_kubeconfig()),
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT": str(server.port),
            "KUBERNETES_AUTH_TRYSERVICEACCOUNT": "false",
            "JAVA_TOOL_OPTIONS": " ".join(java_options),
        }

    def start(self) -> None:
        self.proxy.start()
        self._thread.start()
        for name, resources in self._nodes.items():
            self._register_node(name, {"pods": "110", **resources})

    def close(self) -> None:
        self._stop_event.set()
        self._thread.join()
        for uid in list(self._containers):
            self._remove_container(uid)
        self.proxy.close()

    def kill_pod(self, pod: Mapping[str, Any], *, is_oom_kill: bool = False) -> None:
        """Send SIGKILL to the container of `pod`, and report `OOMKilled` if `is_oom_kill`."""
        with self._lock:
            container = self._containers[pod["metadata"]["uid"]]
            assert container.process
            container.is_oom_killed = is_oom_kill
            container.process.kill()

    def get_process_id(self, pod: Mapping[str, Any]) -> int | None:
        """Return None unless the container of `pod` runs."""
        container = self._containers.get(pod["metadata"]["uid"])
        process = container.process if container else None
        return process.pid if process else None

    def _register_node(self, name: str, resources: Mapping[str, str]) -> None:
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        node = {"metadata": {"name": name}, "status": status}
        self._server.request_json("/api/v1/nodes", "POST", json=node)
        # Admission adds a not-ready taint, and the controller that removes it does not run.
        self._server.patch_object(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    def _run_loop(self) -> None:
        while not self._stop_event.wait(self._sync_interval_seconds):
            try:
                with self._lock:
                    self._sync_pods()
            except Exception:
                traceback.print_exc()

    def _sync_pods(self) -> None:
        pods = {
            pod["metadata"]["uid"]: pod
            for pod in self._server.list_objects("/api/v1/pods")
            if pod["spec"].get("nodeName") in self._nodes
        }
        for uid in self._containers.keys() - pods.keys():
            self._remove_container(uid)
        for pod in pods.values():
            # The pod has just been deleted, or its ConfigMap does not exist yet.
            with suppress(NotFoundError, ConflictError):
                self._sync_pod(pod)
        self.proxy.set_endpoints(
            {
                f"{service['metadata']['name']}.{service['metadata']['namespace']}": [
                    container.address
                    for uid, container in self._containers.items()
                    if container.is_ready and _is_selected(pods[uid], service)
                ]
                for service in self._server.list_objects("/api/v1/services")
            }
        )

    def _sync_pod(self, pod: Mapping[str, Any]) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        if metadata["uid"] not in self._containers:
            directory = self._directory / metadata["namespace"] / metadata["name"]
            self._containers[metadata["uid"]] = _Container(next(self._addresses), directory)
        container = self._containers[metadata["uid"]]
        is_deleted = "deletionTimestamp" in metadata
        if container.process and not container.process.is_running:
            _record_exit(
                container, should_restart=spec["restartPolicy"] == "Always" and not is_deleted
            )
        elif is_deleted:
            _terminate_container(container, metadata["deletionGracePeriodSeconds"])
        elif container.process:
            container.is_ready = container.is_ready or _is_started(container, spec["containers"][0])
        elif (
            "waiting" in container.state
            and spec["containers"][0]["image"] == FLINK_IMAGE
            and time.monotonic() >= container.restart_at
        ):
            self._start_container(container, pod)
        if (status := _build_pod_status(container, spec)) != container.reported_status:
            # A JSON patch replaces the lists and keeps no old keys, unlike a merge patch.
            operations = [
                {"op": "add", "path": f"/status/{key}", "value": value}
                for key, value in status.items()
            ]
            headers = {"Content-Type": "application/json-patch+json"}
            self._server.request_json(f"{path}/status", "PATCH", json=operations, headers=headers)
            container.reported_status = status
        if is_deleted and not container.process:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            self._server.request_json(path, "DELETE", json=options)

    def _start_container(self, container: _Container, pod: Mapping[str, Any]) -> None:
        spec = pod["spec"]["containers"][0]
        env = self.pod_env | {"HOSTNAME": pod["metadata"]["name"]}
        field_values = {"status.podIP": container.address, "spec.nodeName": pod["spec"]["nodeName"]}
        for variable in spec.get("env", []):
            field_path = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            env[variable["name"]] = field_values.get(field_path, variable.get("value", ""))
        cpu_limit = read_cpu_limit(spec) if self._should_limit_cpu else None
        if cpu_limit:
            # In a container, the JVM derives this from its cgroup's CPU quota.
            env["JAVA_TOOL_OPTIONS"] += f" -XX:ActiveProcessorCount={math.ceil(cpu_limit)}"
        container.process = start_container(
            spec, self._read_config_files(pod), env, container.address, container.directory
        )
        if cpu_limit:
            container.cpu_limiter = limit_cpu(container.process, cpu_limit)
        container.state = {"running": {"startedAt": _format_current_time()}}
        container.start_count += 1

    def _read_config_files(self, pod: Mapping[str, Any]) -> Mapping[str, str]:
        mounts = pod["spec"]["containers"][0]["volumeMounts"]
        name = next(mount["name"] for mount in mounts if mount["mountPath"] == CONFIG_MOUNT_PATH)
        volume = next(volume for volume in pod["spec"]["volumes"] if volume["name"] == name)
        namespace_path = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        path = f"{namespace_path}/configmaps/{volume['configMap']['name']}"
        return dict(self._server.request_json(path)["data"])

    def _remove_container(self, uid: str) -> None:
        _kill_processes(self._containers.pop(uid))


def _kill_processes(container: _Container) -> None:
    for process in filter(None, (container.process, container.cpu_limiter)):
        process.kill()
    container.process = container.cpu_limiter = None


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _is_selected(pod: Mapping[str, Any], service: Mapping[str, Any]) -> bool:
    selector = service["spec"].get("selector")
    return (
        bool(selector)
        and pod["metadata"]["namespace"] == service["metadata"]["namespace"]
        and selector.items() <= pod["metadata"].get("labels", {}).items()
    )


def _is_started(container: _Container, spec: Mapping[str, Any]) -> bool:
    """The only supported probe is the operator's startup probe of the REST port."""
    if "startupProbe" not in spec:
        return True
    with socket.socket() as client:
        return client.connect_ex((container.address, REST_PORT)) == 0


def _terminate_container(container: _Container, grace_period_seconds: float) -> None:
    container.is_ready = False
    if not container.process:
        return
    if container.kill_at is None:
        container.kill_at = time.monotonic() + grace_period_seconds
        container.process.send_signal(signal.SIGTERM)
    elif time.monotonic() > container.kill_at:
        container.process.kill()


def _record_exit(container: _Container, *, should_restart: bool) -> None:
    assert container.process
    exit_code = container.process.exit_code
    _kill_processes(container)  # Also ends the processes that it started.
    reason = "OOMKilled" if container.is_oom_killed else "Error" if exit_code else "Completed"
    times = {**container.state["running"], "finishedAt": _format_current_time()}
    container.state = {"terminated": {"exitCode": exit_code, "reason": reason, **times}}
    container.is_ready, container.is_oom_killed = False, False
    if should_restart:
        container.last_state = container.state
        container.state = {"waiting": {"reason": "CrashLoopBackOff"}}
        backoff_index = min(container.start_count, len(_RESTART_BACKOFF_SECONDS)) - 1
        container.restart_at = time.monotonic() + _RESTART_BACKOFF_SECONDS[backoff_index]


def _build_pod_status(container: _Container, spec: Mapping[str, Any]) -> dict[str, Any]:
    if termination := container.state.get("terminated"):
        phase = "Failed" if termination["exitCode"] else "Succeeded"
    else:
        phase = "Running" if container.start_count else "Pending"
    conditions = {"PodScheduled": True, "Ready": container.is_ready}
    container_status = {
        "name": spec["containers"][0]["name"],
        "image": spec["containers"][0]["image"],
        "imageID": "",
        "ready": container.is_ready,
        "restartCount": max(container.start_count - 1, 0),
        "state": container.state,
        "lastState": container.last_state,
    }
    return {
        "phase": phase,
        "podIP": container.address,
        "podIPs": [{"ip": container.address}],
        "conditions": [{"type": name, "status": str(value)} for name, value in conditions.items()],
        "containerStatuses": [container_status],
    }
