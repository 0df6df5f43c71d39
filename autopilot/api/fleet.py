"""Routes for the fleet."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel

from autopilot.api.parameters import Actor, RuntimeDependency
from autopilot.operations import pause, status
from controller.state.events import MAX_HISTORY_LENGTH

router = APIRouter(tags=["fleet"])


class Access(BaseModel):
    may_write: bool


@router.get("/access")
async def read_access(request: Request) -> Access:
    """Whether the request's token has write access."""
    return Access(may_write=request.state.may_write)


@router.get("/fleet")
async def read_fleet(runtime: RuntimeDependency) -> status.FleetStatus:
    """The status and the latest decision of each job."""
    return await status.get_fleet_status(runtime)


@router.get("/fleet/history")
async def read_fleet_history(
    runtime: RuntimeDependency, limit: Annotated[int, Query(ge=1, le=MAX_HISTORY_LENGTH)] = 50
) -> status.EventHistory:
    """The fleet's pause and resume events."""
    return await status.get_history(runtime, None, limit)


@router.post("/fleet/pause")
async def pause_fleet(runtime: RuntimeDependency, actor: Actor) -> pause.PauseState:
    """Pauses scaling of all jobs. Advice continues, and changes in progress are completed."""
    return await pause.pause_scaling(runtime, None, actor)


@router.post("/fleet/resume")
async def resume_fleet(runtime: RuntimeDependency, actor: Actor) -> pause.PauseState:
    """Lifts the fleet's pause. Individually paused jobs stay paused."""
    return await pause.resume_scaling(runtime, None, actor)
