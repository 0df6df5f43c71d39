"""The event history and the outbox. An event is written atomically with the change it reports."""

from controller.state.client import StateStore
from controller.state.records import FLEET, decode_supported_records, encode_record
from schemas.messages.event import Event

MAX_HISTORY_LENGTH = 500
"""Events per job. scripts.lua trims each history to this length."""
_OUTBOX_BATCH_SIZE = 500


async def read_history(store: StateStore, job: str, limit: int) -> list[Event]:
    """Return up to `limit` events, newest first."""
    encoded_events = await store.execute_command("LRANGE", f"history:{job}", 0, limit - 1)
    return decode_supported_records(Event, encoded_events)


async def append_event(store: StateStore, event: Event) -> None:
    """Record an event that accompanies no change of the store."""
    await store.run_script("append_event", event.job or FLEET, encode_record(event))


async def read_outbox(store: StateStore) -> list[bytes]:
    """Return the oldest events that have not been published to the events topic."""
    return list(await store.execute_command("LRANGE", "outbox", 0, _OUTBOX_BATCH_SIZE - 1))


async def remove_from_outbox(store: StateStore, events: list[bytes]) -> None:
    await store.run_script("remove_from_outbox", *events)
