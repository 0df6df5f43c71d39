"""Builds the Kubernetes library's API client from a kubeconfig or the pod's service account."""

import asyncio
import atexit
import json
import os
import subprocess
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

lazy from kubernetes.aio.client import ApiClient, Configuration
lazy from kubernetes.aio.config import ConfigException, incluster_config, kube_config

from controller.proxy import find_proxy_url
from controller.targets.base import TargetError
from schemas.config.kubernetes import KubernetesConfig
from schemas.errors import InputError

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
EXEC_PLUGIN_TIMEOUT_SECONDS = 30
_ANONYMOUS_USER_NAME = "(anonymous)"
_key_files_lock = threading.Lock()


def create_api_client(settings: KubernetesConfig) -> ApiClient:
    """Return a client with the current credentials. Blocks, so call it in a worker thread."""
    kubeconfig_paths = settings.kubeconfig or os.environ.get("KUBECONFIG")
    is_in_pod = bool(os.environ.get("KUBERNETES_SERVICE_HOST"))
    use_service_account = is_in_pod and not (kubeconfig_paths or settings.context)
    default_source = SERVICE_ACCOUNT_DIRECTORY if use_service_account else "~/.kube/config"
    source = str(kubeconfig_paths or default_source)
    try:
        if use_service_account:
            return _create_service_account_client()
        return _create_kubeconfig_client(source, settings.context)
    except OSError as error:
        cause = f"{error.filename or source}: {error.strerror}"
    except InputError as error:
        cause = str(error)
    except Exception as error:
        # The library raises many types, and its other messages quote the kubeconfig's secrets.
        is_missing_file = str(error).startswith("File does not exist")
        cause = str(error) if is_missing_file else f"{source} is not a valid kubeconfig"
    raise TargetError(
        f"Cannot load the Kubernetes credentials ({cause}). Check `kubernetes.kubeconfig`, or that"
        " the pod mounts its service account token."
    )


def _create_service_account_client() -> ApiClient:
    configuration = Configuration()
    loader = incluster_config.InClusterConfigLoader(
        token_filename=SERVICE_ACCOUNT_DIRECTORY / "token",
        cert_filename=SERVICE_ACCOUNT_DIRECTORY / "ca.crt",
        # Its refresh hook reads the file on the event loop. KubernetesClient reloads on HTTP 401.
        try_refresh_token=False,
    )
    try:
        loader.load_and_set(configuration)
    except ConfigException as error:
        raise InputError(f"{SERVICE_ACCOUNT_DIRECTORY}: {str(error).rstrip('.')}") from None
    return _build_client(configuration)


def _create_kubeconfig_client(path_list: str, context_name: str | None) -> ApiClient:
    paths = [Path(name).expanduser() for name in path_list.split(os.pathsep) if name]
    # As in kubectl, missing and empty files are skipped. stat() raises if all are missing.
    paths = [path for path in paths if path.exists()] or paths
    merger = kube_config.KubeConfigMerger(
        os.pathsep.join(str(path) for path in paths if path.stat().st_size)
    )
    # kubectl takes `current-context` from the first file that sets it, the library from the last.
    for document in merger.config_files.values():
        context_name = context_name or document.get("current-context")
    if not (context_entry := merger.config["contexts"].get_with_name(context_name, safe=True)):
        cause = f"context {context_name}" if context_name else "`current-context`"
        raise InputError(f"{path_list} has no {cause}; set `kubernetes.context`")
    context, users = context_entry["context"].value, merger.config["users"]
    if not context.get("user"):  # The library fails on a context without a user.
        context["user"] = _ANONYMOUS_USER_NAME
        users.value.append({"name": _ANONYMOUS_USER_NAME, "user": {}})
    _prepare_user(users.get_with_name(context["user"])["user"].value)
    loader = kube_config.KubeConfigLoader(merger.config, context_name, config_base_path=None)
    configuration = Configuration(host="")  # The default is http://localhost.
    with _delete_key_files_on_exit():
        asyncio.run(loader.load_and_set(configuration))
        if not urlsplit(configuration.host).hostname:
            raise InputError(f"the cluster of context {context_name} has no `server` URL")
        return _build_client(configuration)


def _prepare_user(user: dict[str, Any]) -> None:
    """Rewrite a kubeconfig user in place, so that the library treats it as kubectl does."""
    # The library ignores `as`, and would act with the impersonator's permissions.
    if user.get("auth-provider") or user.get("as"):
        raise InputError("`auth-provider` and `as` are not supported; use a token or `exec`")
    if user.get("tokenFile"):  # The library would prefer `token`.
        user.pop("token", None)
    if plugin := user.pop("exec", None):
        user |= _run_exec_plugin(plugin)


def _build_client(configuration: Configuration) -> ApiClient:
    if authorization := configuration.api_key.get("BearerToken", "").strip():
        if not (authorization.isascii() and authorization.isprintable()):
            raise InputError("the token must be one line of ASCII")
        configuration.api_key["BearerToken"] = authorization
    # With `trust_env`, aiohttp fails every request to a host that ~/.netrc matches.
    configuration.client_session_kwargs = {"trust_env": False}
    configuration.proxy = configuration.proxy or find_proxy_url(configuration.host)
    # As in kubectl, a CA needs no particular extensions; those of older EKS clusters lack some.
    configuration.disable_strict_ssl_verification = True
    return ApiClient(configuration)


@contextmanager
def _delete_key_files_on_exit() -> Iterator[None]:
    """The library writes embedded keys to temporary files, and keeps them until the process ends.

    Its list of those files is global, hence the lock. `ApiClient` reads them in its constructor.
    """
    with _key_files_lock:
        try:
            yield
        finally:
            kube_config._cleanup_temp_files()
            atexit.unregister(kube_config._cleanup_temp_files)


def _run_exec_plugin(plugin: dict[str, Any]) -> dict[str, str]:
    """Run a credential plugin (EKS, GKE, AKS) and return its output as kubeconfig user fields.

    The library's runner has no timeout, and after a failure it logs the plugin's standard error
    and continues without credentials.
    """
    exec_info = {
        "apiVersion": plugin["apiVersion"],
        "kind": "ExecCredential",
        "spec": {"interactive": False},
    }
    plugin_env = {variable["name"]: variable["value"] for variable in plugin.get("env") or []}
    try:
        result = subprocess.run(
            [plugin["command"], *(plugin.get("args") or [])],
            env={**os.environ, **plugin_env, "KUBERNETES_EXEC_INFO": json.dumps(exec_info)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=EXEC_PLUGIN_TIMEOUT_SECONDS,
            check=True,
        )
        status = json.loads(result.stdout)["status"]
        user = {"token": status["token"]} if status.get("token") else {}
        if certificate := status.get("clientCertificateData"):
            user["client-certificate-data"] = b64encode(certificate.encode()).decode()
            user["client-key-data"] = b64encode(status["clientKeyData"].encode()).decode()
    except subprocess.SubprocessError, ValueError, KeyError:
        raise InputError(
            f"the exec plugin {plugin['command']} returned no credentials; run it to see its error"
        ) from None
    return user
