"""Announcements of expected load."""

from datetime import datetime

from pydantic import BaseModel

from autopilot.operations.job_names import resolve_job_name
from controller.state.announcements import (
    delete_announcements,
    list_jobs_with_announcements,
    save_announcement,
)
from controller.state.control_state import read_control_state, read_control_states
from schemas.errors import InputError, validate_model
from schemas.messages.announcement import Announcement
from streams.runtime.context import Runtime


class AnnouncementList(BaseModel):
    announcements: list[Announcement]
    warning: str | None = None
    """Why the job would not scale up in advance under its current policy."""


async def create_announcement(
    runtime: Runtime,
    job_name: str,
    start_time: datetime,
    duration_seconds: float,
    factor: float,
    note: str,
    actor: str,
) -> AnnouncementList:
    """Store an announcement, replacing the job's announcement with the same `start_time`."""
    store, job = runtime.store, await resolve_job_name(runtime, job_name)
    end_timestamp = start_time.timestamp() + duration_seconds
    fields = {"job": job, "start": start_time, "end": end_timestamp, "factor": factor, "note": note}
    announcement = validate_model(Announcement, {"version": 1} | fields, "the announcement")
    end_time = announcement.end.astimezone(announcement.start.tzinfo)
    announcement = announcement.model_copy(update={"end": end_time})
    if end_time <= store.get_datetime():
        raise InputError(
            f"the announced load ended at {end_time:%Y-%m-%d %H:%M %z}; give a later time"
        )
    await save_announcement(store, announcement, actor)
    policy, _ = (await read_control_state(store, job)).resolve_policy(runtime.settings)
    warning = None
    if policy.strategy != "predictive":
        warning = f"only the predictive strategy scales ahead, and {job} uses {policy.strategy}"
    elif policy.mode != "autopilot":
        warning = f"{job} is in {policy.mode} mode, and scales ahead only in autopilot mode"
    return AnnouncementList(announcements=[announcement], warning=warning)


async def list_announcements(runtime: Runtime, job_name: str | None) -> AnnouncementList:
    """Return the unexpired announcements of one job, or of all jobs."""
    store = runtime.store
    if job_name:
        jobs = [await resolve_job_name(runtime, job_name)]
    else:
        jobs = await list_jobs_with_announcements(store)
    announcements = [
        announcement
        for control_state in await read_control_states(store, jobs)
        if control_state.announcements
        for announcement in control_state.announcements.entries
        if announcement.end > store.get_datetime()
    ]
    announcements.sort(key=lambda announcement: (announcement.start, announcement.job))
    return AnnouncementList(announcements=announcements)


async def cancel_announcements(
    runtime: Runtime, job_name: str, start_time: datetime | None, actor: str
) -> AnnouncementList:
    """Delete the announcement that begins at `start_time`, or all of the job's if None."""
    job = await resolve_job_name(runtime, job_name)
    if cancelled_announcements := await delete_announcements(runtime.store, job, start_time, actor):
        return AnnouncementList(announcements=cancelled_announcements)
    start_text = f" from {start_time:%Y-%m-%d %H:%M:%S%z}" if start_time else ""
    raise InputError(f"nothing is announced for {job}{start_text}; see `autopilot announce --list`")
