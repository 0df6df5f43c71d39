"""Reads the position of a job's Kafka sources in each partition from the connector's gauges."""

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from operator import sub

from msgspec import Struct

from controller.metrics.connectors import SPLIT_ASSIGNMENT_SECONDS, parse_kafka_offset_id
from controller.targets.flink.client import (
    FlinkClient,
    NotFoundError,
    gather_all,
    join_metric_names,
)
from controller.targets.flink.responses import Metric, Subtask, TaskMetrics
from controller.targets.positions import JobPositions, SourcePartition, SourcePositions, SourceTopic
from schemas.messages.snapshot import Snapshot

_LIST_INTERVAL_SECONDS = 60
_STARTUP_SECONDS = 60


class _CheckpointId(Struct):
    id: int


class _LatestCheckpoints(Struct):
    restored: _CheckpointId | None = None


class _CheckpointIds(Struct):
    latest: _LatestCheckpoints
    history: list[_CheckpointId]


class _VertexDetails(Struct):
    now: int
    subtasks: list[Subtask]


class _AggregatedMetric(Struct, gc=False):
    id: str
    max: float | str | None = None
    sum: float | str | None = None


class PositionReader:
    def __init__(self, client: FlinkClient, job_path: str) -> None:
        self._client = client
        self._path = job_path
        self._vertex_readers: dict[str, _VertexPositionReader] = {}

    async def read_positions(self, snapshot: Snapshot) -> JobPositions:
        readers = self._vertex_readers
        source_ids = [
            vertex.id for vertex in snapshot.operators if not vertex.inputs and not vertex.finished
        ]
        for vertex_id in source_ids:
            if vertex_id not in readers:
                vertex_path = f"{self._path}/vertices/{vertex_id}"
                readers[vertex_id] = _VertexPositionReader(self._client, vertex_path)
        if not snapshot.running_since:
            sources = {
                vertex_id: SourcePositions(reader.partitions)
                for vertex_id, reader in readers.items()
            }
            return JobPositions(sources)
        source_positions = await gather_all(
            readers[vertex_id].read_positions(snapshot) for vertex_id in source_ids
        )
        sources = {
            vertex_id: positions
            for vertex_id, positions in zip(source_ids, source_positions, strict=True)
            if positions.partitions
        }
        if sources:
            with suppress(NotFoundError):  # Checkpointing is disabled.
                checkpoints = await self._client.get(f"{self._path}/checkpoints", _CheckpointIds)
                restored = checkpoints.latest.restored
                restored_id = restored.id if restored else None
                triggered_id = max(
                    (checkpoint.id for checkpoint in checkpoints.history), default=restored_id or 0
                )
                return JobPositions(sources, triggered_id, restored_id)
        return JobPositions(sources)


