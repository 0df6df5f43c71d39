"""The tuned constants of `observation` and `model`.

A `_RATIO` or a utilization is between 0 and 1, a `_FACTOR` multiplies, a `_WEIGHT` is that of the
newest value in a moving average, and a `_RATE` is in records per second.
"""

from schemas.units import DAY, HOUR, MINUTE

# Run state

# Caches and the JIT are cold for about this long after a restart.
WARMUP_SECONDS = 2 * MINUTE
# A start time further in the future comes from a wrong clock, and would prolong the warm-up.
MAX_CLOCK_SKEW_SECONDS = MINUTE
# Producers that derive the start time from an uptime report it slightly differently each time.
START_TIME_TOLERANCE_SECONDS = 2

# Changes

# Assumed until the job's first rescale has been measured.
DEFAULT_DOWNTIME_SECONDS = 20.0
DEFAULT_WARMUP_LOSS_SECONDS = 15.0
# The lead time follows an increase at once, and a decrease slowly.
LEAD_TIME_WEIGHT = 0.2
DOWNTIME_WEIGHT = 0.3
# The backoff after a failed change or an ineffective scale-up doubles with each attempt.
MIN_BACKOFF_SECONDS = HOUR
MAX_BACKOFF_SECONDS = DAY
# The attempt count is reset this long after a backoff has ended.
BACKOFF_RESET_SECONDS = DAY
# An allocation that crashed the job is avoided for this long.
CRASH_BACKOFF_SECONDS = DAY
# After this long, failures are no longer attributed to a change.
MAX_CHANGE_MONITORING_SECONDS = HOUR

# Restart loops

RESTART_LOOP_FAILURE_COUNT = 3
FAILURE_BASELINE_SECONDS = 30 * MINUTE
MAX_RECORDED_FAILURES = 30
# A job that fails at a constant interval shows up to 1.5 times its rate over three failures.
MIN_FAILURE_RATE_INCREASE_FACTOR = 2
# One or two failures just before a change are an incident, not a high failure rate.
MIN_INCIDENT_SPAN_SECONDS = 10 * MINUTE

# Sliding window

WINDOW_SECONDS = 30.0
# Flink accounts for busy time up to a second late, which would dominate a shorter window.
MIN_WINDOW_SECONDS = 6.0
# Bounds the state's size when snapshots are frequent.
MAX_WINDOW_SAMPLES = 4
# The shortest interval from which a recent rate is computed.
MIN_RECENT_SECONDS = 5.0
# Flink refreshes its metrics every 10 s, so a sample may be served twice.
STALE_METRICS_TIMEOUT_SECONDS = 25.0
# Samples that are further apart are not compared.
MAX_SAMPLE_GAP_SECONDS = 5 * MINUTE
# Occupancy is the busy and the backpressured time together.
MIN_SATURATED_OCCUPANCY = 0.95

# Lag

# Ratios of `max_delay`: a lag below the first counts as none, and one above the second matters.
NEGLIGIBLE_LAG_RATIO = 0.05
SIGNIFICANT_LAG_RATIO = 0.25
# A lag up to this ratio of `max_delay` is constant while it stays within the tolerance.
MAX_CONSTANT_LAG_RATIO = 0.5
CONSTANT_LAG_TOLERANCE_RATIO = 0.3
# Input below the baseline rate divided by this is an outage, until the timeout makes it normal.
OUTAGE_RATE_DROP_FACTOR = 100
OUTAGE_TIMEOUT_SECONDS = HOUR
BASELINE_RATE_DECAY_SECONDS = 5 * MINUTE
# A drop from a lower rate is a low-traffic topic, not an outage.
MIN_BASELINE_RATE = 1.0
# A saturated source whose gauge shows less input than this has a stale gauge.
MIN_PLAUSIBLE_BACKLOG_SECONDS = 0.1
# With this much backpressure, a source reads less than it could.
MIN_BACKPRESSURE_RATIO = 0.05
# A backfill's arrival rate is the median of this many samples. Fewer cannot exclude an outlier.
MAX_BACKFILL_RATE_SAMPLES = 7
MIN_BACKFILL_RATE_SAMPLES = 3
# A shorter queue in network buffers is the skew between the sample times of two counters.
MIN_QUEUE_SECONDS = 1.0

# Lag: pendingRecords

