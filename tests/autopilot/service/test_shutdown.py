"""SIGTERM ends the service within 20 s while Kafka or Redis is suspended with SIGSTOP."""

import asyncio
import signal
import sys
import time
from contextlib import ExitStack, aclosing

import pytest

from autopilot.service.data_directory import DataDirectory
from autopilot.service.embedded_redis import EmbeddedRedis
from autopilot.service.roles import ROLES
from controller.state.client import StateStore
from controller.state.job_state import load_state
from deploy.local import Kafka, Process, Redis, find_free_port, wait_until
from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from tests.autopilot.service.test_run import find_redis_process, has_exited, publish_snapshots
from tests.support.fixtures import make_snapshot
from tests.support.service import ServiceProcess, build_shared_settings

MAX_SHUTDOWN_SECONDS = 20
# librdkafka's mock broker starts in a fraction of the real one's time.
MOCK_BROKER_SCRIPT = """
import signal, typing
from confluent_kafka import Producer
from streams.kafka.client import Topic
producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
for topic in typing.get_args(Topic):
    (broker,) = producer.list_topics(f"autopilot.{topic}", 30).brokers.values()
print(f"{broker.host}:{broker.port}", flush=True)
signal.pause()
"""


def terminate_services(*services):
    """Send SIGTERM to all at once, and check that each stops in time and without the watchdog."""
    signalled_at = time.monotonic()
    for service in services:
        service.process.send_signal(signal.SIGTERM)
    running_services = set(services)

    def have_all_exited():
        for service in [service for service in running_services if not service.process.is_running]:
            running_services.remove(service)
            print(f"{service.directory.name} exited after {time.monotonic() - signalled_at:.1f} s")
        return not running_services

    wait_until(have_all_exited, "the services to exit", MAX_SHUTDOWN_SECONDS)
    for service in services:
        assert service.find_log_entries("")[-1]["event"] == "stopped"


def publish_and_wait(service):
    """Return the time of a snapshot that the agent has processed."""
    snapshot = make_snapshot("orders", time.time())
    publish_snapshots(service.settings, [snapshot])
    service.wait_for_job("orders")
    return snapshot.time.timestamp()


async def read_state_time(redis_settings):
    async with aclosing(StateStore(RedisConfig(**redis_settings))) as store:
        return (await load_state(store, "orders")).state.time


def read_embedded_state_time(service):
    data_directory = DataDirectory(Settings(data_dir=service.data_dir))
    with (
        data_directory.acquire_lock() as lock_descriptor,
        EmbeddedRedis(data_directory.path, lock_descriptor) as redis,
    ):
        return asyncio.run(read_state_time({"url": redis.url}))


def test_state_is_saved_and_embedded_redis_exits_while_the_broker_is_suspended(tmp_path):
    with ExitStack() as exit_stack:
        broker = Process([sys.executable, "-c", MOCK_BROKER_SCRIPT], tmp_path / "broker.log")
        exit_stack.callback(broker.kill)
        broker.wait_until(broker.read_log_tail, "the broker's address")
        kafka = {"bootstrap_servers": broker.read_log_tail().strip(), "prefix": "autopilot"}
        service = exit_stack.enter_context(ServiceProcess(tmp_path, kafka=kafka))
        snapshot_time, redis_process = publish_and_wait(service), find_redis_process(service)

        broker.send_signal(signal.SIGSTOP)
        terminate_services(service)

        assert has_exited(redis_process)
        assert read_embedded_state_time(service) == snapshot_time


@pytest.mark.slow
def test_every_role_exits_while_a_real_broker_and_redis_are_suspended(tmp_path):
    with Kafka() as kafka, Redis() as redis, Redis() as suspended_redis, ExitStack() as exit_stack:
        kafka.create_topic("shipped")
        flink_url = f"127.0.0.1:{find_free_port()}"

        def start_service(name, redis_server, *options):
            settings = build_shared_settings(kafka, redis_server or redis, partitions=1) | {
                "flink": {"url": flink_url, "metrics": "rest" if name == "collector" else "ingest"},
                "ingest": {"topics": "shipped"},
            }
            if not redis_server:
                del settings["redis"]
            service = ServiceProcess(tmp_path / name, *options, **settings)
            return exit_stack.enter_context(service.start(ready=False))

        services = {role: start_service(role, redis, "--role", role) for role in ROLES}
        services["suspended"] = start_service("suspended-redis", suspended_redis)
        services["embedded"] = start_service("suspended-embedded-redis", None)
        snapshot_time = publish_and_wait(services["agent"])
        for name in "suspended", "embedded":
            publish_and_wait(services[name])
        services["embedded"].run_cli("pause", "--all")
        embedded_redis_process = find_redis_process(services["embedded"])

        for process in kafka.processes[0], suspended_redis.processes[0], embedded_redis_process:
            process.send_signal(signal.SIGSTOP)
        time.sleep(3)  # Requests are then in flight.
        terminate_services(*services.values())

        assert asyncio.run(read_state_time(services["agent"].settings["redis"])) == snapshot_time
        assert has_exited(embedded_redis_process)
        kafka.processes[0].send_signal(signal.SIGCONT)
        services["embedded"].start(ready=False)
        assert services["embedded"].run_cli_json("status")["paused"]["code"] == "paused"
