"""Builds the configuration of every confluent-kafka and Faust client."""

from collections.abc import Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer

from schemas.config.kafka import KafkaConfig
from schemas.messages.snapshot import MAX_SNAPSHOT_BYTES
from streams.kafka.auth import get_auth
from streams.kafka.errors import KafkaClientError

_SESSION_TIMEOUT_SECONDS = 15
"""The time until a failed worker's partitions are reassigned."""
# The embedded broker delays each rejoin by almost the session timeout.
_EMBEDDED_SESSION_TIMEOUT_SECONDS = 6
_REBALANCE_TIMEOUT_SECONDS = 30
_FAUST_REQUEST_TIMEOUT_MARGIN_SECONDS = 5
# For each librdkafka property, Faust's settings and the factor that converts to their unit.
_FAUST_SETTINGS_BY_PROPERTY = {
    "auto.commit.interval.ms": (["broker_commit_interval"], 0.001),
    "connections.max.idle.ms": (
        ["consumer_connections_max_idle_ms", "producer_connections_max_idle_ms"],
        1,
    ),
    "fetch.message.max.bytes": (["consumer_max_fetch_size"], 1),
    "heartbeat.interval.ms": (["broker_heartbeat_interval"], 0.001),
    "max.partition.fetch.bytes": (["consumer_max_fetch_size"], 1),
    "max.poll.interval.ms": (["broker_max_poll_interval"], 0.001),
    "metadata.max.age.ms": (["consumer_metadata_max_age_ms", "producer_metadata_max_age_ms"], 1),
    "request.timeout.ms": (["broker_request_timeout"], 0.001),
    "session.timeout.ms": (["broker_session_timeout"], 0.001),
}


def build_connection_error(settings: KafkaConfig) -> KafkaClientError:
    """Return the current authentication error, or else a generic connection error."""
    return KafkaClientError(
        get_auth(settings).error
        or f"Kafka at {settings.bootstrap_servers} is unreachable; "
        "start it, or correct `kafka.bootstrap_servers`, `kafka.tls` and `kafka.sasl`"
    )


def _get_session_timeout_seconds(*, is_embedded: bool) -> int:
    return _EMBEDDED_SESSION_TIMEOUT_SECONDS if is_embedded else _SESSION_TIMEOUT_SECONDS


def find_property_error(properties: Mapping[str, str]) -> str | None:
    """Return librdkafka's error for an unknown name or an invalid value. Connects to no broker."""
    config = {"log_level": 0, **properties}
    try:
        Producer(config)
        Consumer(
            {
                "group.id": "validation",
                "session.timeout.ms": 1000 * _SESSION_TIMEOUT_SECONDS,
                **config,
            }
        )
    except KafkaException as error:
        return str(error.args[0].str())
    return None


def _build_client_config(settings: KafkaConfig, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`settings.properties` come last, since librdkafka uses the last of two synonyms."""
    return {
        **get_auth(settings).build_librdkafka_config(),
        "bootstrap.servers": settings.bootstrap_servers,
        "client.id": settings.prefix,
        "reconnect.backoff.max.ms": 2000,
        # Cloud load balancers drop idle connections without a reset.
        "socket.keepalive.enable": True,
        # librdkafka would log each failed attempt; the supervisor logs an outage once.
        "log_level": 0,
        **defaults,
        **settings.properties,
    }


def build_producer_config(settings: KafkaConfig) -> dict[str, Any]:
    defaults = {
        # The partitioner of Java and aiokafka, so that all producers map a job to one partition.
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        # This limit applies before compression, and the broker's after it.
        "message.max.bytes": MAX_SNAPSHOT_BYTES + 2**16,
        "message.timeout.ms": 20_000,
        "linger.ms": 2,
    }
    return _build_client_config(settings, defaults)


def build_consumer_config(
    settings: KafkaConfig,
    group: str,
    *,
    is_embedded: bool,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Only offsets that are passed to `store_offsets` are committed.

    `overrides` replace the defaults, and `settings.properties` replace both.
    """
    defaults = {
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 1000,
        "session.timeout.ms": 1000 * _get_session_timeout_seconds(is_embedded=is_embedded),
        "heartbeat.interval.ms": 1000,
        # The embedded broker delays each fetch by the full wait time, even if messages arrive.
        "fetch.wait.max.ms": 100 if is_embedded else 500,
    }
    return _build_client_config(settings, {**defaults, **(overrides or {})})


def build_source_admin_config(settings: KafkaConfig) -> dict[str, Any]:
    return _build_client_config(settings, {"allow.auto.create.topics": False})


def build_record_probe_config(settings: KafkaConfig) -> dict[str, Any]:
    """For reading the first record batch at assigned offsets, with minimal prefetching."""
    return build_source_admin_config(settings) | {
        # librdkafka requires a group id, but `assign` does not join the group.
        "group.id": f"{settings.prefix}.source-lag",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "error",
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "max.partition.fetch.bytes": 2**14,
        "fetch.max.bytes": 2**20,
        "message.max.bytes": 2**20,  # librdkafka rejects a value above `fetch.max.bytes`.
        "fetch.wait.max.ms": 10,
        "queued.min.messages": 1,
        "fetch.queue.backoff.ms": 10,
    }


def build_faust_config(settings: KafkaConfig, *, is_embedded: bool) -> dict[str, Any]:
    config: dict[str, Any] = {
        "broker": [f"kafka://{broker}" for broker in settings.bootstrap_servers.split(",")],
        "broker_credentials": get_auth(settings).build_faust_credentials(),
        "broker_client_id": settings.properties.get("client.id", settings.prefix),
        "broker_session_timeout": _get_session_timeout_seconds(is_embedded=is_embedded),
        "broker_heartbeat_interval": 1,
        "broker_rebalance_timeout": _REBALANCE_TIMEOUT_SECONDS,
        "broker_commit_interval": 1,
        "consumer_auto_offset_reset": "earliest",
        # A backlog is fetched from all partitions at once, and decompresses to many times this.
        "consumer_max_fetch_size": 2**18,
        "stream_buffer_maxsize": 256,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "table_standby_replicas": 0,
        "web_enabled": False,
        "web_bind": "127.0.0.1",
        "store": "memory://",
    }
    for name, (faust_names, factor) in _FAUST_SETTINGS_BY_PROPERTY.items():
        # To librdkafka, 0 and -1 mean "disabled", which aiokafka does not support.
        if (text := settings.properties.get(name, "")).isdecimal() and int(text):
            config |= dict.fromkeys(faust_names, int(text) * factor)
    # aiokafka applies the request timeout to JoinGroup, which blocks for a whole rebalance.
    max_join_seconds = max(_REBALANCE_TIMEOUT_SECONDS, config["broker_session_timeout"])
    config["broker_request_timeout"] = max(
        config.get("broker_request_timeout", 0),
        max_join_seconds + _FAUST_REQUEST_TIMEOUT_MARGIN_SECONDS,
    )
    return config
