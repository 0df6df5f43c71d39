"""End-to-end tests of `autopilot run`, and of the commands that connect to it."""

import json
import os
import shutil
import stat
import time
from contextlib import closing

import psutil
import pytest
from confluent_kafka import Producer
from redis import Redis as RedisClient

from controller.state.records import encode_record, to_datetime
from deploy.local import Kafka, Redis, find_free_port, wait_until
from tests.support.fixtures import FAST_POLICY, make_overload_snapshots, make_snapshot, read_topic
from tests.support.service import ServiceProcess, build_shared_settings

FAST_SCALE_UP_POLICY = {"strategy": "adaptive", "scale_up": {"busy": {"above": "50%", "for": "2s"}}}


def produce_messages(settings, topic, *messages):
    kafka = settings["kafka"]
    config = {
        "partitioner": "murmur2_random",
        "compression.type": "gzip",
        "message.max.bytes": 2**25,
    }
    producer = Producer({"bootstrap.servers": kafka["bootstrap_servers"], **config})
    for key, value in messages:
        producer.produce(f"{kafka['prefix']}.{topic}", value, key)
    assert producer.flush(60) == 0


def publish_snapshots(settings, snapshots):
    messages = ((snapshot.job, encode_record(snapshot)) for snapshot in snapshots)
    produce_messages(settings, "metrics", *messages)


def find_redis_process(service):
    children = psutil.Process(service.process.pid).children()
    return next(child for child in children if "redis" in child.name())


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_real_job_is_monitored_then_scaled_up_and_reverted(tmp_path, flink, demo_job):
    job = demo_job(rate=150, sleep_ms=5, checkpoint_seconds=2)
    clusters = [
        {"url": flink.url, "name": "reachable"},
        {"url": f"127.0.0.1:{find_free_port()}", "name": "unreachable"},
    ]
    qualified_name = f"reachable/{job.name}"
    service = ServiceProcess(tmp_path, flink=clusters, interval="1s", defaults=FAST_SCALE_UP_POLICY)
    with service.start(ready=False):
        service.wait_for_job(qualified_name)
        recommendation_event = service.wait_for_event(job.name, "advised")
        assert job.get_parallelism()["count"] == 1
        assert service.find_log_entries("autopilot mode JOB autopilot")
        assert [entry["level"] for entry in service.find_log_entries("")].count("error") == 1
        assert clusters[1]["url"] in service.run_cli("status").stdout.partition("Problem: ")[2]
        assert service.get("/readyz").is_success

        service.run_cli("mode", job.name, "autopilot")
        outcome_event = service.wait_for_event(job.name, "applied")
        assert (
            job.get_parallelism()["count"] == max(outcome_event["size"]["parallelism"].values()) > 1
        )
        assert recommendation_event["reason"] in service.run_cli("history", job.name).stdout
        assert service.get_metric("autopilot_job_cu", job=qualified_name)
        print("latency", service.get_metric("autopilot_command_latency_seconds_sum"))

        assert service.run_cli_json("revert", job.name)["outcome"]["kind"] == "applied"
        assert job.get_parallelism()["count"] == 1
        assert service.run_cli_json("status", job.name)["paused"]["code"] == "reverted"
        assert "Vertex" in service.run_cli("status", job.name).stdout


def test_embedded_redis_is_private_and_persistent_and_exits_with_the_service(tmp_path):
    service = ServiceProcess(tmp_path, "--flink", f"127.0.0.1:{find_free_port()}")
    with service.start(ready=False):
        redis = find_redis_process(service)
        assert not redis.net_connections("inet")
        assert stat.S_IMODE((service.data_dir / "redis").stat().st_mode) == 0o700
        sockets = psutil.Process(service.process.pid).net_connections("inet")
        assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
        service.run_cli("pause", "--all")
        service.kill()
        wait_until(lambda: has_exited(redis), "Redis to exit")
        assert "start `autopilot run`" in service.run_cli("status", check=False).stderr

        service.start(ready=False)
        assert service.run_cli_json("status")["paused"]["code"] == "paused"
        service.run_cli("resume", "--all")
        redis = find_redis_process(service)
        service.stop()
        assert service.find_log_entries("stopped")
        assert has_exited(redis)

        shutil.copytree(service.data_dir / "redis", tmp_path / "backup")
        service.start(ready=False)
        service.run_cli("pause", "--all")
        service.stop()
        shutil.rmtree(service.data_dir / "redis")
        (tmp_path / "backup").rename(service.data_dir / "redis")
        service.start(ready=False)
        wait_until(
            lambda: service.find_log_entries("Redis was found empty"), "the data loss warning"
        )
        assert service.run_cli_json("status")["paused"]["code"] == "state_lost"


