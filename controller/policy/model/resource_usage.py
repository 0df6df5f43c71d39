"""What has been measured about the CPU and the memory that a job's records and state need."""

from msgspec import Struct

from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.jvm import LiveHeap
from controller.policy.parameters.resources import OBSERVATION_EXPIRY_SECONDS


class CpuMoments(Struct, frozen=True, array_like=True):
    """Moving averages of the mean TaskManager's source records per second, and of its cores."""

    sample_seconds: float = 0.0
    rate: float = 0.0
    cores: float = 0.0
    rate_square: float = 0.0
    rate_cores: float = 0.0

    def add_sample(
        self, rate: float, cores: float, elapsed_seconds: float, decay_seconds: float
    ) -> CpuMoments:
        weight = elapsed_seconds / (self.sample_seconds + elapsed_seconds)
        return CpuMoments(
            min(self.sample_seconds + elapsed_seconds, decay_seconds),
            self.rate + (rate - self.rate) * weight,
            self.cores + (cores - self.cores) * weight,
            self.rate_square + (rate * rate - self.rate_square) * weight,
            self.rate_cores + (rate * cores - self.rate_cores) * weight,
        )


class CpuCounters(Struct, frozen=True, array_like=True):
    clock_seconds: float
    """By the tasks' own clock if they have one, since Flink serves metrics from a cache."""
    record_count: float
    cpu_ms: dict[str, float]
    """By TaskManager id."""


class CpuImbalance(Struct, frozen=True):
    """The busiest TaskManager's work over the mean, and the allocation at which it was measured."""

    factor: float
    parallelism: ParallelismByVertex
    slots: int
    task_manager_count: int


class CpuOverload(Struct, frozen=True):
    """The latest throughput of saturated TaskManagers. With less cache, each may be slower."""

    task_manager_count: int
    rate: float
    """Source records per second and TaskManager."""
    time: float


class CpuUsage(Struct, frozen=True, kw_only=True):
    limit_cores: float | None = None
    """The cores that one TaskManager can use."""
    utilization: float | None = None
    """The busiest TaskManager's usage, as a ratio of `limit_cores`."""
    saturated_since: float | None = None
    is_overloaded: bool = False
    """It is saturated, and records wait because of that."""
    overload: CpuOverload | None = None
    is_contended: bool = False
    """CPU is nearer to its limit than threads are, so busy time does not show their capacity."""
    latest: CpuMoments = CpuMoments()
    recent: CpuMoments = CpuMoments()
    daily: CpuMoments = CpuMoments()
    imbalance: CpuImbalance | None = None
    counters: CpuCounters | None = None
    mean_cores: dict[str, float] = {}
    """Each TaskManager's usage since the warm-up, averaged over `mean_seconds`."""
    mean_seconds: float = 0.0


class Peak(Struct, frozen=True, array_like=True):
    value: float
    time: float
    successor: tuple[float, float] | None = None
    """The highest value in the second half of its lifetime, and its time."""


class RecordTime(Struct, frozen=True, array_like=True):
    """The busy time of the keyed vertices per source record."""

    seconds: float
    sample_seconds: float
    observed_at: float


class HeapWindow(Struct, frozen=True):
    """The samples of live data since `start`, as ratios of the heap."""

    start: float
    min_ratios: dict[str, float] = {}
    """By TaskManager id."""
    ratio_sum: float = 0.0
    sample_count: int = 0
    max_reported_ratio: float = 0.0
    """The highest `live_memory_used`, which contains no garbage."""
    state_bytes_range: tuple[float, float] | None = None
    """The smallest and the largest checkpoint."""


class MemoryUsage(Struct, frozen=True, kw_only=True):
    heap_window: HeapWindow | None = None
    heap_peaks: dict[int, Peak] = {}
    """The ratio of live data to the heap under the current shape, by TaskManager count."""
    state_bytes: Peak | None = None
    has_fixed_generations: bool | None = None
    uses_managed_memory: bool | None = None
    network_ratio: float | None = None
    """The highest ratio of network memory that a TaskManager uses now."""
    record_times: dict[int, RecordTime] = {}
    """By the managed memory of all TaskManagers together, in bytes."""


class JobManagerUsage(Struct, frozen=True, kw_only=True):
    cpu_counter: tuple[float, float] | None = None
    """A time, and `cpu_ms` at it."""
    peak_cores: Peak | None = None
    live_heap: LiveHeap | None = None
    peak_heap_ratio: Peak | None = None


class ResourceUsage(Struct, frozen=True, kw_only=True):
    since: float | None = None
    """Since when the current deployment and shape have been observed."""
    task_manager_count: int = 0
    local_free_slots: int = 0
    """The free slots on those TaskManagers."""
    is_exclusive: bool = False
    """No other job's tasks run on those TaskManagers, so their usage is this job's."""
    cpu: CpuUsage = CpuUsage()
    memory: MemoryUsage = MemoryUsage()
    job_manager: JobManagerUsage = JobManagerUsage()


def update_peak(peak: Peak | None, value: float, time: float) -> Peak:
    if peak and peak.successor and time - peak.time >= OBSERVATION_EXPIRY_SECONDS:
        peak = Peak(*peak.successor)
    if peak is None or value >= peak.value or time - peak.time >= OBSERVATION_EXPIRY_SECONDS:
        return Peak(value, time)
    is_successor = time - peak.time >= OBSERVATION_EXPIRY_SECONDS / 2 and (
        peak.successor is None or value >= peak.successor[0]
    )
    return Peak(peak.value, peak.time, (value, time)) if is_successor else peak
