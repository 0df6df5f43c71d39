"""The checkout's `.cache/` directory, safe for concurrent processes."""

import fcntl
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE_DIRECTORY = Path(__file__).resolve().parents[2] / ".cache"


@contextmanager
def acquire_cache_lock(name: str) -> Iterator[None]:
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    with (CACHE_DIRECTORY / f"{name}.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def get_cached_directory(name: str, populate: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`, which `populate` fills once and atomically."""
    directory, partial_directory = CACHE_DIRECTORY / name, CACHE_DIRECTORY / f"{name}.partial"
    with acquire_cache_lock(name):
        if not directory.exists():
            print(f"Installing {name} into {CACHE_DIRECTORY}", file=sys.stderr)
            shutil.rmtree(partial_directory, ignore_errors=True)
            partial_directory.mkdir()
            populate(partial_directory)
            partial_directory.rename(directory)
    return directory
