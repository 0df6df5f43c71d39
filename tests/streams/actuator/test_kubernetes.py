"""The actuator's work outside commands, on a real API server, Flink, Kafka and Redis."""

import asyncio
from contextlib import suppress

import pytest

from controller.state.control_state import delete_pause, save_pause
from controller.state.events import read_history, read_outbox
from controller.state.pending_commands import read_pending_command
from controller.targets.kubernetes.spec import format_overrides
from controller.targets.registry import build_clusters
from deploy.local import wait_until
from schemas.messages.allocation import JobAllocation
from streams.actuator import kubernetes as maintenance
from streams.actuator.executor import execute_command
from streams.actuator.outbox import EventOutbox
from tests.controller.targets.kubernetes.helpers import list_events, wait_for_checkpoint
from tests.support.fixtures import claim_test_command, open_runtime, start_reconciler
from tests.support.kubernetes import (
    OVERRIDES_OPTION,
    ManagedResource,
    build_application_spec,
    create_namespace,
)
from tests.support.service import build_shared_settings
from tests.support.wait import wait_until_async


@pytest.fixture
def namespace(kubernetes):
    return create_namespace(kubernetes)


@pytest.fixture
async def runtime(kafka, redis, kubernetes, namespace, flink):
    kubeconfig = kubernetes.write_kubeconfig()
    settings = build_shared_settings(kafka, redis, partitions=1) | {
        "kubernetes": {
            "namespaces": namespace,
            "kubeconfig": kubeconfig,
            "rest": {"url": flink.url},
        },
        "defaults": {"mode": "autopilot"},
    }
    async with open_runtime(settings) as runtime:
        await runtime.kafka_client.ensure_topics()
        yield runtime


@pytest.fixture
def maintainer(runtime):
    return maintenance.NamespaceMaintainer(runtime, runtime.get_target("orders"))


async def read_complete_snapshot(runtime):
    """Return None until Flink has fetched the record counts of a job that has just started."""
    snapshot = await runtime.get_target("orders").read_snapshot("orders")
    has_record_counts = all(
        counts and None not in counts
        for vertex in snapshot.operators
        for counts in (vertex.records_in, vertex.records_out, vertex.busy_ms)
    )
    return snapshot if snapshot.running_since and has_record_counts else None


async def restart_target(runtime):
    """Drop what the actuator holds in memory."""
    await runtime.get_target("orders").aclose()
    runtime.clusters = build_clusters(runtime.settings)
    return runtime.get_target("orders")


async def test_ignored_overrides_are_reapplied_and_reported_as_events(
    runtime, maintainer, kubernetes, namespace, demo_job, flink
):
    job = demo_job(rate=20, checkpoint_seconds=1)
    vertices = flink.request_json(f"/jobs/{job.id}")["vertices"]
    expected_parallelism = {vertex["id"]: 2 for vertex in vertices}
    spec = build_application_spec({OVERRIDES_OPTION: format_overrides(expected_parallelism)})
    orders = ManagedResource(kubernetes, namespace, "orders", spec, job)
    wait_for_checkpoint(job)
    await save_pause(runtime.store, "orders", "paused", "by a test")
    await maintainer.maintain_jobs()
    assert await read_pending_command(runtime.store, "orders") is None
    await delete_pause(runtime.store, "orders", "by a test")

    await maintainer.maintain_jobs()
    command = (await read_pending_command(runtime.store, "orders")).command
    await execute_command(runtime, "orders", command.id)
    await maintainer.maintain_jobs()

    assert set(job.get_parallelism().values()) == {2} and orders.spec == spec
    assert await read_pending_command(runtime.store, "orders") is None
    await maintenance.record_history_events(runtime, await read_outbox(runtime.store))
    await EventOutbox(runtime).flush()
    events = list_events(kubernetes, namespace)
    assert sorted(event["reason"] for event in events) == ["ChangeApplied", "ChangeIssued"]
    assert events[0]["message"].startswith("reapply: Flink started the job without")
    assert events[0]["involvedObject"]["uid"] == orders.read_object()["metadata"]["uid"]

    bounds = {"parallelism": {"lowerBound": 1, "upperBound": 1}}
    requirements = dict.fromkeys(expected_parallelism, bounds)
    flink.request_json(f"/jobs/{job.id}/resource-requirements", "PUT", json=requirements)
    wait_until(lambda: set(job.get_parallelism().values()) == {1}, "the external rescale")
    flink.wait_until_running(job.id)
    new_target = await restart_target(runtime)
    await maintenance.NamespaceMaintainer(runtime, new_target).maintain_jobs()
    assert (await new_target.check_drift((await new_target.read_resources())["orders"])).drift
    assert await read_pending_command(runtime.store, "orders") is None


