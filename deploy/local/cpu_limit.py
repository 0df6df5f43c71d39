"""CPU limits without cgroups: `cpulimit` stops and resumes a process in periods of 100 ms."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from kubernetes.utils import parse_quantity

from deploy.local.process import Process
from deploy.local.programs import find_program


def install_cpulimit() -> Path:
    return find_program("cpulimit", apt="cpulimit")


def read_cpu_limit(container: Mapping[str, Any]) -> float | None:
    """Return the limit in cores of a pod's `container`, if it has one."""
    quantity = container.get("resources", {}).get("limits", {}).get("cpu")
    return float(parse_quantity(quantity)) if quantity else None


def limit_cpu(process: Process, cores: float) -> Process:
    """Start a limiter that exits with `process`. Killing it earlier may leave `process` stopped."""
    # cpulimit rejects a limit above the machine's cores.
    percent = round(100 * min(cores, os.cpu_count() or 1))
    command = [str(install_cpulimit()), "--lazy", f"--pid={process.pid}", f"--limit={percent}"]
    return Process(command, process.log_path.with_name("cpulimit.log"))
