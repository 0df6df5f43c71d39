import asyncio

import pytest

from controller.targets.base import RequestRejectedError
from controller.targets.flink.checkpoints import estimate_checkpoint_ms
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.responses import CheckpointConfig, Job
from deploy.local import DemoJob, Flink, JobOptions
from schemas.config.connection import HttpClientConfig
from schemas.messages.allocation import JobAllocation
from schemas.reason_codes import ReasonCode
from tests.controller.targets.flink.polling import poll_until

CHECKPOINT_INTERVAL_SECONDS = 3600  # So that no periodic checkpoint triggers the rescale.
LONG_COOLDOWN_OPTIONS = {
    "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "1 h",
    "jobmanager.adaptive-scheduler.scaling-interval.min": "1 h",
}


async def build_allocation(target, job, *parallelism):
    snapshot = await target.read_snapshot(job.name, metrics=False)
    return JobAllocation(parallelism=dict(zip(snapshot.parallelism, parallelism, strict=True)))


async def rescale_job(target, job, *parallelism):
    allocation = await build_allocation(target, job, *parallelism)
    await target.apply_allocation(job.name, allocation)
    await poll_until(lambda: target.advance_change(job.name, allocation))
    assert tuple(job.get_parallelism().values()) == parallelism
    return allocation


async def test_overloaded_job_scales_up_and_down_without_losing_state(demo_job, target, transport):
    job = demo_job(rate=300, checkpoint_seconds=CHECKPOINT_INTERVAL_SECONDS)
    job.load.send(4000)  # Fills the network buffers, so the first rescale is under backpressure.
    initial_snapshot = await poll_until(
        lambda: target.read_snapshot(job.name),
        lambda snapshot: any(snapshot.operators[0].backpressured_ms or ()),
    )

    allocation = await rescale_job(target, job, 2, 6, 1)
    await target.apply_allocation(job.name, allocation)

    assert len(transport.find_requests("PUT")) == 1
    requirements = job.flink.request_json(f"/jobs/{job.id}/resource-requirements")
    assert {bounds["parallelism"]["lowerBound"] for bounds in requirements.values()} == {1}

    await rescale_job(target, job, 1, 6, 2)
    await rescale_job(target, job, 1, 2, 1)
    job.load.stop()
    await poll_until(lambda: job.read_output_counts() == job.load.get_delivered_counts())
    rescaled_snapshot = await target.read_snapshot(job.name)
    assert rescaled_snapshot.running_since > initial_snapshot.running_since
    assert (
        rescaled_snapshot.failures,
        rescaled_snapshot.free_slots,
        len(rescaled_snapshot.operators[1].busy_ms),
    ) == (0, 30, 2)
    assert job.flink.request_json(f"/jobs/{job.id}/checkpoints")["counts"]["restored"] > 0


async def test_invalid_requests_are_rejected_without_side_effects(demo_job, target):
    job = demo_job(checkpoint_seconds=CHECKPOINT_INTERVAL_SECONDS)
    snapshot = await target.read_snapshot(job.name, metrics=False)
    requirements = job.flink.request_json(f"/jobs/{job.id}/resource-requirements")
    scaled_up_allocation = await build_allocation(target, job, 1, 2, 1)

    with pytest.raises(RequestRejectedError, match="exceeds its maximum parallelism 128"):
        await target.apply_allocation(job.name, await build_allocation(target, job, 1, 129, 1))
    with pytest.raises(RequestRejectedError, match="vertices differ from those"):
        await target.apply_allocation(job.name, JobAllocation(parallelism={"other": 2}))
    with pytest.raises(RequestRejectedError, match="cannot change CPU, memory"):
        resources = {"task_manager": {"memory": "2GiB"}}
        await target.apply_allocation(
            job.name, JobAllocation(parallelism=snapshot.parallelism, resources=resources)
        )
    with pytest.raises(RequestRejectedError, match="No active job"):
        await target.apply_allocation("absent", scaled_up_allocation)
    with pytest.raises(RequestRejectedError, match="resource requirements were overwritten"):
        await target.advance_change(job.name, scaled_up_allocation)
    await target.apply_allocation(
        job.name, JobAllocation(parallelism=snapshot.parallelism, resources=snapshot.resources)
    )

    assert job.flink.request_json(f"/jobs/{job.id}/resource-requirements") == requirements


async def test_checkpoint_estimate_includes_backpressure_only_if_aligned(demo_job, flink):
    job = demo_job(sleep_ms=200, checkpoint_seconds=CHECKPOINT_INTERVAL_SECONDS)
    client = FlinkClient(flink.url, HttpClientConfig())

    async def is_checkpoint_safe(**config):
        details = await client.get(f"/jobs/{job.id}", Job)
        checkpoint_config = CheckpointConfig(
            interval=CHECKPOINT_INTERVAL_SECONDS * 1000, timeout=5000, **config
        )
        return await estimate_checkpoint_ms(client, details, checkpoint_config) < 5000

    async def has_queued_records():
        source, counter, _ = (await client.get(f"/jobs/{job.id}", Job)).vertices
        return source.metrics.write_records - counter.metrics.read_records > 20

    await poll_until(is_checkpoint_safe)
    job.load.send(1000)
    await poll_until(has_queued_records)

    assert not await is_checkpoint_safe()
    assert await is_checkpoint_safe(unaligned_checkpoints=True)
    await client.aclose()


