"""A client that can no longer reach any broker is replaced.

A broker shutdown causes this state only occasionally, so the first client gets an unused port.
"""

import asyncio

import pytest

from deploy.local import find_free_port
from streams.ingest.repartitioner import Repartitioner
from streams.kafka import client, consumer
from streams.kafka.errors import KafkaClientError
from tests.support.fixtures import open_runtime
from tests.support.service import build_shared_settings
from tests.support.wait import wait_until_async


def disconnect_first_client(monkeypatch, module, builder_name):
    build_config = getattr(module, builder_name)
    overrides = iter([{"bootstrap.servers": f"127.0.0.1:{find_free_port()}"}])

    def build_patched_config(*args, **kwargs):
        return build_config(*args, **kwargs) | next(overrides, {})

    monkeypatch.setattr(module, builder_name, build_patched_config)


async def test_disconnected_producer_is_replaced(kafka, redis, monkeypatch):
    disconnect_first_client(monkeypatch, client, "build_producer_config")
    async with open_runtime(build_shared_settings(kafka, redis, partitions=1)) as runtime:
        with monkeypatch.context() as patch, pytest.raises(KafkaClientError, match="unreachable"):
            patch.setattr(client, "_REQUEST_TIMEOUT_SECONDS", 0.2)
            await runtime.kafka_client.ensure_topics()
        await runtime.kafka_client.ensure_topics()
        await runtime.kafka_client.publish_message("events", "orders", b"{}")
        assert (await runtime.kafka_client.fetch_offsets("agents", "events"))[0].end == 1


async def test_disconnected_ingest_consumer_is_replaced(kafka, redis, monkeypatch):
    disconnect_first_client(monkeypatch, consumer, "build_consumer_config")
    monkeypatch.setattr(consumer, "CONNECTION_CHECK_INTERVAL_SECONDS", 1)
    monkeypatch.setattr(consumer, "METADATA_TIMEOUT_SECONDS", 3)
    settings = build_shared_settings(kafka, redis, partitions=1)
    settings["ingest"] = {"topics": f"{settings['kafka']['prefix']}.events"}
    async with open_runtime(settings) as runtime:
        await runtime.kafka_client.ensure_topics()
        supervisor = runtime.supervisor

        async def run_repartitioner():
            await Repartitioner(runtime.kafka_client, runtime.settings.ingest).run(supervisor)

        async def has_consumed_message():
            await runtime.kafka_client.publish_message("events", None, b"not a metric")
            return supervisor.get_liveness("ingest").idle_seconds is not None

        ingest_task = asyncio.create_task(supervisor.run_with_restart("ingest", run_repartitioner))
        await wait_until_async(has_consumed_message)
        ingest_task.cancel()
        await asyncio.wait([ingest_task])
