"""Runs `autopilot run` as a subprocess, and CLI commands against it.

with ServiceProcess(tmp_path, flink=flink.url, interval="1s") as service:
    service.wait_for_job("orders")
    service.run_cli("mode", "orders", "autopilot")
    service.wait_for_event("orders", "applied")
"""

import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from urllib.parse import urlencode

import httpx
from prometheus_client.parser import text_string_to_metric_families

from deploy.local import Process, find_free_port, wait_until

AUTOPILOT_COMMAND = (sys.executable, "-m", "autopilot")
POLL_INTERVAL_SECONDS = 0.25


def build_shared_settings(kafka, redis, partitions=4):
    """Return settings with a unique prefix. Services that share them form one deployment."""
    prefix = f"test-{uuid.uuid4().hex[:8]}"
    return {
        "kafka": {
            "bootstrap_servers": kafka.bootstrap_servers,
            "prefix": prefix,
            "partitions": partitions,
        },
        "redis": {"url": redis.url, "prefix": prefix},
    }


class ServiceProcess:
    """`settings` is written to a settings file unless it is empty. `options` are passed to `run`.

    The address, data directory and log persist across `stop`, `kill` and `start`.
    """

    def __init__(self, directory, *options, env=None, **settings):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{self.address}"
        self.settings, self.options, self.env = settings, options, env or {}
        self.data_dir = self.directory / "data"
        self.process = None

    def start(self, *, ready=True):
        """Wait for /readyz, or with `ready=False` only for /healthz."""
        if self.settings:
            (self.directory / "settings.yaml").write_text(json.dumps(self.settings))
        command = [
            *AUTOPILOT_COMMAND,
            "run",
            "--listen",
            self.address,
            *self._get_location_options(),
            *self.options,
        ]
        self.process = Process(command, self.directory / "service.log", self.env)
        self.wait_until_ok("/readyz" if ready else "/healthz")
        return self

    def stop(self):
        self.process.stop()

    def kill(self):
        self.process.kill()

    def suspend(self):
        os.kill(self.process.pid, signal.SIGSTOP)

    def resume(self):
        os.kill(self.process.pid, signal.SIGCONT)

    def __enter__(self):
        try:
            return self if self.process else self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process and self.process.is_running:
            self.kill()
        print(self.log)  # pytest shows it if the test fails.

    @property
    def log(self):
        return (self.directory / "service.log").read_text()

    def find_log_entries(self, text):
        """Return the JSON log entries whose message contains `text`."""
        lines = [line for line in self.log.splitlines() if line.startswith("{")]
        return [entry for entry in map(json.loads, lines) if text in entry["event"]]

    def get(self, path):
        # The URL is plain HTTP, and loading CA certificates takes tens of milliseconds per request.
        return httpx.get(self.url + path, timeout=30, trust_env=False, verify=False)

    def get_metric(self, name, **labels):
        """Return the sum of the series that match `labels`, or None if there are none."""
        sample_values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]
        return sum(sample_values) if sample_values else None

    def run_cli(self, *arguments, check=True):
        result = subprocess.run(
            [*AUTOPILOT_COMMAND, *arguments, *self._get_location_options()],
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | self.env,
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    def run_cli_json(self, *arguments):
        return json.loads(self.run_cli(*arguments, "--json").stdout)

    def get_history(self, job):
        response = self.get(f"/api/job/history?{urlencode({'job': job, 'limit': 500})}")
        return response.raise_for_status().json()["events"]

    def wait_until_ok(self, path):
        def is_successful():
            try:
                return self.get(path).is_success
            except httpx.TransportError:
                return False

        self.process.wait_until(is_successful, f"{path} to succeed")

    def wait_for_job(self, job, timeout=120, **fields):
        """Return the job's status once it contains `fields`."""

        expected_items = (fields | {"job": job}).items()

        def find_status():
            statuses = self.get("/api/fleet").raise_for_status().json()["jobs"]
            return next((status for status in statuses if expected_items <= status.items()), None)

        return wait_until(
            find_status,
            f"the status of {job} to show {fields}",
            timeout,
            interval_seconds=POLL_INTERVAL_SECONDS,
        )

    def wait_for_event(self, job, kind, timeout=120):
        """Return the job's latest event of `kind`."""
        return wait_until(
            lambda: [event for event in self.get_history(job) if event["kind"] == kind],
            f"{job} to have an event `{kind}`",
            timeout,
            interval_seconds=POLL_INTERVAL_SECONDS,
        )[-1]

    def _get_location_options(self):
        config_options = (
            ["--config", str(self.directory / "settings.yaml")] if self.settings else []
        )
        return [*config_options, "--data-dir", str(self.data_dir)]
