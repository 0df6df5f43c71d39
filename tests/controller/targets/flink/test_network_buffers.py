"""A job that lacks network buffers runs with the recommended memory configuration."""

from contextlib import closing

import pytest

from controller.policy.advise import evaluate_snapshots
from controller.policy.model.flink_memory import format_flink_size
from deploy.local import DemoJob, Flink, JobOptions
from deploy.local.flink import ALWAYS_RESTART_CONFIG
from schemas.config.policy import Policy
from tests.controller.targets.flink.polling import poll_until

# 32 buffers, where two shuffles at parallelism 4 need 48.
SMALL_NETWORK_POOL = {f"taskmanager.memory.network.{bound}": "1m" for bound in ("min", "max")}


@pytest.mark.slow
async def test_recommendation_fixes_insufficient_network_buffers(kafka, create_target):
    options = JobOptions(parallelism=4)
    with (
        Flink(SMALL_NETWORK_POOL | ALWAYS_RESTART_CONFIG, slots=4) as flink,
        closing(DemoJob(flink, kafka, options)) as job,
    ):
        job.submit(wait=False)
        target = await create_target(flink.url)
        first_snapshot = await poll_until(
            lambda: target.read_snapshot(job.name), lambda snapshot: snapshot.oom_count
        )
        second_snapshot = await poll_until(
            lambda: target.read_snapshot(job.name),
            lambda snapshot: snapshot.oom_count > first_snapshot.oom_count,
        )
    assert second_snapshot.oom_kind == "network"

    allocation = evaluate_snapshots([first_snapshot, second_snapshot], Policy())[0].advice.size
    process_size = format_flink_size(allocation.resources.task_manager.memory)

    with (
        Flink(
            SMALL_NETWORK_POOL | allocation.options, slots=4, task_manager_memory=process_size
        ) as flink,
        DemoJob(flink, kafka, options, rate=20) as job,
    ):
        await poll_until(job.read_output_counts)
        target = await create_target(flink.url)
        assert (await target.read_snapshot(job.name)).oom_count == 0
