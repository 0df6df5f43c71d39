"""Reads a source's lag, partition count and record count from its connector's metrics."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from controller.metrics.connectors import (
    SPLIT_ASSIGNMENT_SECONDS,
    EnumeratorBacklog,
    Signal,
    find_rest_gauge,
)
from controller.metrics.counters import Counters, compute_pending_skew
from controller.targets.base import TargetError
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.responses import Metric
from controller.targets.flink.source_gauges import SourceGauges, SubtaskValues

_LIST_INTERVAL_SECONDS = 60  # Partitions can be added to a topic at any time.
_VALUE_SIGNALS = (
    Signal.PENDING_RECORDS,
    Signal.CONNECTOR_LAG,
    Signal.EVENT_TIME_LAG,
    Signal.ACTIVE_SPLIT_COUNT,
)


class SourceMetrics(NamedTuple):
    """The field names are those of `VertexMetrics`."""

    records_in: list[float | None]
    partitions: int | None
    pending_records: float | None = None
    pending_skew: float | None = None
    event_time_lag_ms: list[float | None] | None = None
    connector_lag_ms: float | None = None


class SourceReader:
    """Reads one run of a source vertex. `partition_count` comes from the previous run."""

    def __init__(self, client: FlinkClient, vertex_path: str, partition_count: int | None) -> None:
        self.partition_count = partition_count
        self._client = client
        self._enumerator_path = f"{vertex_path}/jm-operator-metrics"
        self._enumerator_names: list[str] = []
        self._enumerator_backlog = EnumeratorBacklog()
        self._gauges = SourceGauges(client, vertex_path)
        self._listed_at = -math.inf

    async def read_source(
        self, counters: Counters, finished_indexes: Collection[int], *, has_restarted: bool
    ) -> SourceMetrics:
        records_in, gauges = counters["records_in"], self._gauges
        indexes = range(len(records_in))
        if None in records_in:  # Flink would still serve the previous run's metrics.
            return SourceMetrics([None] * len(indexes), self.partition_count)
        running_indexes = [index for index in indexes if index not in finished_indexes]
        is_initialized = all(_is_initialized(counters, index) for index in running_indexes)
        await self._update_names(len(indexes), is_initialized)

        # The task's numRecordsIn stays 0 in Flink 1.20 and for legacy sources.
        needs_operator_counters = not any(records_in)
        names = [name for signal in _VALUE_SIGNALS for name in gauges.names[signal]]
        if needs_operator_counters:
            names += [
                f"{operator}.numRecords{direction}"
                for operator in gauges.operator_names
                for direction in ("In", "Out")
            ]
        values_by_subtask = await gauges.read_subtask_values(running_indexes, names)
        for signal in (Signal.PENDING_RECORDS, Signal.CONNECTOR_LAG):
            gauges.clear_stale_values(signal, values_by_subtask, counters["idle_ms"])
        if needs_operator_counters:
            records_in = [
                self._sum_operator_records(values_by_subtask[index])
                if gauges.operator_names and index in values_by_subtask
                else record_count
                for index, record_count in enumerate(counters["records_out"])
            ]

        def get_gauge_values(signal: Signal, index: int) -> list[float]:
            subtask_values = values_by_subtask.get(index, {})
            return [subtask_values[name] for name in gauges.names[signal] if name in subtask_values]

        split_counts = {
            index: get_gauge_values(Signal.ACTIVE_SPLIT_COUNT, index) for index in running_indexes
        }
        if is_initialized and all(split_counts.values()):
            self.partition_count = int(sum(map(sum, split_counts.values()))) or self.partition_count
        # The gauges of a subtask without splits belong to clusters that it no longer reads.
        unassigned_indexes = {
            index
            for index, gauge_values in split_counts.items()
            if gauge_values and not any(gauge_values)
        }
        # Kafka's reader has no pendingRecords until its first record, which may never arrive.
        unused_indexes = {
            index
            for index in running_indexes
            if records_in[index] == 0 and _is_initialized(counters, index)
        }
        pending_by_subtask = {
            index: [0.0]
            if index in unassigned_indexes
            else get_gauge_values(Signal.PENDING_RECORDS, index)
            for index in indexes
        }
        required_indexes = set(running_indexes) - unassigned_indexes - unused_indexes
        pending_records = pending_skew = None
        if not gauges.names[Signal.PENDING_RECORDS]:
            pending_records = await self._read_enumerator_backlog(has_restarted)
        elif self._is_backlog_complete(values_by_subtask, pending_by_subtask, required_indexes):
            pending_counts = [sum(gauge_values) for gauge_values in pending_by_subtask.values()]
            pending_records = sum(pending_counts)
            pending_skew = compute_pending_skew(pending_counts, records_in)
        event_time_lags_ms = [
            max(get_gauge_values(Signal.EVENT_TIME_LAG, index), default=None) for index in indexes
        ]
        connector_lags_ms = (
            lag_ms
            for index in running_indexes
            for lag_ms in get_gauge_values(Signal.CONNECTOR_LAG, index)
        )
        return SourceMetrics(
            records_in,
            self.partition_count,
            pending_records,
            pending_skew,
            event_time_lags_ms,
            max(connector_lags_ms, default=None),
        )

    async def _update_names(self, subtask_count: int, is_initialized: bool) -> None:
        gauges = self._gauges
        is_due = time.monotonic() - self._listed_at > _LIST_INTERVAL_SECONDS
        # A connector may register its lag gauge only with its first record.
        has_lag_gauge = (
            gauges.names[Signal.PENDING_RECORDS]
            or gauges.names[Signal.CONNECTOR_LAG]
            or self._enumerator_names
        )
        if has_lag_gauge and not is_due:
            return
        await gauges.list_gauge_names(subtask_count)
        if not is_initialized:  # The partition count could be too low.
            return
        if not gauges.names[Signal.ACTIVE_SPLIT_COUNT]:
            self.partition_count = gauges.count_partitions() or self.partition_count
        if is_due:
            self._listed_at = time.monotonic()
            if not (gauges.names[Signal.PENDING_RECORDS] or gauges.names[Signal.PARTITION]):
                await self._list_enumerator_names()

    async def _list_enumerator_names(self) -> None:
        with suppress(TargetError):  # A proxy, or an old Flink version, may lack this route.
            self._enumerator_names = [
                metric.id
                for metric in await self._client.get(self._enumerator_path, list[Metric])
                if (gauge := find_rest_gauge(metric.id))
                and Signal.ENUMERATOR_PENDING_RECORDS in gauge.signals
            ]

    async def _read_enumerator_backlog(self, has_restarted: bool) -> float | None:
        values_by_name = await self._client.read_metrics(
            self._enumerator_path, self._enumerator_names
        )
        if not 0 < len(values_by_name) == len(self._enumerator_names):
            return None
        pending_record_count = sum(values_by_name.values())
        return self._enumerator_backlog.validate_value(
            pending_record_count, has_restarted=has_restarted
        )

    def _is_backlog_complete(
        self,
        values_by_subtask: Mapping[int, SubtaskValues],
        pending_by_subtask: Mapping[int, list[float]],
        required_indexes: Collection[int],
    ) -> bool:
        """Each required subtask must report every operator's gauge, and at least one cluster's."""
        names = set(self._gauges.names[Signal.PENDING_RECORDS]) - self._gauges.labeled_names
        return any(pending_by_subtask.values()) and all(
            pending_by_subtask[index] and names <= values_by_subtask[index].keys()
            for index in required_indexes
        )

    def _sum_operator_records(self, subtask_values: SubtaskValues) -> float | None:
        """Return the records that the source operators read, before any chained filter."""
        total_record_count = 0.0
        for operator in self._gauges.operator_names:
            prefix = f"{operator}.numRecords"
            if (
                record_count := subtask_values.get(f"{prefix}In")
                or subtask_values.get(f"{prefix}Out")
            ) is None:
                return None
            total_record_count += record_count
        return total_record_count


def _is_initialized(counters: Counters, index: int) -> bool:
    """Return True if subtask `index` has run long enough to have been assigned its splits."""
    if (busy_ms := counters["busy_ms"][index]) is None:  # A legacy source reports no busy time.
        return True
    waiting_ms = (counters["idle_ms"][index] or 0) + (counters["backpressured_ms"][index] or 0)
    return busy_ms + waiting_ms >= SPLIT_ASSIGNMENT_SECONDS * 1000
