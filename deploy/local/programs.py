"""Programs from PATH or, failing that, from a package manager. No system service is started."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from deploy.local.cache import CACHE_DIRECTORY, acquire_cache_lock
from deploy.local.debian import unpack_package, write_launcher
from deploy.local.process import LocalError, run_command


def find_program(
    name: str, *, apt: str | None = None, brew: str | None = None, conda: str | None = None
) -> Path:
    """Return the path of `name`, after installing it if needed. The keywords are package names."""
    conda_prefix = CACHE_DIRECTORY / f"conda-{conda or name}"
    cached_directories = (
        conda_prefix / "bin",
        CACHE_DIRECTORY / f"apt-{apt or name}" / "launchers",
    )
    search_path = os.pathsep.join([*os.get_exec_path(), *map(str, cached_directories)])
    failures: list[str] = []
    with acquire_cache_lock("programs"):
        installers = _list_installers(name, apt, brew, conda, conda_prefix)
        while not (program_path := shutil.which(name, path=search_path)):
            if not (installer := next(installers, None)):
                packages = {"apt-get": apt, "brew": brew, "conda-forge": conda}
                alternatives = ", ".join(
                    f"{package} from {tool}" for tool, package in packages.items() if package
                )
                message = f"{name} is not on PATH and could not be installed."
                raise LocalError("\n".join([f"{message} Install it ({alternatives}).", *failures]))
            tool, install_package = installer
            print(f"Installing {name} with {tool}", file=sys.stderr)
            try:
                install_package()
            except LocalError as error:
                failures.append(str(error))
    return Path(program_path)


def find_prometheus_program(name: Literal["prometheus", "promtool"]) -> Path:
    # conda-forge's package has no promtool.
    return find_program(name, apt="prometheus", brew="prometheus")


def _list_installers(
    name: str, apt: str | None, brew: str | None, conda: str | None, conda_prefix: Path
) -> Iterator[tuple[str, Callable[[], None]]]:
    for tool in ("micromamba", "mamba", "conda"):
        if conda and shutil.which(tool):
            channel = ("--override-channels", "-c", "conda-forge")
            yield (
                tool,
                partial(run_command, tool, "create", "-y", "-p", conda_prefix, *channel, conda),
            )
    if brew and shutil.which("brew"):
        yield "brew", partial(run_command, "brew", "install", brew)
    if apt and shutil.which("apt-get"):
        yield "apt-get", lambda: write_launcher(unpack_package(apt), name)
