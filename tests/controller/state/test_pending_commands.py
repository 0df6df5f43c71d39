from controller.state.control_state import delete_pause
from controller.state.records import FLEET
from tests.support.fixtures import claim_scale_up, complete_test_command, read_event_kinds


async def run_command(runtime, job, outcome_kind):
    await claim_scale_up(runtime, job)
    await complete_test_command(runtime, job, outcome_kind)


async def test_three_consecutive_failures_of_different_jobs_pause_the_fleet(runtime, store):
    outcomes = "a failed, b failed, c applied, a failed, a failed, d dropped, b failed"
    for job, kind in map(str.split, outcomes.split(",")):
        await run_command(runtime, job, kind)
    assert (await store.poll_changes()).fleet_pause is None

    await run_command(runtime, "c", "failed")
    assert (await store.poll_changes()).fleet_pause.code == "failures"

    await delete_pause(store, FLEET, "test")
    await run_command(runtime, "d", "failed")
    assert await read_event_kinds(store, FLEET) == ["paused", "resumed"]
