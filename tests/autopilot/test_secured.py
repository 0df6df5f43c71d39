"""The service and the doctor on real Kafka and Redis with TLS, passwords and ACLs."""

import asyncio
import base64
import json
import re
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from redis import Redis as RedisClient

from autopilot.doctor import run_checks
from controller.state import control_state
from controller.state.client import StateStore
from controller.state.connection import StoreError
from controller.state.records import FLEET
from deploy.local import find_free_port, wait_until
from deploy.local.secured import (
    CertificateAuthority,
    SecuredKafka,
    SecuredRedis,
    Sentinel,
    TokenEndpoint,
    create_unsigned_token,
)
from schemas.config.settings import Settings
from tests.autopilot.service.test_run import FAST_SCALE_UP_POLICY, publish_snapshots
from tests.support.fixtures import make_snapshot, read_topic
from tests.support.service import ServiceProcess
from tests.support.wait import wait_until_async

# Each password contains this marker, so that one search detects any leak.
SECRET_MARKER = "Sesame"
KAFKA_PASSWORD = f"kafka-{SECRET_MARKER}-1"
ADMIN_PASSWORD = f"admin-{SECRET_MARKER}-2"
WRONG_PASSWORD = f"wrong-{SECRET_MARKER}-3"
REDIS_PASSWORD = f"redis/{SECRET_MARKER}#4@"
SECURITY_DOC = (Path(__file__).parents[2] / "docs/security.md").read_text()
ACL_ROW_PATTERN = r"\| (Topic|Group) \| `(.+?)` \| (.+?) \|"
KAFKA_ACLS = [
    (kind, name, operation)
    for kind, name, operations in re.findall(ACL_ROW_PATTERN, SECURITY_DOC)
    for operation in operations.split(", ")
]
REDIS_ACL = re.search(r">PASSWORD (.+?)```", SECURITY_DOC, re.DOTALL)[1].split()


@pytest.fixture(scope="module")
def certificate_authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def broker(certificate_authority):
    with SecuredKafka(certificate_authority, {"pilot": KAFKA_PASSWORD}) as server:
        yield server


@pytest.fixture(scope="module")
def secured_redis(certificate_authority):
    with SecuredRedis(certificate_authority, ADMIN_PASSWORD) as server:
        yield server


@pytest.fixture(scope="module")
def mutual_tls_redis(certificate_authority):
    with SecuredRedis(certificate_authority, ADMIN_PASSWORD, mutual=True) as server:
        yield server


def create_admin_client(server, certificate_authority, **options):
    return RedisClient(
        "127.0.0.1",
        server.port,
        password=ADMIN_PASSWORD,
        ssl=True,
        ssl_ca_certs=certificate_authority.ca_path,
        **options,
    )


class Tenant:
    """Settings with a unique prefix, and only the ACLs that docs/security.md lists."""

    def __init__(self, certificate_authority, broker, secured_redis):
        self.broker, self.prefix = broker, f"tenant-{uuid.uuid4().hex[:8]}"
        self.redis_admin = create_admin_client(secured_redis, certificate_authority)
        self.kafka = {
            "bootstrap_servers": broker.addresses["SASL"],
            "sasl": {"mechanism": "SCRAM-SHA-512", "username": "pilot", "password": KAFKA_PASSWORD},
            "tls": {"ca": str(certificate_authority.ca_path)},
            "prefix": self.prefix,
            "partitions": 2,
        }
        self.redis = {
            "url": f"{secured_redis.url}/1",
            "username": self.prefix,
            "password": REDIS_PASSWORD,
            "tls": {"ca": str(certificate_authority.ca_path)},
            "prefix": self.prefix,
        }
        self.topics = sorted(
            {self.apply_prefix(name) for kind, name, _ in KAFKA_ACLS if kind == "Topic"}
        )
        self.set_redis_acl("on", f">{REDIS_PASSWORD}", *map(self.apply_prefix, REDIS_ACL))

    @property
    def settings(self):
        return {"kafka": self.kafka, "redis": self.redis}

    def apply_prefix(self, name):
        return name.replace("autopilot", self.prefix)

    def set_redis_acl(self, *rules):
        self.redis_admin.execute_command("ACL", "SETUSER", self.prefix, *rules)

    def provision_kafka(self, omitted_acl=None):
        grants = [
            (kind, self.apply_prefix(name), operation)
            for kind, name, operation in KAFKA_ACLS
            if (kind, name, operation) != omitted_acl
        ]
        self.broker.grant_acls("pilot", *grants)
        for topic in self.topics:
            self.broker.create_topic(topic, 2)

    def grant_prefixed_acls(self):
        name_pattern = f"{self.prefix}.*"
        topic_acls = [
            ("Topic", name_pattern, operation) for operation in ("Read", "Write", "Create")
        ]
        self.broker.grant_acls("pilot", *topic_acls, ("Group", name_pattern, "Read"))

    def publish_snapshot(self, job):
        plaintext_settings = {
            "bootstrap_servers": self.broker.bootstrap_servers,
            "prefix": self.prefix,
        }
        publish_snapshots({"kafka": plaintext_settings}, [make_snapshot(job, time.time())])


