"""The inputs of a decision that do not come from the snapshot, the policy or the state."""

from msgspec import Struct

from schemas.messages.announcement import Announcement
from schemas.messages.command import Command
from schemas.messages.event import Event
from schemas.messages.snapshot import Blocker


class DecisionInputs(Struct, frozen=True):
    external_blocker: Blocker | None = None
    """Why no command may be issued now, such as a pause. A change becomes a recommendation."""
    pending_command: Command | None = None
    """The job's one pending command, whether the agent or a user issued it."""
    outcome: Event | None = None
    """How the latest command ended. Passing the same outcome repeatedly is safe."""
    announcements: tuple[Announcement, ...] = ()
    cu_quota: float | None = None
    """The CU that the fleet's budget allows this job, including its current CU."""
