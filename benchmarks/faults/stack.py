"""The system under test: the servers, the jobs with their load, and Autopilot's processes."""

import asyncio
import itertools
import random
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from confluent_kafka import ConsumerGroupState, Producer
from confluent_kafka.admin import AdminClient

from benchmarks.faults.api_client import ApiClient
from benchmarks.faults.jobs import INGESTED, INTERVAL_SECONDS, JOBS, POLICY_SETTINGS, SLEEP_MS
from benchmarks.faults.proxy import Proxy
from benchmarks.faults.recording import Recording
from benchmarks.faults.topic_recorder import PARTITION_COUNT, TOPIC_PREFIX, TopicRecorder
from benchmarks.faults.worker import Worker
from benchmarks.shippers import COUNTER_METRIC_NAMES, encode_otlp_proto, generate_task_metrics
from controller.targets.base import TargetError
from controller.targets.flink.target import FlinkTarget
from deploy.local import DemoJob, Flink, JobOptions, Kafka, LocalError, Redis, wait_until
from deploy.local.flink import ALWAYS_RESTART_CONFIG
from deploy.local.zookeeper import ZooKeeper
from schemas.config.flink import FlinkClusterConfig
from schemas.messages.snapshot import VertexMetrics

_WORKER_NAMES = ("collector-1", "ingest-1", "agent-1", "agent-2", "actuator-1", "actuator-2")
_METRIC_SOURCES_BY_CLUSTER = {"polled": "rest", "shipped": "ingest"}
_SHIPPER_TOPIC = "flink-metrics"


