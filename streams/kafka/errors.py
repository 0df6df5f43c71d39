"""Stable messages for Kafka errors. The client libraries' messages differ between attempts."""

from confluent_kafka import KafkaError

from controller.tls import format_untrusted_certificate_error
from schemas.config.kafka import KafkaConfig
from schemas.errors import AutopilotError

_TLS_KEY = "kafka.tls"


class KafkaClientError(AutopilotError):
    """Kafka is unreachable, or has rejected a request."""


def classify_auth_error(settings: KafkaConfig, error: KafkaError) -> str | None:
    """Return the cause and the fix of a TLS or SASL error; None if `error` may be an outage."""
    broker, message = f"Kafka at {settings.bootstrap_servers}", error.str().lower()
    if "certificate verify failed" in message:
        return format_untrusted_certificate_error(broker, _TLS_KEY)
    if "alert" in message and ("certificate" in message or "unknown ca" in message):
        return (
            f"{broker} requires a trusted client certificate; "
            f"set `{_TLS_KEY}.certificate` and `{_TLS_KEY}.key`"
        )
    if error.code() != KafkaError._AUTHENTICATION or not (sasl := settings.sasl):
        return None
    if "unsupported sasl mechanism" in message:
        mechanisms = error.str().partition("supported mechanisms: ")[2].partition(" (")[0]
        return (
            f"{broker} does not support {sasl.mechanism}; set `kafka.sasl.mechanism` ({mechanisms})"
        )
    if "request not valid in current sasl state" in message:
        return f"{broker} does not use SASL on this port; correct the port, or remove `kafka.sasl`"
    if "broker transport failure" in message or "timed out" in message:
        return None
    if sasl.mechanism == "OAUTHBEARER":
        return (
            f"{broker} rejected the OAuth token; "
            "check its issuer, audience and scope, and `kafka.sasl`"
        )
    return (
        f"{broker} rejected the username or password for {sasl.mechanism}; "
        "check `kafka.sasl.username` and `kafka.sasl.password`"
    )


def is_client_error(error: KafkaError) -> bool:
    """Whether librdkafka, and not a broker, produced `error`: its own codes are negative."""
    return error.code() < 0


def build_topic_acl_error(topic: str, operations: str = "Read and Write") -> KafkaClientError:
    return KafkaClientError(
        f"Kafka denied access to topic {topic}; add an ACL that allows {operations} on it"
    )


def build_group_acl_error(settings: KafkaConfig) -> KafkaClientError:
    return KafkaClientError(
        "Kafka denied access to a consumer group; add an ACL that allows Read on the groups "
        f"with the prefix `{settings.prefix}.`"
    )
