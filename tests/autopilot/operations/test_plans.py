"""Plan operations on real Redis: mode conflicts, and exactly-once triggers across agents."""

import pytest

from autopilot.operations import plans
from autopilot.operations.overrides import set_mode
from controller.state.pending_commands import read_pending_command
from controller.state.records import encode_record, to_datetime
from schemas.config.plan import Plan
from schemas.errors import AutopilotError
from schemas.units import HOUR
from tests.support.fixtures import make_snapshot, open_runtime, read_event_kinds, start_reconciler
from tests.support.service import build_shared_settings

ACTOR = "test"


def build_daily_plan(*triggers):
    periods = [
        {
            "repeat": "daily",
            "at": f"{to_datetime(timestamp):%H:%M:%S}",
            "operators": {"count": parallelism},
        }
        for timestamp, parallelism in triggers
    ]
    return Plan(periods=periods)


@pytest.fixture
async def runtime(kafka, redis):
    jobs = {"orders": {"plans": {"from settings": build_daily_plan((0, 1)).dump_set_fields()}}}
    async with open_runtime(
        build_shared_settings(kafka, redis, partitions=1) | {"jobs": jobs}
    ) as runtime:
        yield runtime


async def process_new_snapshot(reconciler, store):
    snapshot = make_snapshot("orders", store.get_timestamp(), utilization=0.5)
    await reconciler.process_snapshot(snapshot, encode_record(snapshot), 0)
    await reconciler.run_periodic_tasks()


@pytest.fixture
async def first_reconciler(runtime):
    """A reconciler that has processed one snapshot of the job."""
    reconciler = await start_reconciler(runtime)
    await process_new_snapshot(reconciler, runtime.store)
    return reconciler


@pytest.mark.parametrize("is_stale", [False, True])
@pytest.mark.parametrize("is_state_saved", [False, True])
async def test_trigger_fires_once_across_several_agents(
    runtime, first_reconciler, monkeypatch, is_stale, is_state_saved
):
    store, get_real_time = runtime.store, runtime.store.get_timestamp
    plan = build_daily_plan((get_real_time() - HOUR, 1), (get_real_time() + 60, 3))
    await plans.save_plan(runtime, "orders", "soon", plan, ACTOR, should_apply=True)
    await first_reconciler.run_periodic_tasks()
    await process_new_snapshot(first_reconciler, store)
    if is_state_saved:
        await first_reconciler.revoke_partitions()
        await first_reconciler.assign_partitions({0})
    second_reconciler = await start_reconciler(runtime)

    async def reconcile_at_offset(reconciler, offset_seconds):
        monkeypatch.setattr(store, "get_timestamp", lambda: get_real_time() + offset_seconds)
        await (
            reconciler.run_periodic_tasks() if is_stale else process_new_snapshot(reconciler, store)
        )

    await reconcile_at_offset(first_reconciler, 40)
    assert "issued" not in await read_event_kinds(store, "orders")
    await reconcile_at_offset(first_reconciler, 90)
    await reconcile_at_offset(second_reconciler, 91)
    command = (await read_pending_command(store, "orders")).command
    assert (command.origin, command.target.parallelism["count"]) == ("schedule", 3)

    # Without the pending command, only the saved schedule state prevents a duplicate.
    await store.execute_command("DEL", "slot")
    for index, reconciler in enumerate(
        (second_reconciler, await start_reconciler(runtime), first_reconciler)
    ):
        await reconcile_at_offset(reconciler, 1000 + 100 * index)
        await reconcile_at_offset(reconciler, 1050 + 100 * index)
    assert (await read_event_kinds(store, "orders")).count("issued") == 1


async def save_daily_plan(runtime, name, **options):
    return await plans.save_plan(
        runtime, "orders", name, build_daily_plan((0, 2)), ACTOR, **options
    )


@pytest.mark.usefixtures("first_reconciler")
async def test_autopilot_mode_and_an_applied_plan_are_mutually_exclusive(runtime):
    await set_mode(runtime, "orders", "autopilot", ACTOR)
    falsely_recommended_plan = build_daily_plan((0, 2)).model_copy(update={"recommended": True})
    with pytest.raises(AutopilotError, match="stop Autopilot first"):
        await plans.save_plan(
            runtime, "orders", "day", falsely_recommended_plan, ACTOR, should_apply=True
        )

    await set_mode(runtime, "orders", "monitor", ACTOR)
    assert (await save_daily_plan(runtime, "day", should_apply=True)).mode == "scheduled"
    with pytest.raises(AutopilotError, match="stop the plan day first"):
        await set_mode(runtime, "orders", "autopilot", ACTOR)
    assert (await plans.stop_plan(runtime, "orders", ACTOR)).mode == "monitor"
    assert (await set_mode(runtime, "orders", "autopilot", ACTOR)).mode == "autopilot"


@pytest.mark.usefixtures("first_reconciler")
async def test_applied_plan_cannot_be_switched_overwritten_or_deleted(runtime):
    await save_daily_plan(runtime, "day", should_apply=True)
    for operation in (
        plans.apply_plan(runtime, "orders", "from settings", ACTOR),
        save_daily_plan(runtime, "day"),
        plans.delete_plan(runtime, "orders", "day", ACTOR),
    ):
        with pytest.raises(AutopilotError, match="day is applied; stop it first"):
            await operation


@pytest.mark.usefixtures("first_reconciler")
async def test_plan_count_is_limited_and_settings_file_plans_cannot_be_deleted(runtime):
    for index in range(19):
        await save_daily_plan(runtime, f"plan {index}")
    with pytest.raises(AutopilotError, match="20 plans at most"):
        await save_daily_plan(runtime, "extra")
    with pytest.raises(AutopilotError, match="is defined in the settings file"):
        await plans.delete_plan(runtime, "orders", "from settings", ACTOR)
    await plans.delete_plan(runtime, "orders", "plan 0", ACTOR)
    assert len((await save_daily_plan(runtime, "extra")).plans) == 20
