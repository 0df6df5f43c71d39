import pytest

from controller.state.control_state import save_annotations, save_pause, save_runtime_override
from controller.state.job_state import load_state
from controller.state.job_status import list_reported_jobs, read_status
from controller.state.pending_commands import read_pending_command
from controller.state.records import FLEET, encode_record
from schemas.errors import AutopilotError
from schemas.units import DAY, HOUR, MINUTE
from streams.agent import reconciler as reconciler_module
from streams.runtime.instrumentation import JOB_METRICS
from tests.support.fixtures import (
    FAST_POLICY,
    build_redis_only_settings,
    claim_scale_up,
    dump_store,
    make_allocation,
    make_overload_snapshots,
    make_snapshot,
    open_runtime,
    read_event_kinds,
    restore_store,
    start_reconciler,
)


@pytest.fixture
def published_messages():
    return []


@pytest.fixture
async def runtime(redis, published_messages):
    settings = build_redis_only_settings(redis) | {
        "defaults": FAST_POLICY,
        "jobs": {"monitored": {"mode": "monitor"}},
        "fleet": {"max_jobs": 3, "max_changes": 1},
    }
    async with open_runtime(settings) as runtime:
        runtime.kafka_client.enqueue_message = lambda *message: published_messages.append(message)
        yield runtime


@pytest.fixture
def store(runtime):
    return runtime.store


@pytest.fixture
async def reconciler(runtime):
    return await start_reconciler(runtime)


@pytest.fixture
def snapshots(store):
    return make_overload_snapshots("orders", store.get_timestamp())


async def process_snapshots(reconciler, snapshots):
    for snapshot in snapshots:
        await reconciler.process_snapshot(snapshot, encode_record(snapshot), 0)
    await reconciler.run_periodic_tasks()


async def simulate_rebalance(reconciler):
    await reconciler.revoke_partitions()
    await reconciler.assign_partitions({0})


async def read_decision(store, job="orders"):
    return (await read_status(store, job)).decision


def advance_clock(store, monkeypatch, seconds):
    get_timestamp = store.get_timestamp
    monkeypatch.setattr(store, "get_timestamp", lambda: get_timestamp() + seconds)


async def test_change_is_issued_once_and_stored_with_its_command_id(
    reconciler, store, snapshots, published_messages
):
    await process_snapshots(reconciler, snapshots)

    command = (await read_pending_command(store, "orders")).command
    assert command.expected_allocation == make_allocation(1)
    assert command.target.parallelism["count"] > 1
    assert await read_event_kinds(store, "orders") == ["issued"]
    assert published_messages == [("commands", "orders", encode_record(command))]
    changes = (await load_state(store, "orders")).state.changes
    assert changes.changed_at
    assert changes.latest.command_id == command.id


async def test_processing_a_snapshot_sends_no_redis_request(reconciler, store, monkeypatch):
    first_snapshot, *later_snapshots = make_overload_snapshots("monitored", store.get_timestamp())
    await process_snapshots(reconciler, [first_snapshot])
    monkeypatch.setattr(store, "_await_reply", None)
    for snapshot in later_snapshots:
        await reconciler.process_snapshot(snapshot, b"", 0)
    monkeypatch.undo()

    await reconciler.run_periodic_tasks()
    assert (await read_decision(store, "monitored")).advice


async def test_state_is_saved_every_minute(reconciler, store, monkeypatch):
    for _ in range(2):
        snapshots = make_overload_snapshots("monitored", store.get_timestamp())
        await process_snapshots(reconciler, snapshots)
        advance_clock(store, monkeypatch, MINUTE)
        await reconciler.run_periodic_tasks()

        assert (await load_state(store, "monitored")).state.time == snapshots[-1].time.timestamp()


async def test_recommendation_is_recorded_once_across_a_restart(runtime, reconciler, store):
    snapshots = make_overload_snapshots("monitored", store.get_timestamp(), 100)
    for snapshot in snapshots[:-2]:
        await process_snapshots(reconciler, [snapshot])
    await reconciler.revoke_partitions()
    await process_snapshots(await start_reconciler(runtime), snapshots[-2:])

    assert (await read_decision(store, "monitored")).advice
    assert await read_event_kinds(store, "monitored") == ["advised"]


@pytest.mark.parametrize("update", ["job pause", "fleet pause", "override"])
async def test_claim_is_rejected_by_an_update_not_yet_polled(reconciler, store, snapshots, update):
    await process_snapshots(reconciler, snapshots[:1])
    if update == "override":
        await save_runtime_override(store, "orders", {"mode": "monitor"}, 0, "test")
    else:
        await save_pause(store, FLEET if update == "fleet pause" else "orders", "paused", "test")
    await process_snapshots(reconciler, snapshots[1:])

    assert not await read_pending_command(store, "orders")
    assert (await read_decision(store)).advice


