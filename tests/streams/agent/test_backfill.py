"""Backfill of a job's traffic history from a real Prometheus."""

import asyncio
import time
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np
import pytest

from controller.policy.model import history
from controller.policy.model.job_state import JobState
from controller.state.client import StateStore
from controller.state.job_state import load_state
from controller.targets.flink.target import FlinkTarget
from deploy.local import wait_until
from schemas.config.flink import FlinkClusterConfig
from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from streams.agent import backfill as backfill_module
from streams.agent.backfill import Backfill
from streams.runtime.supervisor import Supervisor
from tests.support.prometheus_history import PrometheusWithHistory
from tests.support.scraped_job import JOB_NAME, NOW, build_graph, build_job_series
from tests.support.service import ServiceProcess, build_shared_settings
from tests.support.wait import wait_until_async

HISTORY_SECONDS = 3600


class AssignedJobs:
    """Contains every job, except for one lookup during `revoke_temporarily`."""

    def __init__(self):
        self._was_revoked = asyncio.Event()
        self._was_revoked.set()

    def __contains__(self, job):
        is_assigned = self._was_revoked.is_set()
        self._was_revoked.set()
        return is_assigned

    async def revoke_temporarily(self):
        self._was_revoked.clear()
        await asyncio.wait_for(self._was_revoked.wait(), 60)


async def test_reassigned_job_is_backfilled_again(monkeypatch):
    monkeypatch.setattr(backfill_module, "_POLL_INTERVAL_SECONDS", 0.01)
    graph, assigned_jobs = build_graph(NOW), AssignedJobs()
    series = build_job_series(graph, range(NOW - HISTORY_SECONDS, NOW + 1, 60), 100)
    with PrometheusWithHistory(series) as server:
        runtime = SimpleNamespace(
            settings=Settings(prometheus={"url": server.address}),
            supervisor=Supervisor(),
            store=SimpleNamespace(get_timestamp=lambda: NOW),
        )
        backfill = Backfill(runtime, assigned_jobs)

        async def has_history():
            return backfill.update_history(JobState(job=JOB_NAME), graph, NOW).history.chunks

        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(backfill.run())
            await wait_until_async(has_history)
            await assigned_jobs.revoke_temporarily()
            await wait_until_async(has_history)
            task.cancel()


async def test_service_reads_metrics_and_history_of_a_real_job_from_prometheus(
    flink, kafka, redis, demo_job, tmp_path
):
    job, settings = demo_job(), build_shared_settings(kafka, redis)
    async with aclosing(FlinkTarget(FlinkClusterConfig(url=flink.url), qualify=False)) as target:
        graph = await target.read_snapshot(job.name, metrics=False)
    # Samples with future timestamps become visible as time passes.
    now = int(time.time())
    times = [*range(now - HISTORY_SECONDS, now, 60), *range(now, now + 300, 2)]
    series = build_job_series(graph, times, 100, task_manager_ids=["tm_1"])
    with PrometheusWithHistory(series) as server:
        settings |= {"prometheus": {"url": server.address}, "interval": "1s"}
        cluster = {"url": flink.url, "metrics": "prometheus"}
        with ServiceProcess(tmp_path, flink=cluster, **settings) as service:

            def get_arrival_rate():
                return service.get_metric("autopilot_job_arrivals_per_second", job=job.name)

            assert wait_until(get_arrival_rate, "the arrival rate") == pytest.approx(100)
            wait_until(lambda: service.get_metric("autopilot_backfills_total"), "the backfill")
            service.stop()
    async with aclosing(StateStore(RedisConfig(**settings["redis"]))) as store:
        chunks = (await load_state(store, job.name)).state.history.chunks
    rates = history.get_series(chunks, now - HISTORY_SECONDS + 300, now - 300).arrival_rates
    assert rates == pytest.approx(np.full(50, 100))
