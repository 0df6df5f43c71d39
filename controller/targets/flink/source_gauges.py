"""Lists and reads a source vertex's REST metrics, and tracks which subtasks report each."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from controller.metrics.connectors import Signal, find_rest_gauge, get_partition_id
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.responses import Metric

_SOURCE_COUNTER_PATTERN = re.compile(r"(Source_[^.]*)\.numRecordsOut")
# A reader that was idle for this long has fetched, which updates the gauges of its open splits.
_STALE_AFTER_IDLE_MS = 120_000

type SubtaskValues = dict[str, float]
"""One subtask's metrics, by name."""


class SourceGauges:
    """The gauges of one run of one source vertex."""

    def __init__(self, client: FlinkClient, vertex_path: str) -> None:
        self.names: Mapping[Signal, list[str]] = defaultdict(list)
        self.operator_names: list[str] = []
        """The names of the vertex's source operators."""
        self.labeled_names: set[str] = set()
        """Gauges of one cluster, shard or partition, which only some subtasks have."""
        self._client = client
        self._path = vertex_path
        self._shard_owners: dict[str, Collection[int]] = {}
        self._last_changes: dict[tuple[int, str], tuple[float, float]] = {}
        """By subtask and name: the value, and the subtask's idle time when it first appeared."""

    async def list_gauge_names(self, subtask_count: int) -> None:
        metrics = await self._client.get(f"{self._path}/subtasks/metrics", list[Metric])
        names_by_signal, labeled_names = defaultdict(list), set()
        for name in sorted({metric.id for metric in metrics}):
            if gauge := find_rest_gauge(name):
                for signal in gauge.signals:
                    names_by_signal[signal].append(name)
                if gauge.label_keys:
                    labeled_names.add(name)
        shard_names = labeled_names.intersection(names_by_signal[Signal.CONNECTOR_LAG])
        if subtask_count > 1 and not shard_names <= self._shard_owners.keys():
            await self._list_shard_owners(shard_names)
        self.names, self.labeled_names = names_by_signal, labeled_names
        self.operator_names = sorted(
            match[1]
            for metric in metrics
            if (match := _SOURCE_COUNTER_PATTERN.fullmatch(metric.id))
        )

    def count_partitions(self) -> int:
        return len(set(map(get_partition_id, self.names[Signal.PARTITION])))

    async def read_subtask_values(
        self, indexes: Iterable[int], names: Sequence[str]
    ) -> dict[int, SubtaskValues]:
        values_by_subtask: dict[int, SubtaskValues] = {index: {} for index in indexes}
        metric_ids = {
            f"{index}.{name}": (index, name)
            for name in names
            for index in self._shard_owners.get(name) or values_by_subtask
            if index in values_by_subtask
        }
        response = await self._client.read_metrics(f"{self._path}/metrics", metric_ids)
        for metric_id in response.keys() & metric_ids.keys():
            index, name = metric_ids[metric_id]
            values_by_subtask[index][name] = response[metric_id]
        return values_by_subtask

    def clear_stale_values(
        self,
        signal: Signal,
        values_by_subtask: Mapping[int, SubtaskValues],
        idle_ms: Sequence[float | None],
    ) -> None:
        """Zero the gauges of closed shards and removed clusters: REST keeps their last values."""
        reported_keys = [
            (index, name)
            for index, subtask_values in values_by_subtask.items()
            for name in self.labeled_names.intersection(subtask_values, self.names[signal])
        ]
        stale_keys = []
        for index, name in reported_keys:
            if (current_idle_ms := idle_ms[index]) is None:
                continue
            value = values_by_subtask[index][name]
            last_value, idle_ms_at_change = self._last_changes.get((index, name), (None, 0))
            if value != last_value:
                self._last_changes[index, name] = value, current_idle_ms
            elif value and current_idle_ms - idle_ms_at_change >= _STALE_AFTER_IDLE_MS:
                stale_keys.append((index, name))
        if len(stale_keys) < len(reported_keys):  # Otherwise the whole source may be stalled.
            for index, name in stale_keys:
                values_by_subtask[index][name] = 0

    async def _list_shard_owners(self, shard_names: Collection[str]) -> None:
        """Requesting every shard from every subtask would take shards x subtasks metric ids."""
        indexes_by_name = defaultdict(list)
        for metric in await self._client.get(f"{self._path}/metrics", list[Metric]):
            index, _, name = metric.id.partition(".")
            if name in shard_names and index.isdecimal():
                indexes_by_name[name].append(int(index))
        self._shard_owners = {name: indexes_by_name[name] for name in shard_names}
