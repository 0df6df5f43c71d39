"""Topic creation and compression, on a real broker."""

import os
import uuid
from contextlib import aclosing
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource
from structlog.testing import capture_logs

from deploy.local import Kafka
from deploy.local.distributions import install_kafka
from deploy.local.process import run_command
from schemas.config.kafka import KafkaConfig
from streams.kafka import client
from streams.kafka.client import KafkaClient
from streams.kafka.diagnostics import check_kafka
from streams.kafka.errors import KafkaClientError

POLICY_SOURCE_PATH = Path(__file__).parents[2] / "support/ManagedTopicPolicy.java"


class KafkaWithTopicPolicy(Kafka):
    def spawn_process(self, name, command, env=None):
        libraries = install_kafka() / "*"
        run_command(
            "javac", "-proc:none", "-cp", libraries, "-d", self.directory, POLICY_SOURCE_PATH
        )
        classpath = f"{libraries}{os.pathsep}{self.directory}"
        command = [classpath if argument == libraries else argument for argument in command]
        # Not in the configuration file: the storage tool would load the class too.
        command += ["--override", f"create.topic.policy.class.name={POLICY_SOURCE_PATH.stem}"]
        return super().spawn_process(name, command, env)


def build_settings(kafka, **fields):
    defaults = {"prefix": f"test-{uuid.uuid4().hex[:8]}", "partitions": 1}
    return KafkaConfig(bootstrap_servers=kafka.bootstrap_servers, **defaults | fields)


async def create_topics(settings):
    """Return the properties that are set on the samples topic."""
    assert "failed" not in {result.status for result in check_kafka(settings, None)}
    async with aclosing(KafkaClient(settings)) as kafka_client:
        await kafka_client.ensure_topics()
        await kafka_client.publish_message("samples", None, b"")  # Waits for the topic's metadata.
    admin = AdminClient({"bootstrap.servers": settings.bootstrap_servers})
    resource = ConfigResource("topic", f"{settings.prefix}.samples")
    entries = admin.describe_configs([resource])[resource].result(30)
    names = "retention.ms", "segment.ms"
    return {name: entries[name].value for name in names if not entries[name].is_default}


@pytest.mark.parametrize(
    ("rejected_property", "expected_config"),
    [("segment.ms", {"retention.ms": "600000"}), ("retention.ms", {})],
)
async def test_topic_is_created_without_a_rejected_property(
    kafka, monkeypatch, rejected_property, expected_config
):
    monkeypatch.setitem(client._TOPIC_CONFIG["samples"], rejected_property, "-2")
    with capture_logs() as log_entries:
        assert await create_topics(build_settings(kafka)) == expected_config
    assert ("rejected the retention" in str(log_entries)) == (not expected_config)


@pytest.mark.slow
async def test_topics_are_created_under_the_policies_of_msk():
    with KafkaWithTopicPolicy() as kafka:
        serverless_config = await create_topics(build_settings(kafka, prefix="serverless"))
        tiered_config = await create_topics(build_settings(kafka, prefix="tiered"))
    assert serverless_config == {"retention.ms": "600000"}
    assert tiered_config == {"retention.ms": "600000", "segment.ms": "600000"}


@pytest.mark.parametrize("property_name", ["compression.type", "compression.codec"])
async def test_compression_can_be_disabled(kafka, property_name):
    message = b" " * 2**21  # Only its compressed form is within the broker's limit.
    settings = build_settings(kafka)
    async with aclosing(KafkaClient(settings)) as kafka_client:
        await kafka_client.ensure_topics()
        await kafka_client.publish_message("events", None, message)

    settings = build_settings(kafka, prefix=settings.prefix, properties={property_name: "none"})
    async with aclosing(KafkaClient(settings)) as kafka_client:
        with pytest.raises(KafkaClientError, match="too large"):
            await kafka_client.publish_message("events", None, message)
