"""The tuned constants of the memory and CPU rules."""

import math

from schemas.units import DAY, GIB, MIB, MINUTE

MIN_PROCESS_BYTES = math.ceil(1.6 * GIB / MIB) * MIB
MIN_TASK_HEAP_BYTES = 128 * MIB
# A smaller change of the process size is not worth a restart.
MIN_MEMORY_INCREASE_RATIO = 0.02
MIN_MEMORY_DECREASE_RATIO = 0.1
MEMORY_DECREASE_STEP_BYTES = 128 * MIB
"""Whole steps keep a recommendation from changing with each new peak."""
MAX_PEAK_HEAP_RATIO = 0.9
"""The highest peak live data after a decrease, as a ratio of the `scale_up.memory` threshold."""
OOM_RELEVANCE_SECONDS = DAY
GC_WAIT_TIMEOUT_SECONDS = 5 * MINUTE
"""The longest that a scale-up waits for the GC rule to fire."""

MAX_CPU_UTILIZATION = 0.85
TARGET_CPU_UTILIZATION = 0.65
MIN_CPU_UTILIZATION = 0.35
CPU_STEP_CORES = 0.25
MIN_CPU_CORES = 0.5
