"""Flink from PyPI, Kafka from Maven Central, and the demo job built against them."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from deploy.local.cache import get_cached_directory
from deploy.local.process import LocalError, run_command
from deploy.local.programs import find_program

FLINK_VERSION = os.environ.get("FLINK_VERSION") or "2.4.0"
KAFKA_VERSION = "4.4.0"
_SLF4J_VERSION = "2.0.20"
_KAFKA_CONNECTOR_VERSIONS = {
    "1.20": "3.4.0-1.20",
    "2.2": "5.0.0-2.2",
    "2.3": "5.0.0-2.2",
    "2.4": "5.0.0-2.2",
}
JOB_SOURCE_DIRECTORY = Path(__file__).parent / "job"


def install_flink(version: str = FLINK_VERSION) -> Path:
    """Return the home of a Flink distribution, with the Kafka connector in its `lib`."""
    connector_version = _KAFKA_CONNECTOR_VERSIONS.get(version.rpartition(".")[0])
    if not connector_version:
        supported_versions = ", ".join(f"{minor}.x" for minor in _KAFKA_CONNECTOR_VERSIONS)
        raise LocalError(
            f"No Kafka connector is known for Flink {version}. Use one of {supported_versions}."
        )

    def download_flink(home: Path) -> None:
        # Only the wheel's scripts and configuration are used, so its Python version is irrelevant.
        _unpack_distribution(
            f"apache-flink=={version}", home, "--only-binary=:all:", "--python-version=3.11"
        )
        _unpack_distribution(f"apache-flink-libraries=={version}", home)
        for script in (home / "bin").iterdir():
            script.chmod(0o755)
        _copy_maven_artifacts(
            home / "lib", f"org.apache.flink:flink-connector-kafka:{connector_version}"
        )
        # Flink has its own slf4j-api, and discards all log output if the connector's precedes it.
        for jar in (home / "lib").glob("slf4j-api-*.jar"):
            jar.unlink()

    return get_cached_directory(f"flink-{version}", download_flink)


def install_kafka() -> Path:
    broker_artifact = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}"
    # Kafka depends on slf4j-api 1.7, which ignores a 2.x provider and discards all log output.
    logger_artifacts = [
        f"org.slf4j:slf4j-{module}:{_SLF4J_VERSION}" for module in ("api", "simple")
    ]
    name = f"kafka-{KAFKA_VERSION}-slf4j-{_SLF4J_VERSION}"
    return get_cached_directory(
        name, lambda directory: _copy_maven_artifacts(directory, broker_artifact, *logger_artifacts)
    )


def install_redis() -> Path:
    return find_program("redis-server", apt="redis-server", brew="redis", conda="redis-server")


def build_demo_jar(version: str = FLINK_VERSION) -> Path:
    return build_job_jar("demo", "DemoJob", [JOB_SOURCE_DIRECTORY / "DemoJob.java"], version)


def build_job_jar(
    name: str,
    main_class: str,
    sources: Sequence[Path],
    version: str = FLINK_VERSION,
    resources: Mapping[str, str] | None = None,
) -> Path:
    """Compile `sources` against Flink. `resources` maps paths in the jar to their text."""
    classpath = install_flink(version) / "lib" / "*"

    def compile_jar(directory: Path) -> None:
        classes_directory = directory / "classes"
        # Flink's own images run Java 17.
        options = ("--release", "17", "-proc:none", "-cp", classpath, "-d", classes_directory)
        run_command("javac", *options, *sources)
        for path, text in (resources or {}).items():
            (classes_directory / path).parent.mkdir(parents=True, exist_ok=True)
            (classes_directory / path).write_text(text)
        jar_path = directory / f"{name}.jar"
        run_command("jar", "-cfe", jar_path, main_class, "-C", classes_directory, ".")

    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:12]
    return get_cached_directory(f"{name}-job-{version}-{digest}", compile_jar) / f"{name}.jar"


def _unpack_distribution(requirement: str, home: Path, *options: str) -> None:
    with tempfile.TemporaryDirectory(dir=home) as temporary_directory:
        pip = (sys.executable, "-m", "pip")
        run_command(
            *pip, "download", "--no-deps", "--dest", temporary_directory, *options, requirement
        )
        (archive,) = Path(temporary_directory).iterdir()
        # A wheel keeps Flink's directories under pyflink/, a source archive under deps/.
        archive_format, root = (
            ("zip", "pyflink") if archive.suffix == ".whl" else ("gztar", "*/deps")
        )
        shutil.unpack_archive(archive, temporary_directory, archive_format)
        for name in ("bin", "conf", "lib", "plugins"):
            for directory in Path(temporary_directory).glob(f"{root}/{name}"):
                shutil.copytree(
                    directory, home / name, copy_function=shutil.move, dirs_exist_ok=True
                )


def _copy_maven_artifacts(output_directory: Path, *artifacts: str) -> None:
    """Copy Maven artifacts and their runtime dependencies into `output_directory`."""
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    dependencies = "".join(
        f"<dependency>{coordinates.format(*artifact.split(':'))}</dependency>"
        for artifact in artifacts
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        pom_path = Path(temporary_directory) / "pom.xml"
        pom_path.write_text(
            f"<project><modelVersion>4.0.0</modelVersion>{coordinates.format('local', 'local', 1)}"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
        options = ("-DincludeScope=runtime", f"-DoutputDirectory={output_directory}")
        run_command("mvn", "--quiet", "--batch-mode", "--file", pom_path, goal, *options)
