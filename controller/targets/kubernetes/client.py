"""Requests to one namespace of the Kubernetes API. Every failure becomes a `TargetError`."""

import asyncio
import re
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import msgspec
lazy import aiohttp
lazy from kubernetes.aio.client import ApiClient

from controller.http_client import TIMEOUT_SECONDS
from controller.targets.base import RequestRejectedError, TargetError
from controller.targets.kubernetes.credentials import create_api_client
from schemas.config.kubernetes import KubernetesConfig

DEPLOYMENTS, SESSION_JOBS = "flinkdeployments", "flinksessionjobs"
BLUE_GREEN_DEPLOYMENTS = "flinkbluegreendeployments"
PODS, EVENTS, CONFIG_MAPS, NODES = "pods", "events", "configmaps", "nodes"
LIMIT_RANGES, RESOURCE_QUOTAS = "limitranges", "resourcequotas"
FIELD_MANAGER = "flink-autopilot"
_FLINK_API_GROUP = "flink.apache.org"
_ACCESS_REVIEWS = "selfsubjectaccessreviews"
_HTTP_METHODS = {"list": "GET", "patch": "PATCH", "create": "POST"}
_PAGE_SIZE = 500
_WATCH_TIMEOUT_SECONDS = 300
_MAX_MESSAGE_CHARACTERS = 500
# A validation error quotes the whole object, which may hold secrets, before it gives the cause.
_ECHOED_OBJECT_PATTERN = re.compile(r'^.*?Invalid value: "\{.*\}": ')
_PERMANENT_PATCH_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)

type KubernetesObject = dict[str, Any]


class ConflictError(TargetError):
    """The object's `resourceVersion` has changed since it was read."""


class UnavailableResourceError(TargetError):
    """RBAC forbids listing the resource, or its CRD is not installed."""