@pytest.fixture
def tenant(certificate_authority, broker, secured_redis):
    return Tenant(certificate_authority, broker, secured_redis)


def list_doctor_failures(**settings):
    results = asyncio.run(run_checks(Settings.model_validate(settings)))
    assert SECRET_MARKER not in str(results)
    return [
        result.detail
        for result in results
        if result.status == "failed" and result.check != "settings"
    ]


def list_logged_errors(service):
    return [entry["event"] for entry in service.find_log_entries("") if entry["level"] == "error"]


def assert_no_secret(service, *other_outputs, paths=()):
    pages = ["/", "/metrics", "/readyz", "/healthz", *(path for path in paths if "{" not in path)]
    files = [file.read_bytes() for file in service.data_dir.rglob("*") if file.is_file()]
    streaming_suffixes = ("stream", "live")
    responses = [service.get(page).text for page in pages if not page.endswith(streaming_suffixes)]
    output = str([service.log, files, responses, other_outputs])
    assert SECRET_MARKER not in output
    assert base64.b64encode(f"\0pilot\0{KAFKA_PASSWORD}".encode()).decode() not in output


def test_job_is_rescaled_over_scram_and_tls_without_leaking_secrets(
    tmp_path, tenant, flink, demo_job
):
    job = demo_job(rate=150, sleep_ms=5, checkpoint_seconds=2)
    tenant.provision_kafka()
    tenant.redis_admin.acl_log_reset()
    (tmp_path / "password").write_text(f"{tenant.kafka['sasl'].pop('password')}\r\n")
    tenant.kafka["sasl"]["password"] = {"file": str(tmp_path / "password")}
    env = {"AUTOPILOT_REDIS__PASSWORD": tenant.redis.pop("password")}
    settings = tenant.settings | {
        "flink": flink.url,
        "interval": "1s",
        "defaults": FAST_SCALE_UP_POLICY,
    }

    with ServiceProcess(tmp_path, "--verbose", env=env, **settings) as service:
        service.wait_for_job(job.name)
        service.run_cli("mode", job.name, "autopilot")
        applied_event = service.wait_for_event(job.name, "applied")
        assert (
            job.get_parallelism()["count"] == max(applied_event["size"]["parallelism"].values()) > 1
        )

        service.run_cli("pause", "--all")
        cli_outputs = [service.run_cli("status").stdout, service.run_cli("status", job.name).stdout]
        assert not list_logged_errors(service)
        assert not tenant.redis_admin.acl_log()
        assert not re.search(
            f"is Denied.*{tenant.prefix}", tenant.broker.processes[0].log_path.read_text()
        )
        tenant.redis_admin.select(1)
        read_commands = {
            b"hash": "HGETALL {}",
            b"list": "LRANGE {} 0 -1",
            b"zset": "ZRANGE {} 0 -1",
        }
        redis_values = [
            tenant.redis_admin.execute_command(*read_commands[kind].format(key.decode()).split())
            for key in tenant.redis_admin.keys(f"{tenant.prefix}:*")
            if (kind := tenant.redis_admin.type(key)) in read_commands
        ]
        kafka_values = [
            message.value()
            for topic in tenant.topics
            for message in read_topic(tenant.broker, topic)
        ]
        assert job.name in str(redis_values) and job.name in str(kafka_values)
        paths = service.get("/api/openapi.json").json()["paths"]
        assert_no_secret(service, cli_outputs, redis_values, kafka_values, paths=paths)


def test_each_wrong_password_is_logged_once(tmp_path, tenant):
    tenant.kafka["sasl"]["password"] = tenant.redis["password"] = WRONG_PASSWORD
    with ServiceProcess(tmp_path, "--verbose", **tenant.settings).start(ready=False) as service:
        wait_until(lambda: len(list_logged_errors(service)) >= 2, "both messages")
        status_result = service.run_cli("status", check=False)

        kafka_error, redis_error = sorted(list_logged_errors(service))
        assert re.search(
            "Kafka .* rejected the username or password.*kafka.sasl.password", kafka_error
        )
        assert re.search("Redis .* rejected the username or password.*redis.password", redis_error)
        assert (status_result.returncode, status_result.stderr) == (1, f"{redis_error}\n")
        assert service.get("/readyz").status_code == 503
        assert_no_secret(service)


