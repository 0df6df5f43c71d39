import asyncio

import pytest

from controller.state.control_state import read_control_state
from controller.targets.registry import Cluster
from schemas.messages.snapshot import parse_snapshot
from streams.collector.service import run_collector
from streams.ingest.service import run_ingest
from tests.support.fixtures import make_snapshot, open_runtime, read_topic
from tests.support.service import build_shared_settings
from tests.support.wait import wait_until_async


class FakeTarget:
    """A cluster with one annotated job. If `job` is None, reads block forever."""

    def __init__(self, store, job=None):
        self.store, self.job, self.read_count = store, job, 0

    async def read_snapshots(self, *, metrics):
        self.read_count += 1
        return (
            [make_snapshot(self.job, self.store.get_timestamp())]
            if self.job
            else await asyncio.Future()
        )

    async def get_annotations(self):
        return {self.job: {"mode": "off"}}

    async def aclose(self):
        pass

    async def was_read_twice(self):
        return self.read_count > 1


async def test_only_lease_holder_reads_cluster_and_blocked_cluster_delays_no_other(kafka, redis):
    settings = build_shared_settings(kafka, redis, partitions=1) | {"interval": "500ms"}
    async with open_runtime(settings) as leader_runtime, open_runtime(settings) as standby_runtime:
        await leader_runtime.kafka_client.ensure_topics()
        leader_target, standby_target, ingest_target = (
            FakeTarget(leader_runtime.store, "live/orders") for _ in range(3)
        )
        leader_runtime.clusters = {
            "blocked": Cluster(FakeTarget(leader_runtime.store), "rest"),
            "live": Cluster(leader_target, "rest"),
            "ingested": Cluster(ingest_target, "ingest"),
        }
        standby_runtime.clusters = {"live": Cluster(standby_target, "rest")}

        leader_task = asyncio.create_task(run_collector(leader_runtime))
        await wait_until_async(leader_target.was_read_twice)
        standby_task = asyncio.create_task(run_collector(standby_runtime))
        leader_target.read_count = 0
        await wait_until_async(leader_target.was_read_twice)
        assert standby_target.read_count == ingest_target.read_count == 0

        leader_task.cancel()
        await wait_until_async(standby_target.was_read_twice)
        standby_task.cancel()
        await asyncio.wait([leader_task, standby_task])

        control_state = await read_control_state(leader_runtime.store, "live/orders")
        assert control_state.resolve_policy(leader_runtime.settings)[0].mode == "off"
        message, *_ = read_topic(kafka, leader_runtime.kafka_client.get_name("metrics"))
        assert message.key().decode() == parse_snapshot(message.value()).job == "live/orders"


@pytest.mark.parametrize(
    ("metrics_source", "run_role"), [("ingest", run_ingest), ("external", run_collector)]
)
async def test_annotations_apply_for_any_metrics_source(metrics_source, run_role, kafka, redis):
    settings = build_shared_settings(kafka, redis, partitions=1) | {"interval": "500ms"}
    settings["kubernetes"] = {"namespaces": ["live"], "metrics": metrics_source}
    if metrics_source == "ingest":
        settings["ingest"] = {"topics": [f"{settings['kafka']['prefix']}.events"]}
    async with open_runtime(settings) as runtime:
        await runtime.kafka_client.ensure_topics()
        target = FakeTarget(runtime.store, "orders")
        runtime.clusters = {"live": Cluster(target, metrics_source)}
        role_task = asyncio.create_task(run_role(runtime))
        await wait_until_async(target.was_read_twice)
        role_task.cancel()
        await asyncio.wait([role_task])

        control_state = await read_control_state(runtime.store, "orders")
        assert control_state.resolve_policy(runtime.settings)[0].mode == "off"
        if metrics_source == "external":
            assert not read_topic(kafka, runtime.kafka_client.get_name("metrics"))
