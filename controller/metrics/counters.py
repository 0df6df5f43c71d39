"""A vertex's counters: per-subtask lists, or a summary where lists would be too large."""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from schemas.messages.snapshot import SubtaskSummary

MAX_LISTED_SUBTASKS = 4096  # Per job. Each takes about 70 bytes of the snapshot.


class Counters(TypedDict):
    """One value per subtask. The keys are field names of `VertexMetrics`."""

    records_in: list[float | None]
    records_out: list[float | None]
    busy_ms: list[float | None]
    backpressured_ms: list[float | None]
    idle_ms: list[float | None]


def select_summarized_vertices(parallelism: Mapping[str, int]) -> set[str]:
    """Select vertices by descending parallelism until at most MAX_LISTED_SUBTASKS remain."""
    listed_count, summarized_ids = sum(parallelism.values()), set()
    for vertex_id in sorted(parallelism, key=lambda key: (-parallelism[key], key)):
        if listed_count <= MAX_LISTED_SUBTASKS:
            break
        listed_count -= parallelism[vertex_id]
        summarized_ids.add(vertex_id)
    return summarized_ids


def compute_pending_skew(
    pending_records: Sequence[float | None], records_in: Sequence[float | None]
) -> float | None:
    """Return the highest pending ratio of a subtask, divided by that of the whole source.

    Backpressure delays some subtasks of a source more than others.
    """
    pending_counts = [pending_count or 0 for pending_count in pending_records]
    if not any(pending_counts):
        return None
    arrival_counts = [
        pending_count + (read_count or 0)
        for pending_count, read_count in zip(pending_counts, records_in, strict=True)
    ]
    # The mean is a lower bound: on a low-traffic partition, one pending record may be recent.
    mean_arrival_count = sum(arrival_counts) / len(arrival_counts)
    max_pending_ratio = max(
        pending_count / max(arrival_count, mean_arrival_count)
        for pending_count, arrival_count in zip(pending_counts, arrival_counts, strict=True)
    )
    return max_pending_ratio * sum(arrival_counts) / sum(pending_counts)


def format_event_time_lags(
    lags_ms: list[float | None], *, should_summarize: bool
) -> list[float | None] | None:
    """Return `VertexMetrics.event_time_lag_ms` for one gauge value per subtask."""
    known_lags_ms = [lag_ms for lag_ms in lags_ms if lag_ms is not None]
    if not known_lags_ms:
        return None
    return [max(known_lags_ms)] if should_summarize else lags_ms


class Summarizer:
    """Summarizes the successive counters of one run of one vertex."""

    def __init__(self) -> None:
        self._previous_busy_ms: list[float] = []
        self._busiest_ms = 0.0
        """The sum, over all intervals, of the largest increase of a subtask's busy time."""

    def summarize_counters(self, counters: Counters) -> SubtaskSummary:
        busy_ms = [value for value in counters["busy_ms"] if value is not None]
        is_complete = len(busy_ms) == len(counters["busy_ms"])
        if is_complete:
            previous_busy_ms = self._previous_busy_ms or [0] * len(busy_ms)
            max_increase_ms = max(
                current_ms - previous_ms
                for current_ms, previous_ms in zip(busy_ms, previous_busy_ms, strict=True)
            )
            self._previous_busy_ms = busy_ms
            self._busiest_ms = max(self._busiest_ms + max_increase_ms, 0)
        return SubtaskSummary(
            subtasks=sum(value is not None for value in counters["records_out"]),
            records_in=sum_known_values(counters["records_in"]),
            records_out=sum_known_values(counters["records_out"]),
            busy_ms=sum_known_values(counters["busy_ms"]),
            backpressured_ms=sum_known_values(counters["backpressured_ms"]),
            idle_ms=sum_known_values(counters["idle_ms"]),
            busiest_ms=self._busiest_ms if is_complete else None,
        )


def sum_known_values(values: Sequence[float | None]) -> float | None:
    """Return None if all `values` are None."""
    known_values = [value for value in values if value is not None]
    return sum(known_values) if known_values else None
