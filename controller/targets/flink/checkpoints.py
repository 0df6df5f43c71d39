"""Checkpoint health, and the expected duration of a manually triggered checkpoint."""

import math
from collections import Counter
from itertools import takewhile
from typing import Literal

from controller.targets.flink.client import FlinkClient, gather_all
from controller.targets.flink.responses import CheckpointConfig, Checkpoints, Job, Metric
from schemas.messages.snapshot import CheckpointHealth

_RECENT_CHECKPOINT_COUNT = 5
_TIMEOUT_SAFETY_FACTOR = 3  # By default, a checkpoint timeout fails the job.
_MIN_BACKPRESSURED_MS_PER_SECOND = 100


def get_checkpoint_mode(config: CheckpointConfig) -> Literal["aligned", "unaligned", "none"]:
    if not config.is_enabled:
        return "none"
    return "unaligned" if config.unaligned_checkpoints else "aligned"


def build_checkpoint_health(config: CheckpointConfig, checkpoints: Checkpoints) -> CheckpointHealth:
    checkpoint_counts, latest_checkpoint = checkpoints.counts, checkpoints.latest.completed
    final_statuses = (
        checkpoint.status
        for checkpoint in checkpoints.history
        if checkpoint.status != "IN_PROGRESS" and not checkpoint.is_savepoint
    )
    return CheckpointHealth(
        completed=max(checkpoint_counts.completed, min(checkpoint_counts.restored, 1)),
        failures_in_a_row=len(list(takewhile(lambda status: status == "FAILED", final_statuses))),
        duration_ms=latest_checkpoint.end_to_end_duration if latest_checkpoint else None,
        state_bytes=latest_checkpoint.state_size if latest_checkpoint else None,
        interval_ms=config.interval,
        timeout_ms=config.timeout,
    )


async def estimate_checkpoint_ms(client: FlinkClient, job: Job, config: CheckpointConfig) -> float:
    """Return the duration of a checkpoint triggered now; infinity if none should be triggered."""
    if not (config.is_enabled and job.is_running):
        return math.inf
    checkpoints = await client.get(f"/jobs/{job.jid}/checkpoints", Checkpoints)
    if checkpoints.counts.in_progress:
        return math.inf
    durations_ms = [
        checkpoint.end_to_end_duration
        for checkpoint in checkpoints.history
        if not checkpoint.is_savepoint
    ]
    # Past durations do not reflect backpressure that started later.
    drain_ms = 0 if config.unaligned_checkpoints else await _estimate_drain_ms(client, job)
    estimate_ms = max([drain_ms, *durations_ms[:_RECENT_CHECKPOINT_COUNT]])
    return estimate_ms if estimate_ms * _TIMEOUT_SAFETY_FACTOR <= config.timeout else math.inf


async def _estimate_drain_ms(client: FlinkClient, job: Job) -> float:
    """Return the time to process the in-flight records, which precede an aligned barrier."""
    metrics_by_vertex = {vertex.id: vertex.metrics for vertex in job.vertices}
    if not all(metrics.is_complete for metrics in metrics_by_vertex.values()):
        return math.inf
    inputs_by_vertex = job.inputs
    output_counts = Counter(edge.id for edges in inputs_by_vertex.values() for edge in edges)
    # Flink has one counter for all outputs of a vertex, which overstates each queue after a
    # fan-out. Such a vertex is counted only under backpressure, where overestimating is safe.
    fan_out_ids = [
        vertex_id for vertex_id, output_count in output_counts.items() if output_count > 1
    ]
    backpressure_flags = await gather_all(
        _is_backpressured(client, job.jid, vertex_id) for vertex_id in fan_out_ids
    )
    ignored_ids = {
        vertex_id
        for vertex_id, is_backpressured in zip(fan_out_ids, backpressure_flags, strict=True)
        if not is_backpressured
    }
    drain_ms = 0.0
    for vertex in job.vertices:
        metrics = vertex.metrics
        sent_count = sum(
            metrics_by_vertex[edge.id].write_records
            for edge in inputs_by_vertex.get(vertex.id, [])
            if edge.id not in ignored_ids
        )
        queued_count = max(sent_count - metrics.read_records, 0)
        non_idle_ms = (metrics.busy_ms or 0) + metrics.accumulated_backpressured_time
        drain_ms += queued_count * non_idle_ms / max(metrics.read_records, 1) / vertex.parallelism
    return drain_ms


async def _is_backpressured(client: FlinkClient, job_id: str, vertex_id: str) -> bool:
    path = f"/jobs/{job_id}/vertices/{vertex_id}/subtasks/metrics"
    metrics = await client.get(path, list[Metric], get="backPressuredTimeMsPerSecond", agg="max")
    return any(
        isinstance(metric.max, float) and metric.max >= _MIN_BACKPRESSURED_MS_PER_SECOND
        for metric in metrics
    )
