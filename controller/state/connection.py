"""Creates the Redis connection pool, and translates its errors into messages with a fix."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, cast

from pydantic import SecretStr
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Connection
from redis.asyncio import Redis as RedisClient
from redis.asyncio.connection import AbstractConnection, SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import (
    MasterNotFoundError,
    SentinelConnectionPool,
    SentinelManagedConnection,
)
from redis.asyncio.sentinel import Sentinel as SentinelManager
from redis.backoff import NoBackoff

from controller.tls import create_tls_context, format_untrusted_certificate_error
from schemas.config.connection import TlsConfig
from schemas.config.redis import RedisConfig, SentinelConfig
from schemas.errors import AutopilotError
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode
from schemas.units import format_duration

TIMEOUT_SECONDS = 5.0
SLOW_REPLY_SECONDS = 0.25
"""An agent sends its requests in sequence, so it lags at this latency."""
_SENTINEL_TIMEOUT_SECONDS = 1.0
_MASTER_CHECK_INTERVAL_SECONDS = 1.0
_TLS_SETTINGS_KEY = "redis.tls"
_SLOW_SERVER_FIX = "check its CPU, its disk, `SLOWLOG GET` and the network"
_REPLICA_CAUSE = (
    "is a replica, and rejected a write; wait for the failover, point `redis.url` at the master, "
    "or use `redis.sentinel`"
)
# By the error code of a reply.
_WRITE_REJECTION_CAUSES = {
    "OOM": "is out of memory, and rejected a write; raise its `maxmemory`, or delete other data",
    "MISCONF": "cannot write to its disk, and rejected a write; check its disk space and its log",
    "READONLY": _REPLICA_CAUSE,
    "MASTERDOWN": _REPLICA_CAUSE,
}


class StoreError(AutopilotError):
    """Redis is unreachable or rejected a request. A write may or may not have been applied."""


class WriteRejectedError(StoreError):
    """Redis rejects all writes, although it may still serve reads."""


class _TlsRejectedError(exceptions.ConnectionError):
    """The server closed a new TLS connection before its first reply."""


class _Connection(Connection):
    """Unlike redis-py's TLS connection, it trusts only `tls.ca`, and reloads certificates."""

    def __init__(self, *, tls: TlsConfig | None, **options: Any) -> None:
        super().__init__(**options)
        self._tls = tls

    def _connection_arguments(self) -> Mapping[str, Any]:
        context = create_tls_context(self._tls, _TLS_SETTINGS_KEY) if self._tls else None
        return {**super()._connection_arguments(), "ssl": context}

    async def on_connect_check_health(self, check_health: bool = True) -> None:
        """Under TLS 1.3, Redis rejects a certificate only after the client's handshake completes.

        The TCP reset that follows often discards the alert, so only the timing identifies it.
        """
        try:
            await super().on_connect_check_health(check_health)
            if self._tls:
                await self.send_command("HELLO", check_health=False)  # No ACL denies it.
                with suppress(exceptions.ResponseError):
                    await self.read_response()
        except exceptions.ConnectionError as error:
            if self._tls and type(error) is exceptions.ConnectionError:
                raise _TlsRejectedError from error
            raise


class _ReconnectingPool(BlockingConnectionPool):
    def mark_all_for_reconnect(self) -> None:
        """Unlike `disconnect`, this interrupts no request that is in flight."""
        for connection in chain(self._available_connections, self._in_use_connections):
            connection.mark_for_reconnect()  # type: ignore[no-untyped-call]

    async def ensure_connection(self, connection: AbstractConnection) -> None:
        if connection.should_reconnect():  # type: ignore[no-untyped-call]
            await connection.disconnect(nowait=True)
        await super().ensure_connection(connection)


