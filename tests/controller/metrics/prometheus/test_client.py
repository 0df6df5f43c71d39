import asyncio

import pytest
import trustme

from controller.metrics.prometheus import client as client_module
from controller.metrics.prometheus.client import PrometheusClient, PrometheusError
from deploy.local.process import find_free_port
from schemas.config.prometheus import PrometheusConfig
from schemas.errors import InputError
from tests.support.prometheus_history import BCRYPT_OF_SECRET, PrometheusWithHistory

START_TIME = 1_700_000_000


@pytest.fixture(scope="module")
def client_settings(tmp_path_factory):
    """The settings for a server that requires a client certificate and a password."""
    directory, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    ca_path, key_pair_path = str(directory / "ca.pem"), str(directory / "pair.pem")
    ca.cert_pem.write_to_path(ca_path)
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key_pair_path)
    web_config = {
        "tls_server_config": {
            "cert_file": key_pair_path,
            "key_file": key_pair_path,
            "client_ca_file": ca_path,
            "client_auth_type": "RequireAndVerifyClientCert",
        },
        "basic_auth_users": {"me": BCRYPT_OF_SECRET},
    }
    series = {
        f'arrivals{{topic="{topic}"}}': [
            (START_TIME + 60 * minute, factor * minute) for minute in range(240)
        ]
        for topic, factor in (("a", 1), ("b", 2))
    }
    with PrometheusWithHistory(series, web_config) as server:
        yield {
            "url": f"https://{server.address}",
            "username": "me",
            "password": "secret",
            "tls": {"ca": ca_path, "certificate": key_pair_path},
        }


async def run_query(settings, promql, **overrides):
    async with PrometheusClient(PrometheusConfig(**settings | overrides)) as client:
        return await client.query(promql, START_TIME + 600)


async def test_instant_query_returns_one_finite_point_per_series(client_settings):
    result = await run_query(client_settings, "arrivals")
    assert {series.name: series.points for series in result} == {
        'arrivals{topic="a"}': [(START_TIME + 600, 10)],
        'arrivals{topic="b"}': [(START_TIME + 600, 20)],
    }
    result = await run_query(client_settings, "sum(arrivals) / 0")
    assert [series.points for series in result] == [[]]


async def test_range_above_server_point_limit_is_complete_without_duplicates(client_settings):
    async with PrometheusClient(PrometheusConfig(**client_settings)) as client:
        (series,) = await client.query_range("sum(arrivals)", START_TIME, START_TIME + 12_000, 1)
    assert series.points == [(START_TIME + second, second // 60 * 3) for second in range(12_001)]


async def test_invalid_query_raises_input_error(client_settings):
    with pytest.raises(InputError, match=r"rejected the query.*parse error"):
        await run_query(client_settings, "sum(")


async def test_response_above_size_limit_is_rejected(client_settings, monkeypatch):
    monkeypatch.setattr(client_module, "MAX_RESPONSE_BYTES", 50)
    with pytest.raises(InputError, match="narrow the query"):
        await run_query(client_settings, "arrivals")


async def test_connection_errors_state_their_cause(client_settings):
    for overrides, expected_cause in [
        ({"password": "wrong"}, "denied access"),
        ({"tls": None}, "CERTIFICATE_VERIFY_FAILED"),
        ({"url": f"{client_settings['url']}/wrong-prefix"}, "HTTP 404"),
        ({"url": f"127.0.0.1:{find_free_port()}", "tls": None}, "cannot reach"),
    ]:
        with pytest.raises(PrometheusError, match=expected_cause):
            await run_query(client_settings, "arrivals", **overrides)


async def test_token_is_sent_in_bearer_header():
    # Prometheus does not check tokens; a reverse proxy does.
    requests = []

    async def handle_connection(reader, writer):
        requests.append(await reader.readuntil(b"time="))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    port = find_free_port()
    async with await asyncio.start_server(handle_connection, "127.0.0.1", port):
        with pytest.raises(PrometheusError, match="denied access"):
            await run_query({"url": f"127.0.0.1:{port}", "token": "t0ken"}, "up")
    assert b"Authorization: Bearer t0ken\r\n" in requests[0]
