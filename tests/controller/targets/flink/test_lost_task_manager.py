import asyncio
import signal
from contextlib import aclosing

import pytest

from controller.policy.issuing import decide_and_record
from controller.policy.model.job_state import JobState
from controller.targets.flink.target import FlinkTarget
from deploy.local import DemoJob, Flink, JobOptions
from deploy.local.flink import ALWAYS_RESTART_CONFIG
from schemas.config.flink import FlinkClusterConfig
from schemas.config.policy import Policy
from schemas.reason_codes import ReasonCode


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "should_have_metrics"), [({}, False), ({"web.timeout": "30s"}, True)]
)
async def test_job_is_held_until_metrics_fetch_from_dead_task_manager_times_out(
    kafka, config, should_have_metrics
):
    with (
        Flink(ALWAYS_RESTART_CONFIG | config) as flink,
        DemoJob(flink, kafka, JobOptions(), rate=50) as job,
    ):
        state, policy = JobState(job=job.name), Policy(mode="autopilot")
        async with aclosing(
            FlinkTarget(FlinkClusterConfig(url=flink.url), qualify=False)
        ) as target:
            await target.read_snapshot(job.name)
            (task_manager_id,) = flink.task_managers
            flink.task_managers[task_manager_id].send_signal(signal.SIGSTOP)
            await asyncio.sleep(2)
            await target.read_snapshot(job.name)
            flink.kill_task_manager(task_manager_id)
            flink.add_task_manager()
            flink.wait_until_running(job.id)
            for _ in range(12):
                await asyncio.sleep(5)
                snapshot = await target.read_snapshot(job.name)
                decision, state = decide_and_record(
                    snapshot, policy, state, snapshot.time.timestamp()
                )
                assert decision.action == "hold"
    assert (decision.code != ReasonCode.MISSING_METRICS) == should_have_metrics