class KubernetesClient:
    """Reloads its credentials after HTTP 401 and after a connection error.

    It exchanges plain JSON through the library's `ApiClient`. Importing the typed `CoreV1Api`
    would cost 0.8 s and 27 MiB, for four fields of a pod.
    """

    def __init__(self, settings: KubernetesConfig, namespace: str) -> None:
        self._settings, self._namespace = settings, namespace
        self._api_client: ApiClient | None = None
        self._previous_api_client: ApiClient | None = None
        self._lock = asyncio.Lock()

    async def list_objects(
        self, plural: str, label_selector: str = "", name: str | None = None
    ) -> list[KubernetesObject]:
        return (await self.list_versioned_objects(plural, label_selector, name))[0]

    async def list_optional_objects(
        self, plural: str, label_selector: str = "", name: str | None = None
    ) -> list[KubernetesObject]:
        """Return an empty list instead of raising `UnavailableResourceError`."""
        try:
            return await self.list_objects(plural, label_selector, name)
        except UnavailableResourceError:
            return []

    async def list_versioned_objects(
        self, plural: str, label_selector: str = "", name: str | None = None
    ) -> tuple[list[KubernetesObject], str]:
        """Return the objects, and the `resourceVersion` from which to watch them."""
        query = {"labelSelector": label_selector, "limit": str(_PAGE_SIZE)}
        if name is not None:
            query["fieldSelector"] = f"metadata.name={name}"
        objects: list[KubernetesObject] = []
        while True:
            page = await self._request("list", plural, query_params=query)
            objects += page["items"]
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return objects, page["metadata"].get("resourceVersion", "")

    async def watch_objects(
        self, plural: str, label_selector: str, resource_version: str
    ) -> AsyncIterator[KubernetesObject]:
        """Yield each object after each change, its deletion included, until the watch expires."""
        api_client = await self._get_api_client()
        query = {
            "watch": "true",
            "labelSelector": label_selector,
            "resourceVersion": resource_version,
            "timeoutSeconds": str(_WATCH_TIMEOUT_SECONDS),
        }
        try:
            response = await _open_response(
                api_client,
                "GET",
                self._get_collection_path(plural),
                {"query_params": query},
                _WATCH_TIMEOUT_SECONDS + TIMEOUT_SECONDS,
            )
            async with response:
                if response.status != HTTPStatus.OK:
                    message = (await _read_json_object(response)).get("message", "")
                    raise self._build_status_error(response.status, message, "watch", plural)
                # `readline` rejects a line as long as a large pod.
                partial_line = b""
                async for chunk in response.content.iter_any():
                    *lines, partial_line = (partial_line + chunk).split(b"\n")
                    for event in map(msgspec.json.decode, lines):
                        if event["type"] == "ERROR":  # `resource_version` has been compacted.
                            return
                        yield event["object"]
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            raise _build_connection_error(api_client, error) from None

    async def create_object(self, plural: str, body: KubernetesObject) -> None:
        await self._request("create", plural, body=body)

    async def patch_object(
        self, plural: str, name: str, merge_patch: KubernetesObject
    ) -> KubernetesObject:
        return await self._request(
            "patch",
            plural,
            path_params={"name": name},
            query_params={"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict"},
            header_params={"Content-Type": "application/merge-patch+json"},
            body=merge_patch,
        )

    async def has_permission(self, verb: str, plural: str, name: str = "") -> bool:
        """Ask as `kubectl auth can-i` does. An empty `name` stands for every object."""
        attributes = {
            "namespace": "" if plural == NODES else self._namespace,
            "verb": verb,
            "group": _FLINK_API_GROUP if _is_flink_resource(plural) else "",
            "resource": plural,
            "name": name,
        }
        review = await self._request(
            "create", _ACCESS_REVIEWS, body={"spec": {"resourceAttributes": attributes}}
        )
        return bool(review.get("status", {}).get("allowed"))

    async def aclose(self) -> None:
        for api_client in filter(None, (self._api_client, self._previous_api_client)):
            await api_client.close()

    async def _request(self, verb: str, plural: str, **parameters: Any) -> KubernetesObject:
        method = _HTTP_METHODS[verb]
        path = self._get_collection_path(plural) + ("/{name}" if verb == "patch" else "")
        api_client = await self._get_api_client()
        try:
            status, body = await _send_request(api_client, method, path, parameters)
            if status == HTTPStatus.UNAUTHORIZED:
                api_client = await self._get_api_client(expired_client=api_client)
                status, body = await _send_request(api_client, method, path, parameters)
        except (aiohttp.ClientError, OSError) as error:
            # A certificate may have been renewed.
            await self._get_api_client(expired_client=api_client)
            raise _build_connection_error(api_client, error) from None
        if status < HTTPStatus.MULTIPLE_CHOICES and "metadata" in body:
            return body
        message = _ECHOED_OBJECT_PATTERN.sub("", str(body.get("message", "")))
        raise self._build_status_error(status, message[:_MAX_MESSAGE_CHARACTERS], verb, plural)

    def _get_collection_path(self, plural: str) -> str:
        if plural == _ACCESS_REVIEWS:
            return f"/apis/authorization.k8s.io/v1/{plural}"
        if plural == NODES:
            return f"/api/v1/{plural}"
        api_path = f"/apis/{_FLINK_API_GROUP}/v1beta1" if _is_flink_resource(plural) else "/api/v1"
        return f"{api_path}/namespaces/{self._namespace}/{plural}"

    async def _get_api_client(self, expired_client: ApiClient | None = None) -> ApiClient:
        async with self._lock:
            if self._api_client is None or self._api_client is expired_client:
                new_client = await asyncio.to_thread(create_api_client, self._settings)
                # The replaced client stays open for the requests that are still in flight.
                if self._previous_api_client:
                    await self._previous_api_client.close()
                self._api_client, self._previous_api_client = new_client, self._api_client
            return self._api_client

    def _build_status_error(self, status: int, message: str, verb: str, plural: str) -> TargetError:
        text = f"Kubernetes rejected `{verb}` on {plural} in namespace {self._namespace}"
        text += f": {message.rstrip('.')}." if message else f" (HTTP {status})."
        if status == HTTPStatus.CONFLICT:
            return ConflictError(text)
        if status == HTTPStatus.UNAUTHORIZED:
            text += " Renew the token or the client certificate."
        elif plural == _ACCESS_REVIEWS:
            text += " Check the credentials with `kubectl auth can-i --list`."
        elif status == HTTPStatus.FORBIDDEN and f"cannot {verb} resource" in message:
            text += f" Grant `{verb}` on {plural} in a Role of that namespace."
        elif status == HTTPStatus.NOT_FOUND and verb == "list":
            text += " Check that the Flink Kubernetes Operator is installed in this cluster."
        elif status == HTTPStatus.BAD_REQUEST and verb == "list":
            text += " Check `kubernetes.labels`."
        if verb == "list" and status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            return UnavailableResourceError(text)
        is_permanent = verb == "patch" and status in _PERMANENT_PATCH_STATUSES
        return RequestRejectedError(text) if is_permanent else TargetError(text)


def _is_flink_resource(plural: str) -> bool:
    return plural in (DEPLOYMENTS, SESSION_JOBS, BLUE_GREEN_DEPLOYMENTS)


async def _send_request(
    api_client: ApiClient, method: str, path: str, parameters: dict[str, Any]
) -> tuple[int, KubernetesObject]:
    response = await _open_response(api_client, method, path, parameters, TIMEOUT_SECONDS)
    return response.status, await _read_json_object(response)


async def _open_response(
    api_client: ApiClient,
    method: str,
    path: str,
    parameters: dict[str, Any],
    read_timeout_seconds: float,
) -> aiohttp.ClientResponse:
    request = await api_client.param_serialize(
        method, path, auth_settings=["BearerToken"], **parameters
    )
    timeout = aiohttp.ClientTimeout(connect=TIMEOUT_SECONDS, sock_read=read_timeout_seconds)
    response: aiohttp.ClientResponse = (
        await api_client.call_api(*request, _request_timeout=timeout)
    ).response
    return response


async def _read_json_object(response: aiohttp.ClientResponse) -> KubernetesObject:
    """Return an empty object if the body is not a JSON object."""
    try:
        return msgspec.json.decode(await response.read(), type=dict[str, Any])
    except msgspec.DecodeError:
        return {}


def _build_connection_error(api_client: ApiClient, error: Exception) -> TargetError:
    address = urlsplit(api_client.configuration.host).netloc.rpartition("@")[2]
    # The text of other errors can hold the server's or the proxy's URL, with its password.
    os_error = getattr(error, "os_error", None) or getattr(error, "certificate_error", None)
    return TargetError(
        f"Cannot reach Kubernetes at {address} ({os_error or type(error).__name__})."
        " Check the server address and its certificate authority."
    )
