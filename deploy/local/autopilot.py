"""`autopilot run` as a local server."""

import json
import sys
import uuid
from collections.abc import Awaitable, Callable, Mapping

from autopilot.operations.status import JobDetail, get_history, get_job_status
from autopilot.service.client import run_operation
from deploy.local.flink import Flink
from deploy.local.kafka import Kafka
from deploy.local.process import LOOPBACK, LocalError, Server, is_port_open
from deploy.local.redis import Redis
from schemas.errors import AutopilotError
from schemas.messages.event import Event
from streams.runtime.context import Runtime

_MAX_EVENT_COUNT = 500


class Autopilot(Server):
    """`settings` is the content of its settings file, without the servers' addresses."""

    def __init__(
        self, flink: Flink | None, kafka: Kafka, redis: Redis, settings: Mapping[str, object]
    ) -> None:
        super().__init__()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.config_path = self.directory / "settings.yaml"
        # Other tests may share Kafka and Redis.
        self.prefix = prefix = f"autopilot-{uuid.uuid4().hex[:8]}"
        base_settings = {
            "flink": flink.url if flink else [],
            "kafka": {"bootstrap_servers": kafka.bootstrap_servers, "prefix": prefix},
            "redis": {"url": redis.url, "prefix": prefix},
            "listen": f"{LOOPBACK}:{self.port}",
            "data_dir": str(self.directory / "data"),
        }
        self.config_path.write_text(json.dumps({**base_settings, **settings}))

    def start(self) -> None:
        command = [sys.executable, "-m", "autopilot", "run", "--config", str(self.config_path)]
        # It is stopped with SIGKILL, so it cannot delete its own temporary files.
        self.process = self.spawn_process("autopilot", command, {"TMPDIR": str(self.directory)})
        self.process.wait_until(lambda: is_port_open(self.port), "Autopilot to start")

    def get_status(self, job: str) -> JobDetail:
        return self._run_operation(lambda runtime: get_job_status(runtime, job))

    def get_history(self, job: str) -> list[Event]:
        return self._run_operation(
            lambda runtime: get_history(runtime, job, _MAX_EVENT_COUNT)
        ).events

    def _run_operation[T](self, operation: Callable[[Runtime], Awaitable[T]]) -> T:
        if not self.process.is_running:
            raise LocalError(f"Autopilot has exited:\n{self.process.read_log_tail()}")
        try:
            return run_operation(self.config_path, None, operation)
        except AutopilotError as error:
            raise LocalError(str(error)) from None
