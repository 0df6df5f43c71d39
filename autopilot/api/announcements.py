"""Routes for announcements of expected load."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from autopilot.api.parameters import Actor, JobName, RequestBody, RuntimeDependency
from autopilot.operations import announcements
from schemas.messages.fields import Timestamp
from schemas.units import Duration

router = APIRouter(prefix="/job/announcements", tags=["announcements"])


class ExpectedLoad(RequestBody):
    start: Timestamp
    duration: Duration = Field(alias="for")
    factor: float
    """The expected load as a multiple of the usual load."""
    note: str = ""


@router.get("")
async def list_announcements(
    runtime: RuntimeDependency, job: JobName
) -> announcements.AnnouncementList:
    """The job's unexpired announcements."""
    return await announcements.list_announcements(runtime, job)


@router.post("", name="announce")
async def create_announcement(
    runtime: RuntimeDependency, job: JobName, load: ExpectedLoad, actor: Actor
) -> announcements.AnnouncementList:
    """Makes the predictive strategy scale ahead. Replaces an announcement with the same start."""
    return await announcements.create_announcement(
        runtime, job, load.start, load.duration, load.factor, load.note, actor
    )


@router.delete("")
async def cancel_announcement(
    runtime: RuntimeDependency, job: JobName, start: Annotated[Timestamp, Query()], actor: Actor
) -> announcements.AnnouncementList:
    """Cancels the announcement that begins at `start`."""
    return await announcements.cancel_announcements(runtime, job, start, actor)
