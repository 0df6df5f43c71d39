from controller.state.control_state import save_pause, save_runtime_override
from controller.state.job_state import load_state, save_state
from controller.state.workers import delete_expired_jobs
from schemas.units import DAY
from tests.support.fixtures import claim_scale_up, complete_test_command, list_keys


async def test_expired_job_keeps_only_its_override_and_pause(runtime, store):
    stored_state = await load_state(store, "orders")
    await save_state(store, stored_state, stored_state.state)
    await claim_scale_up(runtime, "orders")
    await complete_test_command(runtime, "orders", "applied")
    await save_pause(store, "orders", "paused", "test")
    await save_runtime_override(store, "orders", {"mode": "off"}, 0, "test")

    await delete_expired_jobs(store)
    assert {"state:orders", "history:orders", "outcome"} <= await list_keys(store)
    await store.execute_command("ZADD", "seen", store.get_timestamp() - 31 * DAY, "orders")
    await delete_expired_jobs(store)
    assert await list_keys(store) == {"meta", "outbox", "pause", "edit"}