async def test_checkpoint_is_triggered_only_if_it_would_start_the_rescale(
    demo_job, target, transport
):
    job = demo_job(checkpoint_seconds=CHECKPOINT_INTERVAL_SECONDS)
    allocation = await build_allocation(target, job, 1, 2, 1)
    # Simulate a request that Flink stores but never applies, as when no checkpoint triggers it.
    transport.rewriters["/resource-requirements"] = lambda _: {
        vertex_id: {"parallelism": {"lowerBound": 1, "upperBound": upper_bound}}
        for vertex_id, upper_bound in allocation.parallelism.items()
    }
    transport.rewriters["^/overview"] = lambda overview: overview | {"flink-version": "2.3.0"}

    async def advance_and_count_checkpoints():
        assert not await target.advance_change(job.name, allocation)
        return len(transport.find_requests("POST"))

    def add_timed_out_checkpoint(statistics):
        checkpoint = {"status": "FAILED", "end_to_end_duration": 600_000, "is_savepoint": False}
        return statistics | {"history": [checkpoint]}

    cooldown_config = [{"key": key, "value": value} for key, value in LONG_COOLDOWN_OPTIONS.items()]
    for path, rewriter in [
        ("/checkpoints$", add_timed_out_checkpoint),
        ("/jobmanager/config", lambda _: cooldown_config),
    ]:
        transport.rewriters[path] = rewriter
        for _ in range(4):
            assert await advance_and_count_checkpoints() == 0
            await asyncio.sleep(0.4)
        del transport.rewriters[path]

    assert await poll_until(advance_and_count_checkpoints) == 1
    checkpoint_count = await poll_until(
        advance_and_count_checkpoints, lambda checkpoint_count: checkpoint_count > 1
    )
    assert checkpoint_count == 2


@pytest.mark.slow
async def test_rescale_handles_default_timings_cancellation_and_missing_slots(
    kafka, create_target, transport
):
    options = JobOptions(checkpoint_seconds=CHECKPOINT_INTERVAL_SECONDS)
    with (
        Flink(slots=2, default_timings=True) as flink,
        DemoJob(flink, kafka, options, rate=50) as job,
    ):
        target = await create_target(flink.url, transport)
        initial_snapshot = await target.read_snapshot(job.name)
        initial_allocation = JobAllocation(parallelism=initial_snapshot.parallelism)

        await target.apply_allocation(job.name, await build_allocation(target, job, 2, 2, 2))
        await target.apply_allocation(job.name, initial_allocation)
        assert await target.advance_change(job.name, initial_allocation)

        await rescale_job(target, job, 1, 2, 1)
        rescaled_snapshot = await poll_until(
            lambda: target.read_snapshot(job.name), lambda snapshot: snapshot.running_since
        )
        assert (
            25
            < (rescaled_snapshot.running_since - initial_snapshot.running_since).total_seconds()
            < 60
        )
        assert rescaled_snapshot.free_slots == 0

        allocation = await build_allocation(target, job, 1, 4, 1)
        await target.apply_allocation(job.name, allocation)
        assert not await target.advance_change(job.name, allocation)
        task_manager_id = flink.add_task_manager()
        await poll_until(lambda: target.advance_change(job.name, allocation))
        assert task_manager_id in [
            jvm.id for jvm in (await target.read_snapshot(job.name)).task_managers
        ]

        flink.kill_task_manager(task_manager_id)
        recovered_snapshot = await poll_until(
            lambda: target.read_snapshot(job.name),
            lambda snapshot: snapshot.failures and snapshot.running_since,
        )
        assert (recovered_snapshot.oom_count, recovered_snapshot.operators[1].parallelism) == (0, 2)
        job.load.stop()
        await poll_until(lambda: job.read_output_counts() == job.load.get_delivered_counts())


@pytest.mark.slow
async def test_default_scheduler_is_reported_with_its_fix(kafka, create_target):
    with Flink({"jobmanager.scheduler": "default"}) as flink, DemoJob(flink, kafka) as job:
        target = await create_target(flink.url)
        snapshot = await target.read_snapshot(job.name)

        assert snapshot.control.blocker.code == ReasonCode.DEFAULT_SCHEDULER
        assert snapshot.running_since
        with pytest.raises(RequestRejectedError, match=r"Set `jobmanager\.scheduler: adaptive`"):
            await target.apply_allocation(job.name, await build_allocation(target, job, 1, 2, 1))
