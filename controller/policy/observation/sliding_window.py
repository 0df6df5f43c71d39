"""Turns one vertex's cumulative counters into rates and utilization over a sliding window."""

from operator import add, lt, sub
from typing import cast

from controller.policy.model.graph import POINTWISE_SHIP_STRATEGIES
from controller.policy.model.window import CounterSample, SlidingWindow, VertexLoad
from controller.policy.parameters.observation import (
    MAX_SAMPLE_GAP_SECONDS,
    MAX_WINDOW_SAMPLES,
    MIN_RECENT_SECONDS,
    MIN_WINDOW_SECONDS,
    STALE_METRICS_TIMEOUT_SECONDS,
    WINDOW_SECONDS,
)
from schemas.messages.snapshot import SubtaskValues, VertexMetrics

_FINISHED_WINDOW = SlidingWindow((), VertexLoad(0.0, 0.0, None, None, None, 0.0, None))


def update_window(window: SlidingWindow, metrics: VertexMetrics, time: float) -> SlidingWindow:
    if metrics.finished:
        return _FINISHED_WINDOW
    samples = window.samples
    if samples and time - samples[-1].time > MAX_SAMPLE_GAP_SECONDS:
        samples = ()
    sample = _read_counters(metrics, time)
    if sample is None:
        return SlidingWindow(samples)
    if not samples or _was_reset(samples[-1], sample):
        return SlidingWindow((sample,))
    previous_sample = samples[-1]
    if _is_repeated_sample(previous_sample, sample):
        is_stale = time - previous_sample.time > STALE_METRICS_TIMEOUT_SECONDS
        return SlidingWindow(samples) if is_stale else window
    while len(samples) > 1:
        remaining_seconds = time - samples[1].time
        if remaining_seconds < WINDOW_SECONDS and (
            len(samples) < MAX_WINDOW_SAMPLES or remaining_seconds < MIN_WINDOW_SECONDS
        ):
            break
        samples = samples[1:]
    return SlidingWindow((*samples, sample), compute_load(samples[0], sample, metrics.parallelism))


def get_recent_start(window: SlidingWindow) -> CounterSample:
    """Return the latest sample that is MIN_RECENT_SECONDS before the last, or else the first."""
    samples = window.samples
    for sample in samples[-2:0:-1]:
        if samples[-1].time - sample.time >= MIN_RECENT_SECONDS:
            return sample
    return samples[0]


def get_recent_load(window: SlidingWindow, parallelism: int) -> VertexLoad:
    return compute_load(get_recent_start(window), window.samples[-1], parallelism)


def compute_load(
    start_sample: CounterSample, end_sample: CounterSample, parallelism: int
) -> VertexLoad:
    if (
        end_sample.clock_ms is not None
        and start_sample.clock_ms is not None
        and end_sample.clock_ms > start_sample.clock_ms
    ):
        elapsed_ms = (end_sample.clock_ms - start_sample.clock_ms) / parallelism
    else:
        elapsed_ms = (end_sample.time - start_sample.time) * 1000
    rate_factor = 1000 / elapsed_ms
    input_rate = arrival_rate = (
        sum(end_sample.records_in) - sum(start_sample.records_in)
    ) * rate_factor
    output_rate = mean_utilization = max_utilization = None
    backpressure_ratio = min_pending_records = max_occupancy = None
    if end_sample.records_out is not None and start_sample.records_out is not None:
        output_rate = max(0.0, end_sample.records_out - start_sample.records_out) * rate_factor
    if end_sample.busy_ms is not None and start_sample.busy_ms is not None:
        busy_ms = end_sample.busy_ms - start_sample.busy_ms
        mean_utilization = max_utilization = _clamp_ratio(busy_ms / parallelism / elapsed_ms)
        if end_sample.subtask_busy_ms and start_sample.subtask_busy_ms:
            max_busy_ms = max(
                map(sub, end_sample.subtask_busy_ms, start_sample.subtask_busy_ms, strict=False)
            )
            max_utilization = max(mean_utilization, _clamp_ratio(max_busy_ms / elapsed_ms))
    if end_sample.backpressured_ms is not None and start_sample.backpressured_ms is not None:
        backpressured_ms = end_sample.backpressured_ms - start_sample.backpressured_ms
        backpressure_ratio = _clamp_ratio(backpressured_ms / parallelism / elapsed_ms)
    if end_sample.pending_records is not None and start_sample.pending_records is not None:
        backlog_growth = end_sample.pending_records - start_sample.pending_records
        arrival_rate = max(0.0, input_rate + backlog_growth * rate_factor)
        min_pending_records = min(end_sample.pending_records, start_sample.pending_records)
    if end_sample.source_times_ms and start_sample.source_times_ms:
        max_occupancy = _get_max_occupancy(
            start_sample.source_times_ms, end_sample.source_times_ms, elapsed_ms
        )
    elif max_utilization is not None:
        max_occupancy = _clamp_ratio(max_utilization + (backpressure_ratio or 0))
    return VertexLoad(
        input_rate,
        output_rate,
        mean_utilization,
        max_utilization,
        backpressure_ratio,
        arrival_rate,
        min_pending_records,
        max_occupancy,
    )


