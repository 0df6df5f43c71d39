"""A Flink cluster that is managed through its REST API."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.config.connection import HttpAddress, HttpClientConfig
from schemas.fields import CaseInsensitive

MetricsSource = Annotated[Literal["rest", "ingest", "prometheus", "external"], CaseInsensitive]


class FlinkClusterConfig(HttpClientConfig):
    url: HttpAddress
    """The REST API, including any path prefix."""
    name: str | None = Field(None, pattern=r"^[^/]+$")
    """The prefix of job names if there are several clusters. Default: the URL's host and port."""
    metrics: MetricsSource = "rest"
    """The source of its jobs' metrics; `external` is your own snapshot producer."""

    @property
    def label(self) -> str:
        if self.name:
            return self.name
        return self.url.partition("://")[2].partition("?")[0].rstrip("/").replace("/", "-")
