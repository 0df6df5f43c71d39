"""Mutual exclusion across processes, by leases that expire."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from controller.state.client import StateStore
from controller.state.connection import StoreError

LEASE_TTL_SECONDS = 10.0
_RENEWAL_INTERVAL_SECONDS = 2.0
_HOLDER_TIMEOUT_SECONDS = LEASE_TTL_SECONDS - 1


class LeaseUnavailableError(Exception):
    """Another process holds the lease, or may hold it by now."""


@asynccontextmanager
async def acquire_lease(store: StateStore, name: str) -> AsyncIterator[str]:
    """Hold the lease `name`, and yield its token.

    The body is cancelled before the lease can expire, so a suspended process does not continue
    when it resumes.
    """
    loop = asyncio.get_running_loop()
    token, ttl_ms = uuid.uuid4().hex, round(LEASE_TTL_SECONDS * 1000)
    timeout = asyncio.timeout(_HOLDER_TIMEOUT_SECONDS)

    async def renew_periodically() -> None:
        while True:
            await asyncio.sleep(_RENEWAL_INTERVAL_SECONDS)
            requested_at = loop.time()
            with suppress(StoreError):
                is_held = await store.run_script("renew_lease", name, token, ttl_ms)
                if not timeout.expired():
                    timeout.reschedule(requested_at + (_HOLDER_TIMEOUT_SECONDS if is_held else 0))

    if not await store.run_script("acquire_lease", name, token, ttl_ms):
        raise LeaseUnavailableError
    renewal_task = asyncio.create_task(renew_periodically())
    try:
        async with timeout:
            yield token
    except TimeoutError:
        if timeout.expired():
            raise LeaseUnavailableError from None
        raise
    finally:
        renewal_task.cancel()
        with suppress(StoreError):
            await store.run_script("renew_lease", name, token, 0)  # A TTL of 0 releases it.
