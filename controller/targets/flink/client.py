"""The REST client of one Flink cluster. Failures raise `TargetError` with a cause and a fix."""

import asyncio
import math
import re
import ssl
from collections.abc import Awaitable, Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx
import msgspec

from controller.http_client import (
    TIMEOUT_SECONDS,
    create_http_client,
    find_redirect,
    redact_secrets,
)
from controller.targets.base import RequestRejectedError, TargetError
from controller.targets.flink.responses import Metric
from schemas.config.connection import HttpClientConfig
from schemas.units import format_duration

_MAX_CONCURRENT_REQUESTS = 8
_MAX_QUERY_BYTES = 3000  # Flink returns 404 for a request line of more than 4,096 bytes.
_MAX_EXCEPTION_MESSAGE_LENGTH = 300


class ClusterUnreachableError(TargetError):
    """Other requests to this cluster are likely to fail too."""


class NotFoundError(RequestRejectedError):
    """The job, or the requested resource of the job, does not exist."""


class UnsupportedOperationError(RequestRejectedError):
    """The job's scheduler does not support the request."""


class _ErrorResponse(msgspec.Struct):
    errors: list[str]


class FlinkClient:
    def __init__(
        self,
        url: str,
        config: HttpClientConfig,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        is_sticky: bool = False,
    ) -> None:
        self._config = config
        self._http = create_http_client(url, config, transport, is_sticky=is_sticky)
        self._semaphore = asyncio.Semaphore(1 if is_sticky else _MAX_CONCURRENT_REQUESTS)
        self._connect_failed_at = -math.inf
        self._connect_error_message = ""
        self.url = str(self._http.base_url).rstrip("/")
        """Contains no credentials, so it can be logged."""

    async def get[T](self, path: str, response_type: type[T], **query: str) -> T:
        return await self.request("GET", path, response_type, query=query)

    async def request[T](
        self,
        method: str,
        path: str,
        response_type: type[T],
        body: object = None,
        query: dict[str, str] | None = None,
    ) -> T:
        response = await self._send_request(method, path, body, query)
        if not response.is_success:
            raise self._build_response_error(response, f"{method} {path}")
        try:
            return msgspec.json.decode(response.content, type=response_type)
        except msgspec.DecodeError:
            raise self._build_not_flink_error(f"cannot decode the response of {path}") from None

    async def read_metrics(self, path: str, names: Iterable[str]) -> dict[str, float]:
        """Return the metrics in `names` that exist and have a finite, non-negative value."""
        responses = await gather_all(
            self.get(path, list[Metric], get=query) for query in join_metric_names(names)
        )
        values = {}
        for metric in (metric for response in responses for metric in response):
            with suppress(ValueError):
                if 0 <= (value := float(metric.value or "")) < math.inf:
                    values[metric.id] = value
        return values

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _send_request(
        self, method: str, path: str, body: object, query: dict[str, str] | None
    ) -> httpx.Response:
        loop = asyncio.get_running_loop()
        queued_at = loop.time()
        async with self._semaphore:
            # Fail fast, or each request queued behind a failed connect would wait for the timeout.
            if self._connect_failed_at > queued_at:
                raise ClusterUnreachableError(self._connect_error_message)
            try:
                payload = msgspec.to_builtins(body)
                return await self._http.request(method, path, params=query, json=payload)
            except (httpx.HTTPError, ssl.SSLError) as error:
                message = self._format_connection_error(error)
                if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                    self._connect_failed_at, self._connect_error_message = loop.time(), message
                raise ClusterUnreachableError(message) from None

    def _format_connection_error(self, error: Exception) -> str:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return (
                f"The certificate of {self.url} is not trusted ({error}). Set `tls.ca` to the CA"
                " that signed it, and use a host name that it covers."
            )
        if isinstance(error, httpx.TimeoutException):
            return (
                f"The request to Flink at {self.url} timed out after"
                f" {format_duration(TIMEOUT_SECONDS)}. Check that the JobManager is running and"
                " that no firewall blocks the connection."
            )
        hint = "Check that the JobManager is running and that this is its REST address"
        if self.url.startswith("https"):
            hint += "; if it requires a client certificate, set `tls.certificate` and `tls.key`"
        cause = redact_secrets(str(error), self._config) or type(error).__name__
        return f"Cannot reach Flink at {self.url} ({cause}). {hint}."

    def _build_response_error(self, response: httpx.Response, request_line: str) -> TargetError:
        status = response.status_code
        if status in (401, 403):
            return ClusterUnreachableError(
                f"{self.url} rejected the credentials for {request_line} (HTTP {status}). Check the"
                " cluster's `token`, its `username` and `password`, or its `headers`."
            )
        if redirect := find_redirect(response, self._config):
            return TargetError(
                f"{request_line} at {self.url} {redirect}. If that is Flink's address, use it as"
                " the cluster's `url`; if it is a sign-in page, set `token` or `headers`."
            )
        try:
            errors = msgspec.json.decode(response.content, type=_ErrorResponse).errors
        except msgspec.DecodeError:
            if status >= 500 or status == 429:
                return TargetError(
                    f"A proxy at {self.url} returned HTTP {status}. Check that the JobManager"
                    " behind it is running."
                )
            return self._build_not_flink_error(f"{request_line} returned HTTP {status}")
        stack_trace = "\n".join(errors)
        if stack_trace.startswith(("Unable to load requested file", "Not found")):
            return self._build_not_flink_error(f"{request_line} returned HTTP {status}")
        cause = _extract_exception_message(redact_secrets(stack_trace, self._config))
        message = f"Flink at {self.url} rejected {request_line}: {cause}"
        if status == 404 or "FlinkJobNotFoundException" in stack_trace:
            return NotFoundError(message)
        if "UnsupportedOperationException" in stack_trace:
            return UnsupportedOperationError(message)
        return RequestRejectedError(message) if status < 500 else TargetError(message)

    def _build_not_flink_error(self, detail: str) -> TargetError:
        return TargetError(
            f"{self.url} is not a Flink REST API: {detail}. Use the address of Flink's web UI,"
            " with any path prefix."
        )


async def gather_all[T](awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but waits for all `awaitables` before raising the first error."""
    results: list[Any] = await asyncio.gather(*awaitables, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def join_metric_names(names: Iterable[str]) -> Iterator[str]:
    """Yield comma-separated batches of `names`, each within _MAX_QUERY_BYTES when URL-encoded."""
    batch: list[str] = []
    batch_bytes = 0
    for name in names:
        name_bytes = len(quote(f"{name},", safe=""))
        if batch and batch_bytes + name_bytes > _MAX_QUERY_BYTES:
            yield ",".join(batch)
            batch, batch_bytes = [], 0
        batch.append(name)
        batch_bytes += name_bytes
    if batch:
        yield ",".join(batch)


def _extract_exception_message(stack_trace: str) -> str:
    """Return the first message in a Java stack trace, without class names."""
    match = re.search(r"^(?:[\w.$]+(?:Exception|Error): )+(.*)", stack_trace, re.MULTILINE)
    return (match[1] if match else stack_trace.partition("\n")[0])[:_MAX_EXCEPTION_MESSAGE_LENGTH]
