"""Detects a Redis whose replies are slow, but arrive within the timeout."""

from controller.state.connection import SLOW_REPLY_SECONDS

_MIN_SLOW_DURATION_SECONDS = 3.0


class LatencyMonitor:
    """Requires slow replies over a period, as one pause of this process delays many at once."""

    def __init__(self) -> None:
        self.is_slow = False
        self._slow_since: float | None = None

    def record_reply(self, requested_at: float, replied_at: float) -> None:
        if replied_at - requested_at < SLOW_REPLY_SECONDS:
            self.is_slow, self._slow_since = False, None
        elif self._slow_since is None:
            self._slow_since = replied_at
        elif requested_at - self._slow_since >= _MIN_SLOW_DURATION_SECONDS:
            self.is_slow = True
