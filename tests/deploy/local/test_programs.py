"""Installing a program that is not on PATH."""

import hashlib
import os
import shutil
import subprocess

import pytest

from deploy.local import LocalError, cache, programs
from deploy.local.process import run_command

pytestmark = pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs Debian's tools")


@pytest.fixture
def service_marker(tmp_path, monkeypatch):
    """Serve `sample-server` from a local APT repository. Its postinst would create this file."""
    marker_path, package_directory, repository_directory = (
        tmp_path / name for name in ("started", "package", "repository")
    )
    control_file = (
        "Package: sample-server\nVersion: 1\nArchitecture: all\n"
        "Maintainer: test <test@example.com>\nDescription: test\n"
    )
    files = {
        "DEBIAN/control": control_file,
        "DEBIAN/postinst": f"#!/bin/sh\ntouch {marker_path}\n",
        "usr/bin/sample-server": '#!/bin/sh\necho "server $1"\n',
        "usr/bin/sample-tool": '#!/bin/sh\necho "tool $1"\n',
    }
    for name, file_text in files.items():
        (package_directory / name).parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        (package_directory / name).write_text(file_text)
        (package_directory / name).chmod(0o755)
    repository_directory.mkdir()
    archive = repository_directory / "sample.deb"
    run_command("dpkg-deb", "--build", package_directory, archive)
    size_bytes, digest = archive.stat().st_size, hashlib.sha256(archive.read_bytes()).hexdigest()
    package_index = f"{control_file}Filename: ./sample.deb\nSize: {size_bytes}\nSHA256: {digest}\n"
    (repository_directory / "Packages").write_text(package_index)
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes] copy:{repository_directory} ./\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "-";'
    )
    monkeypatch.setenv("APT_CONFIG", os.fspath(tmp_path / "apt.conf"))
    for module in (cache, programs):
        monkeypatch.setattr(module, "CACHE_DIRECTORY", tmp_path / "cache directory")
    return marker_path


def test_debian_package_is_unpacked_without_running_its_maintainer_scripts(service_marker):
    for role in ("tool", "server"):
        path = programs.find_program(f"sample-{role}", apt="sample-server")

        assert path.is_relative_to(cache.CACHE_DIRECTORY)
        assert subprocess.check_output([path, "a b"], text=True) == f"{role} a b\n"
    assert not service_marker.exists()


def test_unpacked_program_runs_after_the_cache_is_moved(service_marker, tmp_path):
    path = programs.find_program("sample-tool", apt="sample-server").relative_to(
        cache.CACHE_DIRECTORY
    )

    moved_cache = cache.CACHE_DIRECTORY.rename(tmp_path / "moved")

    assert subprocess.check_output([moved_cache / path, "a"], text=True) == "tool a\n"


def test_package_without_the_program_is_an_error(service_marker):
    with pytest.raises(LocalError, match="sample-client is not on PATH"):
        programs.find_program("sample-client", apt="sample-server")
    assert (cache.CACHE_DIRECTORY / "apt-sample-server/usr/bin/sample-server").exists()