class _VertexPositionReader:
    def __init__(self, client: FlinkClient, vertex_path: str) -> None:
        self.partitions: frozenset[SourcePartition] = frozenset()
        self._client = client
        self._path = vertex_path
        self._partitions_by_gauge: dict[str, SourcePartition] = {}
        self._record_counters: list[str] = []
        self._next_list_time = -math.inf
        self._running_since: object = None
        self._previous_metrics: dict[int, TaskMetrics] = {}
        self._idle_ratios: list[float] = []
        self._previous_metrics_key: object = None
        self._metrics_changed_at = 0.0

    async def read_positions(self, snapshot: Snapshot) -> SourcePositions:
        if snapshot.running_since != self._running_since:
            self._running_since, self._next_list_time = snapshot.running_since, -math.inf
            self._previous_metrics, self._idle_ratios = {}, []
        is_listing_due = time.monotonic() >= self._next_list_time
        if not (self.partitions or is_listing_due):
            return SourcePositions(self.partitions)
        details = await self._client.get(self._path, _VertexDetails)
        subtasks = [subtask for subtask in details.subtasks if subtask.status != "FINISHED"]
        uptimes_seconds = [
            (details.now - subtask.running_since_ms) / 1000
            for subtask in subtasks
            if subtask.running_since_ms is not None
        ]
        if not subtasks or len(uptimes_seconds) < len(subtasks):
            return SourcePositions(self.partitions)
        task_clocks_seconds = [_get_clock_seconds(subtask.metrics) for subtask in subtasks]
        sampled_uptimes_seconds = [
            uptime_seconds if clock_seconds is None else clock_seconds
            for uptime_seconds, clock_seconds in zip(
                uptimes_seconds, task_clocks_seconds, strict=True
            )
        ]
        # Until its next fetch, Flink serves the previous attempt's gauges.
        is_complete = all(subtask.metrics.is_complete for subtask in subtasks)
        if not is_complete or min(sampled_uptimes_seconds) < SPLIT_ASSIGNMENT_SECONDS:
            return SourcePositions(self.partitions, age_seconds=max(uptimes_seconds))
        if is_listing_due:
            await self._list_gauges(is_starting=min(uptimes_seconds) < _STARTUP_SECONDS)
        result = await self._read_gauges()
        if result is None:
            self._next_list_time = -math.inf
            return SourcePositions(self.partitions)
        result.has_clock = None not in task_clocks_seconds
        if result.has_clock:
            result.age_seconds = max(
                0, *map(sub, uptimes_seconds, sampled_uptimes_seconds, strict=True)
            )
            result.idle_ratio = self._update_idle_ratio(subtasks)
        else:
            metrics_key = [subtask.metrics for subtask in subtasks], result.positions
            if metrics_key != self._previous_metrics_key:
                self._previous_metrics_key, self._metrics_changed_at = metrics_key, time.monotonic()
            result.age_seconds = time.monotonic() - self._metrics_changed_at
        return result

    async def _list_gauges(self, *, is_starting: bool) -> None:
        metrics = await self._client.get(f"{self._path}/subtasks/metrics", list[Metric])
        names = {metric.id for metric in metrics}
        self._partitions_by_gauge = {
            name: (SourceTopic(offset_id.scope, offset_id.topic), offset_id.partition)
            for name in names
            if (offset_id := parse_kafka_offset_id(name))
        }
        counter_names = {
            f"{name.partition('.')[0]}.numRecordsIn" for name in self._partitions_by_gauge
        }
        self._record_counters = sorted(counter_names & names)
        partitions = frozenset(self._partitions_by_gauge.values())
        self.partitions = partitions | self.partitions if is_starting else partitions
        if not is_starting:
            self._next_list_time = time.monotonic() + _LIST_INTERVAL_SECONDS

    async def _read_gauges(self) -> SourcePositions | None:
        """Return None if a listed gauge no longer exists."""
        metrics = await self._read_aggregates([*self._partitions_by_gauge, *self._record_counters])
        if self._partitions_by_gauge.keys() - metrics.keys():
            return None
        result = SourcePositions(self.partitions)
        unread_partitions = {}  # By the name of their committed offset gauge.
        for name, partition in self._partitions_by_gauge.items():
            # The offset of the last emitted record; negative before this attempt's first.
            if isinstance(offset := metrics[name].max, float) and offset >= 0:
                result.positions[partition] = int(offset) + 1
            else:
                scope, _, gauge = name.rpartition(".")
                unread_partitions[f"{scope}.{gauge.replace('current', 'committed')}"] = partition
        for name, metric in (await self._read_aggregates(unread_partitions)).items():
            if isinstance(metric.max, float) and metric.max >= 0:
                result.positions[unread_partitions[name]] = int(metric.max)
        if record_counts := [
            metrics[name].sum for name in self._record_counters if name in metrics
        ]:
            result.records_read = sum(
                record_count for record_count in record_counts if isinstance(record_count, float)
            )
        return result

    async def _read_aggregates(self, names: Iterable[str]) -> dict[str, _AggregatedMetric]:
        """Aggregating over subtasks needs one name per partition, whichever subtask reads it."""
        path = f"{self._path}/subtasks/metrics"
        responses = await gather_all(
            self._client.get(path, list[_AggregatedMetric], get=query, agg="max,sum")
            for query in join_metric_names(names)
        )
        return {metric.id: metric for response in responses for metric in response}

    def _update_idle_ratio(self, subtasks: list[Subtask]) -> float | None:
        idle_ratios = []
        for subtask in subtasks:
            current_metrics = subtask.metrics
            previous_metrics = self._previous_metrics.get(subtask.subtask, TaskMetrics())
            previous_clock_seconds = _get_clock_seconds(previous_metrics) or 0
            elapsed_seconds = (_get_clock_seconds(current_metrics) or 0) - previous_clock_seconds
            if elapsed_seconds <= 0:  # A repeated sample.
                return min(self._idle_ratios, default=None)
            idle_ms = current_metrics.accumulated_idle_time - previous_metrics.accumulated_idle_time
            # A starting task is idle until its first fetch, regardless of its lag.
            is_starting = not self._previous_metrics and elapsed_seconds < _STARTUP_SECONDS
            idle_ratios.append(0 if is_starting else idle_ms / 1000 / elapsed_seconds)
        self._previous_metrics = {subtask.subtask: subtask.metrics for subtask in subtasks}
        self._idle_ratios = [*self._idle_ratios[-1:], min(idle_ratios)]
        return min(self._idle_ratios)


def _get_clock_seconds(metrics: TaskMetrics) -> float | None:
    """Return the task's uptime when `metrics` were sampled; None for a legacy source."""
    if metrics.busy_ms is None:
        return None
    waiting_ms = metrics.accumulated_idle_time + metrics.accumulated_backpressured_time
    return (metrics.busy_ms + waiting_ms) / 1000
