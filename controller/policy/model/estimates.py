"""What has been measured about each vertex: capacity, selectivity and the effect of rescales."""

from msgspec import Struct

from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.window import RateByVertex
from controller.policy.parameters.observation import (
    ACTIVE_SUBTASKS_CONFIRMATION_SECONDS,
    CONTENTION_PRIOR_WEIGHT,
    MAX_CONTENTION_EXPONENT,
    MIN_MEASURABLE_UTILIZATION,
    THROUGHPUT_DROP_CONFIRMATION_SECONDS,
)


class CapacityEstimate(Struct, frozen=True):
    """Moving averages, measured at one parallelism and kept across rescales."""

    parallelism: int
    input_rate: float
    total_utilization: float
    """The sum of the subtasks' utilizations."""
    max_subtask_utilization: float
    sample_seconds: float
    """The duration of the measurements in the averages."""
    previous_measurement: tuple[int, float] | None = None
    """The previous parallelism, and `subtask_processing_rate` at it."""
    contention_sums: tuple[float, float] = (0.0, 0.0)
    """Least-squares sums over past rescales, of log processing rate lost by log parallelism."""
    fetch_limit: tuple[float, float] | None = None
    """A subtask's throughput under a backlog, where busy time suggests more, and its expiry."""
    burst_seconds: float = 0.0
    """Subtask-seconds of the current burst of work that input does not explain: a window firing."""
    max_burst_seconds: float = 0.0

    @property
    def subtask_processing_rate(self) -> float:
        """Records that one subtask processes per second of busy time."""
        return self.input_rate / max(self.total_utilization, MIN_MEASURABLE_UTILIZATION)

    @property
    def contention_exponent(self) -> float:
        """`subtask_processing_rate` is proportional to `parallelism ** -contention_exponent`."""
        product_sum, square_sum = self.contention_sums
        exponent = product_sum / (square_sum + CONTENTION_PRIOR_WEIGHT)
        return min(max(exponent, 0), MAX_CONTENTION_EXPONENT)


class ActiveSubtasks(Struct, frozen=True):
    """The subtasks that receive records, in a vertex where the others receive none."""

    parallelism: int
    shares: dict[int, float]
    """The highest observed ratio of the vertex's records, by subtask index."""
    since: float
    observed_at: float
    arrival_rate: float
    """The job's arrival rate at `observed_at`."""

    @property
    def is_confirmed(self) -> bool:
        return self.observed_at - self.since >= ACTIVE_SUBTASKS_CONFIRMATION_SECONDS


class EdgeSelectivity(Struct, frozen=True, array_like=True):
    """Moving averages of the rate that an edge delivers, and of its sender's input rate."""

    delivered_rate: float
    sender_input_rate: float
    sample_seconds: float


Selectivities = dict[str, dict[str, EdgeSelectivity]]
"""The selectivity of each edge, keyed by receiver id and then by sender id."""


class ScaleUpEvaluation(Struct, frozen=True):
    """Checks whether a vertex's scale-up to `parallelism` increased its capacity."""

    baseline: CapacityEstimate
    """The estimate when the scale-up was issued."""
    parallelism: int
    shortfall: tuple[float, float] | None = None
    """The run's age when the warm vertex began to miss the expected gain, and its capacity then."""


class ThroughputLimit(Struct, frozen=True):
    """A vertex's throughput did not increase beyond `parallelism`."""

    parallelism: int
    max_rate: float
    """The highest throughput that the vertex reached."""
    attempted_parallelism: int
    is_skewed: bool
    detected_at: float
    attempt_count: int
    retry_at: float


class ScaleDownCheck(Struct, frozen=True):
    """Checks whether a scale-down from `previous` to `target` reduced the job's throughput."""

    previous: ParallelismByVertex
    target: ParallelismByVertex
    baseline_rates: RateByVertex
    """Each source's sustained throughput when the scale-down was issued."""
    low_since: float | None = None
    low_rates: RateByVertex = {}
    """The throughput of each source that has been below its baseline since `low_since`."""
    was_saturated: bool = False
    """Busy time showed the limit, so the capacity estimates already include it."""

    def has_failed(self, time: float) -> bool:
        since = self.low_since
        return since is not None and time - since >= THROUGHPUT_DROP_CONFIRMATION_SECONDS
