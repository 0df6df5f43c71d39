"""Kafka connection settings."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from schemas.config.base import ConfigModel, wrap_in_list
from schemas.config.connection import (
    HttpAddress,
    OptionalTls,
    Secret,
    TlsConfig,
    parse_server_addresses,
)

SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

_PROPERTY_NAME_PATTERN = re.compile(r"[a-z0-9.]+")
_CONNECTION_PROPERTY_PATTERN = re.compile(
    r"(.+\.)?(ssl|sasl|https|security|oauthbearer)\..+|bootstrap\.servers|metadata\.broker\.list"
)
# Partitioning, group membership and offset handling, and whatever loads code or takes an object.
_RESERVED_PROPERTY_PATTERN = re.compile(
    r"(topic\.)?(partitioner|auto\.offset\.reset|auto\.commit\.enable|enable\.auto\..+|offset\..+)"
    r"|(group|partition\.assignment|transactional|plugin|test|default|dr)\..+"
    r"|allow\.auto\.create\.topics|delivery\.report\.only\.error|enable\.partition\.eof"
    r"|isolation\.level|interceptors|logger"
)


def _normalize_properties(properties: Any) -> Any:
    """Convert to librdkafka's names and string values. An environment variable has `_` for `.`."""
    if not isinstance(properties, Mapping):
        return {} if properties is None else properties
    values_by_name = {}
    for key, value in properties.items():
        name = re.sub("[_-]", ".", str(key).strip().lower())
        # This error omits the key: YAML parses `{sasl.password=abc}` as one.
        if not (_PROPERTY_NAME_PATTERN.fullmatch(name) and isinstance(value, str | int | float)):
            raise ValueError("each entry should be `name: value`, as in `compression.type: none`")
        if _CONNECTION_PROPERTY_PATTERN.fullmatch(name):
            raise ValueError(f"remove {name}, and use `bootstrap_servers`, `sasl` and `tls`")
        if _RESERVED_PROPERTY_PATTERN.fullmatch(name):
            raise ValueError(f"Autopilot depends on its own value of {name}; remove it")
        values_by_name[name] = str(value).lower() if isinstance(value, bool) else str(value).strip()
    return values_by_name


def _normalize_mechanism(value: Any) -> Any:
    return value.strip().upper().replace("_", "-") if isinstance(value, str) else value


class SaslConfig(ConfigModel):
    mechanism: Annotated[SaslMechanism, BeforeValidator(_normalize_mechanism)]
    username: str | None = None
    """For PLAIN and SCRAM."""
    password: Secret | None = None
    token_file: Path | None = None
    """For OAUTHBEARER: a token file that another process refreshes."""
    token_endpoint: HttpAddress | None = None
    """For OAUTHBEARER: the endpoint of the client credentials grant."""
    client_id: str | None = None
    client_secret: Secret | None = None
    scope: str | None = None
    token_endpoint_tls: TlsConfig | None = None
    extensions: dict[str, str] = Field(default_factory=dict)
    """SASL extensions sent with the token, such as Confluent Cloud's `logicalCluster`."""

    @model_validator(mode="after")
    def _validate_mechanism_fields(self) -> Self:
        if self.mechanism != "OAUTHBEARER":
            required_keys, optional_keys = {"username", "password"}, set()
        elif self.token_file:
            required_keys, optional_keys = {"token_file"}, {"extensions"}
        else:
            required_keys = {"token_endpoint", "client_id", "client_secret"}
            optional_keys = {"scope", "token_endpoint_tls", "extensions"}
        set_keys = {key for key, value in self if value} - {"mechanism"}
        if missing_keys := required_keys - set_keys:
            key_list = "` and `".join(sorted(missing_keys))
            alternative = ", or else `token_file`" if "token_endpoint" in missing_keys else ""
            raise ValueError(f"{self.mechanism} requires `{key_list}`{alternative}")
        if unused_keys := set_keys - required_keys - optional_keys:
            raise ValueError(
                f"`{min(unused_keys)}` has no effect with `{max(required_keys)}`; remove it"
            )
        return self


class KafkaConnectionConfig(ConfigModel):
    bootstrap_servers: Annotated[str, BeforeValidator(partial(parse_server_addresses, 9092))]
    """A comma-separated list of `host:port`."""
    sasl: SaslConfig | None = None
    tls: OptionalTls = None
    """`true`, `false`, or certificate files. Default: enabled only with `sasl`."""
    properties: Annotated[dict[str, str], BeforeValidator(_normalize_properties)] = Field(
        default_factory=dict
    )
    """Client properties by librdkafka's names, such as `compression.type: none`."""

    @model_validator(mode="before")
    @classmethod
    def _apply_tls_default(cls, data: Any) -> Any:
        """Enable TLS for SASL or an `SSL://` listener, unless `tls` is set."""
        if not isinstance(data, Mapping):
            return data
        values = {str(key).strip().lower(): value for key, value in data.items()}
        has_ssl_listener = any(
            "ssl://" in str(value).lower() for value in data.values() if not isinstance(value, dict)
        )
        if "tls" not in values and (values.get("sasl") or has_ssl_listener):
            return {**data, "tls": True}
        return data


class KafkaConfig(KafkaConnectionConfig):
    prefix: str = Field("autopilot", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of Autopilot's topics and consumer groups."""
    partitions: int = Field(12, ge=1, le=1000)
    """The partition count of created topics: the maximum number of active agents or actuators."""


class SourceKafkaConfig(KafkaConnectionConfig):
    clusters: Annotated[list[str], BeforeValidator(wrap_in_list)] = Field(default_factory=list)
    """The Flink clusters or Kubernetes namespaces whose jobs consume from it. Default: all."""
    jobs: Annotated[list[str], BeforeValidator(wrap_in_list)] = Field(default_factory=list)
    """The jobs that consume from it, by full name or glob pattern. Default: all."""

    def matches_job(self, cluster: str, job: str) -> bool:
        if self.clusters and cluster not in self.clusters:
            return False
        return not self.jobs or any(
            job == pattern or fnmatchcase(job, pattern) for pattern in self.jobs
        )
