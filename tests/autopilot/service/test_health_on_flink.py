"""Job health on a real cluster whose metrics stop updating."""

import signal
import time

import pytest

from deploy.local import DemoJob, Flink, JobOptions
from deploy.local.flink import ALWAYS_RESTART_CONFIG
from tests.support.service import ServiceProcess, build_shared_settings

WEB_TIMEOUT_SECONDS = 600  # Flink's default


@pytest.mark.slow
@pytest.mark.timeout(WEB_TIMEOUT_SECONDS + 900)
def test_health_is_unknown_while_a_dead_task_manager_blocks_metrics(kafka, redis, tmp_path):
    with (
        Flink(ALWAYS_RESTART_CONFIG, default_timings=True) as flink,
        DemoJob(flink, kafka, JobOptions(), rate=50) as job,
        ServiceProcess(
            tmp_path, flink=flink.url, **build_shared_settings(kafka, redis, 1)
        ) as service,
    ):
        (task_manager,) = flink.task_managers
        flink.add_task_manager()
        service.wait_for_job(job.name, health="healthy")
        flink.task_managers[task_manager].send_signal(signal.SIGSTOP)
        stopped_at = time.monotonic()
        # Long enough for a metrics fetch to start; it then never gets a response.
        time.sleep(25)
        flink.kill_task_manager(task_manager)
        service.wait_for_job(job.name, timeout=30, delay=None)
        print(f"The lag became unknown after {time.monotonic() - stopped_at:.0f} s")

        while time.monotonic() - stopped_at < WEB_TIMEOUT_SECONDS - 20:
            status = service.wait_for_job(job.name)
            expected_health = "unknown" if status["flink_status"] == "RUNNING" else "down"
            assert (status["health"], status["delay"]) == (expected_health, None)
            assert service.get_metric("autopilot_job_delay_seconds", job=job.name) is None
            time.sleep(5)

        assert status["health_reason"]
        assert service.get_metric("autopilot_job_health", job=job.name, health="unknown") == 1
        service.wait_for_job(job.name, health="healthy")
