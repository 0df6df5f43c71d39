"""The Redis client: runs the scripts, tracks the server's clock, and polls for changes."""

import time
import uuid
from collections.abc import Awaitable
from datetime import datetime
from importlib.resources import files
from typing import Any, NamedTuple

from redis.exceptions import RedisError

from controller.state.connection import (
    StoreError,
    WriteRejectedError,
    create_client,
    format_latency_warning,
    send_write_probe,
    translate_error,
)
from controller.state.latency import LatencyMonitor
from controller.state.records import (
    FLEET,
    Pause,
    UnsupportedFormatError,
    decode_record,
    encode_record,
    to_datetime,
)
from schemas.config.redis import RedisConfig
from schemas.reason_codes import ReasonCode

SCHEMA_VERSION = b"1"
_SCRIPTS = (files(__package__) / "scripts.lua").read_text()
_DATA_LOSS_REASON = (
    "Redis was found empty or with older data, so pauses, policy edits and cooldowns may be lost, "
    "and no job is changed; check each job's mode with `autopilot status`, then run "
    "`autopilot resume --all`"
)

RedisArgument = bytes | str | float


class PollResult(NamedTuple):
    epoch: str
    """Empty until the store is initialized. It changes after each data loss."""
    revision: int
    changed_jobs: list[str]
    """The jobs whose control state has changed since `since_revision`."""
    fleet_pause: Pause | None
    fleet_cu: float | None
    """The CU of all jobs, including what pending commands have reserved."""


class StateStore:
    def __init__(self, settings: RedisConfig) -> None:
        self.settings = settings
        self.epoch = ""
        self.revision = 0
        """The latest revision seen. Each script compares it with Redis's to detect data loss."""
        self._client = create_client(settings)
        self._script = self._client.register_script(_SCRIPTS)
        self._clock_offset = time.time() - time.monotonic()
        self._latency_monitor = LatencyMonitor()

    @property
    def latency_warning(self) -> str | None:
        """The message that names Redis as slow, while its replies are."""
        return format_latency_warning(self.settings) if self._latency_monitor.is_slow else None

    def get_timestamp(self) -> float:
        """Return the time by Redis's clock, as synchronized by the latest `poll_changes`."""
        return time.monotonic() + self._clock_offset

    def get_datetime(self) -> datetime:
        return to_datetime(self.get_timestamp())

    async def run_script(self, operation: str, *arguments: RedisArgument) -> Any:
        """Run one of the operations in scripts.lua, and return its result."""
        _, result = await self._run_operation(operation, *arguments)
        return result

    async def execute_command(self, name: str, key: str, *arguments: RedisArgument) -> Any:
        """Run a Redis command on `key`, which is relative to the key prefix."""
        execute: Any = self._client.execute_command
        return await self._await_reply(execute(name, f"{self.settings.prefix}:{key}", *arguments))

    async def poll_changes(
        self, since_revision: int | None = None, *, include_cu: bool = False
    ) -> PollResult:
        """Return what has changed, synchronize the clock, and pause the fleet after a data loss."""
        known_epoch, requested_at = self.epoch, time.monotonic()
        revision, reply = await self._run_operation(
            "poll_changes",
            "" if since_revision is None else since_revision,
            "yes" if include_cu else "",
        )
        (seconds, microseconds), schema_version, epoch, changed_jobs, fleet_pause, fleet_cu = reply
        self._synchronize_clock(int(seconds) + int(microseconds) / 1e6, requested_at)
        if schema_version not in (b"", SCHEMA_VERSION):
            raise UnsupportedFormatError(f"the keys under `{self.settings.prefix}:`")
        if known_epoch and epoch.decode() != known_epoch:
            await self.initialize_store(data_was_lost=True)
            return await self.poll_changes(since_revision, include_cu=include_cu)
        self.epoch = self.epoch or epoch.decode()
        return PollResult(
            epoch.decode(),
            revision,
            [job.decode() for job in changed_jobs],
            decode_record(Pause, fleet_pause, "the fleet's pause"),
            float(fleet_cu) if fleet_cu else None,
        )

    async def initialize_store(self, *, data_was_lost: bool) -> None:
        """Write the schema version and an epoch, and pause the fleet if `data_was_lost`.

        No command can be claimed before.
        """
        pause = event = None
        if data_was_lost:
            now = self.get_datetime()
            pause = Pause(time=now, code=ReasonCode.STATE_LOST, reason=_DATA_LOSS_REASON)
            event = pause.build_event(FLEET)
        epoch = await self.run_script(
            "initialize_store",
            SCHEMA_VERSION,
            uuid.uuid4().hex,
            encode_record(pause),
            encode_record(event),
        )
        self.epoch = epoch.decode()

    async def find_write_error(self) -> WriteRejectedError | None:
        """Return the error if Redis rejects all writes, as it does when it is out of memory."""
        try:
            await self._await_reply(send_write_probe(self._client, self.settings.prefix))
        except StoreError as error:
            return error if isinstance(error, WriteRejectedError) else None
        return None

    async def aclose(self) -> None:
        await self._client.aclose()

    def _synchronize_clock(self, server_time: float, requested_at: float) -> None:
        """Clamp the offset to what the round trip allows, so that a slow reply cannot shift it."""
        min_offset, max_offset = server_time - time.monotonic(), server_time - requested_at
        self._clock_offset = min(max(self._clock_offset, min_offset), max_offset)

    async def _run_operation(self, operation: str, *arguments: RedisArgument) -> tuple[int, Any]:
        request = self._script([self.settings.prefix], [operation, self.revision, *arguments])
        revision, result = await self._await_reply(request)
        self.revision = max(self.revision, revision)
        return revision, result

    async def _await_reply(self, request: Awaitable[Any]) -> Any:
        requested_at = time.monotonic()
        try:
            reply = await request
        except (RedisError, OSError) as error:
            raise translate_error(self.settings, error) from None
        self._latency_monitor.record_reply(requested_at, time.monotonic())
        return reply
