from controller.state.control_state import delete_pause, save_pause
from controller.state.events import MAX_HISTORY_LENGTH, read_history


async def test_history_length_is_bounded(store):
    for _ in range(260):
        await save_pause(store, "orders", "paused", "test")
        await delete_pause(store, "orders", "test")

    assert len(await read_history(store, "orders", 10_000)) == MAX_HISTORY_LENGTH == 500
