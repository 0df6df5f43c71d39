"""Runs ConnectorJob.java, whose sources report the metrics of several connectors."""

import hashlib
import uuid
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import Producer

from deploy.local.cache import get_cached_directory
from deploy.local.distributions import install_flink
from deploy.local.process import run_command

_JAVA_SOURCE = Path(__file__).with_name("ConnectorJob.java")
EXPECTED_SOURCES = {
    "dynamic": {"partitions": 3, "pending_records": 0, "has_event_time_lag": True},
    "kinesis": {"partitions": 3, "connector_lag_ms": 120_000},
    "pulsar": {"partitions": 3},
    "cdc": {"connector_lag_ms": 45_000},
    "iceberg": {"pending_records": 2000},
}


def describe_sources(snapshot):
    """Return the snapshot's sources in the form of EXPECTED_SOURCES."""
    fields = {"partitions", "pending_records", "connector_lag_ms"}
    return {
        source.name.split()[1]: source.model_dump(include=fields, exclude_none=True)
        | ({"has_event_time_lag": True} if source.event_time_lag_ms else {})
        for source in snapshot.operators
    }


@contextmanager
def run_connector_job(flink, kafka):
    """Yield the job's name and id. Of its 3 Kafka partitions, 1 in each cluster has a record."""
    jar = _build_jar(flink.version)
    name = f"connectors-{uuid.uuid4().hex[:8]}"
    topics = {f"{name}.east": 1, f"{name}.west": 2}
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for topic, partition_count in topics.items():
        kafka.create_topic(topic, partition_count)
        producer.produce(topic, b"record", partition=0)
    assert producer.flush(30) == 0
    job_id = flink.submit_job(jar, [name, kafka.bootstrap_servers, *topics])
    try:
        flink.wait_until_running(job_id)
        yield name, job_id
    finally:
        flink.cancel_job(job_id)


def _build_jar(flink_version):
    classpath = install_flink(flink_version) / "lib" / "*"

    def compile_jar(directory):
        classes_directory = directory / "classes"
        run_command(
            "javac",
            "--release",
            "17",
            "-proc:none",
            "-cp",
            classpath,
            "-d",
            classes_directory,
            _JAVA_SOURCE,
        )
        run_command(
            "jar", "-cfe", directory / "job.jar", "ConnectorJob", "-C", classes_directory, "."
        )

    digest = hashlib.sha256(_JAVA_SOURCE.read_bytes()).hexdigest()[:12]
    return get_cached_directory(f"connector-job-{flink_version}-{digest}", compile_jar) / "job.jar"