# Bounds the state's size under a long backlog.
MAX_ARRIVAL_COUNT_SAMPLES = 32
# Transaction markers, and records of an open transaction, are counted but never read.
MAX_RESIDUAL_RECORDS = 1000
RESIDUAL_TOLERANCE_RATIO = 0.2
MAX_RESIDUAL_OCCUPANCY = 0.7
# A residual backlog is ignored once it has lasted for this ratio of `max_delay`.
RESIDUAL_CONFIRMATION_RATIO = 0.5
# A restart validates the gauge if its backlog is at least this many seconds of input.
MIN_VALIDATION_BACKLOG_SECONDS = 3.0
MAX_VALIDATION_ERROR_RATIO = 0.4

# Lag: event-time and connector lag

LAG_BASELINE_DECAY_SECONDS = 10 * MINUTE
# A lag this far below the baseline shows that the late records were a transient burst.
OUTDATED_BASELINE_RATIO = 0.25
# The maximum over this interval hides the sawtooth of the gauge.
LAG_ENVELOPE_SECONDS = 40.0
# The samples from which the lag's trend is computed.
MIN_LAG_TREND_SAMPLES = 3
MIN_LAG_TREND_SECONDS = 3 * MIN_RECENT_SECONDS
MAX_LAG_TREND_SECONDS = 2 * MINUTE
# Below the maximum, since the retained samples span a little less than that.
MAX_REQUIRED_LAG_TREND_SECONDS = MAX_LAG_TREND_SECONDS * 0.9
# Bounds the arrival rate at five times the throughput: near 1, noise would dominate the estimate.
MAX_LAG_GROWTH_RATIO = 0.8

# Lag: broker offsets

RECORDS_PER_OFFSET_DECAY_SECONDS = 5 * MINUTE
# Closer to 1, the difference between offsets and records is the skew of their sample times.
MAX_RECORDS_PER_OFFSET = 0.85

# Lag: periodic batches

# Between batches, the arrival rate is at most this ratio of their peak rate.
MAX_BATCH_GAP_RATE_RATIO = 0.1
MAX_BATCH_PERIOD_SECONDS = HOUR
BATCH_PERIOD_TOLERANCE_FACTOR = 1.5
# Input that arrives for more of its period is continuous.
MAX_BATCH_DUTY_RATIO = 0.6
# The ratio of `max_delay` within which a batch must be processed.
BATCH_DELAY_BUDGET_RATIO = 0.6

# Capacity

CAPACITY_DECAY_SECONDS = 10 * MINUTE
# A saturated vertex of a lagging job shows its capacity directly, so older samples matter less.
LAGGING_CAPACITY_DECAY_SECONDS = 40.0
# For capacity estimation, a job lags above the lower of this ratio of `max_delay` and this time.
LAGGING_DELAY_RATIO = 0.5
LAGGING_DELAY_SECONDS = 30
# An estimate that was extrapolated to another parallelism counts as this much measurement.
MAX_RESCALED_SAMPLE_SECONDS = CAPACITY_DECAY_SECONDS / 4
# An estimate from a cold start is soon outdated, and counts as this much measurement.
MAX_WARMUP_SAMPLE_SECONDS = 20.0
# An estimate with this much measurement is not updated during a warm-up.
MIN_ESTABLISHED_SAMPLE_SECONDS = MINUTE
SATURATED_UTILIZATION = 0.9
# Below this ratio of one subtask's time, Flink's busy time is mostly rounding error.
MIN_MEASURABLE_UTILIZATION = 0.002
# Below this, one window is too noisy to replace the moving averages.
MIN_PESSIMISTIC_UTILIZATION = 0.3
# Below this total over the subtasks, processing rates are too noisy to compare across a rescale.
MIN_CONTENTION_UTILIZATION = 0.1
MAX_CONTENTION_EXPONENT = 0.3
# Equals half a doubling with linear scaling, so that one noisy rescale has little effect.
CONTENTION_PRIOR_WEIGHT = 0.25
# Each rescale reduces the weight of the earlier ones.
CONTENTION_DECAY_FACTOR = 0.9
# A window firing: utilization exceeds the factor times that which input explains, plus the excess.
BURST_UTILIZATION_FACTOR = 2
BURST_EXCESS_UTILIZATION = 0.1
BURST_DECAY_SECONDS = 3 * HOUR
# A saturated throughput this far below the estimate shows that busy time misses some work.
MAX_CAPACITY_ERROR_FACTOR = 1.5
# An idle source with this many seconds of backlog is limited by its fetches.
MIN_FETCH_LIMITED_BACKLOG_SECONDS = 5
FETCH_LIMIT_EXPIRY_SECONDS = DAY

