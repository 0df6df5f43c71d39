"""Starts the embedded servers that the settings require, then runs and supervises the roles."""

import asyncio
import os
import shlex
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import structlog
import uvloop
from pydantic import SecretStr

from autopilot.api.server import create_listener, serve_http
from autopilot.service import shutdown
from autopilot.service.data_directory import DataDirectory, RedisRevisionMarker, ServiceInfo
from autopilot.service.embedded_redis import EmbeddedRedis
from autopilot.service.roles import ROLES, select_roles
from autopilot.settings_loader import load_settings
from controller.state.client import StateStore
from controller.state.connection import StoreError
from controller.state.records import Pause, Worker
from controller.state.workers import (
    delete_expired_jobs,
    deregister_worker,
    save_shared_settings,
    send_heartbeat,
)
from schemas.config.kafka import KafkaConfig
from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from schemas.errors import InputError
from streams.kafka.client import KafkaClient
from streams.kafka.embedded_broker import run_embedded_broker
from streams.runtime import instrumentation
from streams.runtime.context import Runtime

log = structlog.get_logger()

_KAFKA_CHECK_INTERVAL_SECONDS = 5
_REDIS_CHECK_INTERVAL_SECONDS = 1


def run_service(
    config: Path | None, options: dict[str, Any], requested_roles: Sequence[str]
) -> NoReturn:
    settings = load_settings(config, options)
    if not (settings.cluster_names or settings.kafka):
        raise InputError(
            "no cluster is configured; pass Flink's address, as in --flink http://localhost:8081"
        )
    roles, data_directory = select_roles(requested_roles, settings), DataDirectory(settings)
    with ExitStack() as stack:
        listener = stack.enter_context(create_listener(settings.listen, settings.api))
        kafka, redis = settings.kafka, settings.redis
        embedded_redis = broker_address = None
        if not (kafka and redis):
            lock_descriptor = stack.enter_context(data_directory.acquire_lock())
            if not redis:
                embedded_redis = stack.enter_context(
                    EmbeddedRedis(data_directory.path, lock_descriptor)
                )
                redis = RedisConfig(url=SecretStr(embedded_redis.url))
            if not kafka:
                broker_address = stack.enter_context(run_embedded_broker())
                kafka = KafkaConfig(bootstrap_servers=broker_address)
            service_info = ServiceInfo(
                config=config.absolute() if config else None,
                options=options,
                redis=embedded_redis.url if embedded_redis else None,
                broker=broker_address,
            )
            data_directory.write_service_info(service_info)
        kafka_client = KafkaClient(kafka, is_embedded=not settings.kafka)
        runtime = Runtime(settings, StateStore(redis), kafka_client)
        service = Service(runtime, roles, data_directory, embedded_redis)
        # Not `uvloop.run`, which waits for the tasks and threads that shutdown has abandoned.
        uvloop.new_event_loop().run_until_complete(service.run(listener))
    log.info("stopped")
    shutdown.exit_process()


