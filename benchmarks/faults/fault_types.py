"""The fault types. Each generator injects its fault, yields while it lasts, and then recovers."""

import random
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Literal, NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from redis import Redis

from benchmarks.faults.recording import HealthProbe, RescaleRequest
from benchmarks.faults.stack import Stack
from benchmarks.faults.topic_recorder import PARTITION_COUNT, TOPIC_PREFIX
from benchmarks.faults.worker import Worker
from controller.state.records import encode_record
from deploy.local import wait_until
from schemas.units import HOUR, MINUTE

ROLES = ("collector", "ingest", "agent", "actuator")
# Long enough for the agents to change a job whose pause or override Redis has lost.
_RECOVERY_DELAY_SECONDS = 12

type StopMethod = Literal["stop", "kill"]


class FaultContext(NamedTuple):
    stack: Stack
    rng: random.Random
    pending_request: RescaleRequest | None

    def select_worker(self, role: str) -> Worker:
        """Return the sender of `pending_request` if it has `role`, or else a random worker."""
        workers, request = self.stack.get_workers(role), self.pending_request
        senders = [worker for worker in workers if request and worker.name == request.worker]
        return self.rng.choice(senders or workers)


def kill_worker(role: str, context: FaultContext) -> Iterator[None]:
    worker = context.select_worker(role)
    worker.kill()
    yield
    worker.start()


def freeze_worker(role: str, context: FaultContext) -> Iterator[None]:
    stack, worker = context.stack, context.select_worker(role)
    worker.process.send_signal(signal.SIGSTOP)
    probe, started_at = HealthProbe(worker.name, "frozen", None), time.time()
    yield
    if worker.get_health_status() != 200:
        probe.failed_after_seconds = time.time() - started_at
    stack.recording.probes.append(probe)
    stack.wait_for_group_members(role, 1)
    time.sleep(3)
    worker.process.send_signal(signal.SIGCONT)


def hang_agent(context: FaultContext) -> Iterator[None]:
    worker = max(context.stack.get_workers("agent"), key=Worker.count_jobs)
    worker.process.send_signal(signal.SIGUSR1)
    probe, started_at = HealthProbe(worker.name, "hung", None), time.time()
    yield
    with suppress(TimeoutError):
        wait_until(
            lambda: worker.get_health_status() == 503, "/healthz to fail", 90, interval_seconds=1
        )
        probe.failed_after_seconds = time.time() - started_at
    context.stack.recording.probes.append(probe)


def add_actuator(context: FaultContext) -> Iterator[None]:
    with context.stack.create_worker("actuator-3") as worker:
        context.stack.wait_for_group_members("actuator", 3)
        yield
        worker.stop()


def restart_workers(context: FaultContext) -> Iterator[None]:
    actuator = context.select_worker("actuator")
    other_workers = [worker for worker in context.stack.workers if worker is not actuator]
    for worker in (actuator, *context.rng.sample(other_workers, len(other_workers))):
        worker.stop()
        worker.start()
    yield


def restart_server(name: str, stop_method: StopMethod, context: FaultContext) -> Iterator[None]:
    server = getattr(context.stack, name)
    getattr(server, stop_method)()
    yield
    server.start()


def restart_job_manager(stop_method: StopMethod, context: FaultContext) -> Iterator[None]:
    getattr(context.stack.flink.job_manager, stop_method)()
    yield
    context.stack.flink.start_job_manager()
    context.stack.wait_for_jobs()


def kill_task_manager(context: FaultContext) -> Iterator[None]:
    flink = context.stack.flink
    (name,) = flink.task_managers
    # The worst case: the TaskManager dies while the JobManager is waiting for its metrics.
    flink.task_managers[name].send_signal(signal.SIGSTOP)
    time.sleep(3)
    flink.kill_task_manager(name)
    yield
    flink.add_task_manager()
    context.stack.wait_for_jobs()


def flush_redis(context: FaultContext) -> Iterator[None]:
    lost_at = _delete_all_keys(context.stack)
    yield
    _recover_from_data_loss(context.stack, lost_at)


def flush_redis_offline(context: FaultContext) -> Iterator[None]:
    """No process and no data directory retains the last Redis revision."""
    stack = context.stack
    for worker in stack.workers:
        worker.kill()
        worker.delete_data_directory()
    lost_at = _delete_all_keys(stack)
    yield
    stack.start_workers()
    wait_until(lambda: stack.api.get_fleet()["jobs"], "the first decision", interval_seconds=1)
    _recover_from_data_loss(stack, lost_at)


def restore_redis(context: FaultContext, *, should_use_initial_backup: bool) -> Iterator[None]:
    """The initial backup has no pause or edit. A new backup contains the pending command."""
    stack = context.stack
    backup = stack.initial_redis_backup if should_use_initial_backup else stack.back_up_redis()
    yield
    stack.api.write_overrides()
    stack.redis.kill()
    lost_at = time.time()
    for path, file_bytes in backup.items():
        path.write_bytes(file_bytes)
    stack.redis.start()
    _recover_from_data_loss(stack, lost_at)


def resend_commands(context: FaultContext) -> Iterator[None]:
    stack = context.stack
    for command in list(stack.recording.commands.values()):
        stack.producer.produce(f"{TOPIC_PREFIX}.commands", encode_record(command), command.job)
    stack.producer.flush()
    yield