def _get_max_occupancy(
    start_times_ms: list[tuple[float, float]],
    end_times_ms: list[tuple[float, float]],
    elapsed_ms: float,
) -> float:
    """Subtasks are sampled at different times, so each is measured by its own clock."""
    max_occupancy, min_elapsed_ms = 0.0, elapsed_ms / 2
    for start_ms, end_ms in zip(start_times_ms, end_times_ms, strict=False):
        subtask_elapsed_ms = end_ms[1] - start_ms[1]
        if subtask_elapsed_ms > min_elapsed_ms:
            occupancy = (end_ms[0] - start_ms[0]) / subtask_elapsed_ms
            if occupancy > max_occupancy:
                max_occupancy = occupancy
    return min(max_occupancy, 1.0)


def _clamp_ratio(value: float) -> float:
    return 0.0 if value < 0 else 1.0 if value > 1 else value


def _read_counters(metrics: VertexMetrics, time: float) -> CounterSample | None:
    parallelism, is_source = metrics.parallelism, not metrics.inputs
    source_times_ms = min_clock_ms = None
    if (summary := metrics.summary) is None:
        records_in = _get_complete_values(metrics.records_in, parallelism)
        records_out = _get_complete_values(metrics.records_out, parallelism)
        subtask_busy_ms = _get_complete_values(metrics.busy_ms, parallelism)
        subtask_backpressured_ms = _get_complete_values(metrics.backpressured_ms, parallelism)
        subtask_idle_ms = _get_complete_values(metrics.idle_ms, parallelism)
        busy_ms = sum(subtask_busy_ms) if subtask_busy_ms else None
        backpressured_ms = sum(subtask_backpressured_ms) if subtask_backpressured_ms else None
        idle_ms = sum(subtask_idle_ms) if subtask_idle_ms else None
        if subtask_busy_ms and subtask_backpressured_ms and subtask_idle_ms:
            occupied_ms = map(add, subtask_busy_ms, subtask_backpressured_ms, strict=True)
            if is_source:
                source_times_ms = [
                    (subtask_occupied_ms, subtask_occupied_ms + subtask_idle_time_ms)
                    for subtask_occupied_ms, subtask_idle_time_ms in zip(
                        occupied_ms, subtask_idle_ms, strict=True
                    )
                ]
            elif _has_all_to_all_input(metrics):
                min_clock_ms = min(map(add, occupied_ms, subtask_idle_ms, strict=True))
    elif summary.subtasks == parallelism:
        records_in = _get_complete_values([summary.records_in], 1)
        records_out = _get_complete_values([summary.records_out], 1)
        subtask_busy_ms = _get_complete_values([summary.busiest_ms], 1)
        busy_ms, idle_ms = summary.busy_ms, summary.idle_ms
        backpressured_ms = summary.backpressured_ms
    else:
        return None
    if records_in is None:
        return None
    if is_source and not any(records_in):
        # Legacy sources count only the records that they emit.
        records_in = records_out or records_in
    clock_ms = None
    if busy_ms is not None and backpressured_ms is not None and idle_ms is not None:
        clock_ms = busy_ms + backpressured_ms + idle_ms
    return CounterSample(
        time,
        records_in,
        sum(records_out) if records_out else None,
        busy_ms,
        subtask_busy_ms,
        backpressured_ms,
        clock_ms,
        metrics.pending_records,
        source_times_ms,
        min_clock_ms,
    )


def _has_all_to_all_input(metrics: VertexMetrics) -> bool:
    """Without one, subtasks can finish one by one, which stops their clocks."""
    return any(edge.ship not in POINTWISE_SHIP_STRATEGIES for edge in metrics.inputs)


def _get_complete_values(subtask_values: SubtaskValues, parallelism: int) -> list[float] | None:
    """Return None unless every subtask has a value: a partial sum would understate the load."""
    if subtask_values is None or len(subtask_values) != parallelism or None in subtask_values:
        return None
    return cast("list[float]", subtask_values)


def _was_reset(previous_sample: CounterSample, current_sample: CounterSample) -> bool:
    """A region can fail over while the job stays RUNNING. Busy time may decrease without that."""
    return (
        len(current_sample.records_in) != len(previous_sample.records_in)
        or any(map(lt, current_sample.records_in, previous_sample.records_in, strict=True))
        or (
            current_sample.clock_ms is not None
            and previous_sample.clock_ms is not None
            and current_sample.clock_ms < previous_sample.clock_ms
        )
    )


def _is_repeated_sample(previous_sample: CounterSample, current_sample: CounterSample) -> bool:
    """An idle task's clock advances; that of a repeated sample does not."""
    if (
        current_sample.min_clock_ms is not None
        and current_sample.min_clock_ms == previous_sample.min_clock_ms
    ):
        return True
    if current_sample.clock_ms is not None and previous_sample.clock_ms is not None:
        return current_sample.clock_ms - previous_sample.clock_ms < 1
    return (
        current_sample.busy_ms is not None
        and current_sample.busy_ms == previous_sample.busy_ms
        and current_sample.records_in == previous_sample.records_in
    )