async def test_rejected_claim_holds_without_cooldown_or_second_decision(
    runtime, reconciler, store, snapshots, published_messages, monkeypatch
):
    decide, decided_snapshots = reconciler_module.decide, []

    def record_and_decide(snapshot, *arguments):
        decided_snapshots.append(snapshot)
        return decide(snapshot, *arguments)

    monkeypatch.setattr(reconciler_module, "decide", record_and_decide)
    await claim_scale_up(runtime, "other")
    await process_snapshots(reconciler, snapshots[:-1])

    decision = await read_decision(store)
    assert (decision.action, decision.code, decision.advice.code) == ("hold", "fleet_busy", "busy")
    assert decided_snapshots == snapshots[:-1]
    assert published_messages == []

    await store.execute_command("DEL", "slot")
    await process_snapshots(reconciler, snapshots[-1:])
    assert await read_pending_command(store, "orders")


async def test_replaced_agent_issues_no_command(runtime, store, snapshots):
    zombie, successor = await start_reconciler(runtime), await start_reconciler(runtime)
    await process_snapshots(zombie, snapshots[:1])
    await process_snapshots(successor, snapshots)
    await store.execute_command("DEL", "slot")
    await zombie.run_periodic_tasks()
    await process_snapshots(zombie, snapshots[1:])

    assert await read_event_kinds(store, "orders") == ["issued"]


@pytest.mark.parametrize("skew_seconds", [-HOUR, HOUR])
async def test_snapshots_with_clock_skew_do_not_change_state(reconciler, store, skew_seconds):
    skewed_snapshots = make_overload_snapshots("orders", store.get_timestamp() + skew_seconds)
    await process_snapshots(reconciler, skewed_snapshots)
    await reconciler.revoke_partitions()
    assert (await read_decision(store)).code == "clock_skew"
    assert not (await load_state(store, "orders")).state.topology.graph

    await process_snapshots(reconciler, make_overload_snapshots("orders", store.get_timestamp()))
    assert await read_pending_command(store, "orders")


async def test_stale_snapshot_leads_to_no_command(reconciler, store):
    stale_snapshots = make_overload_snapshots("orders", store.get_timestamp() - 90)
    await process_snapshots(reconciler, stale_snapshots)

    assert not await read_pending_command(store, "orders")
    assert (await read_decision(store)).advice


async def test_invalid_annotation_holds_the_job_with_its_error(reconciler, store, snapshots):
    await save_annotations(store, ["orders"], {"orders": {"max_paralelism": 2}})
    await process_snapshots(reconciler, snapshots)

    assert not await read_pending_command(store, "orders")
    assert "did you mean max_parallelism?" in (await read_decision(store)).reason


async def test_unreadable_state_holds_the_job_and_is_not_overwritten(reconciler, store, snapshots):
    await store.execute_command("HSET", "state:orders", "revision", 1, "core", b"unknown format")
    await process_snapshots(reconciler, snapshots)
    await reconciler.revoke_partitions()

    assert (await read_decision(store)).code == "unreadable"
    assert await store.execute_command("HGET", "state:orders", "core") == b"unknown format"


async def test_jobs_beyond_max_jobs_are_dropped(reconciler, store):
    snapshots = [make_snapshot(job, store.get_timestamp()) for job in "abcd"]
    with pytest.raises(AutopilotError, match=r"fleet\.max_jobs"):
        await process_snapshots(reconciler, snapshots)
    assert await list_reported_jobs(store) == set("abc")


async def test_job_without_snapshots_becomes_inactive_and_then_unlisted(
    runtime, reconciler, store, monkeypatch
):
    await process_snapshots(reconciler, make_overload_snapshots("monitored", store.get_timestamp()))
    await reconciler.revoke_partitions()
    assert "monitored" in JOB_METRICS.statuses

    advance_clock(store, monkeypatch, 2 * HOUR)
    successor = await start_reconciler(runtime)
    assert (await read_decision(store, "monitored")).advice is None
    assert "monitored" not in JOB_METRICS.statuses
    assert (await store.poll_changes(include_cu=True)).fleet_cu == 0

    advance_clock(store, monkeypatch, DAY)
    await successor.run_periodic_tasks()
    assert await list_reported_jobs(store) == set()
    assert (await load_state(store, "monitored")).revision


async def test_state_is_rewritten_and_no_command_issued_after_data_loss(
    reconciler, store, snapshots
):
    await process_snapshots(reconciler, snapshots[:1])
    await simulate_rebalance(reconciler)
    for key in ("meta", "state:orders", "status"):
        await store.execute_command("DEL", key)
    await process_snapshots(reconciler, snapshots[1:])

    assert not await read_pending_command(store, "orders")
    assert (await read_decision(store)).advice
    assert (await load_state(store, "orders")).state.time == snapshots[-1].time.timestamp()


async def test_cooldown_is_rewritten_after_a_backup_is_restored(reconciler, store, snapshots):
    await process_snapshots(reconciler, snapshots[:1])
    await simulate_rebalance(reconciler)
    backup = await dump_store(store)
    await process_snapshots(reconciler, snapshots[1:])
    await restore_store(store, backup)
    await reconciler.run_periodic_tasks()

    assert (await load_state(store, "orders")).state.changes.changed_at
