"""Tracks the health of each component, and retries those that fail."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NoReturn

import structlog

from schemas.errors import AutopilotError
from streams.runtime import instrumentation
from streams.runtime.liveness import ConsumerLiveness

_MIN_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 5.0

log = structlog.get_logger()


@dataclass
class Supervisor:
    errors: dict[str, str] = field(default_factory=dict)
    """The current error message by component: `redis`, `kafka`, a role or a cluster."""
    warnings: dict[str, str] = field(default_factory=dict)
    """The current warning by component. The component still works."""
    starting_components: set[str] = field(default_factory=set)
    """Components that have reported neither success nor failure yet."""
    liveness_by_role: dict[str, ConsumerLiveness] = field(default_factory=dict)

    def get_liveness(self, role: str) -> ConsumerLiveness:
        liveness = self.liveness_by_role.setdefault(role, ConsumerLiveness())
        instrumentation.LAST_CONSUMED_TIMESTAMP.labels(role).set_function(
            lambda: 0 if liveness.idle_seconds is None else time.time() - liveness.idle_seconds
        )
        return liveness

    def report_failure(self, component: str, error: BaseException) -> None:
        """Log `error`, unless some component currently fails with the same message."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        is_expected = isinstance(error, AutopilotError)
        message = str(error) if is_expected else f"{component} failed unexpectedly: {error!r}"
        if message not in self.errors.values():
            log.error(message, part=component, exc_info=None if is_expected else error)
        self.errors[component] = message
        self.starting_components.discard(component)
        instrumentation.COMPONENT_UP.labels(component).set(0)

    def report_healthy(self, component: str) -> None:
        self.starting_components.discard(component)
        message = self.errors.pop(component, None)
        if message and message not in self.errors.values():
            log.info("recovered", part=component, problem=message)
        instrumentation.COMPONENT_UP.labels(component).set(1)

    def set_warning(self, component: str, message: str | None) -> None:
        """Log `message` once; None clears the warning."""
        previous_message = self.warnings.pop(component, None)
        if message:
            self.warnings[component] = message
            if message != previous_message:
                log.warning(message, part=component)
        elif previous_message:
            log.info("recovered", part=component, problem=previous_message)

    async def run_with_restart(
        self, component: str, function: Callable[[], Awaitable[object]]
    ) -> NoReturn:
        """Restart `function` with exponential backoff. It must call `report_healthy` itself."""
        self.starting_components.add(component)
        backoff_seconds = 0.0
        while True:
            try:
                await function()
            except Exception as error:
                if component not in self.errors:
                    backoff_seconds = 0.0
                backoff_seconds = min(
                    2 * backoff_seconds + _MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS
                )
                self.report_failure(component, error)
            _raise_if_cancelled()
            await asyncio.sleep(backoff_seconds)

    async def run_periodically(
        self, component: str, function: Callable[[], Awaitable[object]], interval_seconds: float
    ) -> NoReturn:
        """Call `function` every `interval_seconds`, and report each result as `component`'s."""
        while True:
            next_run_time = time.monotonic() + interval_seconds
            try:
                await function()
                self.report_healthy(component)
            except Exception as error:
                self.report_failure(component, error)
            _raise_if_cancelled()
            await asyncio.sleep(next_run_time - time.monotonic())


def _raise_if_cancelled() -> None:
    """An error during cleanup, or a client library, may have suppressed the `CancelledError`."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
