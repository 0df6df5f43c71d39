import asyncio
import inspect

import pytest


async def poll_until(read_value, predicate=bool, timeout_seconds=90):
    """Return the first truthy result of `read_value` that satisfies `predicate`."""
    value = None
    try:
        async with asyncio.timeout(timeout_seconds):
            while True:
                value = read_value()
                value = await value if inspect.isawaitable(value) else value
                if value and predicate(value):
                    return value
                await asyncio.sleep(0.2)
    except TimeoutError:
        pytest.fail(f"Timed out after {timeout_seconds} s; the last value was {value!r}")