def test_doctor_passes_with_documented_acls_and_writes_nothing(tenant):
    tenant.provision_kafka()
    tenant.broker.create_topic(ingest_topic := f"ingest-{tenant.prefix}")
    settings = tenant.settings | {"ingest": {"topics": ingest_topic}}
    failures = list_doctor_failures(**settings)
    assert failures
    assert all(f"{ingest_topic}; add an ACL that allows Read" in failure for failure in failures)

    tenant.broker.grant_acls("pilot", ("Topic", ingest_topic, "Read"))
    wait_until(lambda: not list_doctor_failures(**settings), "the doctor to pass", 20)
    tenant.redis_admin.select(1)
    assert not tenant.redis_admin.keys(f"{tenant.prefix}*")
    assert not any(read_topic(tenant.broker, topic) for topic in tenant.topics)


MISSING_ACL_CASES = [
    (("Topic", "autopilot.metrics", "Read"), "metrics; add an ACL that allows Read on it"),
    (("Topic", "autopilot.commands", "Read"), "commands; add an ACL that allows Read on it"),
    (("Group", "autopilot.agents", "Read"), "allows Read on the groups"),
    (("Group", "autopilot.actuators", "Read"), "allows Read on the groups"),
    (("Topic", "autopilot.events", "Write"), "events"),
]
MISSING_WRITE_ACL_CASE = (
    ("Topic", "autopilot.commands", "Write"),
    "commands; add an ACL that allows Write on it",
)


@pytest.mark.parametrize(
    ("missing_acl", "expected_fix"),
    [MISSING_ACL_CASES[0], MISSING_ACL_CASES[2], MISSING_WRITE_ACL_CASE],
)
def test_doctor_reports_missing_kafka_acl(tenant, missing_acl, expected_fix):
    tenant.provision_kafka(omitted_acl=missing_acl)
    (failure,) = list_doctor_failures(**tenant.settings)
    assert expected_fix in failure


@pytest.mark.slow
@pytest.mark.parametrize(("missing_acl", "expected_fix"), MISSING_ACL_CASES)
def test_service_logs_missing_acl_once_and_recovers(tmp_path, tenant, missing_acl, expected_fix):
    tenant.provision_kafka(omitted_acl=missing_acl)
    with ServiceProcess(tmp_path, **tenant.settings).start(ready=False) as service:
        wait_until(lambda: list_logged_errors(service), "the error message")
        tenant.broker.grant_acls(
            "pilot", (missing_acl[0], tenant.apply_prefix(missing_acl[1]), missing_acl[2])
        )
        service.wait_until_ok("/readyz")
        (message,) = list_logged_errors(service)
        assert expected_fix in message and "ACL" in message


@pytest.mark.parametrize(
    ("rule", "expected_fix"),
    [
        ("-zadd", "+zadd"),
        ("-time", "+time"),
        ("-evalsha", "+evalsha"),
        ("resetkeys", "~tenant-"),
        ("-select", "+select"),
    ],
)
def test_doctor_reports_missing_redis_acl(tenant, rule, expected_fix):
    tenant.set_redis_acl(rule)
    (failure,) = list_doctor_failures(redis=tenant.redis)
    assert expected_fix in failure


@pytest.mark.parametrize("rule", ["-time", "-evalsha", "resetkeys"])
async def test_store_reports_acl_denial(tenant, rule):
    tenant.set_redis_acl(rule)
    store = StateStore(Settings(redis=tenant.redis).redis)
    with pytest.raises(StoreError, match="denied access"):
        await store.poll_changes()
    await store.aclose()


@pytest.mark.parametrize("component", ["kafka", "redis"])
@pytest.mark.parametrize("mismatch", ["authority", "host"])
def test_doctor_reports_untrusted_certificate(tenant, component, mismatch):
    settings = tenant.settings[component]
    if mismatch == "authority":
        settings["tls"] = True
    else:
        settings = json.loads(json.dumps(settings).replace("127.0.0.1", "localhost"))
    (message,) = list_doctor_failures(**{component: settings})
    assert "is not trusted" in message and f"`{component}.tls.ca`" in message


