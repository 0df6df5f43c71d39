import base64
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
import trustme

from controller.targets.base import TargetError
from controller.targets.flink.client import FlinkClient
from schemas.config.connection import HttpClientConfig
from schemas.errors import InputError
from tests.controller.targets.flink.polling import poll_until

SECRET = "s3cret-word"
VALID_AUTH_HEADERS = (
    f"Bearer {SECRET}",
    f"Basic {base64.b64encode(f'ada:{SECRET}'.encode()).decode()}",
)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    directory, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    paths = {name: directory / f"{name}.pem" for name in ("ca", "certificate", "key")}
    client = ca.issue_cert("autopilot")
    ca.cert_pem.write_to_path(paths["ca"])
    client.cert_chain_pems[0].write_to_path(paths["certificate"])
    client.private_key_pem.write_to_path(paths["key"])
    return ca, paths


@pytest.fixture(scope="module")
def gateway(flink, tls):
    """A reverse proxy for real Flink under /flink, with mutual TLS and authentication."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] not in VALID_AUTH_HEADERS:
                status, body = 401, f"Not accepted: {self.headers['Authorization']}".encode()
            elif self.path.startswith("/flink/"):
                response = httpx.get(flink.url + self.path.removeprefix("/flink"), trust_env=False)
                status, body = response.status_code, response.content
            else:
                status, body = 200, b"<html>Welcome</html>"
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    ca, _ = tls
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(context)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def closed_address():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused_socket.getsockname()[1]}"


@pytest.mark.parametrize(
    "credentials", [{"token": f"{SECRET}\n"}, {"username": "ada", "password": SECRET}]
)
async def test_flink_is_read_through_secured_gateway(gateway, tls, create_target, credentials):
    target = await create_target(f"{gateway}/flink/", tls=tls[1], **credentials)

    assert await target.read_snapshots() == []


@pytest.mark.parametrize(
    ("path", "token", "file_keys", "expected_message"),
    [
        ("/flink", f"{SECRET}!", ["ca", "certificate", "key"], "rejected the credentials"),
        ("/flink", SECRET, ["certificate", "key"], r"not trusted.*`tls\.ca`"),
        ("/flink", SECRET, ["ca"], r"`tls\.certificate`"),
        ("", SECRET, ["ca", "certificate", "key"], "is not a Flink REST API"),
        ("/flink/ui", SECRET, ["ca", "certificate", "key"], "any path prefix"),
    ],
)
async def test_gateway_errors_state_their_fix_without_secrets(
    gateway, tls, create_target, path, token, file_keys, expected_message
):
    target = await create_target(
        gateway + path, token=token, tls={name: tls[1][name] for name in file_keys}
    )

    with pytest.raises(TargetError, match=expected_message) as error:
        await target.read_snapshots()

    assert gateway in str(error.value) and SECRET not in str(error.value)


async def test_connection_error_omits_secrets_in_url(closed_address):
    client = FlinkClient(
        f"http://ada:{SECRET}@{closed_address}/flink?key={SECRET}", HttpClientConfig()
    )

    with pytest.raises(
        TargetError, match=f"reach Flink at http://{closed_address}/flink "
    ) as error:
        await client.get("/overview", object)

    assert SECRET not in str(error.value)
    await client.aclose()


@pytest.mark.parametrize(
    ("scheme", "settings", "expected_message"),
    [
        ("https", {"tls": {"ca": __file__}}, r"`tls\.ca`"),
        ("https", {"tls": {"certificate": "absent.pem"}}, "matching PEM files"),
        ("https", {"tls": {"key": "key.pem"}}, "set both"),
        ("http", {"tls": {"ca": "ca.pem"}}, "start it with https"),
        ("http", {"token": f"{SECRET}\nmore"}, "one line"),
        ("http", {"token": SECRET, "username": "ada"}, "keep one"),
    ],
)
def test_invalid_http_settings_are_rejected(closed_address, scheme, settings, expected_message):
    with pytest.raises(InputError, match=expected_message) as error:
        FlinkClient(f"{scheme}://{closed_address}", HttpClientConfig(**settings))

    assert SECRET not in str(error.value)


async def test_metric_query_is_split_at_url_length_limit(flink):
    client = FlinkClient(flink.url, HttpClientConfig())
    names = [
        "taskSlotsTotal",
        *(f"Source__orders[{index}].absent" for index in range(999)),
        "numRunningJobs",
    ]

    values = await poll_until(lambda: client.read_metrics("/jobmanager/metrics", names))

    assert values.keys() == {"taskSlotsTotal", "numRunningJobs"}
    await client.aclose()
