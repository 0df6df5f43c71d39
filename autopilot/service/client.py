"""Connects a CLI command to the Redis and the Kafka of a running service."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from pydantic import SecretStr

from autopilot.settings_loader import load_settings
from controller.state.client import StateStore
from controller.state.workers import apply_shared_settings
from schemas.config.kafka import KafkaConfig
from schemas.config.redis import RedisConfig
from schemas.errors import AutopilotError
from streams.kafka.client import KafkaClient
from streams.runtime.context import Runtime
lazy from autopilot.service.data_directory import DataDirectory


def run_operation[Result](
    config: Path | None, data_dir: Path | None, operation: Callable[[Runtime], Awaitable[Result]]
) -> Result:
    """Run `operation` on a new connection to the service, with the service's shared settings."""

    async def connect_and_run() -> Result:
        runtime = connect_to_service(config, data_dir)
        try:
            await runtime.store.poll_changes()
            runtime.settings = await apply_shared_settings(runtime.store, runtime.settings)
            return await operation(runtime)
        finally:
            await runtime.aclose()

    return asyncio.run(connect_and_run())


def connect_to_service(config: Path | None, data_dir: Path | None) -> Runtime:
    """Use the servers in the settings, or else those that the data directory's service lists."""
    settings = load_settings(config, {"data_dir": data_dir})
    if settings.kafka and settings.redis:
        return Runtime(settings, StateStore(settings.redis), KafkaClient(settings.kafka))
    data_directory = DataDirectory(settings)
    if service := data_directory.find_running_service():
        if config and service.config and config.resolve() != service.config.resolve():
            raise AutopilotError(
                f"the service in {data_directory.path} uses {service.config}, not {config}; "
                "omit --config, or pass the other service's --data-dir"
            )
        settings = load_settings(service.config, service.options)
        redis = RedisConfig(url=SecretStr(service.redis)) if service.redis else settings.redis
        kafka = KafkaConfig(bootstrap_servers=service.broker) if service.broker else settings.kafka
        if redis and kafka:
            kafka_client = KafkaClient(kafka, is_embedded=bool(service.broker))
            return Runtime(settings, StateStore(redis), kafka_client)
    raise AutopilotError(
        f"no running service uses the data directory {data_directory.path}; start `autopilot run`, "
        "or use the same --config, --data-dir and AUTOPILOT_* variables as the service"
    )
