"""Typed access to a cluster's Flink options. Flink lists only the options that are set."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from schemas.units import parse_bytes, parse_duration

_SCHEDULER_PREFIX = "jobmanager.adaptive-scheduler."
_SNAPSHOT_OPTION_PREFIXES = (
    _SCHEDULER_PREFIX,
    "jobmanager.memory.",
    "jobmanager.scheduler",
    "metrics.fetcher.update-interval",
    "slot.idle.timeout",
    "state.backend.forst.memory.",
    "state.backend.rocksdb.memory.",
    "state.backend.type",
    "taskmanager.memory.",
    "taskmanager.network.memory.",
    "taskmanager.network.numberOfBuffers",
)
_NATIVE_KUBERNETES_KEY = "kubernetes.internal.jobmanager.entrypoint.class"
_YARN_KEY = "$internal.yarn.log-config-file"
_DEFAULT_JOB_MANAGER_POD_CORES = 1.0

type _Process = Literal["jobmanager", "taskmanager"]


@dataclass(frozen=True)
class FlinkOptions:
    values: dict[str, str]
    version: str

    @property
    def snapshot_options(self) -> dict[str, str]:
        """The options that affect memory layout or rescaling."""
        return {
            key: value
            for key, value in sorted(self.values.items())
            if key.startswith(_SNAPSHOT_OPTION_PREFIXES) and not _is_derived_option(key, value)
        }

    @property
    def is_active_deployment(self) -> bool:
        """True if Flink itself requests TaskManagers from Kubernetes or YARN."""
        is_yarn = self.values.get("execution.target", "").startswith("yarn")
        return self.is_native_kubernetes or is_yarn or _YARN_KEY in self.values

    @property
    def is_native_kubernetes(self) -> bool:
        execution_target = self.values.get("execution.target", "")
        return execution_target.startswith("kubernetes") or _NATIVE_KUBERNETES_KEY in self.values

    @property
    def is_session_cluster(self) -> bool:
        """False if the cluster is dedicated to one application."""
        execution_target = self.values.get("execution.target", "")
        return not execution_target.endswith(("embedded", "-application", "-per-job"))

    @property
    def is_reactive_mode(self) -> bool:
        return self.values.get("scheduler-mode", "").lower() == "reactive"

    @property
    def fetch_interval_seconds(self) -> float:
        return self._get_seconds("metrics.fetcher.update-interval", default_seconds=10)

    @property
    def refresh_interval_seconds(self) -> float:
        """The maximum age of the job details that Flink's REST API serves."""
        return self._get_seconds("web.refresh-interval", default_seconds=3)

    @property
    def cooldown_seconds(self) -> float:
        option_names = ("executing.cooldown-after-rescaling", "scaling-interval.min")
        return self._get_seconds(
            *(_SCHEDULER_PREFIX + name for name in option_names), default_seconds=30
        )

    @property
    def rescales_at_checkpoint(self) -> bool:
        """If false, a rescale starts immediately and restores the latest checkpoint."""
        max_delay_key = _SCHEDULER_PREFIX + "rescale-trigger.max-delay"
        max_delay_seconds = self._get_seconds(max_delay_key, default_seconds=1)
        return max_delay_seconds > 0 and not self.version.startswith("1.")

    def get_bytes(self, key: str) -> int | None:
        size_bytes = self._parse_first_option(parse_bytes, "b", key)
        return int(size_bytes) if size_bytes else None

    def get_positive_float(self, *keys: str) -> float | None:
        value = self._parse_first_option(float, "", *keys)
        return value if value and 0 < value < math.inf else None

    def get_pod_cores(self, process: _Process) -> float | None:
        """Return the CPU request. The operator writes it for both `resource` and `resources`."""
        key = f"kubernetes.{process}.cpu"
        return self.get_positive_float(f"{key}.amount", key)

    def get_job_manager_cpu_limit(self) -> float | None:
        """Return None outside Kubernetes: Flink does not report the JobManager's hardware."""
        default_cores = _DEFAULT_JOB_MANAGER_POD_CORES if self.is_native_kubernetes else None
        cores = self.get_pod_cores("jobmanager") or default_cores
        return cores and self._apply_limit_factor("jobmanager", cores)

    def get_task_manager_cpu_limit(self, slot_count: int, hardware_cores: int) -> float:
        cores = self.get_pod_cores("taskmanager")
        if self.is_native_kubernetes:
            cores = self.get_positive_float("taskmanager.cpu.cores") or cores or slot_count
        if not cores:
            return hardware_cores
        return min(self._apply_limit_factor("taskmanager", cores), hardware_cores)

    def _apply_limit_factor(self, process: _Process, cores: float) -> float:
        """The operator writes the factor as limit / request, so the product needs rounding."""
        factor = self.get_positive_float(f"kubernetes.{process}.cpu.limit-factor") or 1
        return round(cores * factor, 3)

    def _get_seconds(self, *keys: str, default_seconds: float) -> float:
        seconds = self._parse_first_option(parse_duration, "ms", *keys)
        return default_seconds if seconds is None else seconds

    def _parse_first_option(
        self, parse_value: Callable[[str], float], default_unit: str, *keys: str
    ) -> float | None:
        for key in keys:
            with suppress(KeyError, ValueError):
                value = self.values[key]
                return parse_value(value + default_unit if value.isdigit() else value)
        return None


def _is_derived_option(key: str, value: str) -> bool:
    """Flink's start script computes the JobManager's memory components and sets them in bytes."""
    return key.startswith("jobmanager.memory.") and bool(re.fullmatch(r"\d+b", value))
