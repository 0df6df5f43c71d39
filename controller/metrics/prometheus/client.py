"""Instant and range queries to Prometheus, or to any server with its HTTP API."""

import math
from contextlib import aclosing
from typing import Any, NamedTuple, Self

import httpx
import msgspec

from controller.http_client import create_http_client, find_redirect, redact_secrets
from schemas.config.prometheus import PrometheusConfig
from schemas.errors import AutopilotError, InputError
from schemas.units import MIB, format_bytes

MAX_POINTS_PER_SERIES = 10_000  # In one response; Prometheus rejects more than 11,000.
MAX_RESPONSE_BYTES = 128 * MIB
_MAX_ERROR_LENGTH = 500


class PrometheusError(AutopilotError):
    """The server is unreachable, failed, or does not implement the Prometheus API."""


class Series(NamedTuple):
    labels: dict[str, str]
    points: list[tuple[float, float]]
    """Epoch seconds and values, oldest first. NaN and infinite values are omitted."""

    @property
    def name(self) -> str:
        labels = (f'{key}="{value}"' for key, value in self.labels.items() if key != "__name__")
        return f"{self.labels.get('__name__', '')}{{{', '.join(labels)}}}"


class _SeriesResult(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] | None = None
    values: list[tuple[float, str]] = []


class _QueryData(msgspec.Struct):
    result: list[_SeriesResult]


class _Response[Data](msgspec.Struct):
    status: str
    data: Data | None = None
    error: str = ""


class PrometheusClient:
    """A query that the server rejects raises `InputError`; other failures `PrometheusError`."""

    def __init__(self, config: PrometheusConfig, timeout_seconds: float = 60):
        self._config = config
        self._url = config.url.partition("?")[0]  # The query string may contain an API key.
        self._http = create_http_client(config.url, config)
        self._http.timeout = httpx.Timeout(timeout_seconds)

    async def query(self, promql: str, time: float | None = None) -> list[Series]:
        """Evaluate `promql` at `time`, which defaults to the server's current time."""
        parameters = {"query": promql} | ({} if time is None else {"time": time})
        return await self._run_query("query", parameters)

    async def query_range(self, promql: str, start: float, end: float, step: float) -> list[Series]:
        """Evaluate `promql` every `step` seconds from `start` to `end`, for any range length."""
        series_by_labels: dict[frozenset[tuple[str, str]], Series] = {}
        for first_index in range(0, int((end - start) // step) + 1, MAX_POINTS_PER_SERIES):
            parameters = {
                "query": promql,
                "start": start + first_index * step,
                "end": min(end, start + (first_index + MAX_POINTS_PER_SERIES - 1) * step),
                "step": step,
            }
            for labels, points in await self._run_query("query_range", parameters):
                series = series_by_labels.setdefault(frozenset(labels.items()), Series(labels, []))
                series.points.extend(points)
        return list(series_by_labels.values())

    async def list_metric_names(self, start: float, end: float) -> list[str]:
        """Return the metrics with samples from `start` to `end`. A server may return more."""
        query = {"start": start, "end": end}
        request = self._http.build_request("GET", "/api/v1/label/__name__/values", params=query)
        return await self._fetch_data(request, list[str])

    async def _run_query(self, endpoint: str, parameters: dict[str, Any]) -> list[Series]:
        request = self._http.build_request("POST", f"/api/v1/{endpoint}", data=parameters)
        query_data = await self._fetch_data(request, _QueryData)
        try:
            return [_parse_series(result) for result in query_data.result]
        except ValueError:
            raise self._build_format_error(200) from None

    async def _fetch_data[Data](self, request: httpx.Request, data_type: type[Data]) -> Data:
        response, body = await self._send_request(request)
        status = response.status_code
        if redirect := find_redirect(response, self._config):
            raise PrometheusError(
                f"{self._url} {redirect}; if that is Prometheus's address, use it as "
                "`prometheus.url`; if it is a sign-in page, set `token` or `headers`"
            )
        if status in (401, 403):
            raise PrometheusError(
                f"{self._url} denied access (HTTP {status}); check the token, the username and "
                "password, or the `headers` (Mimir requires X-Scope-OrgID), under `prometheus` "
                "in the settings"
            )
        try:
            envelope = msgspec.json.decode(body, type=_Response[data_type])  # type: ignore[valid-type]
        except msgspec.DecodeError, ValueError:
            raise self._build_format_error(status) from None
        if envelope.data is not None and envelope.status == "success":
            return envelope.data
        cause = redact_secrets(envelope.error, self._config)[:_MAX_ERROR_LENGTH]
        if status in (400, 422):
            raise InputError(f"Prometheus rejected the query: {cause}")
        raise PrometheusError(f"{self._url} failed (HTTP {status}): {cause}")

    async def _send_request(self, request: httpx.Request) -> tuple[httpx.Response, bytearray]:
        body = bytearray()
        try:
            async with aclosing(await self._http.send(request, stream=True)) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise InputError(
                            f"Prometheus's response exceeds {format_bytes(MAX_RESPONSE_BYTES)}; "
                            "narrow the query, or wrap it in sum()"
                        )
        except httpx.HTTPError as error:
            cause = redact_secrets(str(error), self._config) or type(error).__name__
            raise PrometheusError(
                f"cannot reach Prometheus at {self._url}: {cause}; check the address"
            ) from None
        return response, body

    def _build_format_error(self, status: int) -> PrometheusError:
        return PrometheusError(
            f"{self._url} did not return time series (HTTP {status}); check the address, "
            "with any path prefix, and that the query returns a vector"
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _parse_series(result: _SeriesResult) -> Series:
    raw_points = [result.value] if result.value else result.values
    points = ((time, float(value)) for time, value in raw_points)
    return Series(result.metric, [point for point in points if math.isfinite(point[1])])
