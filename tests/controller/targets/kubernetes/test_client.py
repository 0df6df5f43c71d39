"""Credentials, paging and errors of `KubernetesClient`, against a real API server."""

import asyncio
import json
import os
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import AsyncExitStack, aclosing

import pytest

from controller.targets.base import RequestRejectedError, TargetError
from controller.targets.kubernetes import client as client_module
from controller.targets.kubernetes import credentials
from controller.targets.kubernetes.client import DEPLOYMENTS, KubernetesClient
from deploy.local import find_free_port
from deploy.local.process import run_command
from schemas.config.kubernetes import KubernetesConfig
from tests.support.kubernetes import ManagedResource, build_application_spec

SECRET = "s3cret-value"
FORBIDDEN_PATTERN = r'User "nobody".*Grant `list` on flinkdeployments'


@pytest.fixture
async def create_client(namespace):
    async with AsyncExitStack() as exit_stack:

        async def create_client(kubeconfig, **settings):
            config = KubernetesConfig(namespaces=namespace, kubeconfig=kubeconfig, **settings)
            client = KubernetesClient(config, namespace)
            return await exit_stack.enter_async_context(aclosing(client))

        yield create_client


@pytest.fixture
def list_deployments(create_client):
    async def list_deployments(kubeconfig, **settings):
        return await (await create_client(kubeconfig, **settings)).list_objects(DEPLOYMENTS)

    return list_deployments


@pytest.fixture(scope="module")
def client_certificate(kubernetes):
    """The certificate and key paths of the user `nobody`, in the kubeconfig's directory."""
    certificate_path, key_path = (kubernetes.directory / name for name in ("user.crt", "user.key"))
    run_command(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=nobody"),
        *("-CA", kubernetes.certificate_path, "-CAkey", kubernetes.key_path),
        *("-keyout", key_path, "-out", certificate_path),
    )
    return certificate_path, key_path


def build_exec_user(script, **env):
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": sys.executable,
            "args": ["-S", "-c", f"import os, sys, time; {script}"],
            "env": [{"name": name, "value": value} for name, value in env.items()],
        }
    }


def build_issuing_exec_user(**status):
    return build_exec_user("print(os.environ['OUTPUT'])", OUTPUT=json.dumps({"status": status}))


def update_cluster(kubeconfig_path, fields):
    """Set `fields` on the kubeconfig's cluster. None deletes a field."""
    document = json.loads(kubeconfig_path.read_text())
    cluster = document["clusters"][0]["cluster"] | fields
    document["clusters"][0]["cluster"] = {key: value for key, value in cluster.items() if value}
    kubeconfig_path.write_text(json.dumps(document))
    return kubeconfig_path


async def test_service_account_token_is_reloaded_after_rotation(
    kubernetes, create_client, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(kubernetes.port))
    client = await create_client(None)
    with pytest.raises(TargetError, match="token file does not exist"):
        await client.list_objects(DEPLOYMENTS)

    (tmp_path / "ca.crt").write_bytes(kubernetes.certificate_path.read_bytes())
    (tmp_path / "token").write_text(SECRET)
    with pytest.raises(TargetError, match="Renew the token") as error:
        await client.list_objects(DEPLOYMENTS)
    assert SECRET not in str(error.value)

    (tmp_path / "token").write_text(kubernetes.token + "\n")
    assert await client.list_objects(DEPLOYMENTS) == []


async def test_relative_token_file_takes_precedence_over_token(kubernetes, list_deployments):
    (kubernetes.directory / "token").write_text(kubernetes.token + "\n")
    user = {"tokenFile": "token", "token": "expired"}
    assert await list_deployments(kubernetes.write_kubeconfig(user)) == []


async def test_first_kubeconfig_sets_the_context_and_missing_or_empty_files_are_skipped(
    kubernetes, list_deployments, tmp_path, monkeypatch
):
    (tmp_path / "empty").touch()
    (tmp_path / "last").write_text("current-context: production")
    paths = [tmp_path / "missing", tmp_path / "empty", kubernetes.write_kubeconfig()]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [*paths, tmp_path / "last"])))
    assert await list_deployments(None) == []


async def test_exec_plugin_token_is_used(kubernetes, list_deployments):
    user = build_issuing_exec_user(token=kubernetes.token)
    assert await list_deployments(kubernetes.write_kubeconfig(user)) == []


async def test_exec_plugin_times_out_without_blocking_the_event_loop(
    kubernetes, list_deployments, monkeypatch
):
    monkeypatch.setattr(credentials, "EXEC_PLUGIN_TIMEOUT_SECONDS", 1)
    kubeconfig_path = kubernetes.write_kubeconfig(build_exec_user("time.sleep(600)"))
    start_time, tick_count = time.monotonic(), 0
    request = asyncio.create_task(list_deployments(kubeconfig_path))
    while not request.done():
        await asyncio.sleep(0.01)
        tick_count += 1

    with pytest.raises(TargetError, match="returned no credentials"):
        await request
    assert time.monotonic() - start_time < 60
    assert tick_count > 5


async def test_client_certificate_paths_are_relative_to_the_kubeconfig(
    kubernetes, list_deployments, client_certificate
):
    certificate_path, key_path = client_certificate
    user = {"client-certificate": certificate_path.name, "client-key": key_path.name}
    with pytest.raises(TargetError, match=FORBIDDEN_PATTERN):
        await list_deployments(kubernetes.write_kubeconfig(user))


