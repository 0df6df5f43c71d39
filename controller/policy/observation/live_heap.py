"""Estimates the live data in a heap whose usage metric includes garbage."""

from msgspec.structs import replace

from controller.policy.model.jvm import LiveHeap
from controller.policy.parameters.observation import CONSTANT_USAGE_SECONDS, TROUGH_WINDOW_SECONDS
from schemas.messages.snapshot import JvmMetrics


def update_live_heap(
    previous_heap: LiveHeap | None, metrics: JvmMetrics, threshold: float, time: float
) -> LiveHeap | None:
    """Return the estimate after `metrics`, or None if they contain no heap metric."""
    # Troughs are always tracked, since `live_memory_used` may be absent from the next snapshot.
    estimate = _track_troughs(previous_heap, metrics, threshold, time)
    if (live_ratio := metrics.live_memory_used) is None:
        return estimate
    high_since = (
        ((previous_heap and previous_heap.high_since) or time) if live_ratio > threshold else None
    )
    estimate = estimate or LiveHeap(live_ratio)
    return replace(estimate, live_ratio=live_ratio, high_since=high_since, is_reported=True)


def _track_troughs(
    previous_heap: LiveHeap | None, metrics: JvmMetrics, threshold: float, time: float
) -> LiveHeap | None:
    used_ratio, gc_ms = metrics.memory_used, metrics.gc_ms
    if used_ratio is None:
        return None
    if previous_heap is None or previous_heap.used_ratio is None:
        return LiveHeap(used_ratio, None, used_ratio, time, gc_ms)

    changed_at = previous_heap.used_changed_at if used_ratio == previous_heap.used_ratio else time
    is_constant = time - changed_at >= CONSTANT_USAGE_SECONDS
    has_collected = used_ratio < previous_heap.used_ratio or (
        gc_ms is not None and previous_heap.gc_ms is not None and gc_ms > previous_heap.gc_ms
    )
    live_ratio = used_ratio if is_constant else min(previous_heap.live_ratio, used_ratio)
    window_start, min_ratio = (
        previous_heap.window_start,
        min(previous_heap.window_min_ratio, used_ratio),
    )
    if window_start is not None and time - window_start >= TROUGH_WINDOW_SECONDS:
        live_ratio, window_start = max(live_ratio, min_ratio), None
    if window_start is None and has_collected:
        window_start, min_ratio = time, used_ratio
    high_since = None
    if used_ratio > threshold:
        high_since = previous_heap.high_since or (
            changed_at if has_collected or is_constant else None
        )
    return LiveHeap(live_ratio, high_since, used_ratio, changed_at, gc_ms, window_start, min_ratio)
