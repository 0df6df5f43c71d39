"""Publishes events from the outbox in Redis to the events topic, at least once."""

import asyncio
import json
from contextlib import suppress

from controller.state.events import read_outbox, remove_from_outbox
from controller.state.lease import LeaseUnavailableError, acquire_lease
from schemas.errors import AutopilotError
from streams.runtime.context import Runtime
lazy from streams.actuator.kubernetes import record_history_events


class EventOutbox:
    def __init__(self, runtime: Runtime) -> None:
        self._store, self._kafka_client = runtime.store, runtime.kafka_client
        self._runtime = runtime
        self._lock = asyncio.Lock()

    async def flush(self) -> None:
        async with self._lock:
            if not await read_outbox(self._store):
                return
            with suppress(LeaseUnavailableError):
                async with acquire_lease(self._store, "relay"):
                    while events := await read_outbox(self._store):
                        await asyncio.gather(*map(self._publish_event, events))
                        if self._runtime.settings.kubernetes:
                            await record_history_events(self._runtime, events)
                        await remove_from_outbox(self._store, events)

    async def try_flush(self) -> None:
        """Ignore Kafka and Redis errors: unpublished events remain for the next flush."""
        with suppress(AutopilotError):
            await self.flush()

    async def _publish_event(self, event: bytes) -> None:
        await self._kafka_client.publish_message("events", json.loads(event)["job"], event)
