"""A TaskManager's live heap: a fixed part, plus state that divides among the TaskManagers."""

import math

from controller.policy.model.job_state import JobState
from controller.policy.observation.heap_peaks import estimate_live_ratio
from controller.policy.parameters.resources import (
    HEAP_NOISE_RATIO,
    MAX_FIXED_GENERATION_HEAP_RATIO,
    MAX_HEAP_BYTES_PER_STATE_BYTE,
    MAX_LIVE_HEAP_RATIO,
    MAX_SERIAL_COLLECTOR_CORES,
)


class HeapModel:
    """Values are ratios of the current heap. What is not yet known is assumed to be unfavorable."""

    def __init__(
        self, peaks: dict[int, float], state_bounds: tuple[float, float], max_live_ratio: float
    ) -> None:
        """`peaks` is by TaskManager count. `state_bounds` are known from other measurements."""
        self._max_live_ratio = max_live_ratio
        self._peaks = peaks
        min_count, max_count = min(peaks), max(peaks)
        self.min_state_ratio = 0.0
        self.max_state_ratio = min(peak * count for count, peak in peaks.items())
        if min_count < max_count:
            growth, span = peaks[min_count] - peaks[max_count], 1 / min_count - 1 / max_count
            upper_slope = max(growth + HEAP_NOISE_RATIO, HEAP_NOISE_RATIO) / span
            self.max_state_ratio = min(self.max_state_ratio, upper_slope)
            lower_slope = max(growth - HEAP_NOISE_RATIO, 0) / span
            self.min_state_ratio = min(self.max_state_ratio, lower_slope)
        lower_bound, upper_bound = state_bounds
        self.max_state_ratio = min(self.max_state_ratio, max(upper_bound, self.min_state_ratio))
        self.min_state_ratio = max(self.min_state_ratio, min(lower_bound, self.max_state_ratio))

    @property
    def fixed_ratio(self) -> float:
        """The part that is certainly no state."""
        return max(peak - self.max_state_ratio / count for count, peak in self._peaks.items())

    def find_min_count(
        self,
        heap_factor: float = 1,
        density_factor: float = 1,
        max_live_ratio: float | None = None,
        state_factor: float = 1,
    ) -> float:
        """Return the fewest TaskManagers that hold the live data, or infinity if none do.

        Each has `heap_factor` times the current heap, and `density_factor` times the subtasks.
        `state_factor` allows for state that has not been observed yet.
        """
        max_ratio = heap_factor * (max_live_ratio or self._max_live_ratio)
        if density_factor <= 1 <= heap_factor:
            # More TaskManagers do not lower the fixed part, however high it is.
            max_ratio = max(max_ratio, self.fixed_ratio + HEAP_NOISE_RATIO)
        min_counts = []
        # The prediction is linear in the state's size, so one of its bounds is the worst case.
        for state_ratio in (self.min_state_ratio, self.max_state_ratio):
            fixed_ratio = max(peak - state_ratio / count for count, peak in self._peaks.items())
            free_ratio = max_ratio - max(fixed_ratio, 0) * max(density_factor, 1)
            min_counts.append(
                state_factor * state_ratio / free_ratio if free_ratio > 0 else math.inf
            )
        min_count = max(min_counts)
        return max(1, math.ceil(min_count - 1e-9)) if math.isfinite(min_count) else min_count


def get_max_live_ratio(state: JobState, cores: float | None = None) -> float:
    """Return the highest ratio of live data for the collector, with `cores` if those change."""
    usage = state.estimates.resources
    current_cores = usage.cpu.limit_cores or state.topology.resource_spec.task_manager_cpu
    is_fixed = usage.memory.has_fixed_generations
    if is_fixed is None or (cores and cores <= MAX_SERIAL_COLLECTOR_CORES):
        is_fixed = (cores or current_cores) <= MAX_SERIAL_COLLECTOR_CORES
    return MAX_FIXED_GENERATION_HEAP_RATIO if is_fixed else MAX_LIVE_HEAP_RATIO


def build_heap_model(state: JobState) -> HeapModel | None:
    usage, jvm = state.estimates.resources, state.metrics.jvm
    memory, count, layout = usage.memory, usage.task_manager_count, state.topology.memory_layout
    peaks = {count: peak.value for count, peak in memory.heap_peaks.items()}
    if not peaks and usage.is_exclusive and len(jvm.live_heaps) >= count:
        window = memory.heap_window
        ratio = estimate_live_ratio(window, state, count) if window else jvm.max_live_heap_ratio
        peaks = {} if ratio is None else {count: ratio}
    if not peaks:
        return None
    min_state_ratio, max_state_ratio = 0.0, math.inf
    if layout and memory.state_bytes:
        max_bytes = memory.state_bytes.value * MAX_HEAP_BYTES_PER_STATE_BYTE
        max_state_ratio = max_bytes / layout.total_heap
    earlier_state = state.strategy_state.shape.heap_state_bytes
    if layout and earlier_state and earlier_state.time > state.topology.deployed_at:
        min_state_ratio = earlier_state.value / layout.total_heap
    return HeapModel(peaks, (min_state_ratio, max_state_ratio), get_max_live_ratio(state))
