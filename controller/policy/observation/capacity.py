"""Estimates a vertex's capacity at any parallelism from its busy time."""

import math

from msgspec.structs import replace

from controller.policy.model.estimates import ActiveSubtasks, CapacityEstimate
from controller.policy.model.graph import Vertex
from controller.policy.model.window import VertexLoad
from controller.policy.observation.active_subtasks import get_max_share
from controller.policy.parameters.observation import (
    BURST_DECAY_SECONDS,
    BURST_EXCESS_UTILIZATION,
    BURST_UTILIZATION_FACTOR,
    CAPACITY_DECAY_SECONDS,
    CONTENTION_DECAY_FACTOR,
    FETCH_LIMIT_EXPIRY_SECONDS,
    LAGGING_CAPACITY_DECAY_SECONDS,
    MAX_CAPACITY_ERROR_FACTOR,
    MAX_RESCALED_SAMPLE_SECONDS,
    MIN_BACKPRESSURE_RATIO,
    MIN_CONTENTION_UTILIZATION,
    MIN_FETCH_LIMITED_BACKLOG_SECONDS,
    MIN_FURTHER_GAIN_FACTOR,
    MIN_HOT_KEY_PARALLELISM,
    MIN_HOT_KEY_UTILIZATION,
    MIN_MEASURABLE_UTILIZATION,
    MIN_PESSIMISTIC_UTILIZATION,
    MIN_RESCALE_GAIN_FACTOR,
    MIN_SKEW_FACTOR,
    SATURATED_UTILIZATION,
)


