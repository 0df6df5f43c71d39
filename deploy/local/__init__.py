"""Real Flink, Kafka and Redis on loopback, without Docker, and a job to run on them.

    with Kafka() as kafka, Flink(slots=16) as flink, Redis() as redis:
        with DemoJob(flink, kafka, JobOptions(name="orders", sleep_ms=5), rate=100) as job:
            print(flink.url, kafka.bootstrap_servers, redis.url, job.id)
            job.load.rate = 400
            ...
            job.load.stop()
            expected_counts = job.load.get_delivered_counts()
            wait_until(lambda: job.read_output_counts() == expected_counts, "the job to catch up")

A server has `start`, `stop` and `kill`, and keeps its ports and data until its `with` block ends.
No server outlives the Python process. Each is installed into `.cache/` on first use, or in advance
with `python -m deploy.local.install`. `FLINK_VERSION` selects the Flink release.
"""

from deploy.local.demo_job import DemoJob, JobOptions
from deploy.local.flink import Flink
from deploy.local.kafka import Kafka
from deploy.local.load import LoadGenerator
from deploy.local.process import LocalError, Process, Server, find_free_port, wait_until
from deploy.local.programs import find_program
from deploy.local.redis import Redis

__all__ = [
    "DemoJob",
    "Flink",
    "JobOptions",
    "Kafka",
    "LoadGenerator",
    "LocalError",
    "Process",
    "Redis",
    "Server",
    "find_free_port",
    "find_program",
    "wait_until",
]
