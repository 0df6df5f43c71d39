"""Parameters and dependencies that several routers share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from schemas.config.base import ConfigModel
from streams.runtime.context import Runtime


class RequestBody(ConfigModel, defer_build=False):
    """FastAPI logs a warning for each model whose build is deferred."""


async def _get_runtime(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def _describe_actor(request: Request) -> str:
    """Identify the caller for the history by address, since tokens carry no identity."""
    client_type = "a console user" if "origin" in request.headers else "an API client"
    return f"{client_type} at {request.client.host}" if request.client else client_type


RuntimeDependency = Annotated[Runtime, Depends(_get_runtime)]
Actor = Annotated[str, Depends(_describe_actor)]
# A query parameter, since proxies and browsers would normalize a name such as `a/../b` in a path.
JobName = Annotated[str, Query(min_length=1, max_length=1024, description="The job's name.")]