def test_mutual_tls_requires_client_certificate(tenant, certificate_authority, mutual_tls_redis):
    tenant.grant_prefixed_acls()
    del tenant.kafka["sasl"]
    redis = {"url": mutual_tls_redis.url, "password": ADMIN_PASSWORD, "tls": tenant.kafka["tls"]}
    kafka = tenant.kafka | {"bootstrap_servers": tenant.broker.addresses["MUTUAL"]}
    kafka_failure, redis_failure = list_doctor_failures(kafka=kafka, redis=redis)
    assert "`kafka.tls.certificate`" in kafka_failure and "`redis.tls.certificate`" in redis_failure

    tenant.kafka["tls"]["certificate"] = str(certificate_authority.issue_certificate("pilot"))
    assert not list_doctor_failures(kafka=kafka, redis=redis)


@pytest.mark.parametrize("password", [ADMIN_PASSWORD, None])
async def test_missing_client_certificate_is_reported_after_tls_alert_or_connection_reset(
    certificate_authority, mutual_tls_redis, password
):
    redis = {
        "url": mutual_tls_redis.url,
        "password": password,
        "tls": {"ca": certificate_authority.ca_path},
    }
    store = StateStore(Settings(redis=redis).redis)
    for _ in range(100):
        with pytest.raises(StoreError, match=r"`redis\.tls\.certificate`"):
            await store.poll_changes()
    await store.aclose()


def test_doctor_reports_missing_client_certificate_for_sentinel(
    certificate_authority, mutual_tls_redis
):
    # The handshake fails before any command, so a plain server can replace Sentinel.
    sentinel = {"addresses": f"127.0.0.1:{mutual_tls_redis.port}", "master": "main"}
    (failure,) = list_doctor_failures(
        redis={"sentinel": sentinel, "tls": {"ca": certificate_authority.ca_path}}
    )
    assert "`redis.tls.certificate`" in failure


def build_oauth_settings(endpoint, certificate_authority):
    return {
        "mechanism": "oauthbearer",
        "token_endpoint": endpoint.url,
        "token_endpoint_tls": {"ca": str(certificate_authority.ca_path)},
        "client_id": "pilot",
        "client_secret": KAFKA_PASSWORD,
    }


def test_doctor_authenticates_with_token_from_endpoint(tenant, certificate_authority):
    tenant.grant_prefixed_acls()
    with TokenEndpoint(certificate_authority, "pilot", KAFKA_PASSWORD, 600) as endpoint:
        tenant.kafka["sasl"] = build_oauth_settings(endpoint, certificate_authority)
        assert not list_doctor_failures(kafka=tenant.kafka)
        assert len(endpoint.issued_tokens) == 1


def test_doctor_reports_each_oauth_failure(tmp_path, tenant, certificate_authority):
    (tmp_path / "expired").write_text(create_unsigned_token("pilot", -5))
    (tmp_path / "invalid").write_text(f"{SECRET_MARKER}.invalid")
    with TokenEndpoint(certificate_authority, "pilot", KAFKA_PASSWORD, 60) as endpoint:
        valid_sasl = build_oauth_settings(endpoint, certificate_authority)
        for expected_fix, sasl in {
            "rejected the client credentials": valid_sasl | {"client_secret": WRONG_PASSWORD},
            "token_endpoint_tls.ca": valid_sasl | {"token_endpoint_tls": None},
            "has expired": {"token_file": tmp_path / "expired"},
            "cannot read a token": {"token_file": tmp_path / "absent"},
            "rejected the OAuth token": {"token_file": tmp_path / "invalid"},
        }.items():
            (failure,) = list_doctor_failures(
                kafka=tenant.kafka | {"sasl": {"mechanism": "OAUTHBEARER"} | sasl}
            )
            assert expected_fix in failure


@pytest.mark.slow
@pytest.mark.parametrize("auth_method", ["PLAIN", "SCRAM-SHA-256", "token_file", "mutual"])
def test_both_kafka_clients_authenticate_and_topics_are_created(
    tmp_path, tenant, certificate_authority, auth_method
):
    tenant.grant_prefixed_acls()
    token = create_unsigned_token("pilot", 600)
    if auth_method == "mutual":
        del tenant.kafka["sasl"]
        tenant.kafka["bootstrap_servers"] = tenant.broker.addresses["MUTUAL"]
        tenant.kafka["tls"]["certificate"] = str(certificate_authority.issue_certificate("pilot"))
    elif auth_method == "token_file":
        (tmp_path / "token").write_text(f"{token}\n")
        tenant.kafka["sasl"] = {"mechanism": "OAUTHBEARER", "token_file": str(tmp_path / "token")}
    else:
        tenant.kafka["sasl"]["mechanism"] = auth_method

    with ServiceProcess(tmp_path, "--verbose", **tenant.settings) as service:
        tenant.publish_snapshot("orders")
        service.wait_for_job("orders")
        assert not list_logged_errors(service)
        assert token not in service.log
        assert_no_secret(service)


