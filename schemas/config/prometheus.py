"""Prometheus connection settings."""

from schemas.config.connection import HttpAddress, HttpClientConfig


class PrometheusConfig(HttpClientConfig):
    url: HttpAddress
    """The query API, including any path prefix."""