def test_service_tolerates_invalid_messages_and_a_late_redis_start(tmp_path, kafka):
    with closing(Redis()) as redis:
        settings = build_shared_settings(kafka, redis, partitions=1)
        with ServiceProcess(tmp_path, "--mode", "off", **settings).start(ready=False) as service:
            wait_until(lambda: service.find_log_entries("correct `redis.url`"), "the Redis error")
            assert service.get("/readyz").status_code == 503
            redis.start()
            service.wait_until_ok("/readyz")
            assert len(service.find_log_entries("is unreachable")) == 1

            invalid_messages = [
                b"\xff{",
                None,
                b'{"version": 2}',
                b" " * (2**24 + 1),
                os.urandom(900_000),
            ]
            produce_messages(
                settings, "metrics", *(("orders", value) for value in invalid_messages)
            )
            publish_snapshots(settings, [make_snapshot("orders", time.time())])
            start, end = (to_datetime(time.time() + offset).isoformat() for offset in (600, 1200))
            announcement = {"version": 1, "job": "orders", "start": start, "end": end, "factor": 3}
            produce_messages(
                settings, "announcements", ("orders", "{}"), ("orders", json.dumps(announcement))
            )
            assert service.wait_for_job("orders")["mode"] == "off"
            assert service.wait_for_event("orders", "noted")["code"] == "announced"

            assert service.get_metric("autopilot_dead_letters_total") == 6
            # The counter increments when a dead letter is enqueued, before its delivery.
            topic = f"{settings['kafka']['prefix']}.dead-letters"
            wait_until(lambda: len(read_topic(kafka, topic)) == 6, "the dead letters")
            dead_letters = read_topic(kafka, topic)
            causes = " ".join(json.loads(message.value())["cause"] for message in dead_letters)
            for expected_cause in ("JSON", "version", "16 MiB", "announcement"):
                assert expected_cause in causes

            for arguments, expected_error in {
                ("pause",): "--all",
                ("pause", "ordres"): "did you mean orders?",
                ("mode", "orders", "on"): "'autopilot'",
            }.items():
                result = service.run_cli(*arguments, check=False)
                assert (result.returncode, expected_error in result.stderr) == (2, True), (
                    result.stderr
                )

            service.stop()
            RedisClient.from_url(redis.url).flushall()
        with ServiceProcess(tmp_path / "second", **settings) as second_service:
            assert second_service.run_cli_json("status")["paused"]["code"] == "state_lost"


def test_sliding_windows_are_restored_after_a_rebalance_and_a_restart(tmp_path, kafka, redis):
    """No agent process observes the overload for the rule's full duration."""
    policy = FAST_POLICY | {"mode": "monitor", "scale_up": {"busy": {"for": "130s"}}}
    settings = build_shared_settings(kafka, redis) | {"defaults": policy}
    jobs = [f"job-{index}" for index in range(8)]
    first_agent, second_agent = (
        ServiceProcess(tmp_path / name, "--role", "agent", **settings) for name in "ab"
    )

    def publish_and_wait(start, end):
        publish_snapshots(
            settings,
            [
                make_snapshot(job, start_time + offset)
                for offset in range(start, end, 10)
                for job in jobs
            ],
        )

        def get_updated_statuses():
            statuses = first_agent.get("/api/fleet").raise_for_status().json()["jobs"]
            updated = [status for status in statuses if status["read_at"] == last_time]
            return len(updated) == len(jobs) and updated

        last_time = to_datetime(start_time + end - 10).isoformat().replace("+00:00", "Z")
        return wait_until(get_updated_statuses, "the snapshots to be processed")

    with first_agent:
        start_time = round(time.time()) - 100
        publish_and_wait(0, 70)
        with second_agent:
            assert not any(status["advice"] for status in publish_and_wait(70, 120))
            assert 0 < second_agent.get_metric("autopilot_consumed_snapshots_total") < 5 * len(jobs)
            first_agent.stop()
            second_agent.stop()
        first_agent.start()
        assert all(status["advice"] for status in publish_and_wait(120, 180))


