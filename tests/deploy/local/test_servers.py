import ipaddress
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, TopicPartition
from redis import Redis as RedisClient

from deploy.local import (
    DemoJob,
    Flink,
    JobOptions,
    Kafka,
    LocalError,
    Redis,
    cache,
    find_program,
    wait_until,
)
from deploy.local.load import HOT_KEY

PARENT_SCRIPT = """
import signal, time
from deploy.local import Redis
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs inherit it as ignored.
with Redis() as redis:
    print(redis.processes[0].pid, flush=True)
    time.sleep(600)
"""


def wait_until_caught_up(job):
    return wait_until(
        lambda: job.read_output_counts() == job.load.get_delivered_counts(), "the job's counts"
    )


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_listening_addresses(*servers):
    return [
        connection.laddr
        for server in servers
        for process in server.processes
        for connection in psutil.Process(process.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]


def test_flink_kafka_and_redis_listen_only_on_loopback(flink, kafka, redis):
    addresses = list_listening_addresses(flink, kafka, redis)

    assert flink.port in {address.port for address in addresses}
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in addresses)


def test_api_server_and_etcd_listen_only_on_loopback(kubernetes):
    addresses = list_listening_addresses(kubernetes)

    assert [address.ip for address in addresses] == ["127.0.0.1"] * 3


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_server_processes_exit_with_their_parent(signal_number, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    root_directory = Path(__file__).parents[3]
    with subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT], stdout=subprocess.PIPE, cwd=root_directory
    ) as parent:
        server = psutil.Process(int(parent.stdout.readline()))
        process_tree = [server, *server.children(recursive=True)]
        parent.send_signal(signal_number)

    assert wait_until(lambda: not any(map(is_alive, process_tree)), "the server to exit", 30)


def test_redis_keeps_its_port_and_data_when_killed():
    with Redis({"requirepass": "secret"}) as redis:
        RedisClient.from_url(redis.url, password="secret").set("key", "value")
        redis.kill()
        redis.start()

        assert RedisClient.from_url(redis.url, password="secret").get("key") == b"value"


def test_startup_error_includes_the_server_log():
    with pytest.raises(LocalError, match="no-such-directive"), Redis({"no-such-directive": 1}):
        pass


def test_kafka_writes_its_log(kafka):
    # The shared broker has no local process if it runs in a container.
    with nullcontext(kafka) if kafka.processes else Kafka() as local_kafka:
        log_path = local_kafka.processes[0].log_path

        assert wait_until(lambda: "Kafka Server started" in log_path.read_text(), "the log line")


def test_uninstallable_program_error_names_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(LocalError, match=r"absent is not on PATH.*absent-server from apt-get"):
        find_program("absent", apt="absent-server")


def test_cache_directory_is_populated_once_and_atomically(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_DIRECTORY", tmp_path)
    populate_calls = []

    def populate(directory):
        populate_calls.append(directory)
        (directory / f"file-{len(populate_calls)}").touch()
        if len(populate_calls) == 1:
            raise LocalError("interrupted")
        time.sleep(0.05)

    with pytest.raises(LocalError):
        cache.get_cached_directory("entry", populate)
    with ThreadPoolExecutor(4) as pool:
        (directory,) = set(
            pool.map(lambda _: cache.get_cached_directory("entry", populate), range(4))
        )

    assert len(populate_calls) == 2
    assert [file.name for file in directory.iterdir()] == ["file-2"]


def test_counts_are_restored_from_a_savepoint_and_reveal_state_loss(demo_job):
    job = demo_job(hot_key_ratio=0.5, sleep_ms=0, partitions=1, checkpoint_seconds=0.5)
    job.load.send(400)
    wait_until_caught_up(job)
    assert 150 < job.read_output_counts()[HOT_KEY] < 250

    savepoint = job.flink.stop_with_savepoint(job.id)
    job.options = replace(job.options, parallelism=2)
    job.submit(savepoint)
    job.load.send(400)
    wait_until_caught_up(job)

    topic, previous_count = job.options.topic, job.read_output_counts()[HOT_KEY]
    consumer_config = {"bootstrap.servers": job.kafka.bootstrap_servers, "group.id": topic}
    job.load.rate = 20  # An idle reader is slow to commit.
    with closing(Consumer(consumer_config)) as consumer:
        wait_until(
            lambda: consumer.committed([TopicPartition(topic, 0)])[0].offset >= 800, "a commit"
        )
    job.load.stop()
    job.flink.cancel_job(job.id)
    job.submit()
    job.load.send(2000)
    wait_until(
        lambda: job.read_output_counts()[HOT_KEY] > 2 * previous_count, "the job to count from zero"
    )
    job.flink.stop_with_savepoint(job.id)
    assert (
        job.read_output_counts()[HOT_KEY]
        <= job.load.get_delivered_counts()[HOT_KEY] - previous_count
    )


@pytest.mark.slow
def test_sink_limit_applies_to_all_subtasks_together(demo_job):
    job = demo_job(parallelism=4, sleep_ms=0, sink_limit=100)
    start_time = time.monotonic()
    job.load.send(400)
    wait_until_caught_up(job)

    assert time.monotonic() - start_time >= 4


@pytest.mark.slow
def test_kafka_and_flink_restart_on_the_same_ports():
    options = JobOptions(checkpoint_seconds=1)
    with Kafka() as kafka, Flink() as flink, DemoJob(flink, kafka, options, rate=50) as job:
        wait_until(job.read_output_counts, "the first counts")
        for stop_kafka in (kafka.kill, kafka.stop):
            stop_kafka()
            kafka.start()
        savepoint = flink.stop_with_savepoint(job.id)
        flink.kill()
        flink.start()
        job.submit(savepoint)
        job.load.stop()

        expected_counts = job.read_input_counts()
        assert wait_until(lambda: job.read_output_counts() == expected_counts, "the job's counts")
