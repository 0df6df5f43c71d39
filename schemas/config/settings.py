"""The settings file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from schemas.config.api import ApiConfig
from schemas.config.base import ConfigModel, merge_layers, wrap_in_list
from schemas.config.fleet import FleetConfig
from schemas.config.flink import FlinkClusterConfig
from schemas.config.ingest import IngestConfig
from schemas.config.kafka import KafkaConfig, SourceKafkaConfig
from schemas.config.kubernetes import KubernetesConfig
from schemas.config.policy import Policy
from schemas.config.prometheus import PrometheusConfig
from schemas.config.redis import RedisConfig
from schemas.errors import InputError, validate_model
from schemas.units import Duration


def _parse_clusters(value: Any) -> list[Any]:
    clusters = wrap_in_list(value)
    return [{"url": cluster} if isinstance(cluster, str) else cluster for cluster in clusters]


def _normalize_listen_address(text: str) -> str:
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError("should be HOST:PORT, as in 127.0.0.1:8080")
    return f"{host or '127.0.0.1'}:{port}"


class Settings(ConfigModel):
    version: Literal[1] = 1
    """The format version of this file."""
    flink: Annotated[list[FlinkClusterConfig], BeforeValidator(_parse_clusters)] = Field(
        default_factory=list
    )
    """Clusters that are monitored and rescaled through the REST API."""
    kubernetes: KubernetesConfig | None = None
    """Jobs that the Flink Kubernetes Operator manages."""
    kafka: KafkaConfig | None = None
    """Default: an embedded broker in the service process."""
    source_kafka: Annotated[list[SourceKafkaConfig], BeforeValidator(wrap_in_list)] = Field(
        default_factory=list
    )
    """Kafka clusters that the jobs consume from, for exact lag. Access is read-only."""
    redis: RedisConfig | None = None
    """Default: an embedded, persistent redis-server in the data directory."""
    ingest: IngestConfig | None = None
    """Topics to which existing shippers write Flink's metrics."""
    prometheus: PrometheusConfig | None = None
    """A source of metrics, and of traffic history for the initial forecasts."""
    listen: Annotated[str, AfterValidator(_normalize_listen_address)] = "127.0.0.1:8080"
    """The address of the console, the API, the health probes and the metrics."""
    api: ApiConfig = Field(default_factory=ApiConfig)
    """Access control for the console and the API."""
    data_dir: Path | None = None
    """Default: `flink-autopilot` in `$XDG_DATA_HOME`, or else in `~/.local/share`."""
    interval: Annotated[Duration, Field(ge=0.5)] = 10.0
    """Time between snapshots of each job."""
    fleet: FleetConfig = Field(default_factory=FleetConfig)
    """Limits on all jobs together."""
    defaults: Policy = Field(default_factory=Policy)
    """The default policy of every job."""
    jobs: Annotated[dict[str, Policy], BeforeValidator(lambda jobs: jobs or {})] = Field(
        default_factory=dict
    )
    """Policies by job name; each entry overrides parts of `defaults`."""

    @property
    def cluster_names(self) -> list[str]:
        """With more than one cluster, job names have the prefix `<cluster>/`."""
        namespaces = self.kubernetes.namespaces if self.kubernetes else []
        return [cluster.label for cluster in self.flink] + namespaces

    def is_ambiguous(self, job: str) -> bool:
        cluster_names = self.cluster_names
        return len(cluster_names) > 1 and job.partition("/")[0] not in cluster_names

    def resolve_policy(self, job: str, *layers: Mapping[str, Any]) -> Policy:
        """Merge `defaults`, `jobs[job]` and `layers`: the annotation, then the runtime override."""
        if job not in self.jobs and not any(layers):
            return self.defaults
        job_layer = self.jobs[job].dump_set_fields() if job in self.jobs else {}
        merged_layer = merge_layers(self.defaults.dump_set_fields(), job_layer, *layers)
        policy = validate_model(Policy, merged_layer, f"jobs.{job}")
        if conflicts := policy.find_conflicts():
            raise InputError("\n".join(f"jobs.{job}.{conflict}" for conflict in conflicts))
        return policy

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        cluster_names = self.cluster_names
        errors = [f"defaults.{conflict}" for conflict in self.defaults.find_conflicts()]
        if len(set(cluster_names)) < len(cluster_names):
            errors.append("flink: two clusters have the same name; set a unique `name` for each")
        for index, source_kafka in enumerate(self.source_kafka):
            if cluster_names and (unknown_names := set(source_kafka.clusters) - set(cluster_names)):
                errors.append(
                    f"source_kafka.{index}.clusters: no cluster is named {min(unknown_names)}; "
                    f"choose from {', '.join(cluster_names)}"
                )
        for job in self.jobs:
            if self.is_ambiguous(job):
                errors.append(
                    f"jobs.{job}: ambiguous with several clusters; write {cluster_names[0]}/{job}"
                )
            try:
                self.resolve_policy(job)
            except InputError as error:
                errors.append(str(error))
        if errors:
            raise ValueError("\n".join(errors))
        return self
