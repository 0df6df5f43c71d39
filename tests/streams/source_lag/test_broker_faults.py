import asyncio
import signal
import time

import pytest
from confluent_kafka import Producer
from structlog.testing import capture_logs

from autopilot.doctor import run_checks
from deploy.local import Kafka, find_free_port
from deploy.local.secured import CertificateAuthority, SecuredKafka
from schemas.config.settings import Settings
from streams.source_lag.diagnostics import check_delay_signals


async def test_doctor_reports_unreachable_broker():
    address = f"127.0.0.1:{find_free_port()}"
    results = await run_checks(Settings(source_kafka={"bootstrap_servers": address}))

    (result,) = (result for result in results if result.check == f"source kafka {address}")
    assert result.status == "failed"
    assert "`source_kafka.bootstrap_servers`" in result.detail


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill", "suspend"])
async def test_outage_is_logged_once_and_does_not_block_snapshots(create_source, fault):
    async def poll_until(condition):
        durations_seconds = []
        async with asyncio.timeout(90):
            while True:
                start_time = time.monotonic()
                (snapshot,) = await source.monitor.add_broker_lag(source, [source.build_snapshot()])
                durations_seconds.append(time.monotonic() - start_time)
                if condition(snapshot.operators[0].broker_lag):
                    return durations_seconds
                await asyncio.sleep(0.3)

    with Kafka() as kafka, capture_logs() as logs:
        source = await create_source(kafka)
        source.produce(0, 100)
        source.positions = {0: 10}
        await poll_until(bool)

        if fault == "kill":
            kafka.kill()
        else:
            kafka.processes[0].send_signal(signal.SIGSTOP)
        end_time = time.monotonic() + 20
        try:
            durations_seconds = await poll_until(
                lambda lag: not lag and time.monotonic() > end_time
            )
        finally:
            if fault == "kill":
                await asyncio.to_thread(kafka.start)
            else:
                kafka.processes[0].send_signal(signal.SIGCONT)
        assert max(durations_seconds) < 3 and sorted(durations_seconds)[-2] < 0.5
        await poll_until(lambda lag: lag and lag.pending_records == 90)

    assert [log_entry["log_level"] for log_entry in logs] == ["warning", "info"]


async def test_describe_acl_yields_backlog_and_read_acl_adds_delay(tmp_path, create_source):
    async def check_delay_signal():
        settings, snapshots = Settings(source_kafka=source_config), [source.build_snapshot()]
        return await anext(check_delay_signals(settings, source, snapshots))

    certificate_authority = CertificateAuthority(tmp_path)
    with SecuredKafka(certificate_authority, {"pilot": "Sesame"}) as kafka:
        source_config = {
            "bootstrap_servers": kafka.addresses["SASL"],
            "sasl": {"mechanism": "SCRAM-SHA-512", "username": "pilot", "password": "Sesame"},
            "tls": {"ca": str(certificate_authority.ca_path)},
        }
        source = await create_source(kafka, source_configs=source_config)
        assert "allow Describe" in (await check_delay_signal()).detail

        kafka.grant_acls("pilot", ("Topic", source.topic, "Describe"))
        source.produce(0, 100, age_seconds=300)
        config = {"bootstrap.servers": kafka.bootstrap_servers, "transactional.id": "orders"}
        producer = Producer(config)
        producer.init_transactions(60)
        producer.begin_transaction()
        source.produce(1, 5, producer=producer)
        producer.commit_transaction()
        source.positions = {0: 40, 1: 5}
        result = await check_delay_signal()
        assert result.status == "warning" and f"allow Read on {source.topic}" in result.detail
        await source.measure_lag()
        lag = await source.measure_lag()
        assert (lag.end_offset_sum, lag.pending_records, lag.delay_ms) == (106, 60, None)

        source = await create_source(kafka, source_configs=source_config)
        kafka.grant_acls("pilot", ("Topic", source.topic, "Read"))
        source.produce(0, 100, age_seconds=300)
        source.positions = {0: 40}
        assert (await check_delay_signal()).status == "ok"
        assert (await source.measure_lag()).delay_ms == pytest.approx(300_000, abs=15_000)

        source_config["sasl"]["password"] = "wrong"
        results = await run_checks(Settings(source_kafka=source_config))
        assert any("`source_kafka.sasl.password`" in result.detail for result in results)
