"""OAuth access tokens for SASL/OAUTHBEARER, from a token endpoint (by Authlib) or a file."""

import asyncio
import base64
import json
import threading
import time
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import httpx2
from aiokafka.abc import AbstractTokenProvider  # type: ignore[import-untyped]
from authlib.integrations.httpx_client import OAuth2Client, OAuthError

from controller.http_client import build_proxy_options, format_redirect
from controller.tls import create_tls_context, format_untrusted_certificate_error
from schemas.config.connection import TlsConfig
from schemas.config.kafka import SaslConfig
from streams.kafka.errors import KafkaClientError

_REQUEST_TIMEOUT_SECONDS = 4
_RETRY_INTERVAL_SECONDS = 5.0
_FILE_RELOAD_INTERVAL_SECONDS = 60.0
_DEFAULT_TOKEN_LIFETIME_SECONDS = 300.0
_TLS_KEY = "kafka.sasl.token_endpoint_tls"
_REJECTION_STATUS_CODES = HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN


class Token(NamedTuple):
    value: str
    expires_at: float


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """A thread-safe token cache, shared by the librdkafka and aiokafka clients of a process."""

    def __init__(self, sasl: SaslConfig) -> None:
        self.error: str | None = None
        """The error message of the latest refresh, if it failed."""
        self._sasl = sasl
        self._token = Token("", 0)
        self._next_refresh_time = 0.0
        self._lock = threading.Lock()

    def get_token(self) -> Token:
        """Refresh the token if that is due. If the refresh fails, use it until it expires."""
        with self._lock:
            if time.time() >= self._next_refresh_time:
                self._refresh_token()
            if self.error and self._token.expires_at <= time.time():
                raise KafkaClientError(self.error)
            return self._token

    def get_librdkafka_token(self, _: str) -> tuple[str, float, str, dict[str, str]]:
        """Implements librdkafka's `oauth_cb`."""
        return *self.get_token(), "", self._sasl.extensions

    async def token(self) -> str:
        """Implements aiokafka's `AbstractTokenProvider`, as does `extensions`."""
        return (await asyncio.to_thread(self.get_token)).value

    def extensions(self) -> dict[str, str]:
        return self._sasl.extensions

    def _refresh_token(self) -> None:
        path = self._sasl.token_file
        try:
            self._token = _read_token(path) if path else _fetch_token(self._sasl)
        except KafkaClientError as error:
            self.error, delay_seconds = str(error), _RETRY_INTERVAL_SECONDS
        else:
            # Precedes librdkafka's next callback, which comes at 80% of the remaining lifetime.
            self.error, delay_seconds = None, (self._token.expires_at - time.time()) / 2
            if path:
                delay_seconds = min(delay_seconds, _FILE_RELOAD_INTERVAL_SECONDS)
        self._next_refresh_time = time.time() + delay_seconds


def _read_token(path: Path) -> Token:
    try:
        return _parse_token(path.read_text("utf-8-sig").strip(), None, str(path))
    except OSError, ValueError:
        message = f"cannot read a token from {path}; check `kafka.sasl.token_file`"
        raise KafkaClientError(message) from None


def _fetch_token(sasl: SaslConfig) -> Token:
    """Errors include neither the response nor their cause, which may contain the client secret."""
    assert sasl.token_endpoint and sasl.client_secret
    endpoint = f"the token endpoint {sasl.token_endpoint.partition('?')[0]}"
    proxy_options = build_proxy_options(sasl.token_endpoint)
    client = OAuth2Client(
        sasl.client_id,
        sasl.client_secret.get_secret_value(),
        scope=sasl.scope,
        verify=create_tls_context(sasl.token_endpoint_tls or TlsConfig(), _TLS_KEY),
        timeout=_REQUEST_TIMEOUT_SECONDS,
        proxy=httpx2.Proxy(**proxy_options) if proxy_options else None,
        trust_env=False,
        event_hooks={"response": [httpx2.Response.raise_for_status]},
    )
    try:
        with client:
            response = client.fetch_token(sasl.token_endpoint, grant_type="client_credentials")
        return _parse_token(response["access_token"], response.get("expires_in"), endpoint)
    except httpx2.HTTPStatusError as error:
        status_code = error.response.status_code
        if status_code in _REJECTION_STATUS_CODES:
            raise KafkaClientError(
                f"{endpoint} rejected the client credentials (HTTP {status_code}); "
                "check `client_id`, `client_secret` and `scope` under `kafka.sasl`"
            ) from None
        cause = f"returned no access token (HTTP {status_code})"
        if error.response.has_redirect_location:
            location = error.response.headers["location"]
            cause = format_redirect(sasl.token_endpoint, status_code, location)
    except (httpx2.HTTPError, OSError) as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise KafkaClientError(format_untrusted_certificate_error(endpoint, _TLS_KEY)) from None
        cause = "is unreachable"
    except OAuthError, ValueError, LookupError, TypeError, AttributeError:
        cause = "returned no valid access token"
    raise KafkaClientError(f"{endpoint} {cause}; check `kafka.sasl.token_endpoint`")


def _parse_token(value: str, expires_in: float | str | None, source: str) -> Token:
    if not (value and value.isascii() and value.isprintable()) or " " in value:
        raise ValueError("a token must be printable ASCII without spaces")
    expires_at = time.time() + float(expires_in) if expires_in else _parse_expiry(value)
    if expires_at <= time.time():
        raise KafkaClientError(
            f"the token from {source} has expired; check its renewal and the system clock"
        )
    return Token(value, expires_at)


def _parse_expiry(token: str) -> float:
    """Return the unverified `exp` claim: the broker verifies the token."""
    try:
        return float(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"])
    except ValueError, LookupError, TypeError:  # Not a JWT.
        return time.time() + _DEFAULT_TOKEN_LIFETIME_SECONDS