class Service:
    def __init__(
        self,
        runtime: Runtime,
        roles: list[str],
        data_directory: DataDirectory,
        embedded_redis: EmbeddedRedis | None,
    ) -> None:
        self._runtime = runtime
        self._roles = roles
        self._data_directory = data_directory
        self._embedded_redis = embedded_redis
        self._worker_name = f"{socket.gethostname()}:{os.getpid()}"
        self._kafka_ready, self._redis_ready = asyncio.Event(), asyncio.Event()
        self._fleet_pause: Pause | None = None
        self._joined_epoch = ""
        self._marker = data_directory.read_revision_marker(runtime.settings.redis)
        runtime.store.epoch, runtime.store.revision = self._marker.epoch, self._marker.revision

    async def run(self, listener: socket.socket) -> None:
        """Run until SIGTERM or SIGINT."""
        runtime, supervisor, stop_event = self._runtime, self._runtime.supervisor, asyncio.Event()
        shutdown.install_signal_handlers(stop_event)
        address = "http://{}:{}".format(*listener.getsockname())
        log.info("started", address=address, roles=self._roles, clusters=list(runtime.clusters))
        log.info(_format_mode_notice(runtime.settings))
        coroutines_by_name = {
            "kafka": supervisor.run_periodically(
                "kafka", self._check_kafka, _KAFKA_CHECK_INTERVAL_SECONDS
            ),
            "redis": supervisor.run_periodically(
                "redis", self._check_redis, _REDIS_CHECK_INTERVAL_SECONDS
            ),
            **{
                role: supervisor.run_with_restart(role, partial(self._run_role, role))
                for role in self._roles
            },
        }
        tasks = [
            asyncio.create_task(coroutine, name=name)
            for name, coroutine in coroutines_by_name.items()
        ]
        http_task = asyncio.create_task(serve_http(runtime, listener, stop_event), name="http")
        http_task.add_done_callback(lambda _: stop_event.set())
        await stop_event.wait()
        for task in tasks:
            task.cancel()
        await shutdown.wait_for_tasks([*tasks, http_task], shutdown.ROLES_TIMEOUT_SECONDS)
        await shutdown.run_step("deregistration", self._deregister_worker())
        self._save_revision_marker()
        await shutdown.run_step("connections", runtime.aclose())

    async def _deregister_worker(self) -> None:
        with suppress(StoreError):
            await deregister_worker(self._runtime.store, self._worker_name)
            await self._runtime.store.poll_changes()

    async def _run_role(self, role: str) -> None:
        await self._kafka_ready.wait()
        await self._redis_ready.wait()
        await ROLES[role](self._runtime)

    async def _check_kafka(self) -> None:
        await self._runtime.kafka_client.ensure_topics()
        self._kafka_ready.set()

    async def _check_redis(self) -> None:
        store, supervisor = self._runtime.store, self._runtime.supervisor
        if self._embedded_redis:
            await self._embedded_redis.restart_if_exited()
        fleet_pause = (await store.poll_changes()).fleet_pause
        supervisor.set_warning("redis", store.latency_warning)
        instrumentation.FLEET_PAUSED.set(bool(fleet_pause))
        if fleet_pause and fleet_pause != self._fleet_pause:
            log.warning(f"the fleet is paused: {fleet_pause.reason}")
        self._fleet_pause = fleet_pause
        # The poll succeeded, so a recorded Redis error is obsolete.
        errors = set(supervisor.errors.values()) - {supervisor.errors.get("redis")}
        worker = Worker(
            name=self._worker_name,
            time=store.get_datetime(),
            roles=self._roles,
            problems=sorted({*errors, *supervisor.warnings.values()}),
        )
        await send_heartbeat(store, worker)
        await delete_expired_jobs(store)
        if not store.epoch and self._kafka_ready.is_set():
            await self._initialize_store()
        self._save_revision_marker()
        if store.epoch != self._joined_epoch:
            await self._join_epoch()

    def _save_revision_marker(self) -> None:
        """With the marker, the next service detects a Redis restored from an older backup."""
        store = self._runtime.store
        marker = RedisRevisionMarker(epoch=store.epoch, revision=store.revision)
        if marker != self._marker:
            self._data_directory.write_revision_marker(self._runtime.settings.redis, marker)
            self._marker = marker

    async def _initialize_store(self) -> None:
        """Only committed Kafka offsets distinguish a Redis that lost its data from a new one."""
        store, kafka_client = self._runtime.store, self._runtime.kafka_client
        has_offsets = not kafka_client.is_embedded and await kafka_client.has_committed_offsets()
        # The offsets may belong to another process that has initialized the store meanwhile.
        if not (await store.poll_changes()).epoch:
            await store.initialize_store(data_was_lost=has_offsets)

    async def _join_epoch(self) -> None:
        store, settings = self._runtime.store, self._runtime.settings
        epoch = store.epoch
        if "agent" in self._roles:
            await save_shared_settings(store, settings)
        self._joined_epoch = epoch
        self._redis_ready.set()


def _format_mode_notice(settings: Settings) -> str:
    if settings.defaults.applies_changes:
        return (
            f"the default mode is {settings.defaults.mode}, so jobs are rescaled automatically; "
            "`autopilot pause --all` stops all changes"
        )
    options = f" --data-dir {shlex.quote(str(settings.data_dir))}" if settings.data_dir else ""
    if settings.kafka and settings.redis:
        options = " --config FILE"
    return (
        f"the default mode is {settings.defaults.mode}, which changes no job; "
        f"`autopilot status{options}` shows the recommendations. Enable scaling for a job with "
        f"`autopilot mode JOB autopilot{options}`, or with `jobs: {{JOB: {{mode: autopilot}}}}` "
        "in the settings"
    )
