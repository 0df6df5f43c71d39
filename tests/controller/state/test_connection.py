"""Failovers, latency and memory exhaustion, on real Redis servers."""

import asyncio
import signal
from contextlib import aclosing

import pytest
from redis import Redis as RedisClient

from autopilot.doctor import run_checks
from autopilot.operations.status import get_fleet_status, get_job_status
from controller.state import connection, latency
from controller.state.client import StateStore
from controller.state.connection import StoreError
from controller.state.control_state import save_pause
from controller.state.latency import LatencyMonitor
from controller.state.records import FLEET
from deploy.local import Redis, wait_until
from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from tests.support.fixtures import (
    build_redis_only_settings,
    make_snapshot,
    open_runtime,
    start_reconciler,
)
from tests.support.tcp_forwarder import TcpForwarder


@pytest.fixture
def server():
    with Redis({"repl-diskless-sync-delay": 0}) as server:
        yield server


async def run_doctor(url):
    return {result.check: result for result in await run_checks(Settings(redis={"url": url}))}


async def report_job(runtime, reconciler):
    snapshot = make_snapshot("orders", runtime.store.get_timestamp())
    await reconciler.process_snapshot(snapshot, b"", 0)
    await reconciler.run_periodic_tasks()


async def test_no_write_fails_after_a_managed_failover(server):
    with (
        Redis({"replicaof": f"127.0.0.1 {server.port}"}) as replica,
        RedisClient.from_url(replica.url) as replica_client,
        RedisClient.from_url(server.url) as master_client,
        TcpForwarder(server.port) as endpoint,
    ):
        async with aclosing(StateStore(RedisConfig(url=endpoint.address))) as store:
            await store.initialize_store(data_was_lost=False)
            await asyncio.gather(*(store.poll_changes() for _ in range(8)))  # Fills the pool.
            wait_until(lambda: replica_client.exists("autopilot:meta"), "the replication")
            replica_client.replicaof("NO", "ONE")
            master_client.replicaof("127.0.0.1", replica.port)
            with pytest.raises(StoreError, match="is a replica"):
                await store.execute_command("HSET", "probe", "before", 1)
            await asyncio.gather(*(store.poll_changes() for _ in range(8)))

            endpoint.target_port = replica.port
            await save_pause(store, FLEET, "paused", "by a test")
            await asyncio.gather(
                *(store.execute_command("HINCRBY", "probe", "count", 1) for _ in range(20))
            )

            assert replica_client.hgetall("autopilot:probe") == {b"count": b"20"}
            assert (await store.poll_changes()).fleet_pause.code == "paused"


async def test_out_of_memory_is_named_in_errors_the_doctor_and_the_reason(server):
    with RedisClient.from_url(server.url) as admin_client:
        async with open_runtime(build_redis_only_settings(server)) as runtime:
            reconciler = await start_reconciler(runtime)
            await report_job(runtime, reconciler)
            admin_client.config_set("maxmemory", 1)

            with pytest.raises(StoreError, match=r"is out of memory.*`maxmemory`"):
                await report_job(runtime, reconciler)
            (summary,) = (await get_fleet_status(runtime)).jobs
            for status in summary, await get_job_status(runtime, "orders"):
                assert status.code == "redis_away" and "is out of memory" in status.reason
            result = (await run_doctor(server.url))["redis"]
            assert result.status == "failed" and "is out of memory" in result.detail

            admin_client.config_set("maxmemory", 0)
            admin_client.setbit("other", 2**29, 1)
            admin_client.config_set("maxmemory", round(admin_client.info()["used_memory"] * 1.07))
            assert (await run_doctor(server.url))["redis memory"].status == "warning"
            assert (await get_job_status(runtime, "orders")).code != "redis_away"


async def test_timeout_is_named_as_a_slow_server(server, monkeypatch):
    monkeypatch.setattr(connection, "TIMEOUT_SECONDS", 0.5)
    server.processes[0].send_signal(signal.SIGSTOP)
    async with aclosing(StateStore(RedisConfig(url=server.url))) as store:
        # More requests than the pool has connections.
        requests = (store.poll_changes() for _ in range(40))
        errors = await asyncio.gather(*requests, return_exceptions=True)
    (message,) = set(map(str, errors))
    assert "is slow: it did not reply within" in message
    assert (await run_doctor(server.url))["redis"].detail == message


async def test_latency_below_the_timeout_is_named_in_the_doctor_and_the_reason(server, monkeypatch):
    monkeypatch.setattr(latency, "_MIN_SLOW_DURATION_SECONDS", 0)
    with TcpForwarder(server.port) as endpoint:
        settings = build_redis_only_settings(server)
        settings["redis"]["url"] = endpoint.address
        async with open_runtime(settings) as runtime:
            reconciler = await start_reconciler(runtime)
            await report_job(runtime, reconciler)
            endpoint.delay_seconds = 0.3
            doctor_task = asyncio.create_task(run_doctor(endpoint.address))
            await runtime.store.poll_changes()
            await runtime.store.poll_changes()
            await report_job(runtime, reconciler)
            result = (await doctor_task)["redis latency"]
            assert result.status == "warning" and "is slow" in result.detail

            endpoint.delay_seconds = 0
            assert result.detail in (await get_job_status(runtime, "orders")).reason
            await report_job(runtime, reconciler)
            assert "is slow" not in (await get_job_status(runtime, "orders")).reason


def test_one_pause_of_this_process_is_not_attributed_to_redis():
    monitor = LatencyMonitor()
    for requested_at in range(16):
        monitor.record_reply(requested_at, 30)
    assert not monitor.is_slow
    monitor.record_reply(34, 35)
    assert monitor.is_slow
