"""The roles. Each runs until it is cancelled or fails, and can run in several processes."""

from collections.abc import Awaitable, Callable, Sequence

from schemas.config.settings import Settings
from schemas.errors import InputError
from streams.actuator.service import run_actuator
from streams.agent.app import run_agent
from streams.collector.service import run_collector
from streams.ingest.service import run_ingest
from streams.runtime.context import Runtime

ROLES: dict[str, Callable[[Runtime], Awaitable[None]]] = {
    "collector": run_collector,
    "ingest": run_ingest,
    "agent": run_agent,
    "actuator": run_actuator,
}


def select_roles(role_options: Sequence[str], settings: Settings) -> list[str]:
    """Return the roles in the comma-separated `role_options`, or all roles if it is empty."""
    names = {name.strip().lower() for option in role_options for name in option.split(",")}
    if unknown_names := names - ROLES.keys():
        raise InputError(f"unknown role {min(unknown_names)!r}; choose from {', '.join(ROLES)}")
    roles = [role for role in ROLES if role in names or not names]
    if len(roles) < len(ROLES) and not (settings.kafka and settings.redis):
        raise InputError(
            "processes with different roles communicate through Kafka and Redis; "
            "set `kafka` and `redis` in the settings, or omit --role"
        )
    return roles
