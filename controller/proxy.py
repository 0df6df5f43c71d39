"""Selects the proxy of a URL from HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

_API_SERVER_HOST_NAMES = (
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)


def find_proxy_url(url: str) -> str | None:
    """Return None for a direct connection.

    Unlike httpx and aiohttp, this supports CIDR ranges in NO_PROXY, as Kubernetes' clients do.
    """
    parsed_url, proxy_urls = urlsplit(url), getproxies()
    host = parsed_url.hostname or ""
    proxy_url = proxy_urls.get(parsed_url.scheme) or proxy_urls.get("all")
    if (
        not proxy_url
        or _is_in_cluster_api_server(host)
        or _is_in_any_network(host, proxy_urls.get("no", "").split(","))
        or proxy_bypass(parsed_url.netloc.rpartition("@")[2])
    ):
        return None
    return proxy_url if "://" in proxy_url else f"http://{proxy_url}"


def _is_in_cluster_api_server(host: str) -> bool:
    service_host = os.environ.get("KUBERNETES_SERVICE_HOST", "").lower()
    return bool(service_host) and host in (service_host, *_API_SERVER_HOST_NAMES)


def _is_in_any_network(host: str, no_proxy_entries: list[str]) -> bool:
    for no_proxy_entry in no_proxy_entries:
        with suppress(ValueError):  # `host` or the entry is a host name.
            if ip_address(host) in ip_network(no_proxy_entry.strip(), strict=False):
                return True
    return False