async def test_embedded_and_issued_client_keys_are_not_left_on_disk(
    kubernetes, list_deployments, client_certificate, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    certificate, key = (path.read_text() for path in client_certificate)
    embedded_user = {
        "client-certificate-data": b64encode(certificate.encode()).decode(),
        "client-key-data": b64encode(key.encode()).decode(),
    }
    exec_user = build_issuing_exec_user(clientCertificateData=certificate, clientKeyData=key)
    for user in (embedded_user, exec_user):
        with pytest.raises(TargetError, match=FORBIDDEN_PATTERN):
            await list_deployments(kubernetes.write_kubeconfig(user))
        assert list(tmp_path.iterdir()) == []


async def test_context_without_a_user_is_anonymous(kubernetes, list_deployments):
    kubeconfig_path = kubernetes.write_kubeconfig()
    document = json.loads(kubeconfig_path.read_text())
    del document["contexts"][0]["context"]["user"]
    kubeconfig_path.write_text(json.dumps(document))
    with pytest.raises(TargetError, match='User "system:anonymous"'):
        await list_deployments(kubeconfig_path)


async def test_netrc_is_ignored(kubernetes, list_deployments, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login user password password")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert await list_deployments(kubernetes.write_kubeconfig()) == []


async def test_proxy_variables_are_applied(kubernetes, list_deployments, monkeypatch):
    proxy_port = find_free_port()
    monkeypatch.setenv("https_proxy", f"http://user:{SECRET}@127.0.0.1:{proxy_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert await list_deployments(kubernetes.write_kubeconfig()) == []

    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(TargetError, match=f"Cannot reach Kubernetes.*{proxy_port}") as error:
        await list_deployments(kubernetes.write_kubeconfig())
    assert SECRET not in str(error.value)


async def test_tls_settings_of_the_cluster_are_applied(kubernetes, list_deployments):
    kubeconfig_path = update_cluster(kubernetes.write_kubeconfig(), {"tls-server-name": "other"})
    with pytest.raises(TargetError, match=r"Cannot reach Kubernetes.*not valid for 'other'"):
        await list_deployments(kubeconfig_path)

    update_cluster(kubeconfig_path, {"tls-server-name": None, "certificate-authority-data": None})
    with pytest.raises(TargetError, match="CERTIFICATE_VERIFY_FAILED"):
        await list_deployments(kubeconfig_path)

    update_cluster(kubeconfig_path, {"insecure-skip-tls-verify": True})
    assert await list_deployments(kubeconfig_path) == []


async def test_list_reads_every_page(kubernetes, namespace, list_deployments, monkeypatch):
    monkeypatch.setattr(client_module, "_PAGE_SIZE", 2)
    for name in "abc":
        ManagedResource(kubernetes, namespace, name, build_application_spec())
    deployments = await list_deployments(kubernetes.write_kubeconfig())
    assert [deployment["metadata"]["name"] for deployment in deployments] == ["a", "b", "c"]


async def test_patch_with_an_unknown_field_is_rejected(kubernetes, namespace, create_client):
    ManagedResource(kubernetes, namespace, "orders", build_application_spec({"password": SECRET}))
    client = await create_client(kubernetes.write_kubeconfig())
    with pytest.raises(RequestRejectedError, match=r"unknown field.*spec\.typo") as error:
        await client.patch_object(DEPLOYMENTS, "orders", {"spec": {"typo": 1}})
    assert SECRET not in str(error.value)


async def test_invalid_label_selector_names_the_setting(kubernetes, create_client):
    client = await create_client(kubernetes.write_kubeconfig())
    with pytest.raises(TargetError, match=r"Check `kubernetes\.labels`"):
        await client.list_objects(DEPLOYMENTS, "a b c")


@pytest.mark.parametrize(
    ("user", "expected_message"),
    [
        ({"token": f"{SECRET}\nsecond line"}, "must be one line of ASCII"),
        ({"token": SECRET, "as": "admin"}, "`as` are not supported"),
        ({"token": SECRET, "client-certificate": "missing.crt"}, r"does not exist.*missing\.crt"),
        ({"token": SECRET, "exec": {"command": "plugin"}}, "not a valid kubeconfig"),
        (build_exec_user(f"sys.exit('{SECRET}')"), "returned no credentials"),
        (build_exec_user(f"print('{SECRET}')"), "returned no credentials"),
    ],
)
async def test_credential_errors_name_the_cause_and_no_secret(
    kubernetes, list_deployments, user, expected_message, caplog
):
    with pytest.raises(TargetError, match=expected_message) as error:
        await list_deployments(kubernetes.write_kubeconfig(user))
    assert SECRET not in str(error.value) + caplog.text
    assert error.value.__context__ is None


async def test_kubeconfig_errors_name_the_cause_and_no_secret(
    kubernetes, list_deployments, tmp_path
):
    (tmp_path / "list").write_text("[1, 2]")
    (tmp_path / "malformed").write_text(f"token: [{SECRET}")
    closed_url = f"https://127.0.0.1:{find_free_port()}"
    unreachable_path = update_cluster(kubernetes.write_kubeconfig(), {"server": closed_url})
    no_server_path = update_cluster(kubernetes.write_kubeconfig(), {"server": None})
    for kubeconfig_path, context, expected_message in (
        (tmp_path / "missing", None, "missing: No such file"),
        (tmp_path / "list", None, "not a valid kubeconfig"),
        (tmp_path / "malformed", None, "not a valid kubeconfig"),
        (unreachable_path, None, "Cannot reach Kubernetes at 127.0.0.1"),
        (no_server_path, None, "has no `server` URL"),
        (kubernetes.write_kubeconfig(), "production", "has no context production"),
    ):
        with pytest.raises(TargetError, match=expected_message) as error:
            await list_deployments(kubeconfig_path, context=context)
        assert SECRET not in str(error.value)
