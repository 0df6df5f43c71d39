"""An `autopilot run` process with one role, and its resource usage."""

import sys
from collections import Counter
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from deploy.local import Process, find_free_port
from deploy.local.process import LOOPBACK


class Worker:
    def __init__(self, role: str, config_path: Path) -> None:
        address = f"{LOOPBACK}:{find_free_port()}"
        self._http = httpx.Client(base_url=f"http://{address}", timeout=30, trust_env=False)
        options = "--role", role, "--config", str(config_path), "--listen", address
        command = [sys.executable, "-m", "autopilot", "run", *options]
        self.process = Process(command, config_path.with_name(f"{role}.log"))
        self._process_info = psutil.Process(self.process.pid)

    @property
    def cpu_seconds(self) -> float:
        return float(sum(self._process_info.cpu_times()[:2]))

    @property
    def resident_bytes(self) -> int:
        return int(self._process_info.memory_info().rss)

    def wait_until_ready(self) -> None:
        def is_ready() -> bool:
            try:
                return self._http.get("/readyz").is_success
            except httpx.TransportError:
                return False

        self.process.wait_until(is_ready, "the worker to be ready")

    def count_processed_snapshots(self) -> int:
        counter_totals = Counter[str]()
        for family in text_string_to_metric_families(self._http.get("/metrics").text):
            if family.type == "counter":
                name = family.name.removeprefix("autopilot_")
                counter_totals[name] = round(sum(sample.value for sample in family.samples))
        return (
            counter_totals["consumed_snapshots"]
            - counter_totals["dropped_snapshots"]
            - counter_totals["dead_letters"]
        )

    def close(self) -> None:
        self.process.kill()
        self._http.close()
