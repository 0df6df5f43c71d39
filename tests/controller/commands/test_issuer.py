import asyncio
from collections import Counter

import pytest

from controller.commands.issuer import ClaimUnconfirmedError
from controller.state.connection import StoreError
from controller.state.control_state import save_pause
from controller.state.pending_commands import (
    ClaimRejectedError,
    read_pending_command,
    read_pending_commands,
)
from controller.state.records import FLEET
from tests.support.fixtures import (
    build_redis_only_settings,
    claim_scale_up,
    claim_test_command,
    make_allocation,
    make_snapshot,
    open_runtime,
    read_event_kinds,
)


@pytest.fixture
async def runtime(redis):
    async with open_runtime(
        build_redis_only_settings(redis) | {"fleet": {"max_cu": 30}}
    ) as runtime:
        yield runtime


async def collect_rejection_codes(*claims):
    """Run `claims` concurrently, and return the codes of those that are rejected."""

    async def get_rejection_code(claim):
        try:
            await claim
        except ClaimRejectedError as error:
            return error.blocker.code

    return [code for code in await asyncio.gather(*map(get_rejection_code, claims)) if code]


def drop_claim_replies(store, monkeypatch, drop_count):
    """Let Redis execute each claim, but fail the first `drop_count` as a read timeout would."""
    run_script, remaining_drops = store.run_script, iter(range(drop_count))

    async def run_script_and_drop_reply(operation, *arguments):
        reply = await run_script(operation, *arguments)
        if operation == "claim_command" and next(remaining_drops, None) is not None:
            raise StoreError("Redis is unreachable")
        return reply

    monkeypatch.setattr(store, "run_script", run_script_and_drop_reply)


async def test_claim_is_rejected_while_another_command_is_pending(runtime):
    await claim_scale_up(runtime, "orders")

    assert await collect_rejection_codes(claim_scale_up(runtime, "orders")) == ["pending"]


@pytest.mark.parametrize("paused_job", ["orders", FLEET], ids=["job", "fleet"])
async def test_pause_rejects_all_but_manual_commands(runtime, paused_job):
    await save_pause(runtime.store, paused_job, "paused", "test")

    assert await collect_rejection_codes(claim_scale_up(runtime, "orders")) == ["paused"]
    command = await claim_scale_up(runtime, "orders", origin="manual")
    assert (await read_pending_command(runtime.store, "orders")).command == command


async def test_concurrent_claims_respect_the_fleet_change_limit(runtime):
    claims = [claim_scale_up(runtime, f"job-{index}") for index in range(9)]

    assert await collect_rejection_codes(*claims) == ["fleet_busy"] * 4


@pytest.mark.parametrize("origin", ["strategy", "manual"])
async def test_concurrent_claims_respect_the_cluster_change_limit(redis, origin):
    settings = build_redis_only_settings(redis)
    unused_address = settings["kafka"]["bootstrap_servers"]
    # One name is a prefix of the other.
    settings["flink"] = [{"name": name, "url": unused_address} for name in ("eu", "eu-west")]
    async with open_runtime(settings) as runtime:
        claims = [claim_scale_up(runtime, f"eu-west/{index}", origin=origin) for index in range(9)]

        assert await collect_rejection_codes(*claims) == ["fleet_busy"] * 5
        await claim_scale_up(runtime, "eu/orders", origin=origin)
        jobs = [
            pending_command.command.job
            for pending_command in await read_pending_commands(runtime.store)
        ]
        assert Counter(job.partition("/")[0] for job in jobs) == {"eu-west": 4, "eu": 1}


async def test_concurrent_claims_respect_the_cu_budget_except_for_scale_downs(runtime):
    store = runtime.store
    claims = [claim_scale_up(runtime, job, parallelism=12) for job in "abcd"]  # 13 CU each, of 30

    assert await collect_rejection_codes(*claims) == ["fleet_budget"] * 2
    assert (await store.poll_changes(include_cu=True)).fleet_cu == 26
    large_snapshot = make_snapshot("large", store.get_timestamp(), parallelism=40)
    await claim_test_command(runtime, large_snapshot, make_allocation(20))


async def test_claim_with_lost_reply_succeeds_and_is_recorded_once(runtime, monkeypatch):
    drop_claim_replies(runtime.store, monkeypatch, 1)

    command = await claim_scale_up(runtime, "orders", origin="manual")

    assert (await read_pending_command(runtime.store, "orders")).command == command
    assert await read_event_kinds(runtime.store, "orders") == ["issued"]


async def test_claim_without_any_reply_is_reported_as_unconfirmed(runtime, monkeypatch):
    drop_claim_replies(runtime.store, monkeypatch, 2)

    with pytest.raises(ClaimUnconfirmedError, match="may still be applied"):
        await claim_scale_up(runtime, "orders", origin="manual")
