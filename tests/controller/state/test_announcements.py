from datetime import timedelta

from controller.state.announcements import save_announcement
from controller.state.control_state import read_control_state
from schemas.messages.announcement import Announcement
from tests.support.fixtures import read_event_kinds


async def test_announcement_is_deduplicated_and_replaced_by_start_time(store):
    start = store.get_datetime() + timedelta(hours=1)
    end = start + timedelta(hours=1)
    original_announcement = Announcement(version=1, job="orders", start=start, end=end, factor=3)
    corrected_announcement = original_announcement.model_copy(update={"factor": 4})
    for announcement in (original_announcement, original_announcement, corrected_announcement):
        await save_announcement(store, announcement)

    assert (await read_control_state(store, "orders")).announcements.entries == (
        corrected_announcement,
    )
    assert await read_event_kinds(store, "orders") == ["noted", "noted"]
