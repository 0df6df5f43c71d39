"""Child processes that never outlive this one, and the life cycle that all servers share."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import httpx

LOOPBACK = "127.0.0.1"
LOW_OVERHEAD_JVM_OPTIONS = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
)
# The child's standard input is a pipe that closes when this process exits, even on SIGKILL.
# A watcher in the child's process group then kills the group.
_PARENT_WATCHER_SCRIPT = 'exec 3<&0; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'
_MAX_OUTPUT_CHARACTERS = 3000


class LocalError(Exception):
    """A local server could not be installed, started or controlled."""


@contextmanager
def exit_cleanly() -> Iterator[None]:
    """Unwind on SIGINT, SIGTERM and SIGHUP, and report expected errors without a traceback."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)
    except (LocalError, TimeoutError) as error:
        sys.exit(str(error))


def find_free_port() -> int:
    """Return a port in TIME_WAIT, which the kernel will not assign to others for a minute."""
    with socket.create_server((LOOPBACK, 0)) as listener, socket.socket() as client:
        client.connect(listener.getsockname())
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def is_port_open(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


def is_http_ready(client: httpx.Client, path: str) -> bool:
    try:
        return client.get(path).is_success
    except httpx.TransportError:
        return False


def wait_until[T](
    condition: Callable[[], T | None],
    description: str,
    timeout_seconds: float = 120,
    interval_seconds: float = 0.1,
) -> T:
    """Poll, and return the first truthy result of `condition`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {timeout_seconds:g} s waiting for {description}.")
        time.sleep(interval_seconds)
    return value


def run_command(*command: str | Path) -> None:
    """Run `command` to completion. If it fails, raise `LocalError` with its output."""
    arguments = [str(argument) for argument in command]
    try:
        result = subprocess.run(arguments, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    except FileNotFoundError:
        raise LocalError(f"{arguments[0]} is not on PATH. Install it and try again.") from None
    if result.returncode:
        output = (result.stdout + result.stderr)[-_MAX_OUTPUT_CHARACTERS:]
        raise LocalError(f"`{' '.join(arguments)}` failed:\n{output}")


class Process:
    """A background program that writes to `log_path`. It does not receive the terminal's SIGINT."""

    def __init__(
        self, command: Sequence[str | Path], log_path: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log_path = log_path
        with log_path.open("ab") as log_file:
            self._child = subprocess.Popen(
                ["sh", "-c", _PARENT_WATCHER_SCRIPT, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=log_file,
                env={**os.environ, **(env or {})},
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def is_running(self) -> bool:
        return self._child.poll() is None

    @property
    def exit_code(self) -> int | None:
        """None while it runs. As in a shell, 128 + N if signal N ended it."""
        code = self._child.poll()
        return 128 - code if code and code < 0 else code

    def read_log_tail(self) -> str:
        return self.log_path.read_text(errors="replace")[-_MAX_OUTPUT_CHARACTERS:]

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        """Wait for `condition`. Fail immediately, with the log's tail, if the program exits."""
        wait_until(lambda: not self.is_running or condition(), description)
        if not self.is_running:
            log_tail = self.read_log_tail()
            raise LocalError(f"The program exited while waiting for {description}:\n{log_tail}")

    def send_signal(self, signal_number: signal.Signals) -> None:
        self._child.send_signal(signal_number)

    def stop(self) -> None:
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout=20)
        self.kill()

    def kill(self) -> None:
        self._child.send_signal(signal.SIGKILL)
        assert self._child.stdin
        self._child.stdin.close()  # The watcher then kills the process group.
        self._child.wait()


class Service(ABC):
    """A context manager that starts on entry and closes on exit."""

    @abstractmethod
    def start(self) -> None:
        """Return once the service is ready."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Server(Service):
    """Keeps its ports and its directory across `stop`, `kill` and `start`, until `close`."""

    def __init__(self) -> None:
        self.port = find_free_port()
        self._temporary_directory = tempfile.TemporaryDirectory(
            prefix=f"autopilot-{type(self).__name__.lower()}-", ignore_cleanup_errors=True
        )
        self.directory = Path(self._temporary_directory.name)
        self.processes: list[Process] = []

    def stop(self) -> None:
        while self.processes:
            self.processes.pop().stop()

    def kill(self) -> None:
        while self.processes:
            self.processes.pop().kill()

    def close(self) -> None:
        self.kill()
        self._temporary_directory.cleanup()

    def write_config_file(self, name: str, config: Mapping[str, object], separator: str) -> Path:
        path = self.directory / name
        path.write_text("".join(f"{key}{separator}{value}\n" for key, value in config.items()))
        return path

    def spawn_process(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> Process:
        process = Process(command, self.directory / f"{name}.log", env)
        self.processes.append(process)
        return process
