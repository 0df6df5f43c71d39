"""A standalone Flink session cluster."""

import itertools
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import httpx
from ruamel.yaml import YAML

from deploy.local.distributions import FLINK_VERSION, install_flink
from deploy.local.process import (
    LOOPBACK,
    LOW_OVERHEAD_JVM_OPTIONS,
    LocalError,
    Process,
    Server,
    find_free_port,
    is_http_ready,
    wait_until,
)

ALWAYS_RESTART_CONFIG = {
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 9999,
}
_FAST_TIMINGS = {
    "jobmanager.adaptive-scheduler.executing.cooldown-after-rescaling": "0s",
    "jobmanager.adaptive-scheduler.executing.resource-stabilization-timeout": "3s",
    "jobmanager.adaptive-scheduler.submission.resource-stabilization-timeout": "2s",
    # Flink 1.20's names for the cooldown and the wait for slots.
    "jobmanager.adaptive-scheduler.scaling-interval.min": "0s",
    "jobmanager.adaptive-scheduler.resource-stabilization-timeout": "2s",
    "metrics.fetcher.update-interval": "1s",
    "web.refresh-interval": 200,
    "slot.idle.timeout": "1s",
    "heartbeat.interval": "1s",
    "heartbeat.timeout": "30s",
}
# Before 2.4, Flink's scripts allow a security manager, and Java 25 then fails to start.
_JAVA_25_CONFIG = dict.fromkeys(
    ("env.java.opts.jobmanager", "env.java.opts.taskmanager"), "-Djava.security.manager=disallow"
)
_MAX_GET_ATTEMPTS = 3
_TERMINAL_STATES = ("FINISHED", "CANCELED", "FAILED")


def read_default_java_options(version: str = FLINK_VERSION) -> str:
    config = YAML().load(install_flink(version) / "conf" / "config.yaml")
    return str(config["env"]["java"]["opts"]["all"])


