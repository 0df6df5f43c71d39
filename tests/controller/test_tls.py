"""Every TLS client accepts a CA from plain `openssl req -x509`, and still verifies the server."""

import asyncio
import ssl
from contextlib import aclosing

import pytest

from controller.metrics.prometheus.client import PrometheusClient
from controller.state.client import StateStore
from controller.targets.flink.client import FlinkClient
from deploy.local.secured import SecuredRedis
from schemas.config.flink import FlinkClusterConfig
from schemas.config.kafka import KafkaConfig, SaslConfig
from schemas.config.prometheus import PrometheusConfig
from schemas.config.redis import RedisConfig
from schemas.errors import AutopilotError
from streams.kafka.auth import KafkaAuth
from streams.kafka.oauth import TokenProvider
from tests.support.http_server import HttpServer, Response
from tests.support.openssl_authority import OpensslAuthority

# Valid as a response of Prometheus and of a token endpoint.
RESPONSE_BODY = {"status": "success", "data": {"result": []}, "access_token": "token"}


@pytest.fixture(scope="module")
def certificate_authority(tmp_path_factory):
    return OpensslAuthority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def other_ca_path(tmp_path_factory):
    return OpensslAuthority(tmp_path_factory.mktemp("other-ca")).ca_path


@pytest.fixture(scope="module")
def https_port(certificate_authority):
    certificate_path = certificate_authority.server_certificate_path
    with HttpServer(lambda _: Response(200, RESPONSE_BODY), certificate_path) as server:
        yield server.port


@pytest.fixture(scope="module")
def redis_port(certificate_authority):
    with SecuredRedis(certificate_authority, "password") as server:
        yield server.port


async def connect_to_flink(host, port, tls):
    config = FlinkClusterConfig(url=f"https://{host}:{port}", tls=tls)
    async with aclosing(FlinkClient(config.url, config)) as client:
        await client.get("/config", object)


async def connect_to_prometheus(host, port, tls):
    async with PrometheusClient(PrometheusConfig(url=f"https://{host}:{port}", tls=tls)) as client:
        await client.query("up")


async def connect_to_token_endpoint(host, port, tls):
    sasl = SaslConfig(
        mechanism="OAUTHBEARER",
        token_endpoint=f"https://{host}:{port}",
        token_endpoint_tls=tls,
        client_id="id",
        client_secret="secret",
    )
    await TokenProvider(sasl).token()


async def connect_with_faust_credentials(host, port, tls):
    settings = KafkaConfig(bootstrap_servers=f"{host}:{port}", tls=tls)
    context = KafkaAuth(settings).build_faust_credentials().context
    _, writer = await asyncio.open_connection(host, port, ssl=context)
    writer.transport.abort()


async def connect_to_redis(host, port, tls):
    settings = RedisConfig(url=f"rediss://{host}:{port}", password="password", tls=tls)
    async with aclosing(StateStore(settings)) as store:
        await store.poll_changes()


@pytest.mark.parametrize(
    "connect",
    [
        connect_to_flink,
        connect_to_prometheus,
        connect_to_token_endpoint,
        connect_with_faust_credentials,
        connect_to_redis,
    ],
)
async def test_private_ca_is_accepted_and_chain_and_host_name_are_verified(
    connect, certificate_authority, other_ca_path, https_port, redis_port
):
    port = redis_port if connect is connect_to_redis else https_port
    await connect("127.0.0.1", port, {"ca": certificate_authority.ca_path})

    for host, ca_path in ("localhost", certificate_authority.ca_path), ("127.0.0.1", other_ca_path):
        with pytest.raises((AutopilotError, ssl.SSLError), match=r"not trusted|VERIFY_FAILED"):
            await connect(host, port, {"ca": ca_path})
