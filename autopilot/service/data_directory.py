"""The data directory: its exclusive lock, service discovery and Redis revision markers.

Different releases share a directory, so its location, file names and flock(2) lock are fixed.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from platformdirs.unix import Unix
from pydantic import BaseModel, ValidationError

from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from schemas.errors import AutopilotError

_APPLICATION_NAME = "flink-autopilot"
_DIRECTORY_MODE, _FILE_MODE = 0o700, 0o600
# After a service is killed, its embedded Redis holds the lock until it has shut down.
LOCK_TIMEOUT_SECONDS = 5.0


class ServiceInfo(BaseModel):
    """The running service's command-line arguments, and the addresses of its embedded servers."""

    version: Literal[1] = 1
    config: Path | None
    options: dict[str, Any]
    redis: str | None
    broker: str | None


class RedisRevisionMarker(BaseModel):
    """The latest epoch and revision that a service of this directory read from one Redis."""

    version: Literal[1] = 1
    epoch: str = ""
    revision: int = 0


def get_default_path() -> Path:
    """Return the XDG location, on macOS too."""
    # Release 0.1.0 accepts a value such as `~/data`, which platformdirs ignores as not absolute.
    if (data_home := os.environ.get("XDG_DATA_HOME")) and not Path(data_home).is_absolute():
        return Path(data_home, _APPLICATION_NAME)
    return Unix(_APPLICATION_NAME).user_data_path


class DataDirectory:
    def __init__(self, settings: Settings) -> None:
        self.path = (settings.data_dir or get_default_path()).expanduser().absolute()
        self._lock_path = self.path / "lock"
        self._service_info_path = self.path / "service.json"

    @contextmanager
    def acquire_lock(self) -> Iterator[int]:
        """Yield the lock's file descriptor.

        If this process is killed, a child that inherited the descriptor keeps the lock.
        """
        descriptors: list[int] = []
        lock = FileLock(self._lock_path, mode=_FILE_MODE, on_acquired=descriptors.append)
        try:
            self._create()
            lock.acquire(LOCK_TIMEOUT_SECONDS)
        except Timeout:
            raise AutopilotError(
                f"another `autopilot run` has locked the data directory {self.path}; "
                "stop it, or choose another directory with --data-dir"
            ) from None
        except OSError as error:
            raise AutopilotError(
                f"cannot use the data directory {self.path}: {error.strerror}; "
                "choose another with --data-dir"
            ) from None
        try:
            self._service_info_path.unlink(missing_ok=True)
            yield descriptors[0]
        finally:
            self._service_info_path.unlink(missing_ok=True)
            lock.release()

    def write_service_info(self, service_info: ServiceInfo) -> None:
        _write_atomically(self._service_info_path, service_info.model_dump_json())

    def find_running_service(self) -> ServiceInfo | None:
        try:
            # A killed service leaves its info file behind, so only the lock proves that one runs.
            if not (self._service_info_path.exists() and self._is_locked()):
                return None
            return ServiceInfo.model_validate_json(self._service_info_path.read_bytes())
        except OSError:
            return None
        except ValidationError:
            raise AutopilotError(
                f"the service in {self.path} runs an incompatible release; "
                "use that release's `autopilot` command"
            ) from None

    def read_revision_marker(self, redis: RedisConfig | None) -> RedisRevisionMarker:
        """Return the marker of `redis`, or of the embedded Redis if it is None."""
        path = self._get_marker_path(redis)
        try:
            return RedisRevisionMarker.model_validate_json(path.read_bytes())
        except OSError:
            return RedisRevisionMarker()
        except ValidationError:
            return RedisRevisionMarker(epoch="unknown")

    def write_revision_marker(self, redis: RedisConfig | None, marker: RedisRevisionMarker) -> None:
        # A container may have no writable directory. Kafka's offsets still reveal data loss there.
        with suppress(OSError):
            self._create()
            _write_atomically(self._get_marker_path(redis), marker.model_dump_json())

    def _create(self) -> None:
        self.path.mkdir(mode=_DIRECTORY_MODE, parents=True, exist_ok=True)

    def _is_locked(self) -> bool:
        try:
            with FileLock(self._lock_path, mode=_FILE_MODE, blocking=False, fallback_to_soft=False):
                return False
        except Timeout:
            return True

    def _get_marker_path(self, redis: RedisConfig | None) -> Path:
        address = redis.address + redis.prefix if redis else ""
        return self.path / f"epoch-{hashlib.sha256(address.encode()).hexdigest()[:12]}"


def _write_atomically(path: Path, text: str) -> None:
    temporary_path = path.with_suffix(f".{os.getpid()}")
    temporary_path.touch(_FILE_MODE)
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)
