"""The tuned constants of the predictive strategy."""

from schemas.units import HOUR, MINUTE

# Planning

PLANNING_INTERVAL_SECONDS = 3 * MINUTE
MIN_HISTORY_MINUTES = 15
STABILIZATION_WINDOW_SECONDS = 10 * MINUTE
"""No scale-down this soon after a change: bursts cluster, and a falling load needs one step."""
REPLAN_RATE_FACTOR = 1.1
"""A blocked plan is recomputed once the arrival rate has moved by this factor."""
HEADROOM_FACTOR = 1.15
UNKNOWN_LAG_HEADROOM_FACTOR = 1.5
"""Without a lag signal, an overload is detected late."""
MAX_SCALE_DOWN_LAG_RATIO = 0.1
"""The highest lag that allows a scale-down, as a ratio of `max_delay`."""
ANNOUNCEMENT_MARGIN_SECONDS = 5 * MINUTE
ANNOUNCEMENT_BASELINE_SECONDS = 30 * MINUTE
"""The interval before an announcement whose median rate its factor multiplies."""

# Rate trend

LAG_BUDGET_RATIO = 0.9
"""The share of `max_delay` that may be used; the remainder covers model error."""
MIN_LAG_BUDGET_DIVISOR = 5
"""However slow a restart is, `max_delay` divided by this may accumulate before it."""
EXTRAPOLATION_RATIO_PER_SAMPLE = 0.45
"""A rise may be a step, so it is extrapolated only as far as consecutive samples confirm it."""
MAX_EXTRAPOLATION_RATIO = 1.0
RATE_NOISE_FACTOR = 1.07
"""A sample at most this far above the smoothed rate is no evidence of a ramp."""
MAX_WINDOW_SLOPE_FACTOR = 1.5
"""Caps the slope at this multiple of the slope within the sliding window."""
STEP_RATE_FACTOR = 1.2
"""A sample this far above the previous one may show only part of a step."""
STEADY_STATE_MAX_RISE_FACTOR = 1.25
"""The highest factor by which a steady arrival rate may rise within the next minute."""
DEFAULT_LEAD_SECONDS = MINUTE

# Overload

MIN_SCALE_FACTOR = 1.05
MAX_BURST_DURATION_FACTOR = 2
"""The longest overload that is absorbed, as a multiple of `max_delay`."""

# Step-down

MAX_LOW_RATE_RATIO = 0.6
"""An arrival rate below this ratio of the reference rate starts a low period."""
FLAT_TOLERANCE_RATIO = 0.1
"""A load that falls by more than this ratio of the reference rate has not reached its new level."""
REFERENCE_DECAY_SECONDS = HOUR
STEP_DOWN_CONFIRMATION_FACTOR = 3
"""The duration that confirms a step-down, as a multiple of `max_delay`."""
MAX_STEP_DOWN_CONFIRMATION_SECONDS = 5 * MINUTE
FORECAST_ADAPTATION_SECONDS = 30 * MINUTE
"""By then the forecast's recent means are those of the new level."""
MIN_STEP_DOWN_SAVING_RATIO = 0.25

# Candidates

CANDIDATE_STEP_FACTOR = 1.07
"""The minimum distance between candidates, which bounds the work for very wide jobs."""
MAX_CANDIDATE_COUNT = 24
SPARE_SLOT_HEADROOM_FACTOR = 1.5
"""For vertices narrower than their slot sharing group, whose slots are paid for anyway."""
CANDIDATE_START_UTILIZATION = 0.9

# Cost model. Penalties are seconds at the job's mean cost, so they hold for a job of any size.

RESCALE_PENALTY_SECONDS = 40 * MINUTE
TARGET_DAILY_CHANGE_COUNT = 12
"""The rescale penalty is lower for a job that changes less often, and higher for one above."""
CHANGE_COUNT_EXPONENT = 4
"""The count falls only as the square root of the penalty, so the response must be steep."""
MIN_RESCALE_PENALTY_RATIO, MAX_RESCALE_PENALTY_RATIO = 0.2, 2
OVERLOAD_PENALTY_SECONDS = 10 * MINUTE
SPIKE_PENALTY_SECONDS = 15 * MINUTE
MIN_SPIKE_FACTOR, MAX_SPIKE_FACTOR = 1.5, 2.5
"""Bounds on the multiple of its capacity that a job can take until a scale-up runs."""
HYSTERESIS_FACTOR = 1.15
"""Forecasts err, so a candidate must be this much cheaper than the current allocation."""
UNTESTED_CAPACITY_RATIO = 0.97
"""The capacity of an allocation that has not run yet is a prediction too."""
INITIAL_HYSTERESIS_FACTOR, INITIAL_UNTESTED_CAPACITY_RATIO = 1.35, 0.93
"""These hold until there is a day of history, since both errors are larger without it."""
MAX_RESTART_OVERRUN_RATIO = 4

# Forecast

MAX_FORECAST_PEAK_FACTOR = 2
"""Caps a forecast at this multiple of the highest recorded rate, as a regression can diverge."""
PRIOR_HOURLY_DEVIATION_RATIO = 0.12
"""Without history, the load is assumed to stay level and deviate by this within an hour."""
PRIOR_DEVIATION_EXPONENT = 0.3
PRIOR_SAMPLE_COUNT = 5
PRIOR_PEAK_DEVIATIONS = 0.7
PRIOR_DAILY_WEIGHT = 0.5
PRIOR_WEEKLY_WEIGHT = 0.25
RIDGE_PENALTY_FACTOR = 0.75
MIN_NOISE_VARIANCE = 0.002
LOG_OFFSET_RATIO = 0.1
"""This ratio of the mean rate is added to each rate, so that the logarithm of 0 is finite."""
LAG_BUDGET_SECONDS_PER_SMOOTHING_MINUTE = 20
REFIT_HISTORY_DIVISOR = 16
"""The model is fitted again once the history has grown by its length divided by this."""
MAX_REFIT_INTERVAL_SECONDS = 3 * HOUR