class CapacityModel:
    """Maps a parallelism to the input rate at which the vertex's busiest subtask saturates."""

    def __init__(
        self,
        vertex: Vertex,
        estimate: CapacityEstimate,
        active_subtasks: ActiveSubtasks | None = None,
    ) -> None:
        confirmed_subtasks = (
            active_subtasks if active_subtasks and active_subtasks.is_confirmed else None
        )
        self._active_subtasks = confirmed_subtasks
        self._unit_count = vertex.partition_or_key_group_count
        self._key_group_count = self._unit_count if vertex.is_keyed else None
        self._measured_parallelism = self.get_effective_parallelism(estimate.parallelism)
        self._contention_exponent = estimate.contention_exponent
        self._processing_rate = estimate.subtask_processing_rate
        if estimate.fetch_limit:
            self._processing_rate = min(self._processing_rate, estimate.fetch_limit[0])
        max_share = 0.0
        if estimate.total_utilization > MIN_MEASURABLE_UTILIZATION:
            max_share = estimate.max_subtask_utilization / estimate.total_utilization
        self._imbalance = max(0.0, max_share / self._get_even_share(self._measured_parallelism) - 1)
        """The ratio by which the busiest subtask exceeds an even share of the work."""
        self._hot_key_share = 0.0
        """The ratio of the work that no parallelism divides."""
        if confirmed_subtasks:
            self._hot_key_share = max_share = max(confirmed_subtasks.shares.values())
            if self._key_group_count:
                self._hot_key_share = self._get_hot_key_share(
                    max_share, confirmed_subtasks.parallelism
                )
        elif (
            self._unit_count
            and self._imbalance > MIN_SKEW_FACTOR - 1
            and estimate.max_subtask_utilization >= MIN_HOT_KEY_UTILIZATION
        ):
            self._hot_key_share = self._get_hot_key_share(max_share, self._measured_parallelism)

    def __call__(self, parallelism: int) -> float:
        """Return the capacity at `parallelism`, in records/s."""
        processing_rate = self.get_subtask_processing_rate(parallelism)
        return processing_rate / self.get_max_subtask_share(parallelism)

    def get_max_useful_parallelism(self, current_parallelism: int, max_parallelism: int) -> int:
        """Return the parallelism up to `max_parallelism` beyond which a hot key prevents a gain."""
        if not self._hot_key_share or max_parallelism <= current_parallelism:
            return max_parallelism
        if self(max_parallelism) < self(current_parallelism) * MIN_RESCALE_GAIN_FACTOR:
            return current_parallelism
        return self.find_min_parallelism(
            self(max_parallelism) / MIN_FURTHER_GAIN_FACTOR, current_parallelism, max_parallelism
        )

    def get_effective_parallelism(self, parallelism: int) -> int:
        """Return the lowest parallelism with as few partitions or key groups per subtask."""
        if not self._unit_count or self._active_subtasks:
            return parallelism
        max_units_per_subtask = -(-self._unit_count // parallelism)
        return -(-self._unit_count // max_units_per_subtask)

    def get_max_subtask_share(self, parallelism: int) -> float:
        """Return the busiest subtask's ratio of the vertex's work."""
        active_subtasks, hot_key_share = self._active_subtasks, self._hot_key_share
        if active_subtasks and parallelism <= active_subtasks.parallelism:
            return get_max_share(active_subtasks, self._key_group_count, parallelism)
        if active_subtasks and not self._key_group_count:
            return hot_key_share
        even_share = self._get_even_share(parallelism)
        if active_subtasks or (hot_key_share and parallelism > self._measured_parallelism):
            return hot_key_share + (1 - hot_key_share) * even_share
        if not self._imbalance:
            return even_share
        # Imbalance averages out over fewer, larger subtasks, as the square root of their size.
        growth_factor = self.get_effective_parallelism(parallelism) / self._measured_parallelism
        return min(1.0, even_share * (1 + self._imbalance * math.sqrt(growth_factor)))

    def get_subtask_processing_rate(self, parallelism: int) -> float:
        if self._active_subtasks or not self._contention_exponent:
            return self._processing_rate
        growth_factor = self.get_effective_parallelism(parallelism) / self._measured_parallelism
        if growth_factor <= 1:
            # A subtask may be faster after a scale-down, but that is not safe to assume.
            return self._processing_rate
        return self._processing_rate * math.pow(growth_factor, -self._contention_exponent)

    def find_min_parallelism(self, rate: float, min_parallelism: int, max_parallelism: int) -> int:
        """Return the lowest parallelism in the range for `rate`, capped at the range's capacity."""
        rate = min(rate, self(max_parallelism))
        if self._active_subtasks:
            # Capacity is not monotonic here: keys share a subtask only at some parallelisms.
            for parallelism in range(
                min_parallelism, min(max_parallelism, self._active_subtasks.parallelism) + 1
            ):
                if self(parallelism) >= rate:
                    return parallelism
        while min_parallelism < max_parallelism:
            middle_parallelism = (min_parallelism + max_parallelism) // 2
            min_parallelism, max_parallelism = (
                (min_parallelism, middle_parallelism)
                if self(middle_parallelism) >= rate
                else (middle_parallelism + 1, max_parallelism)
            )
        return min_parallelism

    def _get_hot_key_share(self, max_share: float, parallelism: int) -> float:
        """Solve max_share = hot_key_share + (1 - hot_key_share) * even_share."""
        if parallelism < MIN_HOT_KEY_PARALLELISM:
            return 0.0
        even_share = self._get_even_share(parallelism)
        return (max_share - even_share) / (1 - even_share)

    def _get_even_share(self, parallelism: int) -> float:
        unit_count = self._unit_count
        return -(-unit_count // parallelism) / unit_count if unit_count else 1 / parallelism


def update_capacity_estimate(
    estimate: CapacityEstimate | None,
    vertex: Vertex,
    load: VertexLoad,
    elapsed_seconds: float,
    is_lagging: bool,
) -> CapacityEstimate | None:
    """An idle vertex gives no measurement, so its estimate is kept while there is no input."""
    input_rate, parallelism = load.input_rate, vertex.parallelism
    mean_utilization, max_utilization = load.mean_utilization, load.max_subtask_utilization
    if mean_utilization is None or max_utilization is None:
        return estimate
    if input_rate <= 0:
        return estimate and replace(
            estimate, max_burst_seconds=_decay_burst(estimate, elapsed_seconds)
        )
    total_utilization = mean_utilization * parallelism
    if estimate is None:
        return CapacityEstimate(
            parallelism, input_rate, total_utilization, max_utilization, elapsed_seconds
        )
    if estimate.parallelism != parallelism:
        estimate = _rescale_estimate(estimate, vertex)
    decay_seconds = CAPACITY_DECAY_SECONDS
    if is_lagging and max_utilization >= SATURATED_UTILIZATION:
        decay_seconds = LAGGING_CAPACITY_DECAY_SECONDS
    weight = elapsed_seconds / (min(estimate.sample_seconds, decay_seconds) + elapsed_seconds)
    # A burst is detected by the mean: at the end of a catch-up, one subtask may be busy alone.
    expected_mean_utilization = (
        input_rate * estimate.total_utilization / estimate.input_rate / parallelism
    )
    burst_seconds = 0.0
    if (
        mean_utilization
        > BURST_UTILIZATION_FACTOR * expected_mean_utilization + BURST_EXCESS_UTILIZATION
    ):
        burst_seconds = estimate.burst_seconds + max_utilization * parallelism * elapsed_seconds
    average_max_utilization = estimate.max_subtask_utilization
    return CapacityEstimate(
        parallelism,
        estimate.input_rate + (input_rate - estimate.input_rate) * weight,
        estimate.total_utilization + (total_utilization - estimate.total_utilization) * weight,
        average_max_utilization + (max_utilization - average_max_utilization) * weight,
        min(estimate.sample_seconds + elapsed_seconds, CAPACITY_DECAY_SECONDS),
        estimate.previous_measurement,
        estimate.contention_sums,
        estimate.fetch_limit,
        burst_seconds,
        max(burst_seconds, _decay_burst(estimate, elapsed_seconds)),
    )


def _decay_burst(estimate: CapacityEstimate, elapsed_seconds: float) -> float:
    burst_seconds = estimate.max_burst_seconds
    return burst_seconds and burst_seconds * math.exp(-elapsed_seconds / BURST_DECAY_SECONDS)


def is_fetch_limited(load: VertexLoad) -> bool:
    """A source that waits for its broker looks idle. With a backlog, it reads at its capacity."""
    return (
        0 < load.input_rate * MIN_FETCH_LIMITED_BACKLOG_SECONDS < (load.min_pending_records or 0)
        and load.backpressure_ratio is not None
        and load.backpressure_ratio < MIN_BACKPRESSURE_RATIO
        and (load.max_subtask_utilization or 0) < SATURATED_UTILIZATION
    )


def is_capacity_overestimated(
    estimate: CapacityEstimate, vertex: Vertex, recent_load: VertexLoad
) -> bool:
    """Asynchronous I/O shows almost no busy time until its queue is full.

    A stall or a window firing saturates a vertex too, but at less than its average throughput.
    """
    return (
        (recent_load.max_subtask_utilization or 0) >= SATURATED_UTILIZATION
        and recent_load.input_rate >= estimate.input_rate
        and CapacityModel(vertex, estimate)(vertex.parallelism)
        > recent_load.input_rate * MAX_CAPACITY_ERROR_FACTOR
    )


def update_fetch_limit(
    estimate: CapacityEstimate, vertex: Vertex, load: VertexLoad, time: float, is_at_capacity: bool
) -> CapacityEstimate:
    """Set the limit if `is_at_capacity`; otherwise, increase an existing one or let it expire."""
    fetch_limit = estimate.fetch_limit
    if not (fetch_limit or is_at_capacity):
        return estimate
    max_share = CapacityModel(vertex, estimate).get_max_subtask_share(vertex.parallelism)
    subtask_rate = load.input_rate * max_share
    if is_at_capacity or not fetch_limit:
        return set_fetch_limit(estimate, subtask_rate, time)
    max_rate, expires_at = fetch_limit
    fetch_limit = (max(max_rate, subtask_rate), expires_at) if time < expires_at else None
    return replace(estimate, fetch_limit=fetch_limit)


def set_fetch_limit(
    estimate: CapacityEstimate, subtask_rate: float, time: float
) -> CapacityEstimate:
    return replace(estimate, fetch_limit=(subtask_rate, time + FETCH_LIMIT_EXPIRY_SECONDS))


def get_pessimistic_estimate(
    estimate: CapacityEstimate, vertex: Vertex, load: VertexLoad | None
) -> CapacityEstimate:
    """Return an estimate from `load` alone if that gives a lower capacity, or else `estimate`."""
    if (
        not load
        or not load.input_rate
        or not load.mean_utilization
        or (load.max_subtask_utilization or 0) < MIN_PESSIMISTIC_UTILIZATION
    ):
        return estimate
    current_estimate = replace(
        estimate,
        parallelism=vertex.parallelism,
        input_rate=load.input_rate,
        total_utilization=load.mean_utilization * vertex.parallelism,
        max_subtask_utilization=load.max_subtask_utilization,
    )
    return min(
        estimate,
        current_estimate,
        key=lambda candidate: CapacityModel(vertex, candidate)(vertex.parallelism),
    )


def _rescale_estimate(estimate: CapacityEstimate, vertex: Vertex) -> CapacityEstimate:
    """Extrapolate to the vertex's new parallelism, with a low weight against new measurements."""
    product_sum, square_sum = estimate.contention_sums
    processing_rate = estimate.subtask_processing_rate
    is_measurable = estimate.total_utilization > MIN_CONTENTION_UTILIZATION
    if estimate.previous_measurement and is_measurable:
        previous_parallelism, previous_rate = estimate.previous_measurement
        log_growth = math.log(estimate.parallelism / previous_parallelism)
        log_slowdown = math.log(previous_rate / processing_rate)
        product_sum = CONTENTION_DECAY_FACTOR * product_sum + log_growth * log_slowdown
        square_sum = CONTENTION_DECAY_FACTOR * square_sum + log_growth * log_growth
    model = CapacityModel(vertex, replace(estimate, fetch_limit=None))
    total_utilization = estimate.input_rate / model.get_subtask_processing_rate(vertex.parallelism)
    return CapacityEstimate(
        vertex.parallelism,
        estimate.input_rate,
        total_utilization,
        total_utilization * model.get_max_subtask_share(vertex.parallelism),
        min(estimate.sample_seconds, MAX_RESCALED_SAMPLE_SECONDS),
        (estimate.parallelism, processing_rate) if is_measurable else None,
        (product_sum, square_sum),
        estimate.fetch_limit,
        max_burst_seconds=estimate.max_burst_seconds,
    )
