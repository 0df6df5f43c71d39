"""Checks each request's host, origin, token and body, and adds security headers."""

import hashlib
import hmac
import re
from ipaddress import ip_address

from pydantic import SecretStr
from pydantic_core import from_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from autopilot.api.errors import build_error_response
from schemas.api.error import MAX_REQUEST_BYTES
from schemas.config.api import ApiConfig

_PROBE_PATHS = ("/healthz", "/readyz", "/metrics")
# Such names cannot be registered publicly, so they are safe from DNS rebinding.
_INTERNAL_HOST_PATTERN = re.compile(r"[^.]+|.+\.(svc|local|internal)")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AccessControlMiddleware:
    def __init__(self, app: ASGIApp, api: ApiConfig, loopback: bool) -> None:
        self._app, self._api, self._is_loopback = app, api, loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request, path = Request(scope, receive), scope["path"]

        async def send_message_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                cache_control = "no-cache" if _is_static_path(path) else "no-store"
                MutableHeaders(scope=message).update(
                    _SECURITY_HEADERS | {"Cache-Control": cache_control}
                )
            await send(message)

        try:
            body = self._find_rejection(request, path) or await _read_body(request)
        except ClientDisconnect:
            return
        if isinstance(body, Response):
            await body(scope, receive, send_message_with_headers)
            return
        buffered_messages = [{"type": "http.request", "body": body}]

        async def receive_buffered_message() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        await self._app(scope, receive_buffered_message, send_message_with_headers)

    def _find_rejection(self, request: Request, path: str) -> Response | None:
        api, headers = self._api, request.headers
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        has_write_token = _is_matching_token(token, api.token)
        has_read_token = _is_matching_token(token, api.read_token)
        request.state.may_write = has_write_token or not api.requires_token
        # Off loopback, the token protects all paths but the probes, whatever the Host header.
        requires_known_host = self._is_loopback or (
            path in _PROBE_PATHS and not (has_write_token or has_read_token)
        )
        if requires_known_host and not self._is_known_host(headers.get("host", "")):
            message = "the Host header is not allowed; to allow it, add it to `api.hosts`"
            return build_error_response(403, "foreign_host", message)
        # A link from another site may open the console, since that reveals nothing to it.
        is_document = headers.get("sec-fetch-dest") == "document"
        is_navigation = is_document and request.method == "GET" and path == "/"
        if _is_cross_site(headers) and not is_navigation:
            return build_error_response(
                403, "cross_site", "requests from other web sites are refused"
            )
        if (
            not api.requires_token
            or has_write_token
            or _is_static_path(path)
            or path in _PROBE_PATHS
        ):
            return None
        if not has_read_token:
            cause = "the token is invalid" if token else "a token is required"
            message = f"{cause}; send `api.token` or `api.read_token` as a bearer token"
            return build_error_response(
                401, "unauthorized", message, {"WWW-Authenticate": "Bearer"}
            )
        if request.method not in ("GET", "HEAD") and not path.endswith("/preview"):
            return build_error_response(
                403, "read_only", "this token is read-only; use `api.token` to make changes"
            )
        return None

    def _is_known_host(self, host: str) -> bool:
        """Prevents DNS rebinding, by which another site's requests would be same-origin."""
        host_name = re.sub(r"\.?(:\d*)?$", "", host.lower()).strip("[]")
        if host_name in ("", "localhost", *self._api.hosts) or host_name.endswith(".localhost"):
            return True
        try:
            return bool(ip_address(host_name))
        except ValueError:
            return not self._is_loopback and bool(_INTERNAL_HOST_PATTERN.fullmatch(host_name))


def _is_static_path(path: str) -> bool:
    """Whether `path` has the same content in every installation."""
    return path in ("/", "/api/openapi.json") or path.startswith("/console/")


def _is_cross_site(headers: Headers) -> bool:
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")


def _is_matching_token(token: str, secret: SecretStr | None) -> bool:
    """Compare digests, so that timing does not reveal the secret's length either."""
    if secret is None:
        return False
    actual_digest = hashlib.sha256(token.encode()).digest()
    expected_digest = hashlib.sha256(secret.get_secret_value().encode()).digest()
    return hmac.compare_digest(actual_digest, expected_digest)


async def _read_body(request: Request) -> bytes | Response:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            message = f"the request body exceeds the limit of {MAX_REQUEST_BYTES >> 20} MiB"
            return build_error_response(413, "too_large", message)
    if body and "json" not in request.headers.get("content-type", ""):
        return build_error_response(
            400, "not_json", "send the body with `Content-Type: application/json`"
        )
    try:
        # Stricter than FastAPI's parser, which accepts NaN and lone surrogates.
        from_json(body.removeprefix(b"\xef\xbb\xbf") or b"null", allow_inf_nan=False)
    except ValueError as error:
        return build_error_response(400, "not_json", f"the body is not valid JSON: {error}")
    return bytes(body)
