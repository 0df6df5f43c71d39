import pytest

from controller.state.client import StateStore
from controller.state.connection import StoreError
from controller.state.control_state import delete_pause, save_annotations, save_pause
from controller.state.pending_commands import ClaimRejectedError, read_pending_command
from controller.state.records import FLEET, UnsupportedFormatError
from deploy.local import find_free_port
from schemas.config.redis import RedisConfig
from tests.support.fixtures import claim_scale_up, clear_store, dump_store, restore_store


async def read_fleet_pause_code(store):
    pause = (await store.poll_changes()).fleet_pause
    return pause and pause.code


async def assert_claim_detects_data_loss(runtime):
    with pytest.raises(ClaimRejectedError) as rejection:
        await claim_scale_up(runtime, "orders")
    assert rejection.value.blocker.code == "state_lost"


async def test_poll_returns_only_jobs_whose_control_state_changed(store):
    await save_annotations(store, ["a"], {"a": {"mode": "off"}})
    revision = (await store.poll_changes()).revision
    await save_annotations(store, ["a"], {"a": {"mode": "off"}})
    await save_pause(store, "b", "paused", "test")

    assert (await store.poll_changes(revision)).changed_jobs == ["b"]


async def test_poll_rejects_unknown_schema_version(store):
    await store.execute_command("HSET", "meta", "version", 2)

    with pytest.raises(UnsupportedFormatError):
        await store.poll_changes()


async def test_each_data_loss_pauses_the_fleet_once(runtime, store):
    other_store = StateStore(store.settings)
    await other_store.poll_changes()
    await clear_store(store)
    await assert_claim_detects_data_loss(runtime)

    assert await read_fleet_pause_code(store) == "state_lost"
    await delete_pause(store, FLEET, "test")
    assert await read_fleet_pause_code(other_store) is None

    await clear_store(store)
    await other_store.aclose()
    new_store = StateStore(store.settings)
    await new_store.initialize_store(data_was_lost=False)
    await new_store.aclose()
    assert await read_fleet_pause_code(store) == "state_lost"


@pytest.mark.parametrize("data_loss_count", [0, 1], ids=["current epoch", "earlier epoch"])
async def test_restored_backup_pauses_the_fleet_and_discards_pending_commands(
    runtime, store, data_loss_count
):
    await clear_store(store)
    await store.poll_changes()
    await delete_pause(store, FLEET, "test")
    await claim_scale_up(runtime, "old")
    backup = await dump_store(store)
    for _ in range(data_loss_count):
        await clear_store(store)
        await store.poll_changes()
    await save_pause(store, "orders", "paused", "test")
    await restore_store(store, backup)

    await assert_claim_detects_data_loss(runtime)
    assert not await read_pending_command(store, "old")
    assert await read_fleet_pause_code(store) == "state_lost"
    await delete_pause(store, FLEET, "test")
    assert await read_fleet_pause_code(store) is None


async def test_connection_error_contains_the_address_but_not_the_password():
    address = f"127.0.0.1:{find_free_port()}"
    store = StateStore(RedisConfig(url=f"redis://me:s3cret@{address}"))
    with pytest.raises(StoreError, match=f"Redis at {address} is unreachable") as error:
        await store.poll_changes()
    assert "s3cret" not in str(error.value)