class Stack:
    """Runs until `exit_stack` is closed, and writes its logs to `log_directory`."""

    def __init__(self, recording: Recording, log_directory: Path, exit_stack: ExitStack) -> None:
        self.recording, self._log_directory, self._exit_stack = recording, log_directory, exit_stack
        enter_context = exit_stack.enter_context
        self.kafka = enter_context(Kafka())
        # With these options, a killed Redis keeps every acknowledged write.
        redis = Redis({"appendfsync": "always", "auto-aof-rewrite-percentage": 0})
        self.redis = enter_context(redis)
        zookeeper = enter_context(ZooKeeper())
        config = zookeeper.high_availability_config | ALWAYS_RESTART_CONFIG | {"web.timeout": "30s"}
        self.flink = enter_context(closing(Flink(config, slots=24)))
        exit_stack.callback(shutil.copy, self.flink.directory / "jobmanager.log", log_directory)
        self.flink.start()
        self.proxy = enter_context(Proxy(self.flink.url, recording.requests))
        self._kafka_config: dict[str, str | int | float] = {
            "bootstrap.servers": self.kafka.bootstrap_servers,
            "reconnect.backoff.max.ms": 2000,
            "log_level": 0,
        }
        self.producer = Producer(self._kafka_config | {"partitioner": "murmur2_random"})
        self.kafka.create_topic(_SHIPPER_TOPIC)
        self.workers = [enter_context(closing(self.create_worker(name))) for name in _WORKER_NAMES]
        self.start_workers()
        self.api = ApiClient(self.workers, recording)
        self.wait_for_group_members("agent", 2)
        self.initial_redis_backup = self.back_up_redis()
        self.api.write_overrides()
        self.topic_recorder = enter_context(closing(TopicRecorder(self._kafka_config, recording)))
        self.jobs = {name: self._submit_job(name) for name in JOBS}
        self.wait_for_jobs()
        enter_context(_run_periodically(1, self.topic_recorder.poll_topics))
        enter_context(_run_periodically(INTERVAL_SECONDS, self._create_shipper()))

    def create_worker(self, name: str) -> Worker:
        connections = {
            "flink": [
                {"name": cluster, "url": self.proxy.get_url(name, cluster), "metrics": source}
                for cluster, source in _METRIC_SOURCES_BY_CLUSTER.items()
            ],
            "kafka": {
                "bootstrap_servers": self.kafka.bootstrap_servers,
                "partitions": PARTITION_COUNT,
            },
            "redis": {"url": self.redis.url},
            "ingest": {"topics": _SHIPPER_TOPIC},
        }
        return Worker(name, connections | POLICY_SETTINGS, self._log_directory)

    def start_workers(self) -> None:
        with ThreadPoolExecutor(len(self.workers)) as executor:
            list(executor.map(Worker.start, self.workers))

    def stop_workers(self) -> None:
        for worker in self.workers:
            worker.stop()
        # Let the topic recorder catch up, so that the last request has a recorded command.
        time.sleep(3)

    def get_workers(self, role: str) -> list[Worker]:
        return [worker for worker in self.workers if worker.role == role]

    def create_admin_client(self) -> AdminClient:
        """Never reused: after a broker restart, a group request on an old client aborts."""
        return AdminClient(self._kafka_config)

    def wait_for_group_members(self, role: str, member_count: int) -> None:
        """Wait until the broker reports a stable consumer group of `member_count` for `role`."""
        admin_client = self.create_admin_client()

        def is_group_stable() -> bool:
            (future,) = admin_client.describe_consumer_groups([f"{TOPIC_PREFIX}.{role}s"]).values()
            if future.exception():
                return False
            group = future.result()
            return group.state == ConsumerGroupState.STABLE and len(group.members) == member_count

        description = f"a stable consumer group of {member_count} {role}s"
        wait_until(is_group_stable, description, interval_seconds=0.5)

    def back_up_redis(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self.redis.directory.glob("appendonlydir/*")}

    def wait_for_jobs(self) -> None:
        def are_all_jobs_running() -> bool:
            with suppress(LocalError):
                tasks = [job["tasks"] for job in self.flink.request_json("/jobs/overview")["jobs"]]
                running_count = sum(0 < counts["running"] == counts["total"] for counts in tasks)
                return bool(running_count == len(JOBS))
            return False

        wait_until(are_all_jobs_running, "Flink to run the jobs", 300, interval_seconds=0.5)

    @contextmanager
    def generate_load(self) -> Iterator[None]:
        with (
            _run_periodically(1, self._create_rate_updater()),
            _run_periodically(2, self.api.try_edit_policy),
        ):
            yield
        for job in self.jobs.values():
            job.load.stop()

    def _submit_job(self, name: str) -> DemoJob:
        options = JobOptions(name.partition("/")[2], sleep_ms=SLEEP_MS, checkpoint_seconds=5)
        job = DemoJob(self.flink, self.kafka, options, partitions=6)
        self._exit_stack.callback(job.load.stop)
        job.submit(wait=False)
        self.proxy.job_names[job.id] = name
        return job

    def _create_rate_updater(self) -> Callable[[], None]:
        """Each job's rate changes every 20 to 50 s, so some changes fall within the cooldown."""
        rngs = {name: random.Random(f"{self.recording.seed} {name}") for name in JOBS}
        rates = {name: itertools.cycle(job.rates) for name, job in JOBS.items()}
        next_update_times = dict.fromkeys(JOBS, 0.0)

        def update_rates() -> None:
            for name, job in self.jobs.items():
                if time.time() > next_update_times[name]:
                    job.load.rate = next(rates[name])
                    next_update_times[name] = time.time() + rngs[name].uniform(20, 50)

        return update_rates

    def _create_shipper(self) -> Callable[[], None]:
        """Emulate an OpenTelemetry collector, which publishes the real metrics of INGESTED."""
        cluster = FlinkClusterConfig(name="shipped", url=self.proxy.get_url("shipper", "shipped"))
        target, loop = FlinkTarget(cluster, qualify=True), asyncio.new_event_loop()

        def publish_metrics() -> None:
            with suppress(TargetError):
                snapshot = loop.run_until_complete(target.read_snapshot(INGESTED.name))
                if (
                    snapshot
                    and snapshot.running_since
                    and all(map(_has_all_counters, snapshot.operators))
                ):
                    hosts = [jvm.id or "" for jvm in snapshot.task_managers or []] or [""]
                    metrics = list(generate_task_metrics(snapshot, hosts))
                    self.producer.produce(_SHIPPER_TOPIC, encode_otlp_proto(metrics))
            self.producer.poll(0)

        return publish_metrics


def _has_all_counters(vertex: VertexMetrics) -> bool:
    return all(None not in (getattr(vertex, field) or ()) for field in COUNTER_METRIC_NAMES)


@contextmanager
def _run_periodically(interval_seconds: float, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` in a thread until the block exits, and then raise its exception, if any."""
    stop_event = threading.Event()

    def run_loop() -> None:
        next_run_time = time.monotonic()
        while not stop_event.wait(next_run_time - time.monotonic()):
            next_run_time = time.monotonic() + interval_seconds
            callback()

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(run_loop)
        try:
            yield
        finally:
            stop_event.set()
        future.result()
