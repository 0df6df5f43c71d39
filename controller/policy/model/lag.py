"""What is known of a source's backlog, lag and arrival rate, and of the network buffers."""

from typing import Literal

from msgspec import Struct

from controller.policy.parameters.observation import MAX_RECORDS_PER_OFFSET, OUTAGE_TIMEOUT_SECONDS

LagSignal = Literal["broker", "connector_lag", "event_time_lag", "pending_records", "saturation"]

ArrivalCounts = tuple[tuple[float, float], ...]
"""Past times, oldest first, each with the number of records that have arrived since."""


class ResidualBacklog(Struct, frozen=True, array_like=True):
    """A small count of pending records that an idle source does not reduce."""

    since: float
    record_count: float


class LagSample(Struct, frozen=True, array_like=True):
    time: float
    """The sample time, by the task's clock if it has one: Flink may serve a sample late."""
    records_read: float
    lag_seconds: float


class TimeLag(Struct, frozen=True):
    """The recent values of a source's event-time lag or connector lag gauge."""

    baseline_seconds: float = 0.0
    """The event-time lag of a source without a backlog: the producers' own lateness."""
    previous_lag_seconds: float | None = None
    """The raw gauge in the previous snapshot, if the source had no backlog then."""
    samples: tuple[LagSample, ...] = ()
    """Less the baseline, within one run: the last sample without a backlog, and those since."""
    anchor_rate: float | None = None
    """The arrival rate at the first sample, if that sample is without a backlog."""


class EndOffsets(Struct, frozen=True):
    partition_count: int | None
    samples: tuple[tuple[float, float], ...]
    """Times, oldest first, each with the sum of the end offsets."""
    records_read: float = 0.0
    offsets_read: float = 0.0
    """These two are decaying sums over the intervals in which the source had no backlog."""

    @property
    def records_per_offset(self) -> float:
        """Transaction markers and aborted records occupy offsets, but are never read."""
        ratio = self.records_read / self.offsets_read if self.offsets_read else 1
        return ratio if 0 < ratio < MAX_RECORDS_PER_OFFSET else 1


class BatchCycle(Struct, frozen=True, array_like=True):
    """One batch of input, and the gap after it."""

    start: float
    peak_rate: float = 0.0
    record_count: float = 0.0
    batch_end: float | None = None
    arrival_seconds: float = 0.0
    """For how long the batch is known to have been arriving."""


BatchCycles = tuple[BatchCycle, ...]
"""The cycles, oldest first; the last is still in progress."""


class Backlog(Struct, kw_only=True):
    """One source's lag estimate. Only `update_backlog` assigns to fields, on its own copy."""

    time: float = 0.0
    deployed_at: float = 0.0
    """`Topology.deployed_at` of the deployment that this describes."""
    is_first_sample: bool = False
    """The latest sample was the first of its run."""

    # The combined estimate
    lag_seconds: float | None = None
    """The age of the oldest waiting record."""
    signal: LagSignal | None = None
    """The origin of `lag_seconds`."""
    record_count: float | None = None
    """The best estimate of the backlog."""
    recent_rate: float | None = None
    """The arrival rate since about the previous sample. It is kept across a restart."""
    recent_throughput: float = 0.0
    is_rate_estimated: bool = False
    """The source lags, and no reliable count of its backlog gives the arrival rate."""

    # Saturation
    saturated_since: float | None = None
    """Since when a subtask has always been busy or backpressured. It is kept across a restart."""
    saturated_at: float | None = None
    """When the source was last saturated."""
    stalled_since: float | None = None
    """Since when it has been saturated with no sign that its backlog decreases."""

    # pendingRecords
    pending_record_count: float | None = None
    """The latest `pendingRecords`, if the source ever reported it."""
    records_read: float = 0.0
    """The records-in counter at that time."""
    arrival_counts: ArrivalCounts = ()
    residual_backlog: ResidualBacklog | None = None
    is_gauge_confirmed: bool = False
    """`pendingRecords` has shown the whole backlog of a restart, and has not been stale since."""

    # The other signals
    lag_gauge: TimeLag | None = None
    broker_lag: tuple[float, float] | None = None
    """The time and the seconds of the latest lag from the brokers."""
    end_offsets: EndOffsets | None = None

    # The traffic pattern
    caught_up_at: float | None = None
    """When this deployment of the job last had no backlog."""
    is_backfill: bool = False
    """The backlog predates the first sample of this deployment, so it is not current traffic."""
    backfill_rates: tuple[float, ...] = ()
    """The latest arrival rates by `pendingRecords`, during a backfill."""
    constant_lag: tuple[float, float] | None = None
    """A lag in seconds, and since when the source has had it while it had spare capacity."""
    is_lag_constant: bool = False
    batch_cycles: BatchCycles = ()
    batch_period_seconds: float | None = None
    """Set while the input arrives in periodic batches."""
    baseline_rate: float = 0.0
    """The mean arrival rate before any outage."""
    no_input_since: float | None = None

    def is_in_outage(self, time: float) -> bool:
        since = self.no_input_since
        return since is not None and time - since < OUTAGE_TIMEOUT_SECONDS

    @property
    def is_rate_reliable(self) -> bool:
        """The rate of periodic batches is computed from whole batches."""
        return not self.is_rate_estimated or self.batch_period_seconds is not None

    def get_saturated_seconds(self) -> float:
        return 0.0 if self.saturated_since is None else self.time - self.saturated_since


class BufferQueue(Struct, frozen=True, array_like=True):
    """The input buffers of one vertex, together with its senders' output buffers."""

    baseline_record_count: float
    """Records sent less records received, when the vertex last had spare capacity."""
    empty_at: float
    delay_seconds: float = 0.0