@pytest.mark.slow
def test_tokens_are_refreshed_and_service_recovers_from_endpoint_outage(
    tmp_path, tenant, certificate_authority
):
    tenant.grant_prefixed_acls()
    with TokenEndpoint(certificate_authority, "pilot", KAFKA_PASSWORD, 10) as endpoint:
        tenant.kafka["sasl"] = build_oauth_settings(endpoint, certificate_authority)
        with ServiceProcess(tmp_path, **tenant.settings) as service:
            wait_until(lambda: len(endpoint.issued_tokens) > 4, "the first tokens to expire")
            tenant.publish_snapshot("orders")
            service.wait_for_job("orders")
            assert not list_logged_errors(service)

            endpoint.is_available = False
            wait_until(
                lambda: service.find_log_entries("returned no access token (HTTP 503)"),
                "the error message",
            )
            endpoint.is_available = True
            service.wait_until_ok("/readyz")

            def has_consumed_snapshot():
                tenant.publish_snapshot("later")  # Stall detection requires a lag above 1.
                return service.get_metric("autopilot_job_decision", job="later")

            wait_until(has_consumed_snapshot, "the agent to consume again", interval_seconds=2)
            service.run_cli("pause", "later")
            wait_until(lambda: read_topic(tenant.broker, f"{tenant.prefix}.events"), "an event")
            # The broker rejects a token that expired during the outage, which can stall the agent.
            secondary_errors = "rejected the OAuth token", "consumer stalled"
            (outage_error,) = (
                error
                for error in list_logged_errors(service)
                if not any(text in error for text in secondary_errors)
            )
            assert "returned no access token" in outage_error
            assert not any(token in service.log for token in endpoint.issued_tokens)
            assert_no_secret(service)


@pytest.mark.slow
@pytest.mark.parametrize("is_planned", [False, True])
async def test_store_follows_sentinel_failover(certificate_authority, is_planned):
    with (
        SecuredRedis(certificate_authority, ADMIN_PASSWORD) as master,
        closing(SecuredRedis(certificate_authority, ADMIN_PASSWORD)) as replica,
    ):
        replica.config["replicaof"] = f"127.0.0.1 {master.port}"
        replica.start()
        master_client = create_admin_client(master, certificate_authority)
        replica_client = create_admin_client(replica, certificate_authority)
        wait_until(lambda: replica_client.info().get("master_link_status") == "up", "the replica")
        with Sentinel(certificate_authority, ADMIN_PASSWORD, master) as sentinel:
            sentinel_settings = {
                "addresses": f"127.0.0.1:{find_free_port()},{sentinel.address}",
                "master": "main",
            }
            redis = {"password": ADMIN_PASSWORD, "tls": {"ca": certificate_authority.ca_path}}
            (failure,) = await asyncio.to_thread(
                list_doctor_failures, redis=redis | {"sentinel": sentinel_settings}
            )
            assert "`redis.sentinel.password`" in failure

            redis["sentinel"] = sentinel_settings | {"password": ADMIN_PASSWORD}
            store = StateStore(Settings(redis=redis).redis)
            await store.initialize_store(data_was_lost=False)
            await control_state.save_pause(store, FLEET, "paused", "by a test")
            wait_until(lambda: replica_client.hlen("autopilot:pause"), "the pause to be copied")
            sentinel_client = create_admin_client(sentinel, certificate_authority)
            wait_until(
                lambda: any(
                    replica_info["master-link-status"] == "ok"
                    for replica_info in sentinel_client.sentinel_slaves("main")
                ),
                "Sentinel to know the replica",
            )
            if is_planned:
                sentinel_client.sentinel_failover("main")
            else:
                master.kill()

            async def is_writing_to_new_master():
                marker = uuid.uuid4().hex
                try:
                    await store.execute_command("HSET", "probe", marker, 1)
                except StoreError:
                    return False
                is_promoted = replica_client.info()["role"] == "master"
                return is_promoted and replica_client.hexists("autopilot:probe", marker)

            await wait_until_async(is_writing_to_new_master)
            assert not is_planned or master_client.info()["role"] == "master", (
                "the store switched only after the old master was demoted"
            )
            assert (await store.poll_changes()).fleet_pause.code == "paused"
            await store.aclose()
