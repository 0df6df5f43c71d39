"""A persistent redis-server child process on a Unix socket that only this user can open."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Self
from urllib.parse import quote

from schemas.errors import AutopilotError

# Standard input is a pipe that closes when the service exits, even on SIGKILL. A background shell
# then resumes its own process group and sends it SIGTERM, so the server flushes its data and exits.
_WATCHDOG_SCRIPT = 'exec 3<&0; (read _ <&3; kill -CONT 0; kill 0) & exec "$@" </dev/null 3<&-'
_MAX_SOCKET_PATH_BYTES = 100
_START_TIMEOUT_SECONDS = 120.0
_STOP_TIMEOUT_SECONDS = 3.0


def find_redis_executable() -> str:
    executable = shutil.which("redis-server") or shutil.which("valkey-server")
    if not executable:
        raise AutopilotError(
            "redis-server is not on PATH; install it (`apt install redis-server` or "
            "`brew install redis`), or set `redis.url` to a running Redis"
        )
    return executable


class EmbeddedRedis:
    def __init__(self, data_directory: Path, lock_descriptor: int) -> None:
        self._directory = data_directory / "redis"
        self._socket_path = self._directory / "redis.sock"
        self._log_path = self._directory / "redis.log"
        self._lock_descriptor = lock_descriptor
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"unix://{quote(str(self._socket_path))}"

    def __enter__(self) -> Self:
        self._directory.mkdir(exist_ok=True)
        self._directory.chmod(0o700)
        with ExitStack() as stack:
            if len(bytes(self._socket_path)) > _MAX_SOCKET_PATH_BYTES:
                directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="autopilot-"))
                self._socket_path = Path(directory) / self._socket_path.name
            # Even if startup is interrupted, the server must exit before the lock is released.
            stack.callback(self._stop)
            self._start()
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    async def restart_if_exited(self) -> None:
        if self._process and self._process.poll() is not None:
            self._stop()
            await asyncio.to_thread(self._start)

    def _start(self) -> None:
        options = {
            "port": "0",
            "unixsocket": str(self._socket_path),
            "unixsocketperm": "600",
            "appendonly": "yes",
            "save": "",
        }
        arguments = [*(f"--{key}", value) for key, value in options.items()]
        with self._log_path.open("wb") as log_file:
            self._process = subprocess.Popen(
                ["sh", "-c", _WATCHDOG_SCRIPT, "sh", find_redis_executable(), *arguments],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                cwd=self._directory,
                start_new_session=True,
                # The data directory stays locked for as long as the server can write to it.
                pass_fds=[self._lock_descriptor],
            )
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self._stop()
                raise AutopilotError(f"the embedded Redis did not start; see {self._log_path}")
            time.sleep(0.02)

    def _is_ready(self) -> bool:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            try:
                connection.connect(str(self._socket_path))
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
            except OSError:
                return False

    def _stop(self) -> None:
        if not (self._process and self._process.stdin):
            return
        self._process.stdin.close()
        try:
            self._process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            # Each acknowledged write is already in the append-only file. The group includes any
            # child that rewrites that file.
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
