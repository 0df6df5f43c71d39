"""Kafka checks for `autopilot doctor`. They create no topic, produce nothing and join no group."""

import time
from collections.abc import Iterator, Sequence
from typing import get_args

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka._model import TopicCollection
from confluent_kafka.admin import AclOperation, AdminClient, TopicDescription  # type: ignore[attr-defined]

from schemas.api.check_result import CheckResult
from schemas.config.ingest import IngestConfig
from schemas.config.kafka import KafkaConfig
from streams.kafka.acl import find_read_acl_errors
from streams.kafka.auth import get_auth
from streams.kafka.client import Group, KafkaClient, Topic
from streams.kafka.config import build_connection_error, build_producer_config
from streams.kafka.errors import KafkaClientError, build_topic_acl_error

_CONNECT_TIMEOUT_SECONDS = 4
_REQUEST_TIMEOUT_SECONDS = 10
_TOPICS_BY_GROUP: dict[Group, list[Topic]] = {
    "agents": ["metrics", "announcements"],
    "actuators": ["commands"],
    "assemblers": ["samples"],
}


def check_kafka(settings: KafkaConfig, ingest: IngestConfig | None) -> Iterator[CheckResult]:
    client, admin = KafkaClient(settings), _connect_admin_client(settings)
    security = "TLS" if settings.tls else "not encrypted"
    if settings.sasl:
        security = f"{settings.sasl.mechanism}, {security}"
    yield CheckResult("kafka", "ok", f"{settings.bootstrap_servers} is reachable ({security})")
    if settings.sasl and not settings.tls:
        detail = "the SASL credentials are not encrypted; set `kafka.tls`"
        yield CheckResult("kafka tls", "warning", detail)
    for topic in get_args(Topic):
        yield _check_internal_topic(client, admin, topic)
    for group, topics in _TOPICS_BY_GROUP.items():
        if ingest or group != "assemblers":
            topic_names = [client.get_name(topic) for topic in topics]
            yield from _check_group(settings, client.get_name(group), topic_names)


def check_ingest(ingest: IngestConfig, internal_settings: KafkaConfig) -> Iterator[CheckResult]:
    """`internal_settings` is the `kafka` block, whose prefix applies to `ingest.kafka` too."""
    settings = ingest.kafka or internal_settings
    topic_names = [topic.name for topic in ingest.topics]
    admin = _connect_admin_client(settings)
    for name in topic_names:
        check_name = f"ingest topic {name}"
        match _describe_topic(admin, settings, name):
            case None:
                detail = f"Kafka has no topic {name}; correct `ingest.topics`, or start its shipper"
                yield CheckResult(check_name, "failed", detail)
            case KafkaClientError():
                yield CheckResult(check_name, "failed", str(build_topic_acl_error(name, "Read")))
            case _:
                yield CheckResult(check_name, "ok", "exists")
    client = KafkaClient(settings.model_copy(update={"prefix": internal_settings.prefix}))
    yield from _check_group(client.settings, client.get_name("ingest"), topic_names)


def _connect_admin_client(settings: KafkaConfig) -> AdminClient:
    admin = AdminClient(build_producer_config(settings))
    deadline = time.monotonic() + _CONNECT_TIMEOUT_SECONDS
    while True:
        try:
            admin.list_topics(timeout=1)
        except KafkaException:
            admin.poll(0)  # Serves the error callback.
            if get_auth(settings).error or time.monotonic() > deadline:
                raise build_connection_error(settings) from None
        else:
            return admin


def _describe_topic(
    admin: AdminClient, settings: KafkaConfig, name: str
) -> TopicDescription | KafkaClientError | None:
    """Return an error if Describe is denied, and None if the topic does not exist."""
    futures = admin.describe_topics(
        TopicCollection([name]),
        include_authorized_operations=True,
        request_timeout=_REQUEST_TIMEOUT_SECONDS,
    )
    try:
        description: TopicDescription = futures[name].result()
    except KafkaException as error:
        match error.args[0].code():
            case KafkaError.UNKNOWN_TOPIC_OR_PART:
                return None
            case KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return build_topic_acl_error(name)
        raise build_connection_error(settings) from None
    return description


def _check_internal_topic(client: KafkaClient, admin: AdminClient, topic: Topic) -> CheckResult:
    name = client.get_name(topic)
    check_name, description = f"kafka topic {name}", _describe_topic(admin, client.settings, name)
    if isinstance(description, KafkaClientError):
        return CheckResult(check_name, "failed", str(description))
    if description is None:
        try:
            client.create_topics(admin, [topic], validate_only=True)
        except KafkaClientError as error:
            return CheckResult(check_name, "failed", str(error))
        detail = "will be created at the first start; check again then to verify the Write ACL"
        return CheckResult(check_name, "warning", detail)
    if not description.authorized_operations:
        detail = "the broker reports no authorized operations; check the topic's Write ACL"
        return CheckResult(check_name, "warning", detail)
    if not {AclOperation.WRITE, AclOperation.ALL} & set(description.authorized_operations):
        return CheckResult(check_name, "failed", str(build_topic_acl_error(name, "Write")))
    return CheckResult(check_name, "ok", f"{len(description.partitions)} partitions, writable")


def _check_group(settings: KafkaConfig, group: str, topics: Sequence[str]) -> Iterator[CheckResult]:
    check_name = f"kafka group {group}"
    try:
        acl_errors = find_read_acl_errors(settings, group, topics, _REQUEST_TIMEOUT_SECONDS)
    except KafkaException as error:
        detail = (
            f"the group coordinator is unavailable ({error.args[0].str()}); "
            "check that the brokers can serve __consumer_offsets"
        )
        yield CheckResult(check_name, "failed", detail)
        return
    for acl_error in acl_errors:
        yield CheckResult(check_name, "failed", str(acl_error))
    if not acl_errors:
        yield CheckResult(check_name, "ok", f"authorized to read {', '.join(topics)}")
