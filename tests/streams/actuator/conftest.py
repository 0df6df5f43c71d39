"""Real Redis and Kafka, with a fake cluster for failures that Flink cannot produce on demand."""

import asyncio

import pytest

from controller.state.control_state import read_control_state
from controller.targets.registry import Cluster
from deploy.local import find_free_port
from streams.actuator.executor import execute_command
from tests.support import fixtures
from tests.support.fixtures import make_snapshot, open_runtime
from tests.support.service import build_shared_settings


class FakeCluster:
    """Each job runs at the requested parallelism, up to `slot_count`."""

    def __init__(self, store):
        self.store = store
        self.slot_count = 100
        self.parallelism_by_job = {}
        self.requested_parallelisms = []
        self.snapshot_fields = {}
        self.on_apply = self.on_advance = None

    def build_snapshot(self, job):
        parallelism = self.parallelism_by_job.get(job, 1)
        now = self.store.get_timestamp()
        return make_snapshot(job, now, parallelism=parallelism, **self.snapshot_fields)

    async def read_snapshot(self, job, *, metrics=True):
        return self.build_snapshot(job)

    async def apply_allocation(self, job, allocation):
        self.requested_parallelisms.append(allocation.parallelism["count"])
        self.parallelism_by_job[job] = min(allocation.parallelism["count"], self.slot_count)
        if self.on_apply:
            await self.on_apply(job)

    roll_back_allocation = apply_allocation

    async def advance_change(self, job, allocation):
        if self.on_advance:
            await self.on_advance(job)
        return self.build_snapshot(job).parallelism == allocation.parallelism

    async def aclose(self):
        pass


@pytest.fixture
async def runtime(kafka, redis):
    settings = build_shared_settings(kafka, redis, partitions=1) | {
        "flink": [{"url": f"http://127.0.0.1:{find_free_port()}", "name": "fake"}],
        "defaults": {"mode": "autopilot", "change_timeout": "10m", "max_parallelism": 16},
        "jobs": {"short-timeout": {"change_timeout": "100ms"}},
    }
    async with open_runtime(settings) as runtime:
        runtime.clusters = {"fake": Cluster(FakeCluster(runtime.store), "rest")}
        yield runtime


@pytest.fixture
def cluster(runtime):
    return runtime.get_target("orders")


@pytest.fixture
def claim_scale_up(runtime):
    async def claim_scale_up(job="orders", parallelism=4, **options):
        return await fixtures.claim_scale_up(runtime, job, parallelism, **options)

    return claim_scale_up


@pytest.fixture
def run_command(runtime):
    async def run_command(command):
        """Execute `command`, and return the job's latest outcome."""
        await asyncio.wait_for(execute_command(runtime, command.job, command.id), 60)
        control_state = await read_control_state(runtime.store, command.job)
        return control_state.outcome

    return run_command
