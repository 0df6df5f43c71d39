"""The announced load of each job."""

from datetime import datetime

from controller.state.client import StateStore
from controller.state.control_state import compare_and_set_control_value, read_control_value
from controller.state.records import Announcements, build_event
from schemas.errors import InputError
from schemas.messages.announcement import Announcement
from schemas.reason_codes import ReasonCode

MAX_ANNOUNCEMENTS_PER_JOB = 100
_HASH_NAME = "announcements"


async def save_announcement(
    store: StateStore, announcement: Announcement, actor: str = "a producer"
) -> None:
    """Add `announcement`, replacing one with the same start and deleting expired ones."""
    job, start, end = announcement.job, announcement.start, announcement.end
    reason = f"{actor} announced {announcement.factor:g} times the usual load from {start} to {end}"
    while end > store.get_datetime():
        encoded_record, unexpired_announcements = await _read_unexpired_announcements(store, job)
        if announcement in unexpired_announcements:
            return
        retained_announcements = [
            stored_announcement
            for stored_announcement in unexpired_announcements
            if stored_announcement.start != start
        ]
        if len(retained_announcements) >= MAX_ANNOUNCEMENTS_PER_JOB:
            raise InputError(
                f"job {job} has reached the limit of {MAX_ANNOUNCEMENTS_PER_JOB} announcements; "
                "cancel one, or retry after one has ended"
            )
        record = Announcements(entries=(*retained_announcements, announcement))
        event = build_event(job, store.get_datetime(), "noted", ReasonCode.ANNOUNCED, reason)
        if await compare_and_set_control_value(
            store, _HASH_NAME, job, encoded_record, record, event
        ):
            return


async def delete_announcements(
    store: StateStore, job: str, start: datetime | None, actor: str
) -> list[Announcement]:
    """Delete and return the announcement that begins at `start`, or all if `start` is None."""
    while True:
        encoded_record, unexpired_announcements = await _read_unexpired_announcements(store, job)
        deleted_announcements = [
            announcement
            for announcement in unexpired_announcements
            if start in (None, announcement.start)
        ]
        if not deleted_announcements:
            return []
        retained_announcements = tuple(
            announcement
            for announcement in unexpired_announcements
            if announcement not in deleted_announcements
        )
        record = Announcements(entries=retained_announcements) if retained_announcements else None
        start_times = ", ".join(str(announcement.start) for announcement in deleted_announcements)
        reason = f"{actor} cancelled the load announced from {start_times}"
        event = build_event(job, store.get_datetime(), "noted", ReasonCode.CANCELLED, reason)
        if await compare_and_set_control_value(
            store, _HASH_NAME, job, encoded_record, record, event
        ):
            return deleted_announcements


async def list_jobs_with_announcements(store: StateStore) -> list[str]:
    return [job.decode() for job in await store.execute_command("HKEYS", _HASH_NAME)]


async def _read_unexpired_announcements(
    store: StateStore, job: str
) -> tuple[bytes, list[Announcement]]:
    encoded_record, record = await read_control_value(store, _HASH_NAME, job)
    now = store.get_datetime()
    return encoded_record, [
        announcement
        for announcement in (record.entries if record else ())
        if announcement.end > now
    ]
