"""Queries the history of a job's arrival rate from its sources' metrics in Prometheus."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from controller.metrics import names
from controller.metrics.connectors import Signal
from controller.metrics.prometheus.client import PrometheusClient
from controller.metrics.prometheus.promql import (
    SOURCE_OPERATOR_MATCHER,
    format_equality_matcher,
    format_selector,
    format_set_matcher,
)
from controller.policy.model.history import RETENTION_SECONDS, STEP_SECONDS, FloatArray
from schemas.messages.snapshot import Snapshot

# Contains two samples at the longest scrape interval, even if one is lost.
_RATE_WINDOW_SECONDS = 3 * STEP_SECONDS
_MAX_OVERLAP_STEPS = 6  # Between the rates of two consecutive deployments.
_TASK_PREFIX = f"flink_{names.TASK_PREFIX}"
_OPERATOR_PREFIX = f"flink_{names.OPERATOR_PREFIX}"
_BACKLOG_METRICS = [
    f"flink_{name}"
    for signal in (Signal.PENDING_RECORDS, Signal.ENUMERATOR_PENDING_RECORDS)
    for name, gauge in names.GAUGES_BY_NAME.items()
    if signal in gauge.signals
]
_SERIES_LABELS = "job_id, task_id, subtask_index, task_attempt_id, operator_id, kafkaCluster"


class TrafficHistory(NamedTuple):
    times: FloatArray
    rates: FloatArray


async def fetch_traffic_history(
    client: PrometheusClient, snapshot: Snapshot, now: float
) -> TrafficHistory | None:
    """Return None until this deployment has enough data to exclude other jobs of the same name."""
    current_job_id = snapshot.job_id or ""
    job_matcher = await _find_job_matcher(client, current_job_id, now)
    if not job_matcher:
        return None
    source_ids = {
        vertex.id for vertex in snapshot.operators if not vertex.inputs and not vertex.finished
    }
    end = now // STEP_SECONDS * STEP_SECONDS
    start = end - RETENTION_SECONDS
    times = np.arange(start, end + 1, STEP_SECONDS)

    async def query_by_source(query: str) -> dict[str, dict[str, FloatArray]]:
        """Return the values at `times`, by job id and then by vertex id."""
        rows: dict[str, dict[str, FloatArray]] = defaultdict(dict)
        for labels, points in await client.query_range(query, start, end, STEP_SECONDS):
            row = np.full(len(times), np.nan)
            point_times, values = np.array(points).reshape(-1, 2).T
            row[np.rint((point_times - start) / STEP_SECONDS).astype(int)] = values
            rows[labels.get("job_id", "")][labels.get("task_id", "")] = row
        return rows

    matchers = job_matcher, format_set_matcher("task_id", source_ids)
    read_rates = await query_by_source(_build_read_rate_query(matchers))
    backlog_deltas = await query_by_source(
        " or ".join(_build_source_query("delta", metric, matchers) for metric in _BACKLOG_METRICS)
    )
    arrival_rates = {
        job_id: sum(
            (
                row + np.nan_to_num(backlog_deltas[job_id].get(vertex_id, 0)) / _RATE_WINDOW_SECONDS
                for vertex_id, row in rows.items()
            ),
            0 * times,
        )
        for job_id, rows in read_rates.items()
        if rows.keys() == source_ids
    }
    current_rates = arrival_rates.pop(current_job_id, None)
    if current_rates is None or np.count_nonzero(~np.isnan(current_rates)) <= _MAX_OVERLAP_STEPS:
        return None
    rates = _merge_deployments(current_rates, arrival_rates)
    is_known = ~np.isnan(rates)
    # A rate is assigned to the middle of its window.
    return TrafficHistory(
        times[is_known] - _RATE_WINDOW_SECONDS / 2, np.maximum(rates[is_known], 0)
    )


async def _find_job_matcher(client: PrometheusClient, job_id: str, now: float) -> str | None:
    """Return a matcher for all deployments of the job; None if `job_id` has no recent samples."""
    # The name outlives job ids. The label may differ from Autopilot's name, or be sanitized.
    id_matcher = format_equality_matcher("job_id", job_id)
    selector = format_selector(_TASK_PREFIX + names.RECORDS_OUT, id_matcher)
    result = await client.query(f"count by (job_name) (count_over_time({selector}[1h]))", now)
    if not result:
        return None
    job_name = result[0].labels.get("job_name")
    return format_equality_matcher("job_name", job_name) if job_name else id_matcher


def _build_source_query(function: str, metric: str, matchers: tuple[str, ...]) -> str:
    series_query = f"{function}({format_selector(metric, *matchers)}[{_RATE_WINDOW_SECONDS}s])"
    # Prometheus replicas, or several scrape jobs, may hold the same series.
    deduplicated_query = f"max by ({_SERIES_LABELS}) ({series_query})"
    return f"sum by (job_id, task_id) ({deduplicated_query})"


def _build_read_rate_query(matchers: tuple[str, ...]) -> str:
    """Select the first counter that increases, in the same order as for snapshots."""
    operator_matchers = (*matchers, SOURCE_OPERATOR_MATCHER)
    queries = [
        _build_source_query("rate", _TASK_PREFIX + names.RECORDS_IN, matchers),
        _build_source_query("rate", _OPERATOR_PREFIX + names.RECORDS_IN, operator_matchers),
        _build_source_query("rate", _OPERATOR_PREFIX + names.RECORDS_OUT, operator_matchers),
        _build_source_query("rate", _TASK_PREFIX + names.RECORDS_OUT, matchers),
    ]
    return " > 0 or ".join(queries)


def _merge_deployments(current_rates: FloatArray, other_rates: dict[str, FloatArray]) -> FloatArray:
    """Add earlier deployments, latest first. A concurrent one is another job of the same name."""
    rates = current_rates.copy()
    for row in sorted(other_rates.values(), key=lambda row: np.isnan(row[::-1]).argmin()):
        if np.count_nonzero(~np.isnan(row) & ~np.isnan(rates)) <= _MAX_OVERLAP_STEPS:
            rates = np.where(np.isnan(rates), row, rates)
    return rates
