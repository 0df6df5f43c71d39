"""The tuned constants of sizing, the threshold rules, schedules, reverts and rollbacks."""

from schemas.units import HOUR, MINUTE

# Sizing

EVEN_PARTITIONS_MAX_FACTOR = 1.6
"""How far a source's parallelism may be raised so that it divides the partition count."""
MAX_BURST_SECONDS = 20.0
"""No scale-down may prolong a window's firing beyond this."""
NEIGHBOR_UTILIZATION = 0.7
"""The target for vertices that scale down only because another one does."""

# Catch-up

CATCH_UP_DEADLINE_FACTOR = 3
"""A backlog should be cleared within this multiple of the lag threshold."""
CATCH_UP_TOLERANCE_FACTOR = 3
"""The current allocation is kept if it clears the backlog within this multiple of the deadline."""
MAX_CATCH_UP_SPEEDUP = 2
"""Seconds of lag to clear per second. It bounds the allocation for an old backlog."""
BACKFILL_SPEEDUP = 8
"""The same for a backfill, which takes equal CU-hours at any speed and ends in a scale-down."""
CATCH_UP_UTILIZATION = 0.95
MIN_DRAINING_LAG_RATIO = 0.1
"""No drain time is estimated for a source with a lag below this ratio of the lag threshold."""
UNMEASURED_DOWNTIME_MAX_RATIO = 0.25
"""Caps the assumed downtime at this ratio of the deadline, until a rescale has been timed."""
SATURATED_SCALE_FACTOR = 1.5
"""The minimum scale-up of a saturated job, whose throughput is only a lower bound of its load."""
ESTIMATE_HEADROOM_FACTOR = 1.25
"""For the error of an arrival rate that is estimated from a time lag, or from a few minutes."""

# Threshold rules

DEFAULT_SCALE_UP_UTILIZATION = 0.8
DEFAULT_THRESHOLD_GAP_FACTOR = 4
"""Without a scale-down rule, its threshold is taken as the scale-up threshold divided by this."""
MIN_TARGET_UTILIZATION, MAX_TARGET_UTILIZATION = 0.01, 0.95
SCALE_DOWN_JOIN_RATIO = 0.5
"""A vertex that has been idle for this share of the rule's duration joins another's scale-down."""
MAX_CONVERGENCE_GAP_SECONDS = HOUR
"""A longer time without snapshots does not count towards convergence."""

# Scale-down blockers

SCALE_DOWN_MAX_LAG_RATIO = 0.5
"""The highest lag that allows a scale-down, as a ratio of `max_delay`."""
EXTERNAL_CHANGE_HOLD_SECONDS = 4 * HOUR
OOM_HOLD_SECONDS = HOUR

# Reverts and retries

MAX_UNCHANGED_LOAD_FACTOR = 1.05
"""A scale-down has failed if it is reversed although the load has risen by at most this."""
ROLLBACK_RETRY_SECONDS = 15.0
MIN_SCHEDULE_RETRY_SECONDS = 15.0
MAX_SCHEDULE_RETRY_SECONDS = 15 * MINUTE
