"""Loads and saves the core's `JobState`, with optimistic locking."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from controller.policy.model.history import HistoryChunks
from controller.policy.model.job_state import JobState
from controller.state.client import RedisArgument, StateStore
from controller.state.migrations import decode_job_state
from controller.state.records import UnsupportedFormatError

_CHUNK_FIELD_PREFIX = "chunk:"


class StoredJobState(NamedTuple):
    """A job's state as last read from or written to Redis."""

    state: JobState
    revision: int = 0

    def encode_update(self, state: JobState) -> list[RedisArgument]:
        """Return the script arguments that store `state`, omitting unchanged history chunks."""
        encoded_core = msgspec.msgpack.encode(_replace_chunks(state, {}))
        arguments: list[RedisArgument] = [self.revision, "core", encoded_core]
        old_chunks, new_chunks = self.state.history.chunks, state.history.chunks
        for chunk_start in old_chunks.keys() | new_chunks.keys():
            if old_chunks.get(chunk_start) is not new_chunks.get(chunk_start):
                arguments += f"{_CHUNK_FIELD_PREFIX}{chunk_start}", new_chunks.get(chunk_start, b"")
        return arguments

    def build_successor(self, state: JobState) -> StoredJobState:
        """Return the stored state after `encode_update(state)` has been applied."""
        return StoredJobState(state, self.revision + 1)


async def load_state(store: StateStore, job: str) -> StoredJobState:
    encoded_fields = await store.execute_command("HGETALL", f"state:{job}")
    if not encoded_fields:
        return StoredJobState(JobState(job=job))
    try:
        fields = {name.decode(): value for name, value in encoded_fields.items()}
        revision = int(fields.pop("revision"))
        state = decode_job_state(fields.pop("core"))
        chunks = {
            int(name.removeprefix(_CHUNK_FIELD_PREFIX)): chunk for name, chunk in fields.items()
        }
    except KeyError, ValueError:
        raise UnsupportedFormatError(f"`{store.settings.prefix}:state:{job}`") from None
    return StoredJobState(_replace_chunks(state, dict(sorted(chunks.items()))), revision)


async def save_state(
    store: StateStore, stored_state: StoredJobState, state: JobState
) -> StoredJobState | None:
    """Replace `stored_state` with `state`. Return None on a revision conflict."""
    is_saved = await store.run_script("save_state", state.job, *stored_state.encode_update(state))
    return stored_state.build_successor(state) if is_saved else None


def _replace_chunks(state: JobState, chunks: HistoryChunks) -> JobState:
    return replace(state, history=replace(state.history, chunks=chunks))
