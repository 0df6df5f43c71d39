"""Headers, redirects and proxies of the Flink, Prometheus and OAuth clients."""

from contextlib import aclosing

import pytest

from autopilot.settings_loader import load_settings
from controller.metrics.prometheus.client import PrometheusClient
from controller.proxy import find_proxy_url
from controller.targets.flink.client import FlinkClient
from schemas.config.flink import FlinkClusterConfig
from schemas.config.kafka import SaslConfig
from schemas.config.prometheus import PrometheusConfig
from schemas.errors import AutopilotError, InputError
from streams.kafka.oauth import TokenProvider
from tests.support.http_server import HttpServer, Response

SECRET = "Sesame-1"
SUCCESS = Response(200, {"status": "success", "data": {"result": []}, "access_token": "token"})


async def query_flink(url, **settings):
    async with aclosing(FlinkClient(url, FlinkClusterConfig(url=url, **settings))) as client:
        await client.get("/config", object)


async def query_prometheus(url, **settings):
    async with PrometheusClient(PrometheusConfig(url=url, **settings)) as client:
        await client.query("up")


async def query_token_endpoint(url):
    sasl = SaslConfig(mechanism="OAUTHBEARER", token_endpoint=url, client_id="a", client_secret="b")
    await TokenProvider(sasl).token()


CLIENTS_WITH_HEADERS = [query_flink, query_prometheus]
ALL_CLIENTS = [*CLIENTS_WITH_HEADERS, query_token_endpoint]


@pytest.mark.parametrize("send_query", CLIENTS_WITH_HEADERS)
async def test_headers_are_sent(send_query, tmp_path):
    (tmp_path / "key").write_text(f"{SECRET}\r\n")
    headers = {"X-Scope-OrgID": "a|b", "X-Api-Key": {"file": str(tmp_path / "key")}}
    with HttpServer(lambda _: SUCCESS) as server:
        await send_query(server.url, headers=headers, token="token")
    expected_headers = {
        "x-scope-orgid": "a|b",
        "x-api-key": SECRET,
        "authorization": "Bearer token",
    }
    assert expected_headers.items() <= server.requests[0].headers.items()


@pytest.mark.parametrize("send_query", CLIENTS_WITH_HEADERS)
@pytest.mark.parametrize(
    "response",
    [
        Response(400, {"status": "error", "error": f"bad {SECRET}", "errors": [f"bad {SECRET}"]}),
        Response(302, None, {"Location": f"/keys/{SECRET}/sign-in"}),
    ],
)
async def test_header_value_that_the_server_quotes_is_masked(send_query, response):
    with HttpServer(lambda _: response) as server, pytest.raises(AutopilotError) as error:
        await send_query(server.url, headers={"Authorization": f"ApiKey {SECRET}"})
    assert SECRET not in str(error.value) and "***" in str(error.value)


@pytest.mark.parametrize(
    ("settings_text", "expected_cause"),
    [
        (rf'headers: {{X-Key: "{SECRET}\r\nX-Admin: 1"}}', "x-key: should be one line"),
        (f'headers: {{X-Key: "{SECRET}é"}}', "x-key: should be one line"),
        (rf'headers: {{"X-Key: {SECRET}\nX-Admin": "1"}}', "should be `Name: value`"),
        (f"headers: {{X-Key:{SECRET}}}", "should be `Name: value`"),
        (f"headers: {{{SECRET}}}", "should be `Name: value`"),
        (f'headers: "X-Key: {SECRET}"', "expected a mapping"),
        ('headers: {Content-Length: "0"}', "sets content-length itself"),
        (f"headers: {{Authorization: {SECRET}}}, token: b", "conflicts with `token`"),
    ],
)
def test_invalid_header_is_rejected_without_its_value(tmp_path, settings_text, expected_cause):
    path = tmp_path / "settings.yaml"
    path.write_text(f"prometheus: {{url: localhost, {settings_text}}}", encoding="utf-8")
    with pytest.raises(InputError, match=expected_cause) as error:
        load_settings(path)
    assert SECRET.lower() not in str(error.value).lower()


def test_environment_overrides_a_header_and_settings_do_not_show_it(tmp_path, monkeypatch):
    path = tmp_path / "settings.yaml"
    path.write_text("prometheus: {url: localhost, headers: {X-Key: old, X-Other: kept}}")
    monkeypatch.setenv("AUTOPILOT_PROMETHEUS__HEADERS", f'{{"x-key": "{SECRET}"}}')
    settings = load_settings(path)
    headers = {
        name: value.get_secret_value() for name, value in settings.prometheus.headers.items()
    }
    assert headers == {"x-key": SECRET, "x-other": "kept"}
    assert SECRET not in repr(settings) + settings.model_dump_json()


@pytest.mark.parametrize("send_query", ALL_CLIENTS)
async def test_redirect_is_named_with_its_target_and_not_followed(send_query):
    with HttpServer(lambda _: SUCCESS) as target:
        location = target.url.replace("://", f"://user:{SECRET}@") + f"/sign-in?state={SECRET}"
        redirect = Response(307, None, {"Location": location})
        with HttpServer(lambda _: redirect) as server, pytest.raises(AutopilotError) as error:
            await send_query(server.url)
    assert f"a redirect (HTTP 307) to {target.url}/sign-in," in str(error.value)
    assert SECRET not in str(error.value)
    assert not target.requests


@pytest.mark.parametrize("send_query", ALL_CLIENTS)
@pytest.mark.parametrize(
    ("no_proxy", "is_proxied"), [("10.0.0.0/8", True), ("fd00::/8, 127.0.0.0/8", False)]
)
async def test_no_proxy_supports_cidr_ranges(send_query, monkeypatch, no_proxy, is_proxied):
    with HttpServer(lambda _: SUCCESS) as server, HttpServer(lambda _: SUCCESS) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        await send_query(server.url)
    assert (bool(proxy.requests), bool(server.requests)) == (is_proxied, not is_proxied)


@pytest.mark.parametrize(
    ("url", "is_proxied"),
    [
        ("https://[fd00::1]:443", False),
        ("https://kubernetes.default.svc", False),
        ("https://flink.internal.example:8081", False),
        ("https://flink.example", True),
    ],
)
def test_proxy_is_selected_by_host(monkeypatch, url, is_proxied):
    monkeypatch.setenv("https_proxy", "proxy.example:3128")
    monkeypatch.setenv("no_proxy", ".internal.example")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
    assert find_proxy_url(url) == ("http://proxy.example:3128" if is_proxied else None)
