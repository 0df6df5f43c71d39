"""Creates HTTP clients with the credentials, headers and certificates from the settings."""

import re
import ssl
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

import httpx

from controller.proxy import find_proxy_url
from controller.tls import create_tls_context
from schemas.config.connection import HttpClientConfig, TlsConfig
from schemas.errors import InputError

TIMEOUT_SECONDS = 10
_MAX_LOCATION_LENGTH = 200
_DEFAULT_LIMITS = httpx.Limits(max_connections=100, max_keepalive_connections=20)
_STICKY_LIMITS = httpx.Limits(max_connections=1, keepalive_expiry=None)


def create_http_client(
    url: str,
    config: HttpClientConfig,
    transport: httpx.AsyncBaseTransport | None = None,
    *,
    is_sticky: bool = False,
) -> httpx.AsyncClient:
    """The client follows no redirects, so credentials are sent only to `url`.

    With `is_sticky` it keeps one connection open, so that a load balancer selects one backend.
    """
    parsed_url = httpx.URL(url)
    base_url = parsed_url.copy_with(userinfo=b"", query=None)
    headers = {name: value.get_secret_value() for name, value in config.headers.items()}
    auth = None
    if config.token and config.username:
        raise InputError(f"{base_url} has both a `token` and a `username`; keep one.")
    if config.token:
        token = config.token.get_secret_value().strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(
                f"The `token` for {base_url} should be one line of ASCII; copy it again."
            )
        headers["Authorization"] = f"Bearer {token}"
    if config.username:
        auth = (config.username, config.password.get_secret_value() if config.password else "")
    proxy_options = None if transport else build_proxy_options(url)
    return httpx.AsyncClient(
        base_url=base_url,
        params=parsed_url.params,
        headers=headers,
        auth=auth,
        verify=_create_ssl_context(base_url, config.tls or TlsConfig()),
        timeout=TIMEOUT_SECONDS,
        limits=_STICKY_LIMITS if is_sticky else _DEFAULT_LIMITS,
        transport=transport,
        proxy=httpx.Proxy(**proxy_options) if proxy_options else None,
        trust_env=False,
    )


def build_proxy_options(url: str) -> dict[str, Any] | None:
    """Return the arguments of httpx's `Proxy` for requests to `url`; None if there is no proxy."""
    if not (proxy_url := find_proxy_url(url)):
        return None
    is_encrypted = proxy_url.lower().startswith("https:")
    return {
        "url": proxy_url,
        "ssl_context": create_tls_context(TlsConfig()) if is_encrypted else None,
    }


def redact_secrets(server_text: str, config: HttpClientConfig) -> str:
    """Mask the header values and credentials of `config`, which a server may quote in an error."""
    secrets = filter(None, (config.token, config.password, *config.headers.values()))
    secret_values = {secret.get_secret_value().strip() for secret in secrets}
    # A server may quote only the credentials of `Bearer abc`, or one tenant of `a|b`.
    secret_values |= {
        word for value in secret_values for word in value.rpartition(" ")[2].split("|")
    }
    secret_values |= {quote(value, safe="") for value in secret_values}
    for value in sorted(filter(None, secret_values), key=len, reverse=True):
        server_text = re.sub(rf"(?<![^\W_]){re.escape(value)}(?![^\W_])", "***", server_text)
    return server_text


def format_redirect(request_url: str, status_code: int, location: str) -> str:
    """Describe a redirect, without the target's credentials and query, which may hold secrets."""
    try:
        target_url = urlsplit(urljoin(request_url, location))
        address = target_url.netloc.rpartition("@")[2]
        target = f"{target_url.scheme}://{address}{target_url.path.partition(';')[0]}"
    except ValueError:
        target = "an invalid URL"
    return (
        f"returned a redirect (HTTP {status_code}) to {target[:_MAX_LOCATION_LENGTH]}, "
        "which Autopilot does not follow"
    )


def find_redirect(response: httpx.Response, config: HttpClientConfig) -> str | None:
    """Return the description of `response` if it is a redirect."""
    if not response.has_redirect_location:
        return None
    location = redact_secrets(response.headers["location"], config)
    return format_redirect(str(response.url), response.status_code, location)


def _create_ssl_context(base_url: httpx.URL, tls: TlsConfig) -> ssl.SSLContext:
    if base_url.scheme == "https":
        return create_tls_context(tls)
    if tls != TlsConfig():
        raise InputError(
            f"{base_url} has `tls` settings but is not encrypted; start it with https://."
        )
    # Plain HTTP needs no CAs, and loading the system's takes tens of milliseconds per client.
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
