"""Starts Flink, Kafka, Redis and the autoscalers."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.real.apache import ModelAutoscaler, StandaloneAutoscaler
from benchmarks.real.autoscalers import AUTOPILOT, AUTOPILOT_BROKER, Autoscaler
from benchmarks.real.recording import JobCopy
from benchmarks.real.workloads import MAX_DELAY_SECONDS, MAX_PARALLELISM
from deploy.local import Flink, Kafka, Process, Redis, Server
from deploy.local.autopilot import Autopilot

CHECKPOINT_INTERVAL_SECONDS = 30
SLOT_COUNT = 1024
# Managed memory is divided among all slots, but only RocksDB allocates its part.
_MANAGED_MIB_PER_SLOT = 64
_OTHER_TASK_MANAGER_MIB = 9 * 1024
# One JVM loads the generated classes of all jobs.
_JAVA_OPTIONS = "-XX:ReservedCodeCacheSize=256m -XX:MetaspaceSize=512m"


@dataclass
class Cluster:
    flink: Flink
    kafka: Kafka
    services: dict[str, Autopilot] = field(default_factory=dict)
    """By autoscaler name. Each also monitors the other autoscalers' jobs."""
    models: dict[str, ModelAutoscaler] = field(default_factory=dict)
    processes: dict[str, Process] = field(default_factory=dict)
    live_jobs: dict[str, tuple[JobCopy, str]] = field(default_factory=dict)
    """Each copy and its Flink job id, by job name."""


@contextmanager
def start_cluster(
    copies: Sequence[JobCopy], apache_classpath: str | None, log_directory: Path
) -> Iterator[Cluster]:
    autoscalers = {copy.autoscaler.name: copy.autoscaler for copy in copies}.values()
    cluster = Cluster(_configure_flink(), Kafka())
    log_directory.mkdir()
    with ExitStack() as stack:

        def start_server[T: Server](server: T, name: str | None = None) -> T:
            cluster.processes |= enter_server(stack, server, log_directory, name)
            return server

        flink, kafka, redis = cluster.flink, cluster.kafka, start_server(Redis())
        start_server(kafka)
        start_server(flink)
        # Both monitor every job, whether or not they scale any.
        for autoscaler in (AUTOPILOT, AUTOPILOT_BROKER):
            service = Autopilot(flink, kafka, redis, _build_settings(autoscaler, copies, kafka))
            cluster.services[autoscaler.name] = start_server(service, autoscaler.name)
        for autoscaler in autoscalers:
            if autoscaler.is_autopilot:
                continue
            if apache_classpath:
                start_server(StandaloneAutoscaler(flink, autoscaler, apache_classpath))
            else:
                cluster.models[autoscaler.name] = ModelAutoscaler(flink, autoscaler)
        yield cluster


def enter_server(
    stack: ExitStack, server: Server, log_directory: Path, name: str | None = None
) -> dict[str, Process]:
    """Start `server`, and return its processes by name. Their logs are copied when it closes."""
    stack.enter_context(server)
    processes = {name or process.log_path.stem: process for process in server.processes}
    for process_name, process in processes.items():
        stack.callback(shutil.copy, process.log_path, log_directory / f"{process_name}.log")
    return processes


def _configure_flink() -> Flink:
    managed_mib = SLOT_COUNT * _MANAGED_MIB_PER_SLOT
    config = {
        "execution.checkpointing.interval": f"{CHECKPOINT_INTERVAL_SECONDS}s",
        "jobmanager.memory.process.size": "3g",
        "jobmanager.memory.jvm-metaspace.size": "1g",
        "taskmanager.memory.managed.size": f"{managed_mib}m",
        "taskmanager.memory.jvm-metaspace.size": "1g",
        "taskmanager.memory.task.off-heap.size": "1g",
        "taskmanager.memory.network.max": "1g",
    }
    process_size = f"{managed_mib + _OTHER_TASK_MANAGER_MIB}m"
    flink = Flink(config, slots=SLOT_COUNT, task_manager_memory=process_size, default_timings=True)
    for key in ("env.java.opts.jobmanager", "env.java.opts.taskmanager"):
        flink.config[key] = f"{flink.config.get(key, '')} {_JAVA_OPTIONS}"
    return flink


def _build_settings(
    autoscaler: Autoscaler, copies: Sequence[JobCopy], kafka: Kafka
) -> dict[str, object]:
    settings: dict[str, object] = {
        "defaults": {"max_delay": f"{MAX_DELAY_SECONDS:g}s", "max_parallelism": MAX_PARALLELISM},
        "jobs": {
            copy.name: {"mode": "autopilot"} for copy in copies if copy.autoscaler is autoscaler
        },
    }
    if autoscaler.reads_broker:
        settings["source_kafka"] = [{"bootstrap_servers": kafka.bootstrap_servers}]
    return settings
