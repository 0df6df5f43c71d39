"""The tuned constants of the CPU, heap, cache and network models, and of the shape optimizer."""

from schemas.units import DAY, GIB, HOUR, MIB, MINUTE

# CPU

LATEST_CPU_DECAY_SECONDS = 20.0
DAILY_CPU_DECAY_SECONDS = 12 * HOUR
PRIOR_IDLE_CORES = 0.03
"""What a TaskManager is assumed to use without input, until its load has varied."""
IDLE_PRIOR_WEIGHT = 0.05
MAX_IDLE_RATIO = 0.9
"""The highest ratio of a TaskManager's mean CPU time that is attributed to idling."""
DAILY_CPU_WEIGHT = 0.05
"""The weight of the whole day in the CPU time per record. It dominates while input is low."""
CONTENDED_CPU_UTILIZATION = 0.6
"""From here on, busy time includes a notable wait for a CPU."""
SATURATED_CPU_UTILIZATION = 0.9
MIN_IMBALANCE_CORES = 3 * PRIOR_IDLE_CORES
"""Below this mean usage, differences between TaskManagers are not due to records."""
IMBALANCE_PRIOR_WEIGHT = 0.02
"""A predicted imbalance this small shows nothing about how the cluster places subtasks."""
MIN_CPU_GAIN_FACTOR = 1.05
CPU_SATURATION_SECONDS = 2 * MINUTE
OVERLOAD_EXPIRY_SECONDS = 6 * HOUR
"""For this long, the throughput of saturated TaskManagers bounds what as few can do."""
MAX_CPU_INCREASE_FACTOR = 2

# Heap

MAX_LIVE_HEAP_RATIO = 0.7
"""A collector with flexible generations, such as G1, slows down above this."""
MAX_FIXED_GENERATION_HEAP_RATIO = 0.6
"""The serial and parallel collectors keep a third of the heap for young objects."""
HEAP_SCALE_UP_MARGIN_RATIO = 0.08
"""Live data this far above its maximum ratio is spread over more TaskManagers."""
MAX_SERIAL_COLLECTOR_CORES = 1
"""Up to this CPU limit, a JVM selects the serial collector."""
HEAP_WINDOW_SECONDS = 10 * MINUTE
"""The lowest usage within this long is taken to contain no garbage."""
SHORT_TROUGH_RATIO = 0.9
"""The part of a window's mean one-minute trough that is live data, even if the lowest is less."""
HEAP_NOISE_RATIO = 0.03
"""The uncertainty of a difference between two peaks, as a ratio of the heap."""
TYPICAL_HEAP_BYTES_PER_STATE_BYTE = 5
MAX_HEAP_BYTES_PER_STATE_BYTE = 20
"""Java objects are several times larger than their serialized, maybe compressed, form."""
OBSERVATION_EXPIRY_SECONDS = 2 * DAY + 2 * HOUR
"""Covers two recurrences of a daily peak."""

# Managed and network memory

MIN_CACHE_SLOWDOWN_FACTOR = 1.25
"""A smaller difference in the time per record is within its variation over a day."""
MIN_CACHE_SAMPLE_SECONDS = 5 * MINUTE
UNTESTED_CACHE_EXPONENT = 0.5
"""Below the smallest cache yet observed, a quarter of it is assumed to halve the speed."""
UNUSED_MANAGED_FRACTION = 0.05
"""Not 0, so that a later release of the job that uses RocksDB still starts."""
USED_MANAGED_FRACTIONS = (0.4, 0.6)
MIN_MANAGED_SLOT_BYTES = 128 * MIB
"""Two of RocksDB's write buffers."""
NETWORK_HEADROOM_FACTOR = 1.5
MAX_NETWORK_USAGE_FACTOR = 2
"""Pools take spare buffers, so usage above this multiple of the minimum shows no need."""
TRIMMED_NETWORK_FRACTION = 0.02
MIN_NETWORK_BYTES = 128 * MIB

# Shape

DEFAULT_CPU_RANGE = (0.5, 4.0)
DEFAULT_MEMORY_RANGE = (2 * GIB, 16 * GIB)
DEFAULT_SLOT_RANGE = (1, 32)
CANDIDATE_CORES = (0.5, 1, 1.5, 2, 2.5, 3, 4, 6, 8, 16)
CANDIDATE_SLOTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
CANDIDATE_MEMORY_FACTORS = (1, 1.25, 1.5, 2, 3, 4, 8)
"""Multiples of the memory that a CU includes with each core. Less would save nothing."""
RATE_LEVEL_COUNT = 12
"""The traffic history is reduced to this many equally frequent rates."""
PEAK_WINDOWS_PER_INTERVAL = 6
"""A job is sized for the peak within such a window: an hour, with the default `shape.interval`."""
SHAPE_HEADROOM_FACTOR = 1.2
"""The mean ratio of capacity to that peak that rescaling achieves."""
THREAD_HEADROOM_FACTOR = 1.5
"""A slot costs little, so threads get more headroom than CPU, against skew and slow calls."""
INTERVALS_PER_CYCLE = 4
"""With the default `shape.interval`, a day."""
PEAK_MARGIN_FACTOR = 2
PARTIAL_CYCLE_PEAK_MARGIN_FACTOR = 5
"""A new shape must reach this multiple of the recorded peak, if the current one does."""
MAX_UNOBSERVED_STATE_FACTOR = 1.5
"""The allowance for heap state at rates that the current shape has not seen."""
MAX_CAPACITY_LOSS_RATIO = 0.03
MIN_SHAPE_SAVING_RATIO = 0.1
"""A smaller saving is within the error of the estimate."""
MIN_PARTIAL_CYCLE_SAVING_RATIO = 0.2
"""Over a few hours, a saving may be only a closer rounding at that time's rate."""
REQUIRED_PEAK_FACTOR = 1.35
"""What replaces a shape without headroom at the recorded peak must reach this multiple of it."""
REDEPLOYMENT_PENALTY_FACTOR = 2
"""A redeployment counts as this many rescales."""
SHAPE_PAYBACK_SECONDS = DAY
EVALUATIONS_PER_INTERVAL = 3
REDEPLOYMENT_SECONDS = MINUTE
"""The assumed downtime of a redeployment, beyond that of a rescale."""
SHAPE_CHECK_SECONDS = HOUR
MAX_SHAPE_LATE_SECONDS = 10 * MINUTE
"""A new shape that exceeds `max_delay` for this long, without catching up, is reverted."""
MIN_LAG_DECREASE_RATIO = 0.02
MAX_SHAPE_GC_SECONDS = MINUTE
MAX_SHAPE_CHECKPOINT_FAILURES = 3
REJECTED_SHAPE_EXPIRY_SECONDS = 30 * DAY
REJECTED_SHAPE_MEMORY_FACTOR = 1.25
"""After a harmful shape, a candidate needs this much more memory per slot."""

# JobManager

MIN_JOB_MANAGER_CORES = 0.5
JOB_MANAGER_HEADROOM_FACTOR = 2
"""For its CPU and its live heap: a recovery needs more of both than a running job."""
