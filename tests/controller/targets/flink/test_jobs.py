"""Snapshots of idle, backpressured and failing jobs, and of jobs that must not be rescaled."""

from contextlib import closing

import pytest

from controller.targets.base import RequestRejectedError
from deploy.local import DemoJob, JobOptions
from schemas.messages.allocation import JobAllocation
from schemas.reason_codes import ReasonCode
from tests.controller.targets.flink.polling import poll_until


async def test_pending_records_is_unknown_before_first_record(demo_job, target):
    job = demo_job(parallelism=2, partitions=2, unaligned=True)

    snapshot = await poll_until(
        lambda: target.read_snapshot(job.name), lambda snapshot: snapshot.operators[0].idle_ms
    )

    assert snapshot.operators[0].pending_records is None
    assert snapshot.checkpoints == "unaligned"


async def test_pending_records_is_sum_of_reader_backlogs_at_last_fetch(flink, kafka, target):
    async def read_source():
        return (await target.read_snapshot(job.name)).operators[0]

    def get_backpressured_ms(source):
        return min(time_ms or 0 for time_ms in source.backpressured_ms or [0])

    options = JobOptions(parallelism=2, sleep_ms=1000, unaligned=True)
    with closing(DemoJob(flink, kafka, options, partitions=2)) as job:
        job.load.send(100_000)
        job.load.flush()
        job.submit()
        initial_source = await poll_until(
            read_source, lambda source: get_backpressured_ms(source) > 1000
        )
        # Each reader's partition has 50,000 records.
        assert 60_000 < initial_source.pending_records < 100_000

        job.load.send(100_000)
        job.load.flush()
        threshold_ms = get_backpressured_ms(await read_source()) + 3000
        later_source = await poll_until(
            read_source, lambda source: get_backpressured_ms(source) > threshold_ms
        )

    # A backpressured reader does not fetch, so the gauge omits the second batch.
    pending_record_count = 200_000 - sum(later_source.records_in)
    assert 60_000 < later_source.pending_records <= pending_record_count - 100_000


async def test_oom_count_accumulates_beyond_exception_history(demo_job, target, transport):
    def keep_latest_exception(response):
        del response["exceptionHistory"]["entries"][1:]
        return response

    transport.rewriters["/exceptions$"] = keep_latest_exception
    restart_config = {
        "restart-strategy.type": "fixed-delay",
        "restart-strategy.fixed-delay.attempts": "1000",
        "restart-strategy.fixed-delay.delay": "500ms",
    }
    job = demo_job(rate=10, leak_bytes=2**30, config=restart_config, wait=False)

    snapshot = await poll_until(
        lambda: target.read_snapshot(job.name, metrics=False),
        lambda snapshot: snapshot.oom_count > 2,
    )

    history = job.flink.request_json(f"/jobs/{job.id}/exceptions")["exceptionHistory"]["entries"]
    assert snapshot.oom_count == snapshot.failures <= len(history)
    assert snapshot.oom_kind == "heap"


async def test_jobs_with_duplicate_name_are_blocked(demo_job, target, transport):
    first_job = demo_job()
    second_job = demo_job(name=first_job.name)

    (snapshot,) = await target.read_snapshots()

    assert snapshot.control.blocker.code == ReasonCode.NAMESAKE
    assert (
        first_job.id in snapshot.control.blocker.reason
        and second_job.id in snapshot.control.blocker.reason
    )
    with pytest.raises(RequestRejectedError, match="2 active jobs"):
        await target.apply_allocation(
            first_job.name, JobAllocation(parallelism=dict.fromkeys(snapshot.parallelism, 2))
        )
    assert not transport.find_requests("PUT")

    first_job.close()
    snapshot = await target.read_snapshot(first_job.name, metrics=False)
    assert (snapshot.job_id, snapshot.control.blocker) == (second_job.id, None)


async def test_job_with_apache_autoscaler_is_blocked(demo_job, target):
    job = demo_job(config={"pipeline.global-job-parameters": "job.autoscaler.enabled:true"})

    snapshot = await target.read_snapshot(job.name, metrics=False)

    assert snapshot.control.blocker.code == ReasonCode.OTHER_AUTOSCALER
    with pytest.raises(RequestRejectedError, match=r"job\.autoscaler\.enabled: false"):
        await target.apply_allocation(
            job.name, JobAllocation(parallelism=dict.fromkeys(snapshot.parallelism, 2))
        )


async def test_batch_job_is_blocked(demo_job, target):
    job = demo_job(
        bounded=True, sleep_ms=1000, config={"execution.runtime-mode": "BATCH"}, wait=False
    )
    job.close()
    job.load.send(1000)
    job.load.get_delivered_counts()
    job.submit(wait=False)

    snapshot = await poll_until(
        lambda: target.read_snapshot(job.name), lambda snapshot: snapshot.status == "RUNNING"
    )

    assert (snapshot.control.blocker.code, snapshot.checkpoints) == (ReasonCode.BATCH_JOB, "none")


async def test_job_waiting_for_slots_is_read_with_zero_free_slots(demo_job, target):
    demo_job(parallelism=16, sink_group="apart")
    job = demo_job(wait=False)

    snapshot = await poll_until(
        lambda: target.read_snapshot(job.name), lambda snapshot: snapshot.status == "CREATED"
    )

    assert (snapshot.running_since, snapshot.free_slots, snapshot.task_managers) == (None, 0, [])
    assert len(await target.read_snapshots()) == 2
