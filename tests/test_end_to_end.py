"""The demo scenario: a real job, scaled through real Kafka, Faust and Redis."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from deploy.local import DemoJob
from deploy.local.autopilot import Autopilot
from deploy.local.demo.display import LineDisplay
from deploy.local.demo.scenario import DemoScenario, build_job_options, build_settings


def test_job_scales_up_in_one_step_and_scales_down_without_record_loss(flink, kafka, redis):
    with (
        Autopilot(flink, kafka, redis, build_settings("orders")) as autopilot,
        DemoJob(flink, kafka, build_job_options("orders")) as job,
    ):
        scenario = DemoScenario(job, autopilot, LineDisplay().show_sample)
        peak = scenario.increase_load(scenario.start_load())
        final = scenario.decrease_load(peak)

        assert final.status.strategy == "predictive"
        assert [(change.kind, change.command.code) for change in final.changes] == [
            ("applied", "delay"),
            ("applied", "saving"),
        ]
        assert final.parallelism["count"] < peak.parallelism["count"] >= 3
        assert scenario.verify_counts() > 0


@pytest.mark.slow
def test_default_strategy_scales_up_in_one_step_within_max_delay(flink, kafka, redis):
    samples, display = [], LineDisplay()

    def record_sample(sample):
        samples.append(sample)
        display.show_sample(sample)

    with (
        Autopilot(flink, kafka, redis, {"jobs": {"default": {"mode": "autopilot"}}}) as autopilot,
        DemoJob(flink, kafka, build_job_options("default")) as job,
    ):
        scenario = DemoScenario(job, autopilot, record_sample, timeout_seconds=240)
        peak = scenario.increase_load(scenario.start_load())

        assert peak.status.strategy == "predictive"
        assert [change.kind for change in peak.changes] == ["applied"]
        assert max(sample.lag.delay_seconds for sample in samples) < peak.status.max_delay
        assert scenario.verify_counts() > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name
)
def test_interrupted_demo_leaves_no_processes_or_files(tmp_path, signal_number):
    demo = subprocess.Popen(
        [sys.executable, "-m", "deploy.local.demo", "--stay"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    )
    try:
        assert any("backlog" in line for line in demo.stdout), demo.stderr.read()
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(signal_number)
        _, stderr = demo.communicate(timeout=60)
    finally:
        demo.kill()

    assert demo.returncode == 130
    assert "Traceback" not in stderr
    assert len(children) >= 5
    _, remaining_children = psutil.wait_procs(children, timeout=10)
    assert [child for child in remaining_children if child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(tmp_path.iterdir()) == []
