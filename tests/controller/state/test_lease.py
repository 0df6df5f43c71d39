import asyncio

import pytest

from controller.state import lease


async def test_holder_is_cancelled_when_its_lease_is_lost(store, monkeypatch):
    monkeypatch.setattr(lease, "_RENEWAL_INTERVAL_SECONDS", 0.05)
    with pytest.raises(lease.LeaseUnavailableError):
        async with lease.acquire_lease(store, "task"):
            await store.execute_command("SET", "lease:task", "other-token")
            await asyncio.Future()
    assert await store.execute_command("GET", "lease:task") == b"other-token"
