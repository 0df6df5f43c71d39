"""The actuator as a separate process, on real Flink."""

import asyncio

import httpx
import pytest

from controller.state.control_state import read_control_state
from controller.state.pending_commands import read_pending_command
from controller.state.records import encode_record
from deploy.local import DemoJob, Flink, JobOptions
from schemas.messages.allocation import JobAllocation
from streams.actuator.executor import execute_command
from tests.support.fixtures import claim_test_command, open_runtime, read_event_kinds
from tests.support.service import ServiceProcess, build_shared_settings
from tests.support.wait import wait_until_async

pytestmark = pytest.mark.slow

LONG_COOLDOWN_CONFIG = {
    "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "1 h",
    "jobmanager.adaptive-scheduler.scaling-interval.min": "1 h",
}


@pytest.fixture(scope="module")
def cooldown_flink():
    """Defers every rescale. Flink ignores a cooldown in a job's own options."""
    with Flink(LONG_COOLDOWN_CONFIG) as flink:
        yield flink


@pytest.fixture
def cooldown_job(cooldown_flink, kafka):
    with DemoJob(cooldown_flink, kafka, JobOptions(checkpoint_seconds=2)) as job:
        yield job


async def issue_scale_up(runtime, job, parallelism):
    async def read_checkpointed_snapshot():
        snapshot = await runtime.get_target(job.name).read_snapshot(job.name)
        return snapshot.checkpoint_health and snapshot.checkpoint_health.completed and snapshot

    snapshot = await wait_until_async(read_checkpointed_snapshot)
    overrides = {vertex.id: parallelism for vertex in snapshot.operators if vertex.name == "count"}
    command = await claim_test_command(
        runtime, snapshot, JobAllocation(parallelism=snapshot.parallelism | overrides), "manual"
    )
    await runtime.kafka_client.publish_message("commands", job.name, encode_record(command))


async def wait_for_outcome(runtime, job):
    async def read_outcome():
        return (await read_control_state(runtime.store, job.name)).outcome

    return await wait_until_async(read_outcome, 120)


async def test_command_is_resumed_after_kill_between_apply_and_record(
    tmp_path, flink, kafka, redis, demo_job
):
    job = demo_job(rate=20, checkpoint_seconds=2)
    settings = build_shared_settings(kafka, redis) | {"flink": flink.url}

    async def is_requested():
        return (await read_pending_command(runtime.store, job.name)).phase == "requested"

    with ServiceProcess(tmp_path, "--role", "actuator", **settings) as service:
        async with open_runtime(settings) as runtime:
            await issue_scale_up(runtime, job, 3)
            await wait_until_async(is_requested)
            service.kill()
            await wait_until_async(
                lambda: asyncio.to_thread(lambda: job.get_parallelism()["count"] == 3)
            )
            assert await read_event_kinds(runtime.store, job.name) == ["issued"]
            service.start(ready=False)

            assert (await wait_for_outcome(runtime, job)).kind == "applied"
            assert await read_event_kinds(runtime.store, job.name) == ["issued", "applied"]
            assert service.get_metric("autopilot_command_latency_seconds_count") == 0


async def test_scale_up_beyond_available_slots_is_pinned_to_actual_parallelism(
    tmp_path, kafka, redis
):
    with Flink(slots=3) as flink, DemoJob(flink, kafka, JobOptions(checkpoint_seconds=1)) as job:
        settings = build_shared_settings(kafka, redis) | {
            "flink": flink.url,
            "defaults": {"change_timeout": "15s"},
        }
        with ServiceProcess(tmp_path, "--role", "actuator", **settings):
            async with open_runtime(settings) as runtime:
                await issue_scale_up(runtime, job, 6)
                assert (await wait_for_outcome(runtime, job)).code == "no_slots"

        requirements = flink.request_json(f"/jobs/{job.id}/resource-requirements").values()
        assert max(requirement["parallelism"]["upperBound"] for requirement in requirements) == 3
        assert job.get_parallelism()["count"] == 3


async def test_deferred_rescale_is_rolled_back_after_timeout(kafka, redis, cooldown_job):
    job, flink = cooldown_job, cooldown_job.flink
    settings = build_shared_settings(kafka, redis) | {
        "flink": flink.url,
        "defaults": {"change_timeout": "3s"},
    }
    async with open_runtime(settings) as runtime:
        await issue_scale_up(runtime, job, 3)
        await execute_command(
            runtime, job.name, (await read_pending_command(runtime.store, job.name)).command.id
        )
        outcome = await wait_for_outcome(runtime, job)

    assert (outcome.kind, outcome.code) == ("failed", "timeout")
    assert outcome.reason.endswith("rolled back to the previous allocation")
    requirements = flink.request_json(f"/jobs/{job.id}/resource-requirements").values()
    assert {requirement["parallelism"]["upperBound"] for requirement in requirements} == {1}
    assert job.get_parallelism()["count"] == 1


async def test_external_request_supersedes_command_without_rollback(kafka, redis, cooldown_job):
    job, flink = cooldown_job, cooldown_job.flink
    path = f"/jobs/{job.id}/resource-requirements"
    external_requirements = {
        vertex_id: {"parallelism": {"lowerBound": 1, "upperBound": 2}}
        for vertex_id in flink.request_json(path)
    }

    async def is_requested():
        return (await read_pending_command(runtime.store, job.name)).phase == "requested"

    async with open_runtime(build_shared_settings(kafka, redis) | {"flink": flink.url}) as runtime:
        await issue_scale_up(runtime, job, 3)
        pending = await read_pending_command(runtime.store, job.name)
        command_task = asyncio.create_task(execute_command(runtime, job.name, pending.command.id))
        await wait_until_async(is_requested)
        async with httpx.AsyncClient(trust_env=False) as http_client:
            (await http_client.put(flink.url + path, json=external_requirements)).raise_for_status()
        await asyncio.wait_for(command_task, 60)

        assert (await wait_for_outcome(runtime, job)).code == "superseded"
    assert flink.request_json(path) == external_requirements


def test_job_on_default_scheduler_is_held_and_status_names_fix(tmp_path, kafka):
    with (
        Flink({"jobmanager.scheduler": "default"}, slots=2) as flink,
        DemoJob(flink, kafka, JobOptions(checkpoint_seconds=1), rate=190) as job,
    ):
        policy = {"strategy": "adaptive", "scale_up": {"busy": {"above": "50%", "for": "2s"}}}
        settings = {"flink": flink.url, "interval": "1s", "defaults": policy}
        with ServiceProcess(tmp_path, "--mode", "autopilot", **settings) as service:
            service.wait_for_job(job.name)
            service.wait_for_event(job.name, "advised")
            assert "jobmanager.scheduler" in service.run_cli("status").stdout
            assert [event["kind"] for event in service.get_history(job.name)] == ["advised"]
