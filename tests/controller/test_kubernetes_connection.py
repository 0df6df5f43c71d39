"""A pod's connection to the API server, with a private CA and with proxy variables."""

from contextlib import aclosing

import pytest

from controller.targets.base import TargetError
from controller.targets.kubernetes import credentials
from controller.targets.kubernetes.client import DEPLOYMENTS, KubernetesClient
from schemas.config.kubernetes import KubernetesConfig
from tests.support.http_server import HttpServer, Response
from tests.support.openssl_authority import OpensslAuthority


@pytest.fixture(autouse=True)
def pod_environment(tmp_path, monkeypatch):
    certificate_path = OpensslAuthority(tmp_path).server_certificate_path
    (tmp_path / "token").write_text("token")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
    empty_list = Response(200, {"metadata": {}, "items": []})
    with HttpServer(lambda _: empty_list, certificate_path) as server:
        monkeypatch.delenv("KUBECONFIG", raising=False)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
        yield


async def list_deployments():
    async with aclosing(KubernetesClient(KubernetesConfig(namespaces="a"), "a")) as client:
        return await client.list_objects(DEPLOYMENTS)


async def test_private_ca_is_accepted_and_host_name_is_verified(monkeypatch):
    assert await list_deployments() == []

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "localhost")
    with pytest.raises(TargetError, match="not valid for 'localhost'"):
        await list_deployments()


async def test_in_cluster_api_server_is_never_proxied(monkeypatch):
    with HttpServer(lambda _: Response(502)) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert await list_deployments() == []
    assert not proxy.requests