def test_misspelled_setting_is_reported_with_a_suggestion(tmp_path):
    service = ServiceProcess(tmp_path, flink="127.0.0.1:1", defaults={"max_dealy": "1m"})
    (tmp_path / "settings.yaml").write_text(json.dumps(service.settings))
    result = service.run_cli("run", check=False)

    assert result.returncode == 2
    assert "defaults.max_dealy: unknown key; did you mean max_delay?" in result.stderr


@pytest.mark.slow
def test_kafka_and_redis_outages_are_logged_once_and_recovered_from(tmp_path):
    with closing(Kafka()) as kafka, Redis() as redis:
        settings = build_shared_settings(kafka, redis)
        with ServiceProcess(tmp_path, **settings).start(ready=False) as service:
            wait_until(
                lambda: service.find_log_entries("kafka.bootstrap_servers"), "the Kafka error"
            )
            kafka.start()
            service.wait_until_ok("/readyz")

            for index, server in enumerate((kafka, redis)):
                server.kill()
                wait_until(lambda: service.get("/readyz").status_code == 503, "/readyz to fail")
                assert service.get("/healthz").is_success
                server.start()
                service.wait_until_ok("/readyz")
                recovery_time = time.time()

                def is_snapshot_processed(job=f"job-{index}"):
                    publish_snapshots(settings, [make_snapshot(job, time.time())])
                    return job in service.run_cli("status").stdout

                wait_until(is_snapshot_processed, "decisions to resume", 60)
                print("resumed after", time.time() - recovery_time)
            assert len(service.find_log_entries("kafka.bootstrap_servers")) == 2
            assert len(service.find_log_entries("redis.url")) == 1
            assert service.run_cli_json("status")["paused"] is None


@pytest.mark.slow
def test_suspended_agent_loses_its_partitions_and_issues_no_command_when_resumed(
    tmp_path, kafka, redis
):
    settings = build_shared_settings(kafka, redis) | {
        "defaults": FAST_POLICY,
        "fleet": {"max_changes": 100},
    }
    jobs = [f"job-{index}" for index in range(8)]
    first_agent, second_agent = (
        ServiceProcess(tmp_path / name, "--role", "agent", **settings) for name in "ab"
    )
    with first_agent, second_agent:
        publish_snapshots(settings, [make_snapshot(job, time.time() - 58) for job in jobs])
        wait_until(
            lambda: len(first_agent.run_cli_json("status")["jobs"]) == len(jobs),
            "every job's status",
        )
        first_agent.suspend()
        publish_snapshots(
            settings, [*make_overload_snapshots(job, time.time(), 35) for job in jobs]
        )
        wait_until(
            lambda: second_agent.find_log_entries("assigned")[-1]["partitions"] == [0, 1, 2, 3],
            "the rebalance",
        )
        publish_snapshots(
            settings, [*make_overload_snapshots(job, time.time(), 20) for job in jobs]
        )
        wait_until(
            lambda: len(second_agent.find_log_entries("change issued")) == len(jobs), "the commands"
        )
        first_agent.resume()
        wait_until(
            lambda: len(second_agent.find_log_entries("assigned")[-1]["partitions"]) == 2,
            "the second rebalance",
        )

        assert not first_agent.find_log_entries("change issued")
        assert len(read_topic(kafka, f"{settings['kafka']['prefix']}.commands")) == len(jobs)
