import asyncio

import pytest
from prometheus_client import REGISTRY

from controller.policy.model.changes import ChangeState
from controller.policy.model.job_state import JobState
from controller.state.control_state import (
    delete_pause,
    read_control_state,
    save_annotations,
    save_pause,
    save_runtime_override,
)
from controller.state.events import read_history
from controller.state.job_state import load_state, save_state
from controller.state.pending_commands import ClaimRejectedError
from controller.state.records import FLEET, to_datetime
from controller.targets.base import (
    RequestRejectedError,
    RequestSupersededError,
    StateNotRestoredError,
    UnschedulableError,
)
from streams.actuator import executor
from tests.support.fixtures import make_allocation, read_event_kinds


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(executor, "_POLL_INTERVAL_SECONDS", 0.05)
    monkeypatch.setattr(executor, "_FAILURE_CHECK_INTERVAL_SECONDS", 0)


async def test_concurrent_and_repeated_executions_apply_command_once(
    runtime, cluster, claim_scale_up, run_command
):
    command = await claim_scale_up()
    await asyncio.gather(run_command(command), run_command(command))
    cluster.parallelism_by_job["orders"] = 1
    outcome = await run_command(command)

    assert (cluster.requested_parallelisms, outcome.size) == ([4], make_allocation(4))
    assert await read_event_kinds(runtime.store, "orders") == ["issued", "applied"]
    control_state = await read_control_state(runtime.store, "orders")
    assert control_state.previous_allocation.size == make_allocation(1)


async def test_edited_timeout_applies_to_a_change_in_progress(
    runtime, cluster, claim_scale_up, run_command
):
    async def shorten_timeout(job):
        await save_annotations(runtime.store, [job], {job: {"change_timeout": "100ms"}})

    cluster.slot_count, cluster.on_advance = 1, shorten_timeout
    outcome = await run_command(await claim_scale_up())
    assert (outcome.kind, outcome.code) == ("failed", "timeout")


@pytest.mark.parametrize("cause", ["paused", "fleet", "mode", "stale", "expired", "bad_policy"])
async def test_command_is_dropped_when_precondition_no_longer_holds(
    runtime, cluster, claim_scale_up, run_command, cause
):
    store = runtime.store
    options = {"expires_at": to_datetime(store.get_timestamp() - 1)} if cause == "expired" else {}
    command = await claim_scale_up(**options)
    if cause in ("paused", "fleet"):
        await save_pause(store, FLEET if cause == "fleet" else "orders", "paused", "by a test")
    elif cause == "mode":
        await save_runtime_override(store, "orders", {"mode": "monitor"}, 0, "an override")
    elif cause == "bad_policy":
        await save_annotations(store, ["orders"], {"orders": {"mdoe": "off"}})
    elif cause == "stale":
        cluster.parallelism_by_job["orders"] = 2

    outcome = await run_command(command)
    assert (outcome.kind, outcome.code) == ("dropped", cause.replace("fleet", "paused"))
    assert cluster.requested_parallelisms == []


@pytest.mark.parametrize(
    ("parallelism", "checkpoints"), [(4, "none"), (4, "unaligned"), (32, "aligned")]
)
async def test_manual_command_is_dropped_on_state_loss_risk_or_exceeded_limit(
    cluster, claim_scale_up, run_command, parallelism, checkpoints
):
    command = await claim_scale_up(parallelism=parallelism, origin="manual")
    cluster.snapshot_fields = {"checkpoints": checkpoints}

    assert (await run_command(command)).kind == "dropped"
    assert cluster.requested_parallelisms == []


@pytest.mark.parametrize("hook", ["on_apply", "on_advance"])
async def test_command_is_resumed_after_actuator_crash(
    runtime, cluster, claim_scale_up, run_command, hook
):
    command = await claim_scale_up()

    async def cancel_execution(_):
        first_task.cancel()
        await asyncio.Future()

    setattr(cluster, hook, cancel_execution)
    first_task = asyncio.create_task(executor.execute_command(runtime, "orders", command.id))
    await asyncio.wait([first_task])
    setattr(cluster, hook, None)
    await save_pause(runtime.store, "orders", "paused", "by a test")

    assert (await run_command(command)).kind == "applied"
    assert cluster.requested_parallelisms == [4]


async def test_change_is_rolled_back_after_timeout(cluster, claim_scale_up, run_command):
    cluster.slot_count = 1
    outcome = await run_command(await claim_scale_up("short-timeout"))

    assert (outcome.kind, outcome.code, outcome.size) == ("failed", "timeout", make_allocation(1))
    assert outcome.reason.endswith("rolled back to the previous allocation")
    assert cluster.requested_parallelisms == [4, 1]


def inject_restart_loop(cluster):
    """The job fails at each poll until the previous parallelism is requested again."""

    async def increment_failures(_):
        if cluster.requested_parallelisms[-1] > 1:
            failure_count = cluster.snapshot_fields["failures"] + 1
            cluster.snapshot_fields = {"failures": failure_count, "running_since": None}

    cluster.slot_count = 1
    cluster.snapshot_fields = {"failures": 7}
    cluster.on_advance = increment_failures


