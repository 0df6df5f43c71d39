"""A Kubernetes API server with RBAC, on its own etcd. Pods run only with a `Kubelet`."""

import json
import secrets
import ssl
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from deploy.local.process import (
    LOOPBACK,
    LocalError,
    Process,
    Server,
    find_free_port,
    is_http_ready,
    run_command,
)
from deploy.local.programs import find_program

_CONTROLLERS = (
    "deployment-controller",
    "replicaset-controller",
    "garbage-collector-controller",
    "resourcequota-controller",
)


class NotFoundError(LocalError):
    """The API server answered with HTTP 404."""


class ConflictError(LocalError):
    """The API server answered with HTTP 409."""


_ERRORS_BY_STATUS = {404: NotFoundError, 409: ConflictError}


class Kubernetes(Server):
    """`request_json` and `apply` authenticate as the cluster administrator, with `token`."""

    def __init__(self) -> None:
        super().__init__()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_hex()
        self.certificate_path = self.directory / "server.crt"
        self.key_path = self.directory / "server.key"
        self._etcd_url, self._etcd_peer_url = (
            f"http://{LOOPBACK}:{find_free_port()}" for _ in range(2)
        )
        run_command(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=local"),
            *("-addext", f"subjectAltName=IP:{LOOPBACK}"),
            *("-keyout", self.key_path, "-out", self.certificate_path),
        )
        self._http_client = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.token}"},
            verify=ssl.create_default_context(cafile=self.certificate_path),
            timeout=60,
            trust_env=False,
        )

    def start(self) -> None:
        tokens_path = self.directory / "tokens.csv"
        tokens_path.write_text(f"{self.token},admin,admin,system:masters\n")
        etcd_flags = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": self._etcd_peer_url,
            "initial-advertise-peer-urls": self._etcd_peer_url,
            "initial-cluster": f"default={self._etcd_peer_url}",
            "unsafe-no-fsync": "true",
        }
        server_flags = {
            "etcd-servers": self._etcd_url,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.96.0.0/16",
            "tls-cert-file": self.certificate_path,
            "tls-private-key-file": self.key_path,
            "client-ca-file": self.certificate_path,
            "token-auth-file": tokens_path,
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": self.key_path,
            "service-account-signing-key-file": self.key_path,
            # This plugin waits for a controller that does not run here.
            "disable-admission-plugins": "ServiceAccount",
            # With this feature, the pod watch of Flink's native mode fails.
            "feature-gates": "WatchList=false",
        }
        etcd_path = find_program("etcd", apt="etcd-server", brew="etcd", conda="etcd")
        self.spawn_process("etcd", [etcd_path, *_format_flags(etcd_flags)])
        process = self._spawn_component("kube-apiserver", server_flags)
        process.wait_until(
            lambda: is_http_ready(self._http_client, "/readyz"), "Kubernetes to start"
        )

    def start_controllers(self) -> None:
        """Start the scheduler, and the controllers of Deployments, owners and quotas."""
        flags = {"kubeconfig": self.write_kubeconfig(), "leader-elect": "false", "secure-port": 0}
        self._spawn_component("kube-scheduler", flags)
        self._spawn_component(
            "kube-controller-manager", flags | {"controllers": ",".join(_CONTROLLERS)}
        )

    def close(self) -> None:
        super().close()
        self._http_client.close()

    def request_json(self, path: str, method: str = "GET", **request_options: Any) -> Any:
        response = self._http_client.request(method, path, **request_options)
        if response.is_error:
            error_type = _ERRORS_BY_STATUS.get(response.status_code, LocalError)
            raise error_type(f"Kubernetes rejected {method} {path}: {response.text[:3000]}")
        return response.json()

    def list_objects(self, path: str, label_selector: str = "") -> list[Any]:
        return list(self.request_json(path, params={"labelSelector": label_selector})["items"])

    def patch_object(self, path: str, body: Mapping[str, Any], manager: str = "kubectl") -> Any:
        """Equivalent to `kubectl patch --type merge`."""
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.request_json(
            path, "PATCH", json=body, headers=headers, params={"fieldManager": manager}
        )

    def apply(self, body: Mapping[str, Any], namespace: str = "", manager: str = "kubectl") -> Any:
        """Equivalent to `kubectl apply --server-side --force-conflicts`."""
        version, metadata = body["apiVersion"], body["metadata"]
        group_path = f"/apis/{version}" if "/" in version else f"/api/{version}"
        api_resources = self.request_json(group_path)["resources"]
        api_resource = next(
            candidate
            for candidate in api_resources
            if candidate["kind"] == body["kind"] and "/" not in candidate["name"]
        )
        namespace = metadata.get("namespace", namespace)
        namespace_path = f"/namespaces/{namespace}" if api_resource["namespaced"] else ""
        return self.request_json(
            f"{group_path}{namespace_path}/{api_resource['name']}/{metadata['name']}",
            "PATCH",
            params={"fieldManager": manager, "force": "true", "fieldValidation": "Strict"},
            headers={"Content-Type": "application/apply-patch+yaml"},
            content=json.dumps(body),
        )

    def create_token(self, namespace: str, service_account: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return str(self.request_json(path, "POST", json={"spec": {}})["status"]["token"])

    def write_kubeconfig(self, user: Mapping[str, object] | None = None) -> Path:
        """Write a new kubeconfig for `user`, by default the administrator."""
        certificate_data = b64encode(self.certificate_path.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": certificate_data}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": user or {"token": self.token}}],
        }
        path = self.directory / f"kubeconfig-{secrets.token_hex(4)}"
        path.write_text(json.dumps(config))
        return path

    def _spawn_component(self, name: str, flags: Mapping[str, object]) -> Process:
        program_path = find_program(name, conda="kubernetes-server")
        return self.spawn_process(name, [program_path, *_format_flags(flags)])


def _format_flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]
