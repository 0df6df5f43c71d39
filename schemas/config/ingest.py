"""Kafka topics to which existing metric shippers write."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from schemas.config.base import ConfigModel, split_list
from schemas.config.kafka import KafkaConfig
from schemas.fields import CaseInsensitive

FormatName = Literal[
    "auto",
    "prometheus-kafka-adapter",
    "telegraf-line",
    "telegraf-json",
    "otlp-proto",
    "otlp-json",
    "vector",
    "prometheus-text",
]


class IngestTopicConfig(ConfigModel):
    name: str = Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")
    format: Annotated[FormatName, CaseInsensitive] = "auto"
    """`auto` detects the format of each message."""


def _parse_topics(value: Any) -> list[Any]:
    topics = split_list(value) if isinstance(value, str | list) else [value]
    return [topic if isinstance(topic, dict) else {"name": topic} for topic in topics]


class IngestConfig(ConfigModel):
    topics: Annotated[list[IngestTopicConfig], BeforeValidator(_parse_topics)] = Field(min_length=1)
    """Each entry is a topic name, or a mapping with `name` and `format`."""
    kafka: KafkaConfig | None = None
    """The Kafka cluster of these topics. Default: the top-level `kafka`."""