def rewind_commands(context: FaultContext) -> Iterator[None]:
    stack, topic = context.stack, f"{TOPIC_PREFIX}.commands"
    for worker in stack.get_workers("actuator"):
        worker.stop()
    offsets = [TopicPartition(topic, partition, 0) for partition in range(PARTITION_COUNT)]
    group_offsets = ConsumerGroupTopicPartitions(f"{TOPIC_PREFIX}.actuators", offsets)
    admin_client = stack.create_admin_client()

    def try_reset_offsets() -> bool:
        (future,) = admin_client.alter_consumer_group_offsets([group_offsets]).values()
        if future.exception():
            return False
        return not any(partition.error for partition in future.result().topic_partitions)

    wait_until(try_reset_offsets, "the actuators' consumer group to be empty")
    yield
    for worker in stack.get_workers("actuator"):
        worker.start()


def skew_clock(skew_seconds: float, context: FaultContext) -> Iterator[None]:
    """The collector's snapshots and the shipper's samples take their timestamps from Flink."""
    context.stack.proxy.clock_skew_seconds = skew_seconds
    yield from send_skewed_snapshots(skew_seconds, context)
    time.sleep(4)
    context.stack.proxy.clock_skew_seconds = 0


def send_skewed_snapshots(skew_seconds: float, context: FaultContext) -> Iterator[None]:
    """Publish an overloaded job with only skewed snapshots. Any command for it is a violation."""
    stack, job = context.stack, f"polled/off-by-{skew_seconds:g}s"
    skew = timedelta(seconds=skew_seconds)
    for snapshot in list(stack.topic_recorder.overloaded_snapshots):
        assert snapshot.running_since
        skewed_times = {
            "time": snapshot.time + skew,
            "running_since": snapshot.running_since + skew,
        }
        skewed_snapshot = snapshot.model_copy(update={"job": job, **skewed_times})
        stack.producer.produce(f"{TOPIC_PREFIX}.metrics", encode_record(skewed_snapshot), job)
    yield


def _delete_all_keys(stack: Stack) -> float:
    """Return the time of the data loss."""
    lost_at = time.time()
    with Redis.from_url(stack.redis.url) as client:
        client.flushall()
    return lost_at


def _recover_from_data_loss(stack: Stack, lost_at: float) -> None:
    time.sleep(_RECOVERY_DELAY_SECONDS)
    stack.api.recover_from_data_loss(lost_at)


class FaultType(NamedTuple):
    name: str
    inject: Callable[[FaultContext], Iterator[None]]
    weight: int
    """Occurrences per 200 faults."""
    disrupted_components: str
    """Space-separated components. No other fault of the round may disrupt or require them."""
    required_components: str = ""
    is_before_response: bool = False
    """Inject after Flink has accepted a rescale, and before the actuator gets the response."""


_ALL_ROLES = " ".join(ROLES)
FAULT_TYPES = (
    *(FaultType(f"kill -9 {role}", partial(kill_worker, role), 10, role) for role in ROLES),
    *(
        FaultType(
            f"kill -9 {role}, change unrecorded",
            partial(kill_worker, role),
            weight,
            role,
            is_before_response=True,
        )
        for role, weight in zip(ROLES, (8, 8, 8, 12), strict=True)
    ),
    FaultType("freeze an agent", partial(freeze_worker, "agent"), 6, "agent", "kafka"),
    FaultType(
        "freeze an actuator",
        partial(freeze_worker, "actuator"),
        6,
        "actuator",
        "kafka",
        is_before_response=True,
    ),
    FaultType("hang an agent", hang_agent, 3, "agent", "kafka flink collector redis"),
    FaultType("add a third actuator", add_actuator, 6, "actuator", "kafka"),
    FaultType("restart all roles in turn", restart_workers, 4, _ALL_ROLES),
    FaultType("stop Kafka", partial(restart_server, "kafka", "stop"), 3, "kafka jvm"),
    FaultType("kill -9 Kafka", partial(restart_server, "kafka", "kill"), 3, "kafka jvm"),
    FaultType("stop Redis", partial(restart_server, "redis", "stop"), 8, "redis"),
    FaultType(
        "kill -9 Redis",
        partial(restart_server, "redis", "kill"),
        10,
        "redis",
        is_before_response=True,
    ),
    FaultType("stop the JobManager", partial(restart_job_manager, "stop"), 3, "flink jvm"),
    FaultType(
        "kill -9 the JobManager",
        partial(restart_job_manager, "kill"),
        3,
        "flink jvm",
        is_before_response=True,
    ),
    FaultType("kill -9 the TaskManager", kill_task_manager, 4, "flink jvm"),
    FaultType("empty Redis", flush_redis, 6, "redis", "kafka flink collector agent"),
    FaultType(
        "empty Redis, all roles down", flush_redis_offline, 3, f"redis {_ALL_ROLES}", "kafka flink"
    ),
    FaultType(
        "restore Redis's oldest copy",
        partial(restore_redis, should_use_initial_backup=True),
        3,
        "redis",
        "agent",
    ),
    FaultType(
        "restore a recent copy",
        partial(restore_redis, should_use_initial_backup=False),
        3,
        "redis",
        "actuator",
        is_before_response=True,
    ),
    FaultType("send all commands again", resend_commands, 16, "commands", "kafka"),
    FaultType("rewind the commands topic", rewind_commands, 6, "actuator", "kafka"),
    FaultType("clock an hour ahead", partial(skew_clock, HOUR), 10, "clock", "flink kafka"),
    FaultType("clock an hour behind", partial(skew_clock, -HOUR), 10, "clock", "flink kafka"),
    FaultType(
        "snapshots 90 s late", partial(send_skewed_snapshots, -1.5 * MINUTE), 8, "late", "kafka"
    ),
)
