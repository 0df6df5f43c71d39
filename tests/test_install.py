"""The installed package, outside the checkout, against Flink with its default timings."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from deploy.local import DemoJob, Flink, JobOptions, Process, find_free_port, wait_until
from deploy.local.distributions import install_redis
from deploy.local.process import run_command

pytestmark = pytest.mark.slow

CHECKOUT_DIRECTORY = Path(__file__).parents[1]
UV_COMMAND = (sys.executable, "-m", "uv")
ADVISE_TIMEOUT_SECONDS = 45


@pytest.fixture(scope="module")
def default_flink():
    with Flink(default_timings=True) as flink:
        yield flink


@pytest.fixture(params=["wheel", "git"])
def program_path(request, tmp_path, monkeypatch):
    """The path of the installed program. The git variant installs the last commit."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("PATH", str(install_redis().parent), prepend=os.pathsep)
    source = f"git+{CHECKOUT_DIRECTORY.as_uri()}"
    if request.param == "wheel":
        run_command(*UV_COMMAND, "build", "--wheel", "--out-dir", tmp_path, CHECKOUT_DIRECTORY)
        (source,) = tmp_path.glob("*.whl")
    run_command(*UV_COMMAND, "venv", "--python", sys.executable, "venv")
    run_command(*UV_COMMAND, "pip", "install", "--python", "venv", source)
    return tmp_path / "venv" / "bin" / "autopilot"


def test_installed_program_recommends_and_applies_a_scale_up(
    program_path, default_flink, kafka, tmp_path
):
    def run_cli(*arguments, timeout_seconds=60):
        return subprocess.run(
            [program_path, *arguments], capture_output=True, timeout=timeout_seconds
        )

    with DemoJob(default_flink, kafka, JobOptions(sleep_ms=10), rate=250) as job:
        start_time = time.monotonic()
        result = run_cli(
            "advise", default_flink.url, "--json", timeout_seconds=ADVISE_TIMEOUT_SECONDS
        )
        print(f"First recommendation after {time.monotonic() - start_time:.0f} s")
        assert result.returncode == 0, result.stderr
        (decision,) = json.loads(result.stdout)
        assert max(decision["advice"]["size"]["parallelism"].values()) >= 3, decision
        assert job.get_parallelism()["count"] == 1

        start_time, listen_address = time.monotonic(), f"127.0.0.1:{find_free_port()}"
        command = [program_path, "run", "--flink", default_flink.url, "--listen", listen_address]
        service = Process(command, tmp_path / "service.log")
        try:
            service.wait_until(
                lambda: run_cli("mode", job.name, "autopilot").returncode == 0,
                "the job to be discovered",
            )
            wait_until(lambda: job.get_parallelism()["count"] >= 3, "the job to scale up", 180)
            print(f"Rescaled {time.monotonic() - start_time:.0f} s after `autopilot run`")
        finally:
            service.stop()
            print(service.log_path.read_text())
