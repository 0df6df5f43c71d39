"""Derives Flink's per-second gauges, which the baselines read, from the counters in snapshots."""

from collections import deque
from datetime import datetime
from typing import NamedTuple, cast

from schemas.messages.snapshot import Snapshot, VertexMetrics

GAUGE_WINDOW_SECONDS = 60.0  # Flink averages its meters and time gauges over one minute.


class Counters(NamedTuple):
    """Summed over subtasks, except `subtask_busy_ms`."""

    records_in: float
    records_out: float
    busy_ms: float
    backpressured_ms: float
    uptime_ms: float
    """Busy, backpressured and idle time: the clock at which the counters were sampled."""
    subtask_busy_ms: list[float]
    """The busy time of each subtask; from a summary, only the maximum."""


class Gauges(NamedTuple):
    counters: Counters
    input_rate: float
    backpressure_ratio: float
    mean_utilization: float
    max_utilization: float
    min_utilization: float


_ZERO_COUNTERS = Counters(0, 0, 0, 0, 0, [0])


class GaugeReader:
    def __init__(self) -> None:
        self._running_since: datetime | None = None
        self._samples: deque[tuple[float, dict[str, Counters]]] = deque()

    def read_gauges(self, snapshot: Snapshot) -> dict[str, Gauges] | None:
        """Return the gauges by vertex id, or None unless all tasks run and report metrics."""
        if snapshot.status != "RUNNING" or not snapshot.running_since:
            return None
        samples, now = self._samples, snapshot.time.timestamp()
        if snapshot.running_since != self._running_since:
            self._running_since = snapshot.running_since
            samples.clear()
            samples.append((self._running_since.timestamp(), {}))
        current_counters_by_vertex = {}
        for vertex in snapshot.operators:
            if not (counters := read_counters(vertex)):
                return None
            current_counters_by_vertex[vertex.id] = counters
        while len(samples) > 1 and samples[1][0] <= now - GAUGE_WINDOW_SECONDS:
            samples.popleft()
        previous_counters_by_vertex = samples[0][1]
        samples.append((now, current_counters_by_vertex))
        return {
            vertex.id: _compute_gauges(
                vertex,
                current_counters_by_vertex[vertex.id],
                previous_counters_by_vertex.get(vertex.id),
            )
            for vertex in snapshot.operators
        }


def read_counters(vertex: VertexMetrics) -> Counters | None:
    """Return None if any subtask lacks a counter."""
    if vertex.finished:
        return _ZERO_COUNTERS
    value_lists = [
        vertex.records_in,
        vertex.records_out,
        vertex.busy_ms,
        vertex.backpressured_ms,
        vertex.idle_ms,
        vertex.busy_ms,
    ]
    if summary := vertex.summary:
        value_lists = [
            [summary.records_in],
            [summary.records_out],
            [summary.busy_ms],
            [summary.backpressured_ms],
            [summary.idle_ms],
            [summary.busiest_ms],
        ]
    if any(not subtask_values or None in subtask_values for subtask_values in value_lists):
        return None
    *summed_lists, subtask_busy_ms = cast(list[list[float]], value_lists)
    records_in, records_out, busy_ms, backpressured_ms, idle_ms = map(sum, summed_lists)
    uptime_ms = busy_ms + backpressured_ms + idle_ms
    return Counters(records_in, records_out, busy_ms, backpressured_ms, uptime_ms, subtask_busy_ms)


def _compute_gauges(
    vertex: VertexMetrics, current_counters: Counters, previous_counters: Counters | None
) -> Gauges:
    if (
        not previous_counters
        or previous_counters.uptime_ms >= current_counters.uptime_ms
        or len(previous_counters.subtask_busy_ms) != len(current_counters.subtask_busy_ms)
    ):
        previous_counters = _ZERO_COUNTERS._replace(
            subtask_busy_ms=[0] * len(current_counters.subtask_busy_ms)
        )
    if not (total_ms := current_counters.uptime_ms - previous_counters.uptime_ms):
        return Gauges(current_counters, 0, 0, 0, 0, 0)
    interval_ms = total_ms / vertex.parallelism
    busy_ms_deltas = [
        end_ms - start_ms
        for end_ms, start_ms in zip(
            current_counters.subtask_busy_ms, previous_counters.subtask_busy_ms, strict=True
        )
    ]
    return Gauges(
        counters=current_counters,
        input_rate=(current_counters.records_in - previous_counters.records_in)
        / interval_ms
        * 1000,
        backpressure_ratio=(current_counters.backpressured_ms - previous_counters.backpressured_ms)
        / total_ms,
        mean_utilization=(current_counters.busy_ms - previous_counters.busy_ms) / total_ms,
        max_utilization=min(1, max(0, *busy_ms_deltas) / interval_ms),
        min_utilization=max(0, min(busy_ms_deltas) / interval_ms),
    )
