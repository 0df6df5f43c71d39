"""Serves the HTTP routes from within the service's event loop."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from ipaddress import ip_address

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.security import HTTPBearer

from autopilot.api import announcements, console, fleet, jobs, plans, probes, resources
from autopilot.api.access_control import AccessControlMiddleware
from autopilot.api.errors import ERROR_RESPONSES, register_exception_handlers
from schemas.config.api import ApiConfig
from schemas.errors import AutopilotError, InputError
from streams.runtime.context import Runtime


def create_app(runtime: Runtime, *, is_loopback: bool = True) -> FastAPI:
    app = FastAPI(
        title="Flink Autopilot",
        version=version("flink-autopilot"),
        openapi_url="/api/openapi.json",
        # Both pages load scripts from another host.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.runtime = runtime
    app.include_router(probes.router)
    # The middleware checks the token; this dependency only documents it in OpenAPI.
    bearer_dependency = Depends(
        HTTPBearer(auto_error=False, description="`api.token` or `api.read_token`.")
    )
    for module in (fleet, jobs, plans, resources, announcements):
        app.include_router(
            module.router,
            prefix="/api",
            responses=ERROR_RESPONSES,
            dependencies=[bearer_dependency],
        )
    console.mount_console(app)
    register_exception_handlers(app)
    app.add_middleware(GZipMiddleware, minimum_size=10_000, compresslevel=1)
    app.add_middleware(AccessControlMiddleware, api=runtime.settings.api, loopback=is_loopback)
    return app


def create_listener(address: str, api: ApiConfig) -> socket.socket:
    host, _, port = address.rpartition(":")
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket_address = socket.getaddrinfo(host.strip("[]"), int(port), address_family)[0][4]
        if not (api.requires_token or ip_address(socket_address[0]).is_loopback):
            raise InputError(
                f"other machines could reach {address} and change your jobs; set `api.token` "
                "(or AUTOPILOT_API__TOKEN), or listen on 127.0.0.1"
            )
        return socket.create_server(socket_address, family=address_family)
    except UnicodeError:
        raise InputError(f"{host} is not a valid host name; correct --listen") from None
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise AutopilotError(
            f"cannot listen on {address}: {cause}; choose another address with --listen"
        ) from None


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The service handles signals itself."""
        yield


async def serve_http(runtime: Runtime, listener: socket.socket, stop_event: asyncio.Event) -> None:
    config = uvicorn.Config(
        create_app(runtime, is_loopback=ip_address(listener.getsockname()[0]).is_loopback),
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    async with asyncio.TaskGroup() as task_group:
        task_group.create_task(server.serve([listener]))
        await stop_event.wait()
        server.should_exit = True
