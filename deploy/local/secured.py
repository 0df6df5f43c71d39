"""Kafka and Redis behind TLS, passwords and ACLs, with certificates from a private CA."""

import base64
import json
import threading
import time
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from ssl import PROTOCOL_TLS_SERVER, SSLContext
from urllib.parse import quote_plus

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from deploy.local.distributions import install_redis
from deploy.local.kafka import Kafka
from deploy.local.process import LOOPBACK, Server, Service, is_port_open
from deploy.local.redis import Redis

_SECURITY_PACKAGE = "org.apache.kafka.common.security"


class CertificateAuthority:
    """Its server certificate covers 127.0.0.1, and not `localhost`."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._ca = directory, trustme.CA()
        self.ca_path = directory / "ca.pem"
        self._ca.cert_pem.write_to_path(self.ca_path)
        self.server_certificate_path = self.issue_certificate("server")

    def issue_certificate(self, name: str) -> Path:
        """Return a PEM file with both the key and the certificate."""
        leaf_certificate = self._ca.issue_cert(LOOPBACK, common_name=name)
        # Java reads only PKCS #8.
        key = serialization.load_pem_private_key(
            leaf_certificate.private_key_pem.bytes(), None
        ).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        pem_path = self._directory / f"{name}.pem"
        pem_path.write_bytes(key + leaf_certificate.cert_chain_pems[0].bytes())
        return pem_path


class SecuredKafka(Kafka):
    """Serves every SASL mechanism over TLS at `addresses["SASL"]`, and mutual TLS at "MUTUAL".

    Users have no permissions until `grant_acls`. `bootstrap_servers` is the admin listener.
    """

    def __init__(
        self, certificate_authority: CertificateAuthority, passwords: Mapping[str, str]
    ) -> None:
        plain_users = " ".join(f'user_{user}="{password}"' for user, password in passwords.items())
        scram_module = f"{_SECURITY_PACKAGE}.scram.ScramLoginModule required;"
        jaas_configs = {
            "plain": f"{_SECURITY_PACKAGE}.plain.PlainLoginModule required {plain_users};",
            "scram-sha-256": scram_module,
            "scram-sha-512": scram_module,
            "oauthbearer": f"{_SECURITY_PACKAGE}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";',
        }
        config = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificate_authority.server_certificate_path,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificate_authority.ca_path,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": ",".join(jaas_configs).upper(),
            # The broker closes a connection when its token expires.
            "listener.name.sasl.oauthbearer.connections.max.reauth.ms": 3600_000,
            **{
                f"listener.name.sasl.{name}.sasl.jaas.config": jaas_config
                for name, jaas_config in jaas_configs.items()
            },
        }
        format_options = [
            f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]"
            for user, password in passwords.items()
            for bits in (256, 512)
        ]
        super().__init__(config, {"SASL": "SASL_SSL", "MUTUAL": "SSL"}, format_options)

    def grant_acls(self, user: str, *grants: tuple[str, str, str]) -> None:
        """A grant is (resource type, name or `prefix*`, operation): `("Topic", "a*", "Read")`."""
        client = admin.AdminClient({"bootstrap.servers": self.bootstrap_servers})
        bindings = [
            admin.AclBinding(  # type: ignore[attr-defined]
                resource_type.upper(),
                name.removesuffix("*"),
                "PREFIXED" if name.endswith("*") else "LITERAL",
                f"User:{user}",
                "*",
                operation.upper(),
                "ALLOW",
            )
            for resource_type, name, operation in grants
        ]
        for future in client.create_acls(bindings).values():
            future.result(timeout=60)


def create_unsigned_token(user: str, lifetime_seconds: float) -> str:
    """Return a JWT that `SecuredKafka` accepts."""
    segments = (
        {"alg": "none"},
        {"sub": user, "iat": int(time.time()), "exp": time.time() + lifetime_seconds},
    )
    encoded_segments = (
        base64.urlsafe_b64encode(json.dumps(segment).encode()).decode() for segment in segments
    )
    return "".join(f"{segment.rstrip('=')}." for segment in encoded_segments)


class TokenEndpoint(Service):
    """Issues unsigned tokens to one client over TLS, and records them in `issued_tokens`."""

    def __init__(
        self,
        certificate_authority: CertificateAuthority,
        client_id: str,
        client_secret: str,
        lifetime_seconds: float,
    ) -> None:
        self.issued_tokens: list[str] = []
        self.is_available = True
        endpoint = self
        basic_credentials = base64.b64encode(
            f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        ).decode()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                form = self.rfile.read(int(self.headers["Content-Length"]))
                is_authenticated = self.headers["Authorization"] == f"Basic {basic_credentials}"
                is_valid_request = is_authenticated and b"grant_type=client_credentials" in form
                status = (200 if is_valid_request else 401) if endpoint.is_available else 503
                self.send_response_only(status)
                self.end_headers()
                if status == 200:
                    endpoint.issued_tokens.append(
                        token := create_unsigned_token(client_id, lifetime_seconds)
                    )
                    token_response = {"access_token": token, "expires_in": lifetime_seconds}
                    self.wfile.write(json.dumps(token_response).encode())

        context = SSLContext(PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate_authority.server_certificate_path)
        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://{LOOPBACK}:{self._server.server_port}/token"

    def start(self) -> None:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _build_redis_tls_config(
    certificate_authority: CertificateAuthority, port: int, *, mutual: bool
) -> dict[str, object]:
    return {
        "port": 0,
        "tls-port": port,
        "tls-cert-file": f'"{certificate_authority.server_certificate_path}"',
        "tls-key-file": f'"{certificate_authority.server_certificate_path}"',
        "tls-ca-cert-file": f'"{certificate_authority.ca_path}"',
        "tls-auth-clients": "yes" if mutual else "no",
        "tls-replication": "yes",
    }


class SecuredRedis(Redis):
    """Serves only TLS. `password` is for the default user, who has all permissions."""

    def __init__(
        self, certificate_authority: CertificateAuthority, password: str, *, mutual: bool = False
    ) -> None:
        super().__init__({"requirepass": password, "masterauth": password})
        self.config |= _build_redis_tls_config(certificate_authority, self.port, mutual=mutual)
        self.url = f"rediss://{LOOPBACK}:{self.port}"


class Sentinel(Server):
    """Monitors `master` under the name `main`, with a quorum of one."""

    def __init__(
        self, certificate_authority: CertificateAuthority, password: str, master: SecuredRedis
    ) -> None:
        super().__init__()
        self.address = f"{LOOPBACK}:{self.port}"
        self._config = _build_redis_tls_config(certificate_authority, self.port, mutual=False) | {
            "bind": LOOPBACK,
            "dir": f'"{self.directory}"',
            "requirepass": password,
            "sentinel monitor main": f"{LOOPBACK} {master.port} 1",
            "sentinel auth-pass main": master.config["requirepass"],
            "sentinel down-after-milliseconds main": 2000,
            "sentinel failover-timeout main": 5000,
        }

    def start(self) -> None:
        config_path = self.write_config_file("sentinel.conf", self._config, " ")
        process = self.spawn_process("sentinel", [install_redis(), config_path, "--sentinel"])
        process.wait_until(lambda: is_port_open(self.port), "Sentinel to start")
