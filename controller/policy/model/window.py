"""A vertex's recent counter samples, and the load that they show."""

from msgspec import Struct

from controller.policy.parameters.observation import MIN_SATURATED_OCCUPANCY


class CounterSample(Struct, frozen=True, array_like=True):
    """A vertex's cumulative counters in one snapshot. Scalars are sums over the subtasks."""

    time: float
    records_in: list[float]
    """The input record count of each subtask, or the one total of a summary."""
    records_out: float | None
    busy_ms: float | None
    subtask_busy_ms: list[float] | None
    """The busy time of each subtask, or a summary's running total for the busiest subtask."""
    backpressured_ms: float | None
    clock_ms: float | None
    """Busy, idle and backpressured time together, which shows when Flink took the sample."""
    pending_records: float | None
    source_times_ms: list[tuple[float, float]] | None = None
    """For a source only: each subtask's occupied time, and its clock."""
    min_clock_ms: float | None = None
    """It stops advancing if any one subtask's metrics are frozen."""

    def get_task_age_seconds(self, parallelism: int) -> float | None:
        """Return the mean uptime of the subtasks."""
        return None if self.clock_ms is None else self.clock_ms / parallelism / 1000


class VertexLoad(Struct, frozen=True):
    """Means over a window. Rates are in records/s, and ratios are of one subtask's time."""

    input_rate: float
    output_rate: float | None
    mean_utilization: float | None
    max_subtask_utilization: float | None
    backpressure_ratio: float | None
    arrival_rate: float
    """For a source, the best estimate from its lag signals; otherwise `input_rate`."""
    min_pending_records: float | None
    """The smaller of the backlogs at the two ends of the window."""
    max_occupancy: float | None = None
    """The ratio of its time that the least idle subtask is busy or backpressured."""

    @property
    def is_saturated(self) -> bool:
        return (self.max_occupancy or 0) >= MIN_SATURATED_OCCUPANCY


class SlidingWindow(Struct, frozen=True):
    samples: tuple[CounterSample, ...] = ()
    load: VertexLoad | None = None
    """None while the vertex's metrics are missing or stale, or there is only one sample."""


LoadByVertex = dict[str, VertexLoad | None]
RateByVertex = dict[str, float]
