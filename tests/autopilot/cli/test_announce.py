"""`autopilot announce`, on a service that the example producer feeds."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from autopilot.cli.time_parser import parse_start_time
from deploy.local import Process, wait_until
from schemas.errors import InputError
from tests.support.service import ServiceProcess, build_shared_settings

NOW = datetime(2027, 3, 27, 20, 0, 30, tzinfo=UTC)
EXAMPLE_PRODUCER_PATH = Path(__file__).parents[3] / "examples" / "producer.py"


@pytest.mark.parametrize(
    ("text", "expected_start"),
    [
        ("22:00", "2027-03-27T22:00:00+01:00"),
        ("21:00", "2027-03-27T21:00:00+01:00"),
        ("8 pm", "2027-03-28T20:00:00+02:00"),
        ("2027-11-26 20:00", "2027-11-26T20:00:00+01:00"),
        ("2027-11-26t20:00z", "2027-11-26T20:00:00+00:00"),
        ("in 30m", "2027-03-27T21:30:30+01:00"),
        (" Now", "2027-03-27T21:00:30+01:00"),
    ],
)
def test_start_time_is_parsed(text, expected_start):
    assert parse_start_time(text, "europe/paris", NOW).isoformat() == expected_start


@pytest.mark.parametrize(
    ("text", "timezone", "expected_error"),
    [
        ("02:30", "Europe/Paris", "daylight saving time change"),
        ("2027-10-31T02:30", "Europe/Paris", "daylight saving time change"),
        ("01/02/2027", None, "not a time"),
        ("25:00", None, "not a time"),
        ("20:00", "Mars", "not a time zone"),
    ],
)
def test_ambiguous_or_invalid_start_time_is_rejected(text, timezone, expected_error):
    with pytest.raises(InputError, match=expected_error):
        parse_start_time(text, timezone, NOW)


@pytest.fixture(scope="module")
def service(kafka, redis, tmp_path_factory):
    directory, settings = tmp_path_factory.mktemp("announce"), build_shared_settings(kafka, redis)
    with ServiceProcess(directory, **settings) as service:
        topic = f"{settings['kafka']['prefix']}.metrics"
        command = [sys.executable, EXAMPLE_PRODUCER_PATH, kafka.bootstrap_servers, topic, "0.5"]
        producer = Process(command, directory / "producer.log")
        try:
            service.wait_for_job("orders")
            yield service
        finally:
            producer.kill()


def test_example_producer_snapshots_yield_the_arrival_rate(service):
    arrival_rate = wait_until(
        lambda: service.get_metric("autopilot_job_arrivals_per_second"), "a rate"
    )
    assert arrival_rate == pytest.approx(500)


def test_announcement_is_created_listed_and_cancelled(service):
    def list_factors():
        announcements = service.run_cli_json("announce", "--list")["announcements"]
        return [announcement["factor"] for announcement in announcements]

    def run_announce(*arguments):
        return service.run_cli("announce", "orders", *arguments, check=False)

    start_time = (datetime.now(UTC) + timedelta(days=1)).isoformat(timespec="minutes")
    assert "monitor mode" in run_announce("--at", start_time, "--for", "2h", "--factor", "3").stderr
    run_announce("--at", "in 5h", "--for", "90 min", "--factor", "1,5x")
    assert list_factors() == [1.5, 3]
    assert run_announce("--at", start_time, "--cancel").returncode == 0
    assert list_factors() == [1.5]
    for arguments, expected_error in [
        (("--at", start_time, "--cancel"), "nothing is announced"),
        (("--at", "2020-01-01T10:00", "--for", "1h", "--factor", "2"), "give a later time"),
        (("--at", "now", "--for", "1h", "--factor", "0.5"), "factor"),
        (("--at", "now"), "--for 2h"),
    ]:
        result = run_announce(*arguments)
        assert result.returncode == 2
        assert expected_error in result.stderr
