"""The FlinkDeployments, and the configuration of both autoscalers."""

from pathlib import Path
from typing import Any

from benchmarks.real.autoscalers import APACHE_FAST
from benchmarks.resources.recording import NAMESPACE, Job, Setup
from benchmarks.resources.workloads import MAX_DELAY_SECONDS
from controller.simulation.baselines.apache_options import OPTION_PREFIX
from deploy.local.custom_resources import FLINK_API_GROUP, build_base_spec
from deploy.local.distributions import JOB_SOURCE_DIRECTORY, build_job_jar
from deploy.local.flink import read_default_java_options
from deploy.local.flink_operator import HELM_CHART_CONFIG

_LOOP_INTERVAL_OPTION = "control-loop.interval"
_SOURCE_NAMES = ("CountingJob.java", "sql/ProbeFunction.java")


def build_counting_jar() -> Path:
    sources = [JOB_SOURCE_DIRECTORY / name for name in _SOURCE_NAMES]
    return build_job_jar("counting", "CountingJob", sources)


def build_manifest(job: Job, brokers: str, state_directory: Path) -> dict[str, Any]:
    """The sizes are those of the operator's basic examples. No autoscaler is enabled yet."""
    workload = job.workload
    arguments = {
        "name": job.name,
        "brokers": brokers,
        "topic": workload.name,
        "key_count": workload.key_count,
        "cpu_ms": workload.cpu_ms,
        "wait_ms": workload.wait_ms,
        "state_bytes_per_key": workload.state_bytes_per_key,
        "probe_directory": job.probe_directory,
    }
    options = {
        "taskmanager.numberOfTaskSlots": "2",
        "execution.checkpointing.interval": f"{workload.checkpoint_seconds:g}s",
        "state.backend.type": "hashmap",
        # Apache's autoscaler prefers divisors of this value, of which the default 128 has few.
        "pipeline.max-parallelism": "120",
    }
    spec = build_base_spec(state_directory / job.name, options) | {
        "jobManager": {"resource": {"cpu": 1, "memory": "2048m"}},
        "taskManager": {"resource": {"cpu": 1, "memory": workload.task_manager_memory}},
        "job": {
            "jarURI": f"local://{build_counting_jar()}",
            "args": [f"{key}={value}" for key, value in arguments.items()],
            "parallelism": workload.parallelism,
            "upgradeMode": "savepoint",
        },
    }
    return {
        "apiVersion": f"{FLINK_API_GROUP}/v1beta1",
        "kind": "FlinkDeployment",
        "metadata": {"name": job.name, "namespace": NAMESPACE},
        "spec": spec,
    }


def build_apache_options() -> dict[str, str]:
    """Return the Flink options that enable the operator's autoscaler, without a restart."""
    options = {**(APACHE_FAST.apache_options or {}), "enabled": "true"}
    del options[_LOOP_INTERVAL_OPTION]
    return {OPTION_PREFIX + key: str(value) for key, value in options.items()}


def build_operator_config() -> dict[str, str]:
    """The operator runs its autoscaler in each reconciliation."""
    loop_interval = (APACHE_FAST.apache_options or {})[_LOOP_INTERVAL_OPTION]
    return HELM_CHART_CONFIG | {
        "kubernetes.operator.reconcile.interval": str(loop_interval),
        # Rereading it every few seconds takes CPU from the jobs.
        "kubernetes.operator.dynamic.config.enabled": "false",
        "env.java.default-opts.all": read_default_java_options(),
    }


def build_policies(setup: Setup, jobs: list[Job]) -> dict[str, object]:
    """Autopilot also monitors the other autoscaler's jobs, so that all have snapshots."""
    interval = f"{setup.cycle_seconds / 4:g}s"
    return {
        "defaults": {
            "max_delay": f"{MAX_DELAY_SECONDS:g}s",
            # The default shape.interval is a quarter of a day.
            "shape": {"interval": interval},
            "restart_interval": interval,
        },
        "jobs": {job.name: {"mode": "autopilot"} for job in jobs if job.autoscaler.is_autopilot},
    }
