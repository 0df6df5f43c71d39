"""Polling for a condition in async tests."""

import asyncio


async def wait_until_async(condition, timeout_seconds=60):
    """Poll the async function `condition`, and return its first truthy result."""
    async with asyncio.timeout(timeout_seconds):
        while not (result := await condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return result
