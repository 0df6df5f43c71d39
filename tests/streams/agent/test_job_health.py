"""A job's health, from snapshots through the agent and Redis to the API, the CLI and Prometheus."""

import json
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from autopilot.cli.status_reports import print_fleet, print_job
from autopilot.operations.status import get_fleet_status, get_job_status
from controller.state.control_state import save_annotations
from controller.state.records import encode_record, to_datetime
from streams.agent import reconciler as reconciler_module
from streams.runtime import instrumentation
from tests.support.fixtures import (
    build_redis_only_settings,
    make_snapshot,
    open_runtime,
    start_reconciler,
)

V1_DUMP = Path(__file__).parents[2] / "compatibility/v1/redis.json"


@pytest.fixture
async def runtime(redis, monkeypatch):
    monkeypatch.setattr(instrumentation.JOB_METRICS, "statuses", {})
    async with open_runtime(build_redis_only_settings(redis)) as runtime:
        yield runtime


@pytest.fixture
def advance_clock(runtime, monkeypatch):
    get_time, offsets_seconds = runtime.store.get_timestamp, []
    monkeypatch.setattr(runtime.store, "get_timestamp", lambda: get_time() + sum(offsets_seconds))
    return offsets_seconds.append


@pytest.fixture
async def reconciler(runtime, advance_clock):
    return await start_reconciler(runtime)


@pytest.fixture
def send_snapshots(runtime, reconciler, advance_clock):
    """Send `snapshot_count` snapshots, 10 s apart, each mutated by `modify_fields`."""

    async def send_snapshots(snapshot_count, modify_fields=lambda fields: None):
        for _ in range(snapshot_count):
            advance_clock(10)
            snapshot = make_snapshot("orders", runtime.store.get_timestamp(), utilization=0.5)
            fields = snapshot.model_dump()
            modify_fields(fields)
            snapshot = snapshot.model_validate(fields)
            await reconciler.process_snapshot(snapshot, encode_record(snapshot), 0)
        await reconciler.run_periodic_tasks()

    return send_snapshots


def get_gauge(name, **labels):
    return REGISTRY.get_sample_value(f"autopilot_job_{name}", {"job": "orders", **labels})


async def assert_health(runtime, expected):
    """Check the API and Prometheus, and return the API's status."""
    status = await get_job_status(runtime, "orders")
    assert status.health == expected
    assert get_gauge("health", health=expected) == 1
    assert get_gauge("delay_seconds") == status.delay
    assert get_gauge("backlog_records") == status.backlog
    if expected in ("unknown", "silent", "down"):
        assert (status.delay, status.backlog, status.delay_signal) == (None, None, None)
    return status


async def test_job_with_current_metrics_is_healthy(runtime, send_snapshots, capsys):
    await send_snapshots(4)

    status = await assert_health(runtime, "healthy")
    assert (status.delay, status.delay_signal, status.health_reason) == (0, "pending_records", None)
    print_job(status)
    assert {"healthy", "pending_records"} <= set(capsys.readouterr().out.split())


async def test_cpu_usage_is_reported_until_the_job_is_silent(
    runtime, send_snapshots, advance_clock, capsys
):
    def add_task_manager(fields):
        cpu_ms = fields["time"].timestamp() * 1500
        fields["task_managers"] = [{"id": "tm-1", "cpu_ms": cpu_ms, "cpu_limit": 2}]
        fields["resources"] = {"slots_per_task_manager": 8}

    await send_snapshots(4, add_task_manager)

    status = await get_job_status(runtime, "orders")
    assert status.model_dump()["resource_usage"]["cpu_utilization"] == pytest.approx(0.75, abs=0.01)
    assert get_gauge("cpu_utilization_ratio") == status.resource_usage.cpu_utilization
    print_job(status)
    assert "CPU at 75% of a 2-core limit" in capsys.readouterr().out

    advance_clock(600)
    assert (await get_job_status(runtime, "orders")).resource_usage is None
    assert get_gauge("cpu_utilization_ratio") is None


async def test_job_over_max_delay_is_late(runtime, send_snapshots):
    await send_snapshots(4, lambda fields: fields["operators"][0].update(pending_records=50_000))

    assert (await assert_health(runtime, "late")).delay > 60


async def test_frozen_metrics_are_unknown_until_they_resume(runtime, send_snapshots, capsys):
    await send_snapshots(4)
    frozen_vertices = make_snapshot(
        "orders", runtime.store.get_timestamp(), utilization=0.5
    ).model_dump()["operators"]

    for snapshot_count in (4, 56):
        await send_snapshots(
            snapshot_count, lambda fields: fields.update(operators=frozen_vertices)
        )
        status = await assert_health(runtime, "unknown")

    print_job(status)
    print_fleet(await get_fleet_status(runtime))
    assert capsys.readouterr().out.count(f"is unknown: {status.health_reason}") == 2
    assert "source" in status.health_reason
    await send_snapshots(3)
    await assert_health(runtime, "healthy")


@pytest.mark.parametrize(
    ("changed_fields", "expected"),
    [({"running_since": None}, "unknown"), ({"status": "RESTARTING"}, "down")],
)
async def test_job_whose_tasks_do_not_all_run_is_not_healthy(
    runtime, send_snapshots, changed_fields, expected
):
    await send_snapshots(4)
    await send_snapshots(1, lambda fields: fields.update(changed_fields))

    await assert_health(runtime, expected)


async def test_status_expires_without_the_agent(runtime, send_snapshots, advance_clock):
    await send_snapshots(4)

    advance_clock(100)

    await assert_health(runtime, "silent")
    assert get_gauge("arrivals_per_second") is None
    assert get_gauge("cu") > 0


async def test_job_without_snapshots_is_unknown_in_off_mode(
    runtime, reconciler, send_snapshots, advance_clock
):
    await save_annotations(runtime.store, ["orders"], {"orders": {"mode": "off"}})
    await send_snapshots(4)

    advance_clock(40)
    await reconciler.run_periodic_tasks()

    assert "stopped arriving" in (await assert_health(runtime, "unknown")).health_reason


async def test_failure_to_process_a_snapshot_is_unknown(
    runtime, reconciler, send_snapshots, monkeypatch
):
    await send_snapshots(4)
    monkeypatch.setattr(reconciler_module, "decide", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        await send_snapshots(1)
    await reconciler.run_periodic_tasks()

    assert "could not be processed" in (await assert_health(runtime, "unknown")).health_reason


async def test_job_with_an_invalid_policy_is_held(runtime, send_snapshots):
    await save_annotations(runtime.store, ["orders"], {"orders": {"mode": "scheduled"}})
    await send_snapshots(4)

    await assert_health(runtime, "held")


@pytest.mark.parametrize(("delay", "expected"), [(None, "unknown"), (0, "unknown"), (61, "late")])
async def test_version_1_status_is_never_healthy(runtime, delay, expected):
    stored_status = json.loads(V1_DUMP.read_text())["autopilot:status"]["value"]["prod/adaptive"]
    changed_fields = {
        "delay": delay,
        "read_at": to_datetime(runtime.store.get_timestamp()).isoformat(),
    }
    status = json.dumps(json.loads(stored_status) | changed_fields)
    await runtime.store.execute_command("HSET", "status", "orders", status)

    assert (await get_job_status(runtime, "orders")).health == expected