async def test_new_actuator_restores_a_savepoint_that_the_resource_no_longer_names(
    runtime, kubernetes, namespace, demo_job, flink
):
    job = demo_job(rate=50, checkpoint_seconds=1)
    wait_for_checkpoint(job)
    orders = ManagedResource(kubernetes, namespace, "orders", build_application_spec(), job)
    snapshot = await runtime.get_target("orders").read_snapshot("orders", metrics=False)
    allocation = JobAllocation(parallelism=dict.fromkeys(snapshot.parallelism, 2))
    command = await claim_test_command(runtime, snapshot, allocation)

    async def has_recorded(text):
        return text in ((await read_pending_command(runtime.store, "orders")).change_state or "")

    first_execution = asyncio.create_task(execute_command(runtime, "orders", command.id))
    await wait_until_async(lambda: has_recorded("/chk-"))
    savepoint_path = await asyncio.to_thread(flink.stop_with_savepoint, job.id)
    orders.report_upgrading()
    orders.report_status(jobStatus={"upgradeSavepointPath": savepoint_path})
    await wait_until_async(lambda: has_recorded(savepoint_path))
    first_execution.cancel()
    with suppress(asyncio.CancelledError):
        await first_execution

    orders.replace_with_manifest("flux")
    job.submit()
    wait_for_checkpoint(job)
    orders.report_stable()
    orders.report_status(jobStatus={"upgradeSavepointPath": None})
    await restart_target(runtime)
    with orders.run_operator():
        await asyncio.wait_for(execute_command(runtime, "orders", command.id), 90)

    outcome, report, _ = await read_history(runtime.store, "orders", 10)
    assert (report.kind, report.code) == ("noted", "not_restored")
    assert savepoint_path in report.reason
    assert outcome.reason.endswith("rolled back to the previous allocation")
    restored_checkpoint = flink.request_json(f"/jobs/{job.id}/checkpoints")["latest"]["restored"]
    assert restored_checkpoint["external_path"] == savepoint_path
    assert orders.spec == build_application_spec()
    job.load.stop()
    wait_until(lambda: job.read_output_counts() == job.load.get_delivered_counts(), "exact counts")


async def test_lasting_hold_is_reported_once(
    runtime, maintainer, kubernetes, namespace, demo_job, monkeypatch
):
    spec = build_application_spec({"job.autoscaler.enabled": "true"})
    ManagedResource(kubernetes, namespace, "orders", spec, demo_job())
    reconciler = await start_reconciler(runtime)
    snapshot = await wait_until_async(lambda: read_complete_snapshot(runtime))
    await reconciler.process_snapshot(snapshot, snapshot.model_dump_json().encode(), 0)
    await reconciler.run_periodic_tasks()
    await maintainer.maintain_jobs()
    assert not list_events(kubernetes, namespace)

    monkeypatch.setattr(maintenance, "_MIN_HOLD_SECONDS", 0)
    for _ in range(2):
        await maintenance.NamespaceMaintainer(runtime, runtime.get_target("orders")).maintain_jobs()

    (event,) = list_events(kubernetes, namespace)
    assert (event["type"], event["reason"]) == ("Warning", "ScalingBlocked")
    assert event["message"].startswith("other_autoscaler: ")