class _FailoverClient(RedisClient):
    """A managed failover moves the host name, but open connections stay on the demoted master."""

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        execute: Any = super().execute_command
        try:
            return await execute(*arguments, **options)
        except exceptions.ResponseError as error:
            if _get_error_code(error) not in ("READONLY", "MASTERDOWN"):
                raise
        cast(_ReconnectingPool, self.connection_pool).mark_all_for_reconnect()
        # A replica rejects a script's first write, so the retry applies nothing twice.
        return await execute(*arguments, **options)


class _MasterConnection(SentinelManagedConnection, _Connection):
    pass


class _MasterPool(SentinelConnectionPool, BlockingConnectionPool):  # type: ignore[misc]
    """Polls Sentinel, since the old master accepts writes for a while after a failover."""

    _check_task: asyncio.Task[None] | None = None
    _next_check_at = 0.0

    async def get_connection(self, *_: Any, **__: Any) -> Any:
        is_checking = self._check_task and not self._check_task.done()
        if time.monotonic() > self._next_check_at and not is_checking:
            self._next_check_at = time.monotonic() + _MASTER_CHECK_INTERVAL_SECONDS
            if self.master_address:
                self._check_task = asyncio.create_task(self._refresh_master_address())
        return await super().get_connection()  # type: ignore[no-untyped-call]

    async def _refresh_master_address(self) -> None:
        with suppress(exceptions.RedisError, OSError):
            await self.get_master_address()  # type: ignore[no-untyped-call]

    async def aclose(self) -> None:
        if self._check_task:
            self._check_task.cancel()
        await super().aclose()
        await self.sentinel_manager.aclose()


def create_client(settings: RedisConfig) -> RedisClient:
    url_options: dict[str, Any] = (
        dict(parse_url(settings.url.get_secret_value())) if settings.url else {}
    )
    tls = settings.tls or (
        TlsConfig() if url_options.get("connection_class") is SSLConnection else None
    )
    if tls:
        # Report an invalid certificate file now, rather than as a connection failure.
        create_tls_context(tls, _TLS_SETTINGS_KEY)
    if "path" not in url_options:
        url_options |= {"connection_class": _Connection, "tls": tls}
    options = url_options | _build_pool_options(
        settings.username, settings.password, TIMEOUT_SECONDS
    )
    if not (sentinel := settings.sentinel):
        return _FailoverClient.from_pool(_ReconnectingPool(**options))
    options |= {"connection_class": _MasterConnection, "db": sentinel.database}
    manager = _create_sentinel_manager(sentinel, tls)
    pool = _MasterPool(sentinel.master, manager, **options)  # type: ignore[no-untyped-call]
    return RedisClient.from_pool(pool)


def _create_sentinel_manager(settings: SentinelConfig, tls: TlsConfig | None) -> SentinelManager:
    options = _build_pool_options(settings.username, settings.password, _SENTINEL_TIMEOUT_SECONDS)
    options |= {"connection_class": _Connection, "tls": tls}
    manager = SentinelManager([])
    for address in settings.addresses.split(","):
        host, _, port = address.rpartition(":")
        pool = BlockingConnectionPool(host=host.strip("[]"), port=int(port), **options)
        manager.sentinels.append(RedisClient.from_pool(pool))
    return manager


def _build_pool_options(
    username: str | None, password: SecretStr | None, timeout_seconds: float
) -> dict[str, Any]:
    credentials = {"username": username, "password": password and password.get_secret_value()}
    return {key: value for key, value in credentials.items() if value} | {
        "max_connections": 16,
        "timeout": timeout_seconds,
        "socket_timeout": timeout_seconds,
        "socket_connect_timeout": timeout_seconds,
        # A write whose reply was lost may not be idempotent.
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        # CLIENT SETINFO would require another ACL permission.
        "driver_info": None,
    }


async def send_write_probe(client: RedisClient, prefix: str) -> None:
    """Redis admits or rejects this as a write, but it stores nothing: the key never exists."""
    await client.set(f"{prefix}:write-probe", "", xx=True)


