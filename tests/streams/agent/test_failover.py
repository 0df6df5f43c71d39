"""Two agent processes share a fleet, and one of them is killed."""

import asyncio
import time

from controller.state.job_state import load_state
from controller.state.job_status import read_statuses
from deploy.local import wait_until
from streams.runtime.snapshots import publish_snapshots
from tests.support.fixtures import (
    FAST_POLICY,
    make_overload_snapshots,
    make_snapshot,
    open_runtime,
    read_event_kinds,
)
from tests.support.service import ServiceProcess, build_shared_settings
from tests.support.wait import wait_until_async

MONITORED_JOBS = [f"watched-{index}" for index in range(8)]
RESCALED_JOBS = [f"changed-{index}" for index in range(8)]
LONG_WINDOW_POLICY = {"mode": "monitor", "scale_up": {"busy": {"for": "100s"}}}


def count_partitions(service):
    return len(service.find_log_entries("agent assigned")[-1]["partitions"])


async def publish_and_read_decisions(runtime, snapshots):
    await publish_snapshots(runtime, "test", snapshots)
    latest_times = {snapshot.job: snapshot.time for snapshot in snapshots}

    async def read_latest_decisions():
        statuses = await read_statuses(runtime.store)
        processed_times = {job: status.read_at for job, status in statuses.items()}
        if latest_times.items() <= processed_times.items():
            return {job: statuses[job].decision for job in latest_times}
        return None

    return await wait_until_async(read_latest_decisions, 120)


async def publish_overload(runtime, jobs, now, duration_seconds):
    snapshots = [
        snapshot for job in jobs for snapshot in make_overload_snapshots(job, now, duration_seconds)
    ]
    return await publish_and_read_decisions(runtime, snapshots)


async def test_surviving_agent_keeps_all_windows_and_cooldowns(tmp_path, kafka, redis):
    settings = build_shared_settings(kafka, redis) | {
        "defaults": FAST_POLICY,
        "jobs": dict.fromkeys(MONITORED_JOBS, LONG_WINDOW_POLICY),
        "fleet": {"max_changes": 100},
    }
    # With no cluster configured, the actuator drops each command, and only its cooldown remains.
    failing_agent = ServiceProcess(tmp_path / "failing", "--role", "agent", **settings)
    surviving_agent = ServiceProcess(tmp_path / "surviving", "--role", "agent,actuator", **settings)

    async def are_all_commands_dropped():
        kinds_by_job = [await read_event_kinds(runtime.store, job) for job in RESCALED_JOBS]
        return all("dropped" in kinds for kinds in kinds_by_job)

    async with open_runtime(settings) as runtime:
        with failing_agent:
            start_time = round(time.time())
            decisions = await publish_overload(runtime, MONITORED_JOBS, start_time, 80)
            for decision in decisions.values():
                assert (decision.code, decision.advice) == ("watching", None)

            # The rebalance saves the windows, so no periodic save is needed.
            with surviving_agent:
                wait_until(
                    lambda: (
                        count_partitions(failing_agent) == count_partitions(surviving_agent) == 2
                    ),
                    "the partitions to be rebalanced",
                )
                for job in MONITORED_JOBS:
                    assert (await load_state(runtime.store, job)).state.time == start_time
                await publish_overload(runtime, RESCALED_JOBS, time.time(), 30)
                await wait_until_async(are_all_commands_dropped)
                for jobs in (MONITORED_JOBS, RESCALED_JOBS):
                    owned_jobs = [
                        job
                        for job in jobs
                        if failing_agent.get_metric("autopilot_job_decision", job=job)
                    ]
                    assert 0 < len(owned_jobs) < len(jobs)

                await asyncio.to_thread(failing_agent.kill)
                # Without the stored window, one snapshot yields no rate; the policy needs 100 s.
                now = max(time.time(), start_time + 30) + 1
                snapshots = [make_snapshot(job, now) for job in MONITORED_JOBS + RESCALED_JOBS]
                decisions = await publish_and_read_decisions(runtime, snapshots)

                assert count_partitions(surviving_agent) == 4
                for job in MONITORED_JOBS:
                    assert decisions[job].advice.code == "busy"
                # At its first snapshot, the agent may only just have observed the outcome.
                snapshots = [make_snapshot(job, now + 2) for job in RESCALED_JOBS]
                decisions = await publish_and_read_decisions(runtime, snapshots)
                for job in RESCALED_JOBS:
                    assert decisions[job].code == "cooldown"
                    assert (await read_event_kinds(runtime.store, job)).count("issued") == 1
