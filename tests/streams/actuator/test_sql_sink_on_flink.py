"""A partitioned filesystem sink with a commit policy, rescaled by the actuator on real Flink."""

import asyncio
import json
import re
import uuid
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import Producer

from controller.policy.model import non_parallel
from controller.state.control_state import read_control_state
from deploy.local.process import LocalError, wait_until
from deploy.local.sql_job import SqlJob, format_table
from schemas.messages.allocation import JobAllocation
from streams.actuator.executor import execute_command
from tests.support.fixtures import claim_test_command, open_runtime
from tests.support.service import build_shared_settings
from tests.support.wait import wait_until_async

pytestmark = pytest.mark.slow

UNCHAINED_CONFIG = {
    "pipeline.operator-chaining.chain-operators-with-different-max-parallelism": "false"
}
BASE_CONFIG = {"execution.checkpointing.interval": "2s", "parallelism.default": "1"}
ROW_COUNT = 300


class Pipeline:
    """Copies consecutive ids from a Kafka topic to files."""

    def __init__(self, runtime, kafka, job, statements, output_directory):
        self.runtime, self.kafka, self.name = runtime, kafka, job.name
        self.job, self.statements = job, statements
        self.output_directory, self.produced_count = output_directory, 0

    def produce_rows(self):
        producer = Producer({"bootstrap.servers": self.kafka.bootstrap_servers})
        for row_id in range(self.produced_count, self.produced_count + ROW_COUNT):
            producer.produce(self.name, json.dumps({"id": row_id}), partition=row_id % 4)
        assert producer.flush(30) == 0
        self.produced_count += ROW_COUNT

    def read_committed_ids(self):
        partitions = (marker.parent for marker in self.output_directory.glob("*/_SUCCESS"))
        files = [file for partition in partitions for file in partition.glob("part-*")]
        return sorted(json.loads(row)["id"] for file in files for row in file.read_text().split())

    async def verify_output(self):
        """Each batch of rows goes to a new table partition, which needs its own commit."""
        await asyncio.to_thread(self.produce_rows)

        async def is_complete():
            return len(await asyncio.to_thread(self.read_committed_ids)) >= self.produced_count

        await wait_until_async(is_complete, 120)
        assert self.read_committed_ids() == list(range(self.produced_count))

    async def read_snapshot(self):
        return await self.runtime.get_target(self.name).read_snapshot(self.name, metrics=False)

    async def scale_writer(self, parallelism):
        snapshot = await self.read_snapshot()
        allocation = JobAllocation(
            parallelism=snapshot.parallelism | {snapshot.operators[0].id: parallelism}
        )
        command = await claim_test_command(self.runtime, snapshot, allocation, "manual")
        await asyncio.wait_for(execute_command(self.runtime, self.name, command.id), 240)
        return (await read_control_state(self.runtime.store, self.name)).outcome


@pytest.fixture
def start_pipeline(flink, kafka, redis, tmp_path):
    @asynccontextmanager
    async def start_pipeline(config):
        name = f"lake-{uuid.uuid4().hex[:8]}"
        kafka.create_topic(name, 4)
        source = {
            "connector": "kafka",
            "topic": name,
            "properties.bootstrap.servers": kafka.bootstrap_servers,
            "scan.startup.mode": "earliest-offset",
            "format": "json",
        }
        sink = {
            "connector": "filesystem",
            "path": tmp_path.as_uri(),
            "format": "json",
            "sink.partition-commit.policy.kind": "success-file",
            "sink.rolling-policy.rollover-interval": "1 s",
        }
        statements = [
            format_table("events", "id BIGINT", source),
            format_table("lake", "id BIGINT, batch BIGINT", sink, "PARTITIONED BY (batch)"),
            f"INSERT INTO lake SELECT id, id / {ROW_COUNT} FROM events",
        ]
        with SqlJob(flink, name, statements, BASE_CONFIG | config) as job:
            async with open_runtime(
                build_shared_settings(kafka, redis) | {"flink": flink.url}
            ) as runtime:
                pipeline = Pipeline(runtime, kafka, job, statements, tmp_path)
                await pipeline.verify_output()
                yield pipeline

    return start_pipeline


async def test_scaling_chained_committer_is_dropped_or_rolled_back(start_pipeline, monkeypatch):
    async with start_pipeline({}) as pipeline:
        outcome = await pipeline.scale_writer(3)
        assert outcome.kind == "dropped"
        assert "contains PartitionCommitter" in outcome.reason

        # The same job now simulates a non-parallel operator with an unknown name.
        monkeypatch.setattr(non_parallel, "_ANY_NAME_PATTERN", re.compile("(?!)"))
        outcome = await pipeline.scale_writer(3)
        assert (outcome.kind, outcome.code) == ("failed", "restart_loop")
        assert list(outcome.size.parallelism.values()) == [1]
        await pipeline.verify_output()


async def test_unchained_writer_scales_independently_without_data_loss(start_pipeline):
    async with start_pipeline(UNCHAINED_CONFIG) as pipeline:
        assert (await pipeline.read_snapshot()).operators[1].inputs[0].ship == "FORWARD"
        for parallelism in (3, 4, 1, 2):
            assert (await pipeline.scale_writer(parallelism)).kind == "applied"
            await pipeline.verify_output()
        assert list((await pipeline.read_snapshot()).parallelism.values()) == [2, 1, 1]


@pytest.mark.parametrize(
    "fix_config", [UNCHAINED_CONFIG, {"parallelism.default": "2"}], ids=["option", "parallelism"]
)
async def test_suggested_fix_for_chained_committer_causes_no_data_loss(
    start_pipeline, flink, fix_config
):
    async with start_pipeline({}) as pipeline:
        await asyncio.to_thread(pipeline.produce_rows)
        savepoint = await asyncio.to_thread(drain_job, flink, pipeline.job.id)
        config = BASE_CONFIG | fix_config | {"execution.state-recovery.path": savepoint}
        with pytest.raises(LocalError, match="The job failed"):
            SqlJob(flink, pipeline.name, pipeline.statements, config).start()
        config["execution.state-recovery.ignore-unclaimed-state"] = "true"
        with SqlJob(flink, pipeline.name, pipeline.statements, config):
            await pipeline.verify_output()
            assert (await pipeline.scale_writer(3)).kind == "applied"
            await pipeline.verify_output()


def drain_job(flink, job_id):
    """Equivalent to `flink stop --drain`. Returns the savepoint's path."""
    request_id = flink.request_json(f"/jobs/{job_id}/stop", "POST", json={"drain": True})[
        "request-id"
    ]
    status_path = f"/jobs/{job_id}/savepoints/{request_id}"
    return wait_until(lambda: flink.request_json(status_path).get("operation"), "the savepoint")[
        "location"
    ]