class Flink(Server):
    """One JobManager on the adaptive scheduler, and its TaskManagers.

    Memory pools and network buffers have Flink's defaults. `_FAST_TIMINGS` shortens cooldowns,
    refresh intervals and timeouts, unless `default_timings` is set. `config` adds to or replaces
    Flink's options, and may be edited before any `start`. Without a `ZooKeeper`, a restart
    loses the jobs, but keeps their checkpoints and savepoints.
    """

    def __init__(
        self,
        config: Mapping[str, object] | None = None,
        *,
        slots: int = 32,
        task_managers: int = 1,
        task_manager_memory: str = "1728m",
        default_timings: bool = False,
        version: str = FLINK_VERSION,
    ) -> None:
        super().__init__()
        self.version = version
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.task_managers: dict[str, Process] = {}
        self._initial_task_manager_count = task_managers
        self._task_manager_numbers = itertools.count(1)
        self._jar_ids: dict[Path, str] = {}
        self._http_client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.config: dict[str, object] = {
            "rest.address": LOOPBACK,
            "rest.bind-address": LOOPBACK,
            "rest.port": self.port,
            "jobmanager.bind-host": LOOPBACK,
            "jobmanager.rpc.address": LOOPBACK,
            "jobmanager.rpc.port": find_free_port(),
            "taskmanager.bind-host": LOOPBACK,
            "taskmanager.host": LOOPBACK,
            "jobmanager.scheduler": "adaptive",
            "jobmanager.memory.process.size": "1600m",
            "taskmanager.memory.process.size": task_manager_memory,
            "taskmanager.numberOfTaskSlots": slots,
            "execution.checkpointing.dir": (self.directory / "checkpoints").as_uri(),
            "execution.checkpointing.savepoint-dir": (self.directory / "savepoints").as_uri(),
            "io.tmp.dirs": str(self.directory),
            "web.tmpdir": str(self.directory),
            **_JAVA_25_CONFIG,
            **({} if default_timings else _FAST_TIMINGS),
            **(config or {}),
        }

    def start(self) -> None:
        self.task_managers.clear()
        names = [self._launch_task_manager({}) for _ in range(self._initial_task_manager_count)]
        self.start_job_manager()
        for name in names:
            self._wait_for_task_manager(name)

    def start_job_manager(self) -> None:
        self._jar_ids.clear()
        self.job_manager = self._launch_process("jobmanager", "jobmanager.sh", {})
        self.job_manager.wait_until(
            lambda: is_http_ready(self._http_client, "/overview"), "Flink to start"
        )

    def close(self) -> None:
        super().close()
        self._http_client.close()

    def add_task_manager(self, config: Mapping[str, object] | None = None) -> str:
        """Start a TaskManager with the additional options `config`, and return its id."""
        name = self._launch_task_manager(config or {})
        self._wait_for_task_manager(name)
        return name

    def kill_task_manager(self, name: str) -> None:
        self.task_managers.pop(name).kill()

    def request_json(self, path: str, method: str = "GET", **request_options: Any) -> Any:
        for _ in range(_MAX_GET_ATTEMPTS if method == "GET" else 1):
            response = self._http_client.request(method, path, **request_options)
            # Flink's execution graph cache can cancel one of several concurrent requests.
            if not (response.is_server_error and "CancellationException" in response.text):
                break
        if response.is_error:
            raise LocalError(f"Flink rejected {method} {path}: {response.text[:6000]}")
        return response.json()

    def submit_job(
        self,
        jar: Path,
        arguments: Sequence[str] = (),
        config: Mapping[str, str] | None = None,
        savepoint: str | None = None,
    ) -> str:
        """Submit a job and return its id, without waiting for it to run."""
        if jar not in self._jar_ids:
            upload = self.request_json(
                "/jars/upload", "POST", files={"jar": (jar.name, jar.read_bytes())}
            )
            self._jar_ids[jar] = Path(upload["filename"]).name
        request = {
            "programArgsList": list(arguments),
            "flinkConfiguration": dict(config or {}),
            "savepointPath": savepoint,
        }
        return str(
            self.request_json(f"/jars/{self._jar_ids[jar]}/run", "POST", json=request)["jobid"]
        )

    def get_parallelism(self, job_id: str) -> dict[str, int]:
        """Return the parallelism by vertex name."""
        return {
            vertex["name"]: vertex["parallelism"]
            for vertex in self.request_json(f"/jobs/{job_id}")["vertices"]
        }

    def wait_until_running(self, job_id: str) -> None:
        def is_running() -> bool:
            job = self.request_json(f"/jobs/{job_id}")
            if job["state"] == "FAILED":
                raise LocalError(
                    f"The job failed: {self.request_json(f'/jobs/{job_id}/exceptions')}"
                )
            states = {vertex["status"] for vertex in job["vertices"]}
            return bool(states) and states <= {"RUNNING", "FINISHED"}

        wait_until(is_running, "the job's tasks to run")

    def cancel_job(self, job_id: str) -> None:
        """Cancel the job, unless it is already in a terminal state."""

        def is_active() -> bool:
            jobs = self.request_json("/jobs")["jobs"]
            return any(
                job["id"] == job_id and job["status"] not in _TERMINAL_STATES for job in jobs
            )

        if is_active():
            self.request_json(f"/jobs/{job_id}", "PATCH")
            wait_until(lambda: not is_active(), "the job to be cancelled")

    def stop_with_savepoint(self, job_id: str) -> str:
        """Stop the job and return the savepoint's path."""
        request_id = self.request_json(f"/jobs/{job_id}/stop", "POST", json={})["request-id"]
        status_path = f"/jobs/{job_id}/savepoints/{request_id}"
        operation = wait_until(
            lambda: self.request_json(status_path).get("operation"), "the savepoint"
        )
        if "location" not in operation:
            raise LocalError(f"The savepoint failed: {operation}")
        return str(operation["location"])

    def _launch_task_manager(self, config: Mapping[str, object]) -> str:
        name = f"tm-{next(self._task_manager_numbers)}"
        task_manager_config = {"taskmanager.resource-id": name, **config}
        self.task_managers[name] = self._launch_process(name, "taskmanager.sh", task_manager_config)
        return name

    def _wait_for_task_manager(self, name: str) -> None:
        self.task_managers[name].wait_until(
            lambda: any(
                task_manager["id"] == name
                for task_manager in self.request_json("/taskmanagers")["taskmanagers"]
            ),
            f"the TaskManager {name} to register",
        )

    def _launch_process(self, name: str, script: str, config: Mapping[str, object]) -> Process:
        home, config_directory = install_flink(self.version), self.directory / name
        shutil.copytree(home / "conf", config_directory, dirs_exist_ok=True)
        yaml = YAML()
        yaml.width = 1 << 16
        extra_java_options = [*LOW_OVERHEAD_JVM_OPTIONS, f"-Djava.io.tmpdir={config_directory}"]
        java_options = " ".join([read_default_java_options(self.version), *extra_java_options])
        yaml.dump(
            {"env.java.opts.all": java_options, **self.config, **config},
            config_directory / "config.yaml",
        )
        env = dict.fromkeys(
            ("FLINK_CONF_DIR", "FLINK_LOG_DIR", "FLINK_PID_DIR"), str(config_directory)
        )
        env["FLINK_HOME"] = str(home)
        return self.spawn_process(name, [home / "bin" / script, "start-foreground"], env)
