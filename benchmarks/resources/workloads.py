"""The three configurations of job/CountingJob.java, and the load on each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.real.cluster import CHECKPOINT_INTERVAL_SECONDS
from benchmarks.traffic import generate_traffic
from schemas.units import DAY, HOUR, MINUTE

MAX_DELAY_SECONDS = 3 * MINUTE
PARTITION_COUNT = 12
PAYLOAD_BYTES = 1000


@dataclass(frozen=True)
class Workload:
    name: str
    peak_rate: float
    """Records per second."""
    parallelism: int
    """The initial value, which suffices for `peak_rate`."""
    start_hour: float
    """The time of day at which its load starts, so that the workloads' peaks are staggered."""
    cpu_ms: float = 0
    wait_ms: int = 0
    key_count: int = 1000
    state_bytes_per_key: int = 0
    task_manager_memory: str = "2048m"
    checkpoint_seconds: float = CHECKPOINT_INTERVAL_SECONDS


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("compute", 100, parallelism=2, start_hour=0, cpu_ms=4),
        Workload("io", 125, parallelism=8, start_hour=8, wait_ms=40),
        Workload(
            "heap",
            200,
            parallelism=4,
            start_hour=16,
            wait_ms=10,
            key_count=8000,
            state_bytes_per_key=64 * 1024,
            task_manager_memory="4096m",
            checkpoint_seconds=MINUTE,
        ),
    )
}


def build_record_counter(
    workload: Workload, cycle_seconds: float, cycle_count: int
) -> Callable[[float], float]:
    """Return the cumulative record count as a function of seconds, with a day in each cycle."""
    traffic = generate_traffic("daily", cycle_count + 1)
    day_seconds = np.asarray(traffic.times) - traffic.times[0] - workload.start_hour * HOUR
    is_in_run = (day_seconds >= 0) & (day_seconds <= cycle_count * DAY)
    times = day_seconds[is_in_run] * cycle_seconds / DAY
    rates = np.asarray(traffic.rates)[is_in_run]
    rates = rates * workload.peak_rate / rates.max()
    counts = np.cumulative_sum(rates[:-1] * np.diff(times), include_initial=True)
    return lambda elapsed_seconds: float(np.interp(elapsed_seconds, times, counts))