# Skew

# The busiest subtask's utilization over the mean.
MIN_SKEW_FACTOR = 1.5
# At a lower parallelism, a few ordinary keys in one subtask look like one hot key.
MIN_HOT_KEY_PARALLELISM = 4
MIN_HOT_KEY_UTILIZATION = 0.2
# With a hot key: the capacity gain that justifies a restart, and that which justifies more slots.
MIN_RESCALE_GAIN_FACTOR = 1.2
MIN_FURTHER_GAIN_FACTOR = 1.1

# Active subtasks

# With fewer records per subtask in a window, one subtask may receive none by chance.
MIN_RECORDS_PER_SUBTASK = 20
# Bounds the state's size.
MAX_ACTIVE_SUBTASKS = 256
ACTIVE_SUBTASKS_CONFIRMATION_SECONDS = 5 * MINUTE
# Once the idle subtasks are removed, no metric shows whether the keys have changed.
ACTIVE_SUBTASKS_EXPIRY_SECONDS = HOUR
# More traffic may bring more keys.
MAX_ARRIVAL_GROWTH_FACTOR = 1.3

# Selectivity

# Long enough to span the firings of a window operator.
SELECTIVITY_DECAY_SECONDS = 20 * MINUTE
# Output comes from timers if input is below MIN_INPUT_RATE or its mean divided by the first
# factor, and output exceeds input by the second factor.
MIN_INPUT_RATE = 5.0
TIMER_INPUT_DROP_FACTOR = 100
TIMER_OUTPUT_FACTOR = 10

# Scale-up evaluation

# A smaller expected capacity gain is within the measurement noise.
MIN_EVALUATED_GAIN_FACTOR = 1.2
# Ratios of the expected gain: the scale-up succeeded above the first, and failed below the second.
SUFFICIENT_GAIN_RATIO = 0.35
NEGLIGIBLE_GAIN_RATIO = 0.1
# Utilization gives a capacity from the first value, and proves a shortfall from the second.
MIN_EVALUATED_UTILIZATION = 0.05
MIN_CONCLUSIVE_UTILIZATION = 0.5
# A task's first counters may be wrong, and stay in its window for this long.
EVALUATION_START_SECONDS = 45.0
EVALUATION_CONFIRMATION_SECONDS = MINUTE
EVALUATION_TIMEOUT_SECONDS = 15 * MINUTE
# A capacity that rises by more during the confirmation is that of a vertex still warming up.
MAX_WARMUP_GROWTH_FACTOR = 1.08
# The useful parallelism is the lowest that reaches this ratio of the measured capacity.
USEFUL_CAPACITY_RATIO = 0.95
# A saturated throughput outside these multiples of a throughput limit invalidates the limit.
MIN_LIMIT_THROUGHPUT_FACTOR = 0.7
MAX_LIMIT_THROUGHPUT_FACTOR = 1.3

# Scale-down check

# A lower ratio of the throughput before the scale-down is a drop.
MIN_THROUGHPUT_RATIO = 0.85
# With fewer records in a window, chance alone moves a rate by that much.
MIN_WINDOW_RECORDS = 200
THROUGHPUT_DROP_CONFIRMATION_SECONDS = 30.0
# A throughput that rises by more during the confirmation is that of a job still warming up.
MAX_RECOVERY_FACTOR = 1.03
SCALE_DOWN_CHECK_SECONDS = 5 * MINUTE

# JVM

# Flink refreshes its metrics every 10 s, so a shorter interval may contain no update.
JVM_USAGE_INTERVAL_SECONDS = 25.0
MAX_JVM_FAILURE_TIMES = 10
# Collections may be more frequent than snapshots, so one sample after a collection is no trough.
TROUGH_WINDOW_SECONDS = MINUTE
# Heap usage that is constant for this long is not accumulating garbage.
CONSTANT_USAGE_SECONDS = 2 * MINUTE
# A trough can include garbage, so only this long above the threshold ends a period of low usage.
HIGH_TROUGH_TIMEOUT_SECONDS = 10 * MINUTE