async def test_change_is_rolled_back_at_third_failure(cluster, claim_scale_up, run_command):
    inject_restart_loop(cluster)
    outcome = await run_command(await claim_scale_up())

    assert (outcome.kind, outcome.code) == ("failed", "restart_loop")
    assert outcome.size == make_allocation(1)
    assert (cluster.requested_parallelisms, cluster.snapshot_fields["failures"]) == ([4, 1], 10)


async def test_preexisting_failure_rate_is_not_classified_as_restart_loop(
    runtime, cluster, claim_scale_up, run_command, monkeypatch
):
    # One failure per poll, so the poll interval must match the rate of the earlier failures.
    interval_seconds = 0.5
    monkeypatch.setattr(executor, "_POLL_INTERVAL_SECONDS", interval_seconds)
    store, now = runtime.store, runtime.store.get_timestamp()
    failure_times = tuple(now - interval_seconds * index for index in range(20, 0, -1))
    state = JobState(job="orders", changes=ChangeState(failure_times=failure_times))
    await save_state(store, await load_state(store, "orders"), state)
    await save_runtime_override(store, "orders", {"change_timeout": "3s"}, 0, "an override")
    inject_restart_loop(cluster)
    outcome = await run_command(await claim_scale_up(origin="manual"))

    assert outcome.code == "timeout"
    assert cluster.snapshot_fields["failures"] > 10


async def test_change_is_rolled_back_when_rejected_after_request(
    cluster, claim_scale_up, run_command
):
    async def reject_request(_):
        cluster.on_advance = None
        raise RequestRejectedError("the pods cannot start")

    cluster.slot_count, cluster.on_advance = 1, reject_request
    outcome = await run_command(await claim_scale_up())

    assert (outcome.kind, cluster.requested_parallelisms) == ("failed", [4, 1])
    assert "the pods cannot start" in outcome.reason


async def test_superseded_change_is_not_rolled_back(cluster, claim_scale_up, run_command):
    async def supersede_request(_):
        raise RequestSupersededError("another client requested a different allocation")

    cluster.slot_count, cluster.on_advance = 1, supersede_request
    outcome = await run_command(await claim_scale_up())

    assert (outcome.kind, outcome.code) == ("failed", "superseded")
    assert cluster.requested_parallelisms == [4]


async def test_three_failed_changes_pause_fleet_and_fourth_is_dropped(
    runtime, cluster, claim_scale_up, run_command
):
    async def reject_request(_):
        raise RequestRejectedError("rejected")

    cluster.on_apply = reject_request
    commands = [await claim_scale_up(job) for job in "abcd"]
    outcomes = [await run_command(command) for command in commands]

    assert [outcome.code for outcome in outcomes] == ["refused", "refused", "refused", "paused"]
    with pytest.raises(ClaimRejectedError, match="paused"):
        await claim_scale_up("e")
    await delete_pause(runtime.store, FLEET, "by a test")
    cluster.on_apply = None
    assert (await run_command(await claim_scale_up("e"))).kind == "applied"


async def test_claim_is_rejected_at_max_changes_until_command_completes(
    claim_scale_up, run_command
):
    first_command, *_ = [await claim_scale_up(job) for job in "abcde"]
    with pytest.raises(ClaimRejectedError, match="5 changes are in progress"):
        await claim_scale_up("f", origin="manual")

    await run_command(first_command)
    assert (await run_command(await claim_scale_up("f"))).kind == "applied"


async def test_partial_scale_up_is_pinned_to_actual_parallelism(
    cluster, claim_scale_up, run_command
):
    cluster.slot_count = 3
    outcome = await run_command(await claim_scale_up("short-timeout"))

    assert (outcome.code, outcome.size) == ("no_slots", make_allocation(3))
    assert cluster.requested_parallelisms == [4, 3]


@pytest.mark.parametrize(
    ("loss_count", "expected_result"),
    [(1, "rolled back to the previous allocation"), (2, "restore it manually")],
)
async def test_state_loss_is_reported_before_its_rollback(
    runtime, cluster, claim_scale_up, run_command, loss_count, expected_result
):
    path = f"s3://savepoints/{loss_count}"
    errors = [StateNotRestoredError(path)] * loss_count

    async def raise_state_loss(job):
        if errors:
            raise errors.pop()

    cluster.on_advance = raise_state_loss
    outcome = await run_command(await claim_scale_up())

    assert (outcome.kind, outcome.code) == ("failed", "not_restored")
    assert path in outcome.reason and outcome.reason.endswith(expected_result)
    assert cluster.requested_parallelisms == [4, 1]
    first_report = (await read_history(runtime.store, "orders", 10))[-2]
    assert (first_report.kind, first_report.code) == ("noted", "not_restored")
    assert path in first_report.reason
    labels = {"job": "orders", "path": path}
    assert REGISTRY.get_sample_value("autopilot_state_loss_timestamp_seconds", labels)


async def test_unschedulable_change_fails_without_a_rollback(cluster, claim_scale_up, run_command):
    async def reject_allocation(job):
        raise UnschedulableError("no node is large enough")

    cluster.on_apply = reject_allocation
    outcome = await run_command(await claim_scale_up())
    assert (outcome.kind, outcome.code) == ("failed", "unschedulable")
    assert cluster.requested_parallelisms == [4]
