"""One role in its own process.

Run as a module, this is `autopilot` with one addition: after SIGUSR1, an agent hangs on its next
snapshot, which simulates a deadlock.
"""

import asyncio
import json
import shutil
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx

from autopilot.cli.main import main
from deploy.local.process import LOOPBACK, Process, Server, is_port_open
lazy from streams.agent.reconciler import JobReconciler


class Worker(Server):
    """`name` has the form `<role>-<number>`."""

    def __init__(self, name: str, settings: Mapping[str, object], log_directory: Path) -> None:
        super().__init__()
        self.name, self.role = name, name.partition("-")[0]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self._log_path = log_directory / f"{name}.log"
        self._config_path = self.directory / "settings.yaml"
        self._data_directory = self.directory / "data"
        overrides = {"listen": f"{LOOPBACK}:{self.port}", "data_dir": str(self._data_directory)}
        self._config_path.write_text(json.dumps({**settings, **overrides}))

    def start(self) -> None:
        options = "--role", self.role, "--config", self._config_path
        self.process = Process([sys.executable, "-m", __name__, "run", *options], self._log_path)
        self.processes.append(self.process)
        self.process.wait_until(lambda: is_port_open(self.port), f"{self.name} to start")

    def delete_data_directory(self) -> None:
        shutil.rmtree(self._data_directory, ignore_errors=True)

    def count_jobs(self) -> int:
        metrics = httpx.get(f"{self.url}/metrics", timeout=30, trust_env=False).text
        return metrics.count("autopilot_job_arrivals_per_second{")

    def get_health_status(self) -> int | None:
        """Return the HTTP status of `/healthz`, or None after a timeout or a connection error."""
        try:
            return httpx.get(f"{self.url}/healthz", timeout=5, trust_env=False).status_code
        except httpx.TransportError:
            return None


def _hang_next_snapshot(*_: object) -> None:
    reconciler_class: Any = JobReconciler
    original_method = reconciler_class.process_snapshot

    async def wait_forever(*_: object) -> None:
        reconciler_class.process_snapshot = original_method
        await asyncio.Future()

    reconciler_class.process_snapshot = wait_forever


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _hang_next_snapshot)
    main()
