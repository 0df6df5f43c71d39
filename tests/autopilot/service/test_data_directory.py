"""The data directory, and its compatibility with the files and the lock of release 0.1.0."""

import fcntl
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from autopilot.service import data_directory
from autopilot.service.data_directory import DataDirectory, RedisRevisionMarker, ServiceInfo
from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from schemas.errors import AutopilotError

V1_SERVICE_INFO = (
    '{"version":1,"config":"/etc/autopilot.yaml","options":{"listen":null},'
    '"redis":"unix:///data/redis/redis.sock","broker":"127.0.0.1:40000"}'
)
# The child process inherits the lock, as the embedded Redis does, and exits at end of input.
KILLED_SERVICE_SCRIPT = """
import os, signal, subprocess, sys
from autopilot.service.data_directory import DataDirectory
from schemas.config.settings import Settings

with DataDirectory(Settings(data_dir=sys.argv[1])).acquire_lock() as descriptor:
    subprocess.Popen(["cat"], pass_fds=[descriptor])
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def directory(tmp_path):
    return DataDirectory(Settings(data_dir=tmp_path / "data"))


@contextmanager
def acquire_v1_lock(directory, operation=fcntl.LOCK_EX):
    """Lock as release 0.1.0 does: exclusively in the service, and shared to probe for one."""
    directory.path.mkdir(exist_ok=True)
    with (directory.path / "lock").open("ab") as lock_file:
        fcntl.flock(lock_file, operation | fcntl.LOCK_NB)
        yield


@pytest.mark.parametrize(
    ("xdg_data_home", "expected_parent"),
    [
        (None, "/home/user/.local/share"),
        ("", "/home/user/.local/share"),
        ("/var/data", "/var/data"),
        ("~/data", "/home/user/data"),
        ("data", "data"),
    ],
)
def test_default_path_matches_v1(monkeypatch, xdg_data_home, expected_parent):
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    if xdg_data_home is not None:
        monkeypatch.setenv("XDG_DATA_HOME", xdg_data_home)

    assert DataDirectory(Settings()).path == Path(expected_parent, "flink-autopilot").absolute()


def test_running_v1_service_is_found_and_keeps_its_lock(directory, monkeypatch):
    monkeypatch.setattr(data_directory, "LOCK_TIMEOUT_SECONDS", 0.1)
    with acquire_v1_lock(directory):
        (directory.path / "service.json").write_text(V1_SERVICE_INFO)
        with pytest.raises(AutopilotError, match="has locked"), directory.acquire_lock():
            pass
        assert directory.find_running_service().model_dump_json() == V1_SERVICE_INFO

    assert directory.find_running_service() is None


def test_lock_excludes_v1_and_files_are_private(directory):
    service_info = ServiceInfo.model_validate_json(V1_SERVICE_INFO)
    with directory.acquire_lock():
        directory.write_service_info(service_info)
        assert directory.find_running_service() == service_info
        with pytest.raises(BlockingIOError), acquire_v1_lock(directory, fcntl.LOCK_SH):
            pass
        paths = [directory.path, *directory.path.iterdir()]
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in paths}
        assert modes == {"data": 0o700, "lock": 0o600, "service.json": 0o600}

    with acquire_v1_lock(directory):
        assert not (directory.path / "service.json").exists()


def test_child_process_keeps_the_lock_of_a_killed_service(directory):
    command = [sys.executable, "-c", KILLED_SERVICE_SCRIPT, directory.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as service:
        assert service.wait(60) < 0
        with pytest.raises(BlockingIOError), acquire_v1_lock(directory):
            pass

    with directory.acquire_lock():
        pass


@pytest.mark.parametrize(
    ("redis", "file_name"),
    [(None, "epoch-e3b0c44298fc"), (RedisConfig(url="redis:6379"), "epoch-ba4c3fe0a0b5")],
)
def test_v1_revision_marker_is_read(directory, redis, file_name):
    directory.path.mkdir()
    (directory.path / file_name).write_text('{"version":1,"epoch":"abc","revision":7}')

    assert directory.read_revision_marker(redis) == RedisRevisionMarker(epoch="abc", revision=7)


def test_service_lookup_does_not_create_the_directory(directory):
    assert directory.find_running_service() is None
    assert not directory.path.exists()


def test_unusable_path_is_reported_with_the_fix(directory):
    directory.path.touch()
    with pytest.raises(AutopilotError, match=r"cannot use.*--data-dir"), directory.acquire_lock():
        pass
