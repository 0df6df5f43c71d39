"""Builds snapshots from Prometheus's raw samples, with the same builder as ingest."""

import asyncio
import math
import re
from collections.abc import Iterator, Sequence
from itertools import batched

from controller.metrics import names
from controller.metrics.prometheus.client import PrometheusClient, PrometheusError, Series
from controller.metrics.prometheus.promql import (
    SOURCE_OPERATOR_MATCHER,
    format_selector,
    format_set_matcher,
)
from controller.metrics.samples import DataPoint, Sample, build_sample
from controller.metrics.snapshots.builder import SnapshotBuilder
from schemas.errors import InputError
from schemas.messages.snapshot import Snapshot
from schemas.units import MINUTE

_MAX_LOOKBACK_SECONDS = 2.5 * MINUTE
# A sample's timestamp is the start of its scrape, but it is queryable only after the scrape ends.
_QUERY_OVERLAP_SECONDS = 30.0
_SUBTASKS_PER_QUERY = 5000
_MAX_CONCURRENT_QUERIES = 4
_NAME_LIST_TTL_SECONDS = MINUTE
_JVM_NAMES = {f"flink_{name}" for name in names.JVM_METRICS_BY_NAME}
_GAUGE_NAMES = {f"flink_{name}" for name in names.GAUGES_BY_NAME if "*" not in name}
# Pulsar's gauges have the partition in their name. The other characters need no escaping.
_WILDCARD_GAUGE_PATTERN = re.compile(
    "|".join(
        f"flink_{name.replace('*', '[a-zA-Z0-9_:]+')}"
        for name in names.GAUGES_BY_NAME
        if "*" in name
    )
)


class PrometheusSource:
    """Falls back to exact metric names, since Google's managed Prometheus rejects `__name__=~`."""

    def __init__(self, client: PrometheusClient, interval_seconds: float) -> None:
        self._client = client
        self._builder = SnapshotBuilder(interval_seconds)
        self._queried_at = self._names_listed_at = -math.inf
        self._existing_names: set[str] = set()
        """The server's Flink metric names. If it lists none, every known name is queried."""
        self._supports_name_regex = True

    async def build_snapshots(self, graphs: list[Snapshot], now: float) -> list[Snapshot]:
        """Return a snapshot for each of `graphs` whose scrape round is complete or overdue."""
        self._builder.set_graphs("", graphs, now)
        lookback_seconds = math.ceil(
            min(now - self._queried_at + _QUERY_OVERLAP_SECONDS, _MAX_LOOKBACK_SECONDS)
        )

        async def load_samples(selector: str) -> None:
            result = await self._client.query(f"{selector}[{lookback_seconds}s]", now)
            self._builder.add_samples(list(_convert_series(result)), now)

        running_graphs = [graph for graph in graphs if graph.running_since]
        if running_graphs:
            await self._refresh_existing_names(running_graphs, now)
        for batch in _batch_graphs(running_graphs):
            job_matcher = format_set_matcher("job_id", {graph.job_id or "" for graph in batch})
            selectors = list(self._build_selectors(job_matcher))
            jvm_names = self._select_existing_names(_JVM_NAMES)
            # One regex replaces a query per Pulsar partition or JVM metric, if the server allows.
            for name_regex, exact_names, matcher in (
                (_WILDCARD_GAUGE_PATTERN.pattern, self._list_wildcard_names(), job_matcher),
                ("|".join(jvm_names), jvm_names, _format_process_matcher(batch)),
            ):
                if self._supports_name_regex and (exact_names or not self._existing_names):
                    try:
                        name_matcher = f'__name__=~"{name_regex}"'
                        await load_samples(format_selector("", name_matcher, matcher))
                    except InputError:
                        self._supports_name_regex = False
                if not self._supports_name_regex:
                    selectors += [format_selector(name, matcher) for name in exact_names]
            for concurrent_selectors in batched(selectors, _MAX_CONCURRENT_QUERIES, strict=False):
                await asyncio.gather(*map(load_samples, concurrent_selectors))
        self._queried_at = now
        return [snapshot for _, snapshot in self._builder.build_due_snapshots(now)]

    async def _refresh_existing_names(self, graphs: Sequence[Snapshot], now: float) -> None:
        """A site has few of the connectors and garbage collectors, so this saves most queries."""
        # The first scrape of a job that has just started may add names.
        has_new_job = any(
            graph.running_since and now - graph.running_since.timestamp() < _MAX_LOOKBACK_SECONDS
            for graph in graphs
        )
        if not has_new_job and now - self._names_listed_at < _NAME_LIST_TTL_SECONDS:
            return
        try:
            metric_names = await self._client.list_metric_names(now - _MAX_LOOKBACK_SECONDS, now)
        except PrometheusError, InputError:  # A gateway may pass only queries.
            metric_names = []
        self._existing_names = {name for name in metric_names if name.startswith("flink_")}
        self._names_listed_at = now

    def _list_wildcard_names(self) -> list[str]:
        return sorted(filter(_WILDCARD_GAUGE_PATTERN.fullmatch, self._existing_names))

    def _select_existing_names(self, candidate_names: set[str]) -> list[str]:
        return sorted(candidate_names & (self._existing_names or candidate_names))

    def _build_selectors(self, job_matcher: str) -> Iterator[str]:
        for name, metric in names.JOB_METRICS_BY_NAME.items():
            operator_matchers = [SOURCE_OPERATOR_MATCHER] if metric in names.SOURCE_COUNTERS else []
            yield format_selector(f"flink_{name}", job_matcher, *operator_matchers)
        for name in self._select_existing_names(_GAUGE_NAMES):
            yield format_selector(name, job_matcher)


def _format_process_matcher(graphs: Sequence[Snapshot]) -> str:
    task_manager_ids = {jvm.id for graph in graphs for jvm in graph.task_managers or [] if jvm.id}
    # A JobManager's series have no tm_id, which matches the empty string.
    process_ids = {"", *task_manager_ids, *map(names.sanitize_label, task_manager_ids)}
    return format_set_matcher("tm_id", process_ids)


def _batch_graphs(graphs: Sequence[Snapshot]) -> Iterator[list[Snapshot]]:
    batch: list[Snapshot] = []
    subtask_count = 0
    for graph in graphs:
        batch.append(graph)
        subtask_count += sum(graph.parallelism.values())
        if subtask_count >= _SUBTASKS_PER_QUERY:
            yield batch
            batch, subtask_count = [], 0
    if batch:
        yield batch


def _convert_series(result: list[Series]) -> Iterator[Sample]:
    for labels, points in result:
        for time, value in points:
            try:
                if sample := build_sample(DataPoint(labels["__name__"], labels, time, value)):
                    yield sample
            except InputError:  # The job's status will report the metric as missing.
                break
