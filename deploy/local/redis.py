"""One Redis server."""

from collections.abc import Mapping

from deploy.local.distributions import install_redis
from deploy.local.process import LOOPBACK, Server

_READY_LOG_MESSAGE = b"Ready to accept connections"


class Redis(Server):
    """Writes an append-only file, so a restart keeps the data.

    `config` adds to or replaces redis.conf's directives, with values in that file's syntax.
    It may be edited until `start`, for instance to serve TLS on `port`.
    """

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        super().__init__()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        self.config = {
            "bind": LOOPBACK,
            "port": self.port,
            "dir": f'"{self.directory}"',
            "appendonly": "yes",
            "save": '""',
            **(config or {}),
        }

    def start(self) -> None:
        config_path = self.write_config_file("redis.conf", self.config, " ")
        (self.directory / "redis.log").unlink(missing_ok=True)
        process = self.spawn_process("redis", [install_redis(), config_path])
        # The port opens before the data is loaded, and a ping may need credentials.
        process.wait_until(
            lambda: _READY_LOG_MESSAGE in process.log_path.read_bytes(), "Redis to start"
        )
