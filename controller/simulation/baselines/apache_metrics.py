"""Metric collection and evaluation in Apache's autoscaler, with Java's NaN and infinity rules."""

import math
from collections import deque
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from controller.simulation.baselines.apache_options import ApacheOptions
from controller.simulation.baselines.gauges import GaugeReader, Gauges
from schemas.messages.snapshot import Snapshot, VertexMetrics


class MetricSample(NamedTuple):
    records_in: float
    records_out: float
    busy_ms: float
    pending_records: float
    utilization: float
    observed_rate: float
    input_rate: float
    """The `numRecordsInPerSecond` gauge."""


class EvaluatedMetrics(NamedTuple):
    """Rates are in records/s."""

    input_rate: float
    output_rate: float
    processing_rate: float
    target_rate: float
    catch_up_rate: float
    is_backlogged: bool


def divide_floats(dividend: float, divisor: float) -> float:
    """Return infinity or NaN if `divisor` is 0."""
    return dividend / divisor if divisor else dividend * math.inf


def _compute_mean(values: Iterable[float], min_count: int = 1) -> float:
    values = list(values)
    if finite_values := [value for value in values if math.isfinite(value)]:
        value_count = len(finite_values)
        return sum(finite_values) / value_count if value_count >= min_count else math.nan
    return math.inf if math.inf in values else math.nan


class MetricWindow:
    def __init__(self, options: ApacheOptions):
        self._options = options
        self._gauge_reader = GaugeReader()
        self._samples: deque[tuple[float, dict[str, MetricSample]]] = deque()
        self._running_since: datetime | None = None
        self._full_at = math.inf

    def add_snapshot(self, snapshot: Snapshot) -> dict[str, EvaluatedMetrics] | None:
        """Return the metrics by vertex id, or None until the window is full."""
        gauges = self._gauge_reader.read_gauges(snapshot)
        if not gauges or not snapshot.running_since:
            return None
        samples, options, now = self._samples, self._options, snapshot.time.timestamp()
        if snapshot.running_since != self._running_since:
            self._running_since, self._full_at = snapshot.running_since, math.inf
            samples.clear()
        sample = {
            vertex.id: self._build_sample(vertex, gauges[vertex.id])
            for vertex in snapshot.operators
        }
        samples.append((now, sample))
        if now >= snapshot.running_since.timestamp() + options.stabilization_interval:
            self._full_at = min(self._full_at, now + options.metrics_window)
        if now < self._full_at:
            return None
        while samples[0][0] < now - options.metrics_window:
            samples.popleft()
        return self._evaluate_window(snapshot.operators) if len(samples) > 1 else None

    def _build_sample(self, vertex: VertexMetrics, gauges: Gauges) -> MetricSample:
        options, counters, input_rate = self._options, gauges.counters, gauges.input_rate
        pending_records, observed_rate = vertex.pending_records or 0, math.nan
        if not vertex.inputs:
            is_lagging = pending_records >= input_rate * options.observed_rate_lag_threshold
            if not input_rate:
                observed_rate = math.inf
            elif is_lagging and gauges.backpressure_ratio < 1:
                observed_rate = input_rate / (1 - gauges.backpressure_ratio)
            else:
                observed_rate = self._get_observed_rate(vertex)
        is_min_aggregator = options.busy_time_aggregator == "min"
        return MetricSample(
            counters.records_in if vertex.inputs else counters.records_in or counters.records_out,
            counters.records_out,
            counters.busy_ms,
            pending_records,
            gauges.min_utilization if is_min_aggregator else gauges.max_utilization,
            observed_rate,
            input_rate,
        )

    def _get_observed_rate(self, vertex: VertexMetrics) -> float:
        rates = (sample[vertex.id].observed_rate for _, sample in self._samples)
        return _compute_mean(rates, self._options.observed_rate_min_observations)

    def _evaluate_window(self, vertices: list[VertexMetrics]) -> dict[str, EvaluatedMetrics]:
        options = self._options
        (start_time, first_samples), (end_time, last_samples) = self._samples[0], self._samples[-1]
        sender_ids = [edge.source for vertex in vertices for edge in vertex.inputs]
        metrics: dict[str, EvaluatedMetrics] = {}
        for vertex in vertices:
            value_pairs = zip(first_samples[vertex.id], last_samples[vertex.id], strict=True)
            rates = MetricSample(
                *(
                    (last_value - first_value) / (end_time - start_time)
                    for first_value, last_value in value_pairs
                )
            )
            pending_records = last_samples[vertex.id].pending_records
            target_rate = catch_up_rate = 0.0
            if not vertex.inputs:
                target_rate = max(0, rates.records_in + rates.pending_records)
                if options.catch_up_duration:
                    catch_up_rate = pending_records / options.catch_up_duration
            for edge in vertex.inputs:
                sender = metrics[edge.source]
                other_ids = [
                    other_edge.source for other_edge in vertex.inputs if other_edge is not edge
                ]
                edge_rate = sender.output_rate
                if all(sender_ids.count(other_id) == 1 for other_id in other_ids):
                    other_rate = sum(metrics[other_id].output_rate for other_id in other_ids)
                    edge_rate = rates.records_in - other_rate
                if edge_rate > 0 and sender.input_rate > 0:
                    target_rate += sender.target_rate * edge_rate / sender.input_rate
                    catch_up_rate += sender.catch_up_rate * edge_rate / sender.input_rate
            lag_seconds = divide_floats(pending_records, rates.records_in)
            metrics[vertex.id] = EvaluatedMetrics(
                rates.records_in,
                rates.records_out,
                self._get_processing_rate(vertex, rates),
                target_rate,
                catch_up_rate,
                is_backlogged=lag_seconds > options.backlog_lag_threshold,
            )
        return metrics

    def _get_processing_rate(self, vertex: VertexMetrics, rates: MetricSample) -> float:
        input_rate = rates.records_in
        if self._options.busy_time_aggregator == "avg":
            utilization = rates.busy_ms / 1000 / vertex.parallelism
        else:
            samples = [sample[vertex.id] for _, sample in self._samples]
            utilization = _compute_mean(sample.utilization for sample in samples)
            # Averaged like the busy time (FLINK-39306), except at a source.
            if vertex.inputs:
                input_rate = _compute_mean(sample.input_rate for sample in samples)
        estimated_rate = divide_floats(input_rate, utilization) if input_rate else math.inf
        observed_rate = math.nan if vertex.inputs else self._get_observed_rate(vertex)
        max_rate = observed_rate * (1 + self._options.observed_rate_switch_threshold)
        return observed_rate if estimated_rate > max_rate else estimated_rate
