"""Addresses, secrets, TLS and HTTP authentication, as all connection settings use them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr, model_validator

from schemas.config.base import ConfigModel, split_list

_SERVER_ADDRESS_PATTERN = re.compile(r"([\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?")
_HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9_.-]+")
# These determine how a request or a response is framed and encoded.
_RESERVED_HEADER_NAMES = {
    *("accept-encoding", "connection", "content-encoding", "content-length", "content-type"),
    *("expect", "te", "trailer", "transfer-encoding", "upgrade"),
}


def _resolve_secret(value: Any) -> Any:
    # Errors omit the path and the variable name, as users put the secret there by mistake.
    match value:
        case {"file": str(path)} if len(value) == 1:
            try:
                return Path(path).expanduser().read_text("utf-8-sig").rstrip("\r\n")
            except OSError, ValueError, RuntimeError:
                raise ValueError("cannot read the secret from `file`; check the path") from None
        case {"env": str(name)} if len(value) == 1:
            if not os.environ.get(name):
                raise ValueError("the environment variable named in `env` is not set; set it")
            return os.environ[name].rstrip("\r\n")
        case str() | SecretStr():
            return value
    # Numbers are rejected because YAML has already converted 0123 to 123.
    raise ValueError("should be a string in quotes, `{file: PATH}` or `{env: NAME}`")


def _normalize_http_url(text: str) -> str:
    try:
        url = HttpUrl(text if "://" in text else f"http://{text}")
    except ValueError:
        raise ValueError("should be an address such as http://localhost:8081") from None
    if url.username or url.password:
        raise ValueError("should contain no credentials; use `username` and `password`")
    return str(url).partition("#")[0].rstrip("/")


def parse_server_addresses(default_port: int, value: Any) -> str:
    """Normalize a list or a string of addresses to `host:port,host:port`."""
    servers = [str(server).strip().rpartition("://")[2].rstrip("/") for server in split_list(value)]
    addresses = [
        f"{match[1]}:{match[2] or default_port}"
        for match in map(_SERVER_ADDRESS_PATTERN.fullmatch, servers)
        if match and int(match[2] or 0) < 2**16
    ]
    if not addresses or len(addresses) < len(servers):
        raise ValueError(
            f"should be host:port, as in localhost:{default_port}, or a comma-separated list"
        )
    return ",".join(addresses)


def _parse_tls_flag(value: Any) -> Any:
    """Convert `true` to the default TLS settings, and `false` to None."""
    if not isinstance(value, bool | str):
        return {} if value is None else value
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("should be true, false, or a mapping such as `ca: FILE`")
    return {} if text in ("true", "yes", "on") else None


def _normalize_header_names(headers: Any) -> Any:
    """Convert the names to lower case, so that the environment overrides the file."""
    if not isinstance(headers, Mapping):
        return {} if headers is None else headers
    # The error omits the name: YAML parses `{X-Api-Key:abc}` and `{abc}` as a key without a value.
    if not all(
        _HEADER_NAME_PATTERN.fullmatch(str(name)) and value is not None
        for name, value in headers.items()
    ):
        raise ValueError(
            "each entry should be `Name: value`, with a name of letters, digits and dashes"
        )
    values_by_name = {str(name).lower(): value for name, value in headers.items()}
    if reserved_names := values_by_name.keys() & _RESERVED_HEADER_NAMES:
        raise ValueError(f"the HTTP client sets {min(reserved_names)} itself; remove it")
    return values_by_name


def _validate_header_value(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("should be one line of printable ASCII")
    return SecretStr(text)


Secret = Annotated[SecretStr, BeforeValidator(_resolve_secret)]
"""A literal string, `{file: PATH}` or `{env: NAME}`."""
HeaderValue = Annotated[Secret, AfterValidator(_validate_header_value)]
HttpAddress = Annotated[str, AfterValidator(_normalize_http_url)]


class TlsConfig(ConfigModel):
    ca: Path | None = None
    """A PEM file of trusted CA certificates. Default: the system trust store."""
    certificate: Path | None = None
    """The client certificate, for mutual TLS."""
    key: Path | None = None
    """The private key of the client certificate."""


OptionalTls = Annotated[
    TlsConfig | None, BeforeValidator(_parse_tls_flag, json_schema_input_type=TlsConfig | bool)
]


class HttpClientConfig(ConfigModel):
    token: Secret | None = None
    """Sent as a bearer token."""
    username: str | None = None
    """For basic authentication."""
    password: Secret | None = None
    headers: Annotated[dict[str, HeaderValue], BeforeValidator(_normalize_header_names)] = Field(
        default_factory=dict
    )
    """HTTP headers of every request, such as Mimir's `X-Scope-OrgID`. Each value is a secret."""
    tls: TlsConfig | None = None

    @model_validator(mode="after")
    def _validate_authorization(self) -> Self:
        if "authorization" in self.headers and (self.token or self.username):
            raise ValueError("`headers.Authorization` conflicts with `token` and `username`")
        return self