def translate_error(settings: RedisConfig, error: Exception) -> StoreError:
    """Quote redis-py's message only for a rejected command, as others may contain a password."""
    server, message = f"Redis at {settings.address}", str(error)
    if "CERTIFICATE_VERIFY_FAILED" in message:
        return StoreError(format_untrusted_certificate_error(server, _TLS_SETTINGS_KEY))
    # Under TLS 1.2 the handshake itself fails. Sentinel's error quotes the underlying error.
    if "_ALERT_" in message or _TlsRejectedError.__name__ in f"{error!r} {message}":
        return StoreError(
            f"{server} closed the TLS connection during the handshake; if it requires a client "
            "certificate, set `redis.tls.certificate` and `redis.tls.key` to one that it trusts"
        )
    if write_rejection_cause := _WRITE_REJECTION_CAUSES.get(_get_error_code(error)):
        return WriteRejectedError(f"{server} {write_rejection_cause}")
    match error:
        case MasterNotFoundError() if re.search("AuthenticationError|NoPermissionError", message):
            cause = (
                "has sentinels that rejected the username or password; "
                "check `redis.sentinel.username` and `redis.sentinel.password`"
            )
        case MasterNotFoundError():
            cause = (
                "has no sentinel that reports a live master; check `redis.sentinel` and `redis.tls`"
            )
        case exceptions.AuthenticationError() | exceptions.AuthenticationWrongNumberOfArgsError():
            cause = (
                "rejected the username or password; "
                "check `redis.username` and `redis.password`, or those in `redis.url`"
            )
        case exceptions.ResponseError() if _is_acl_denial(error):
            cause = "denied access to a command or a key; `autopilot doctor` lists the missing ACLs"
        case exceptions.ResponseError() if _get_error_code(error) == "BUSY":
            cause = "is slow: a long-running script blocks it; end that with `SCRIPT KILL`"
        case exceptions.BusyLoadingError():
            cause = "is loading its data into memory; wait until it has finished"
        # The second message is the pool's, when every connection is waiting for a reply.
        case _ if message.startswith(("Timeout reading", "Timeout writing", "No connection avail")):
            timeout_text = format_duration(TIMEOUT_SECONDS)
            cause = f"is slow: it did not reply within {timeout_text}; {_SLOW_SERVER_FIX}"
        case exceptions.TimeoutError():
            cause = (
                "is unreachable or slow: the connection or its TLS handshake timed out; "
                "check its address, `redis.tls`, its CPU and the network"
            )
        case exceptions.ResponseError():
            cause = f"rejected a request ({message}); run `autopilot doctor`"
        case _ if settings.sentinel:
            cause = "is unreachable; wait for the failover, or check `redis.tls`"
        case _:
            cause = "is unreachable; start it, or correct `redis.url` and `redis.tls`"
    return StoreError(f"{server} {cause}")


def build_store_blocker(cause: AutopilotError | str) -> Blocker:
    return Blocker(code=ReasonCode.REDIS_AWAY, reason=f"no change is issued: {cause}")


def format_latency_warning(settings: RedisConfig) -> str:
    return (
        f"Redis at {settings.address} is slow: each reply takes more than "
        f"{SLOW_REPLY_SECONDS * 1000:.0f} ms, which delays decisions; {_SLOW_SERVER_FIX}"
    )


def _get_error_code(error: Exception) -> str:
    """Before Redis 7, a script's error has the code ERR, and quotes the original reply."""
    if not isinstance(error, exceptions.ResponseError):
        return ""
    if match := re.match(r"Error running script .*: -([A-Z]+) ", str(error)):
        return match[1]
    return error.status_code or ""


def _is_acl_denial(error: Exception) -> bool:
    """Inside a script, an ACL denial is a generic error whose text depends on the version."""
    is_script_denial = "user executing the script" in str(error) or "ACL failure" in str(error)
    return is_script_denial or isinstance(error, exceptions.NoPermissionError)
