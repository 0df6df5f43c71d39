import asyncio

import httpx
import pytest

from autopilot.api.server import create_app
from controller.state.job_status import list_reported_jobs
from controller.state.records import encode_record
from schemas.errors import AutopilotError
from streams.agent.app import run_agent
from streams.agent.reconciler import JobReconciler
from streams.runtime.liveness import ConsumerLiveness
from tests.support.fixtures import make_snapshot, open_runtime
from tests.support.service import build_shared_settings
from tests.support.wait import wait_until_async


async def test_consumer_is_stalled_only_when_it_has_lag(kafka, redis, monkeypatch):
    monkeypatch.setattr("streams.runtime.liveness.STALL_TIMEOUT_SECONDS", 0.03)
    async with open_runtime(build_shared_settings(kafka, redis, partitions=1)) as runtime:
        kafka_client, liveness = runtime.kafka_client, ConsumerLiveness({0})
        await kafka_client.ensure_topics()
        for offset in range(3):
            await kafka_client.publish_message("metrics", "orders", b"{}")
            liveness.record_message(0, offset)
        task = asyncio.create_task(liveness.detect_stall(kafka_client, "agents", "metrics"))
        await asyncio.wait([task], timeout=1.5)
        assert not (task.done() or liveness.is_stalled), "uncommitted offsets were counted as lag"

        for _ in range(2):
            await kafka_client.publish_message("metrics", "orders", b"{}")
        with pytest.raises(AutopilotError, match="consumer stalled"):
            await asyncio.wait_for(task, 60)
        assert liveness.is_stalled


@pytest.mark.slow
async def test_stalled_agent_fails_health_check_and_is_restarted(kafka, redis, monkeypatch):
    async def block_forever(*_):
        await asyncio.Future()

    async def has_health_status(status_code):
        snapshot = make_snapshot("orders", runtime.store.get_timestamp())
        await runtime.kafka_client.publish_message("metrics", "orders", encode_record(snapshot))
        return (await http_client.get("/healthz")).status_code == status_code

    process_snapshot = JobReconciler.process_snapshot
    monkeypatch.setattr("streams.runtime.liveness.STALL_TIMEOUT_SECONDS", 4)
    monkeypatch.setattr(JobReconciler, "process_snapshot", block_forever)
    async with open_runtime(build_shared_settings(kafka, redis, partitions=1)) as runtime:
        http_client = httpx.AsyncClient(
            transport=httpx.ASGITransport(create_app(runtime)), base_url="http://localhost"
        )
        await runtime.kafka_client.ensure_topics()
        agent_task = asyncio.create_task(
            runtime.supervisor.run_with_restart("agent", lambda: run_agent(runtime))
        )
        await wait_until_async(lambda: has_health_status(503))

        monkeypatch.setattr(JobReconciler, "process_snapshot", process_snapshot)
        await wait_until_async(lambda: has_health_status(200))
        await wait_until_async(lambda: list_reported_jobs(runtime.store))
        agent_task.cancel()
        await asyncio.wait([agent_task])
