"""Since when each rule's condition has been met."""

from msgspec import Struct


class ConditionTimer(Struct, frozen=True, array_like=True):
    since: float
    observed_at: float
    """When the condition was last met."""
    peak_value: float
    """The highest value reported with the condition, for sizing on the whole period."""


ConditionTimers = dict[str, ConditionTimer]
"""The timers, keyed by rule name and vertex id."""
