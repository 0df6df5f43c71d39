"""The read-only Redis checks of `autopilot doctor`."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio import Redis as RedisClient

from controller.state.connection import (
    SLOW_REPLY_SECONDS,
    create_client,
    format_latency_warning,
    send_write_probe,
    translate_error,
)
from schemas.api.check_result import CheckResult
from schemas.config.redis import RedisConfig
from schemas.units import format_bytes

_MAX_LATENCY_PROBES = 3
_MEMORY_WARNING_RATIO = 0.9
# By the number of arguments after the key, since the ACL check validates a whole call.
_COMMANDS_BY_ARGUMENT_COUNT = {
    0: "del get hgetall hkeys hlen hvals scard unlink",
    1: "hdel hget hmget lpush pexpire rpush sadd set srem zrem zscore",
    2: "hincrby hset hsetnx lrange lrem ltrim zadd zrangebyscore",
}
REQUIRED_COMMANDS = {
    name: count for count, names in _COMMANDS_BY_ARGUMENT_COUNT.items() for name in names.split()
}
"""The commands that the store runs on its keys, each with its argument count."""
_LIST_DENIED_COMMANDS_SCRIPT = """
if not redis.acl_check_cmd then return nil end
local denied = redis.acl_check_cmd('time') and {} or {'time'}
for index = 1, #ARGV, 2 do
  local call = {ARGV[index], KEYS[2]}
  for _ = 1, ARGV[index + 1] do call[#call + 1] = '0' end
  if not redis.acl_check_cmd(unpack(call)) then denied[#denied + 1] = ARGV[index] end
end
return denied
"""


async def check_redis(settings: RedisConfig) -> AsyncIterator[CheckResult]:
    async with create_client(settings) as client:
        try:
            server_info = await _read_server_info(client)
            yield CheckResult("redis", "ok", f"{settings.address} is reachable")
            if server_info is None:
                detail = "cannot be checked, nor can the eviction policy; grant this user +info"
                yield CheckResult("redis persistence", "warning", detail)
            elif role_error := _find_role_error(server_info):
                yield CheckResult("redis role", "failed", role_error)
                return
            else:
                yield _check_persistence(server_info)
                yield _check_eviction_policy(server_info)
            yield await _check_writes(client, settings)
            if server_info is not None:
                yield _check_memory(server_info)
            yield await _check_command_permissions(client, settings.prefix)
        except (exceptions.RedisError, OSError) as error:
            raise translate_error(settings, error) from None


async def _read_server_info(client: RedisClient) -> Mapping[str, Any] | None:
    try:
        return await client.info()
    except exceptions.NoPermissionError as error:
        if "'info'" not in str(error):  # SELECT was denied while connecting.
            raise exceptions.ResponseError("this user needs +select") from None
        return None


def _find_role_error(server_info: Mapping[str, Any]) -> str | None:
    if server_info.get("redis_mode", server_info.get("server_mode")) == "sentinel":
        return "this is a sentinel; configure it under `redis.sentinel` instead of `redis.url`"
    if server_info.get("cluster_enabled"):
        return "Redis Cluster is not supported; use one master, with Sentinel for failover"
    if server_info.get("role") != "master":
        return "this is a replica; point `redis.url` at the master, or use `redis.sentinel`"
    return None


def _check_persistence(server_info: Mapping[str, Any]) -> CheckResult:
    check_name = "redis persistence"
    if not server_info.get("aof_enabled"):
        detail = "a restart may lose pauses, edits and cooldowns; set `appendonly yes`"
        return CheckResult(check_name, "warning", detail)
    if server_info.get("aof_last_write_status") == "err":
        return CheckResult(
            check_name, "failed", "its append-only file cannot be written; check its disk"
        )
    return CheckResult(check_name, "ok", "append-only file")


def _check_eviction_policy(server_info: Mapping[str, Any]) -> CheckResult:
    check_name, policy = "redis eviction", str(server_info.get("maxmemory_policy"))
    if policy == "noeviction" or not server_info.get("maxmemory"):
        return CheckResult(check_name, "ok", "no key is evicted")
    fix = "set `maxmemory-policy noeviction`"
    if policy.startswith("volatile"):
        return CheckResult(
            check_name, "warning", f"{policy} may evict leases, which delays changes; {fix}"
        )
    return CheckResult(
        check_name, "failed", f"{policy} may silently evict pauses or cooldowns; {fix}"
    )


async def _check_writes(client: RedisClient, settings: RedisConfig) -> CheckResult:
    """Raises if Redis rejects writes. A slow reply is measured again, to exclude an outlier."""
    check_name = "redis latency"
    for _ in range(_MAX_LATENCY_PROBES):
        requested_at = time.monotonic()
        with suppress(exceptions.NoPermissionError):  # The ACL check reports it.
            await send_write_probe(client, settings.prefix)
        if (latency_seconds := time.monotonic() - requested_at) < SLOW_REPLY_SECONDS:
            return CheckResult(check_name, "ok", f"{latency_seconds * 1000:.1f} ms")
    return CheckResult(check_name, "warning", format_latency_warning(settings))


def _check_memory(server_info: Mapping[str, Any]) -> CheckResult:
    check_name, used_bytes, max_bytes = (
        "redis memory",
        server_info.get("used_memory", 0),
        server_info.get("maxmemory"),
    )
    if not max_bytes:
        return CheckResult(check_name, "ok", f"{format_bytes(used_bytes)} used, without a limit")
    detail = f"{used_bytes / max_bytes:.0%} of {format_bytes(max_bytes)} used"
    if used_bytes < _MEMORY_WARNING_RATIO * max_bytes:
        return CheckResult(check_name, "ok", detail)
    return CheckResult(
        check_name, "warning", f"{detail}; raise `maxmemory` before it is out of memory"
    )


async def _check_command_permissions(client: RedisClient, prefix: str) -> CheckResult:
    check_name = "redis commands"
    arguments = [value for entry in REQUIRED_COMMANDS.items() for value in entry]
    try:
        script_sha = await client.script_load(_LIST_DENIED_COMMANDS_SCRIPT)
        execute: Any = client.execute_command
        denied_commands = await execute(
            "EVALSHA", script_sha, 2, prefix, f"{prefix}:meta", *arguments
        )
    except exceptions.NoPermissionError:
        acl_rules = f"+evalsha +script|load ~{prefix} ~{prefix}:*"
        return CheckResult(
            check_name, "failed", f"this user cannot run scripts; add {acl_rules} to its ACL"
        )
    if denied_commands is None:
        return CheckResult(
            check_name, "warning", "this check needs Redis 7; verify the ACL manually"
        )
    if denied_commands:
        acl_rules = " ".join(f"+{name.decode()}" for name in denied_commands)
        return CheckResult(
            check_name, "failed", f"this user is denied commands; add {acl_rules} to its ACL"
        )
    return CheckResult(check_name, "ok", f"all allowed on {prefix}:*")
