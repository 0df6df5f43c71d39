"""What is known of a job's JVMs: heap, GC and CPU usage, out-of-memory errors and failures."""

from msgspec import Struct
from msgspec.structs import replace

from controller.policy.model.condition_timers import ConditionTimer
from schemas.messages.snapshot import OomKind


class LiveHeap(Struct, frozen=True, array_like=True):
    """One JVM's estimate of its live data. Ratios are of the maximum heap size."""

    live_ratio: float
    """`live_memory_used`, or else the latest trough of `memory_used`, which is an upper bound."""
    high_since: float | None = None
    """Since when usage after collections has exceeded the threshold in every sample."""
    used_ratio: float | None = None
    """The latest `memory_used`."""
    used_changed_at: float = 0.0
    gc_ms: float | None = None
    window_start: float | None = None
    """A trough window starts at a collection."""
    window_min_ratio: float = 0.0
    is_reported: bool = False
    """Whether `live_ratio` is `live_memory_used`."""

    @property
    def is_after_collection(self) -> bool:
        """Before the first collection that is observed, `live_ratio` may be mostly garbage."""
        return self.is_reported or self.window_start is not None


class JvmUsage(Struct, frozen=True):
    """GC and CPU time over the latest interval."""

    time: float = 0.0
    counters: dict[str, tuple[float | None, float | None]] = {}
    """`gc_ms` and `cpu_ms` at `time`, by JVM id."""
    max_gc_ratio: float | None = None
    """The highest ratio of its time that a TaskManager spent in GC."""
    job_manager_gc_ratio: float | None = None
    max_cpu_cores: float | None = None
    """The usage of the busiest TaskManager."""
    high_gc_since: dict[str, float] = {}
    """Since when each TaskManager has been above the GC threshold."""
    job_manager_high_gc_since: float | None = None


class CpuPeak(Struct, frozen=True):
    """The highest CPU usage of a warm TaskManager, over the last one to two days."""

    since: float
    current_day_cores: float
    previous_day_cores: float | None = None


class JvmState(Struct, frozen=True):
    time: float = 0.0
    max_live_heap_ratio: float | None = None
    """The highest ratio of live data to heap size among the TaskManagers."""
    high_heap_since: dict[str, float] = {}
    """Since when each TaskManager's live data has been above the scale-up threshold."""
    low_heap_timer: ConditionTimer | None = None
    """All heaps are below the scale-down threshold. It is kept across rescales, with their peak."""
    usage: JvmUsage = JvmUsage()
    cpu_peak: CpuPeak | None = None
    oom_count: float | None = None
    oom_at: float | None = None
    """The time of the latest out-of-memory error at the current memory size."""
    max_oom_process_bytes: int = 0
    """The largest TaskManager that ran out of heap, or whose container was killed."""
    failure_count: float | None = None
    failure_times: tuple[float, ...] = ()
    counter_source: str | None = None
    """The snapshots' `counted_by`. Counts from different sources are not comparable."""
    live_heaps: dict[str, LiveHeap] = {}
    """The live data estimates, keyed by TaskManager id."""
    oom_kind: OomKind | None = None
    """The kind of the latest error. None means heap."""
    oom_options: dict[str, str] | None = None
    """The TaskManager memory options at `oom_at`."""
    has_observed_oom: bool = False
    """Whether any error occurred while the job was monitored."""

    def reset_usage(self) -> JvmState:
        return replace(
            self, high_heap_since={}, low_heap_timer=None, live_heaps={}, usage=JvmUsage()
        )

    def reset_after_resize(self, has_memory_changed: bool) -> JvmState:
        """Measurements under another resource spec do not apply to the new one."""
        oom_at = None if has_memory_changed else self.oom_at
        return replace(self.reset_usage(), cpu_peak=None, oom_at=oom_at)
