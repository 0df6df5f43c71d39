"""Bounds the time from SIGTERM to exit, since Kafka clients block on an unresponsive broker.

The roles, two steps and the embedded Redis have timeouts that sum to 17 s.
"""

import asyncio
import faulthandler
import os
import signal
import sys
from collections.abc import Collection, Coroutine
from typing import Any, NoReturn

import structlog

ROLES_TIMEOUT_SECONDS = 11.0
_STEP_TIMEOUT_SECONDS = 1.5
_WATCHDOG_TIMEOUT_SECONDS = 19.0

log = structlog.get_logger()


def install_signal_handlers(stop_event: asyncio.Event) -> None:
    """Set `stop_event` on SIGTERM or SIGINT, and start a watchdog.

    If a call blocks the event loop itself, the watchdog prints every thread's stack and exits with
    status 1. A handler from `loop.add_signal_handler` would not run then.
    """
    loop, is_stopping = asyncio.get_running_loop(), False

    def handle_signal(*_: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            faulthandler.dump_traceback_later(_WATCHDOG_TIMEOUT_SECONDS, exit=True)
            loop.call_soon_threadsafe(stop_event.set)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, handle_signal)


async def wait_for_tasks(tasks: Collection[asyncio.Task[Any]], timeout_seconds: float) -> None:
    """Abandon the tasks that exceed `timeout_seconds`, and raise the error of any that failed."""
    finished_tasks, pending_tasks = await asyncio.wait(tasks, timeout=timeout_seconds)
    if pending_tasks:
        log.warning(
            f"shutdown timed out after {timeout_seconds:g} s, since a server does not respond",
            parts=sorted(task.get_name() for task in pending_tasks),
        )
    for task in finished_tasks:
        if not task.cancelled():
            task.result()


async def run_step(name: str, coroutine: Coroutine[Any, Any, None]) -> None:
    await wait_for_tasks([asyncio.create_task(coroutine, name=name)], _STEP_TIMEOUT_SECONDS)


def exit_process() -> NoReturn:
    """Exit with status 0. A normal exit would join the threads that are blocked in a client."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
