"""Measures for how long each rule's condition has been met."""

from controller.policy.model.condition_timers import ConditionTimer, ConditionTimers
from controller.policy.parameters.observation import MAX_SAMPLE_GAP_SECONDS


class ConditionTracker:
    """Updates timers for one snapshot. One without updates expires after MAX_SAMPLE_GAP_SECONDS."""

    def __init__(self, timers: ConditionTimers, time: float) -> None:
        self._time = time
        self.timers = {
            key: timer
            for key, timer in timers.items()
            if time - timer.observed_at <= MAX_SAMPLE_GAP_SECONDS
        }

    def update_timer(self, key: str, is_met: bool, value: float = 0.0) -> float:
        """Return the seconds for which the condition has been met, or -1 if it is not met."""
        if not is_met:
            self.timers.pop(key, None)
            return -1
        timer = self.timers.get(key) or ConditionTimer(self._time, self._time, value)
        self.timers[key] = ConditionTimer(timer.since, self._time, max(timer.peak_value, value))
        return self._time - timer.since
