from msgspec.structs import replace

from controller.state.job_state import load_state, save_state


def replace_chunks(state, chunks):
    return replace(state, history=replace(state.history, chunks=chunks))


async def test_state_round_trips_and_update_omits_unchanged_chunks(store):
    initial_stored_state = await load_state(store, "orders")
    first_state = replace_chunks(
        initial_stored_state.state, {0: b"old", 60: b"unchanged", 120: b"partial"}
    )
    stored_state = await save_state(store, initial_stored_state, first_state)
    second_state = replace_chunks(first_state, {60: first_state.history.chunks[60], 120: b"full"})

    assert b"unchanged" not in stored_state.encode_update(second_state)
    stored_state = await save_state(store, stored_state, second_state)
    assert stored_state.state == second_state
    assert await load_state(store, "orders") == stored_state


async def test_save_with_outdated_revision_is_rejected(store):
    initial_stored_state = await load_state(store, "orders")

    assert await save_state(
        store, initial_stored_state, replace_chunks(initial_stored_state.state, {0: b"first"})
    )
    assert not await save_state(
        store, initial_stored_state, replace_chunks(initial_stored_state.state, {0: b"second"})
    )
    assert (await load_state(store, "orders")).state.history.chunks == {0: b"first"}
