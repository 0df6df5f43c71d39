"""Discovery of the jobs that the Flink Kubernetes Operator manages."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from schemas.config.base import ConfigModel, split_list
from schemas.config.connection import HttpAddress, HttpClientConfig
from schemas.config.flink import MetricsSource

DNS_LABEL_PATTERN = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def _parse_namespaces(value: Any) -> list[str]:
    names = [str(name).strip() for name in split_list(value)]
    if not names or not all(map(DNS_LABEL_PATTERN.fullmatch, names)):
        raise ValueError("should name each namespace in lower case, as in [flink, payments]")
    return list(dict.fromkeys(names))


def _parse_label_selector(selector: Any) -> Any:
    if not isinstance(selector, dict):
        return selector or ""
    # YAML parses the label value `true` as a boolean.
    return ",".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, value in selector.items()
    )


def _render_url_template(template: str, name: str, namespace: str) -> str:
    url = template.replace("{name}", name).replace("{namespace}", namespace)
    if "{" in url or "}" in url:
        raise ValueError("supports only the placeholders {name} and {namespace}")
    try:
        return TypeAdapter(HttpAddress).validate_python(url)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def _validate_url_template(template: str) -> str:
    _render_url_template(template, "name", "namespace")
    return template


UrlTemplate = Annotated[str, AfterValidator(_validate_url_template)]


class FlinkRestConfig(HttpClientConfig):
    url: UrlTemplate = "http://{name}-rest.{namespace}.svc:8081"
    """A cluster's REST API. `{name}` is the name of its FlinkDeployment."""

    def render_url(self, name: str, namespace: str) -> str:
        return _render_url_template(self.url, name, namespace)


class KubernetesConfig(ConfigModel):
    namespaces: Annotated[list[str], BeforeValidator(_parse_namespaces)]
    """The namespaces in which to list FlinkDeployments and FlinkSessionJobs."""
    labels: Annotated[str, BeforeValidator(_parse_label_selector)] = ""
    """A label selector for those resources, such as `team=orders,tier!=test`, or a map."""
    kubeconfig: Path | None = None
    """Default: $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    context: str | None = None
    """Default: the kubeconfig's current context."""
    rest: FlinkRestConfig = Field(default_factory=FlinkRestConfig)
    """Connection settings for Flink's REST API."""
    take_over: bool = False
    """Disable the Kubernetes Operator's autoscaler for a job with Autopilot's first change."""
    check_nodes: bool = True
    """Reject a resize that fits on no node. Disable if nodes are provisioned on demand."""
    metrics: MetricsSource = "rest"
    """The source of its jobs' metrics; `external` is your own snapshot producer."""
