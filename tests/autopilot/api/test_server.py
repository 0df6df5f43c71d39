"""Listening on non-loopback addresses. No test here opens a socket."""

import socket

import httpx
import pytest

from autopilot.api.server import create_app, create_listener
from autopilot.service.run import run_service
from schemas.config.api import ApiConfig
from schemas.config.settings import Settings
from schemas.errors import InputError
from streams.runtime.context import Runtime


@pytest.fixture(autouse=True)
def bound_hosts(monkeypatch):
    hosts = []
    monkeypatch.setattr(socket, "create_server", lambda address, **_: hosts.append(address[0]))
    return hosts


@pytest.mark.parametrize("address", ["0.0.0.0:8080", "0:8080", "[::]:8080"])
@pytest.mark.parametrize("api", [{}, {"token": " "}], ids=["no token", "blank token"])
def test_non_loopback_address_without_token_is_rejected(tmp_path, bound_hosts, address, api):
    options = {"flink": "http://127.0.0.1:8081", "data_dir": tmp_path / "data"}
    with pytest.raises(InputError, match=r"set `api\.token`"):
        run_service(None, options | {"listen": address, "api": api}, [])
    assert bound_hosts == []
    assert list(tmp_path.iterdir()) == []


def test_loopback_is_the_default_and_requires_no_token(bound_hosts):
    create_listener(Settings().listen, ApiConfig())
    create_listener("[::1]:8080", ApiConfig())
    assert bound_hosts == ["127.0.0.1", "::1"]


def test_token_allows_non_loopback_address(bound_hosts):
    create_listener("0.0.0.0:8080", ApiConfig(token="secret"))
    assert bound_hosts == ["0.0.0.0"]


@pytest.mark.parametrize(
    ("path", "host", "token", "expected_status"),
    [
        ("/api/access", "autopilot.example.com", "secret", 200),
        ("/api/access", "autopilot.example.com", "", 401),
        ("/metrics", "autopilot.flink.svc:8080", "", 200),
        ("/metrics", "rebound.example.com", "", 403),
        ("/metrics", "autopilot.example.com", "secret", 200),
    ],
)
async def test_public_host_name_requires_token_on_non_loopback_address(
    path, host, token, expected_status
):
    app = create_app(Runtime(Settings(api={"token": "secret"}), None, None), is_loopback=False)
    headers = {"Host": host, "Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        response = await client.get(f"http://127.0.0.1{path}", headers=headers)
    assert response.status_code == expected_status
