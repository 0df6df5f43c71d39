"""Debian packages, unpacked into the cache: no root, no maintainer scripts, no system service."""

import sysconfig
import tempfile
from pathlib import Path

from deploy.local.cache import get_cached_directory
from deploy.local.process import run_command


def unpack_package(package: str) -> Path:
    """Unpack `package` and the dependencies that the system lacks. Return their root directory."""

    def download_and_extract(root: Path) -> None:
        with tempfile.TemporaryDirectory() as temporary_directory:
            lists_directory, archives_directory = (
                Path(temporary_directory, "lists"),
                Path(temporary_directory, "archives"),
            )
            for directory in (lists_directory, archives_directory):
                (directory / "partial").mkdir(parents=True)
            apt_get = [
                "apt-get",
                *("-o", f"Dir::State::Lists={lists_directory}"),
                *("-o", f"Dir::Cache={temporary_directory}"),
                *("-o", f"Dir::Cache::Archives={archives_directory}"),
                *("-o", "Debug::NoLocking=true"),
            ]
            run_command(*apt_get, "update")
            # Without --reinstall, a package that is installed but not on PATH is not downloaded.
            options = ("--download-only", "--reinstall", "--no-install-recommends", "--yes")
            run_command(*apt_get, "install", *options, package)
            for archive in archives_directory.glob("*.deb"):
                run_command("dpkg-deb", "--extract", archive, root)

    return get_cached_directory(f"apt-{package}", download_and_extract)


def write_launcher(root: Path, name: str) -> None:
    """Write `root/launchers/name`, which runs the program with the libraries under `root`."""
    # If both exist, as for Chromium, the file in usr/bin is a script with absolute paths.
    candidates = (Path("usr/lib", name, name), Path("usr/bin", name))
    executable = next((path for path in candidates if (root / path).is_file()), None)
    if executable is None:
        return
    architecture = sysconfig.get_config_var("MULTIARCH") or ""
    library_directories = [Path(parent, architecture) for parent in ("usr/lib", "lib")]
    # PulseAudio's libraries find their private dependency by an absolute RUNPATH.
    library_directories += [library_directories[0] / "pulseaudio", executable.parent]
    library_path = ":".join(f"$root/{directory}" for directory in library_directories)
    # Paths are relative to the launcher, so that the checkout can be moved.
    lines = ["#!/bin/sh", 'root="${0%/*}/.."', f'export LD_LIBRARY_PATH="{library_path}"']
    if (root / "etc/fonts/fonts.conf").exists():
        lines.append('export FONTCONFIG_SYSROOT="$root"')
    lines.append(f'exec "$root/{executable}" "$@"\n')
    launcher = root / "launchers" / name
    launcher.parent.mkdir(exist_ok=True)
    launcher.write_text("\n".join(lines))
    launcher.chmod(0o755)
