"""Derives lag and arrival rate from a gauge of the age of the records that a source reads.

A Kafka source drains one partition's fetch after another, so the gauge is a sawtooth. Only its
upper envelope follows the oldest waiting record.
"""

import math
from operator import attrgetter

from controller.policy.model.lag import LagSample, TimeLag
from controller.policy.model.window import CounterSample
from controller.policy.parameters.observation import (
    LAG_BASELINE_DECAY_SECONDS,
    LAG_ENVELOPE_SECONDS,
    MAX_LAG_GROWTH_RATIO,
    MAX_LAG_TREND_SECONDS,
    MAX_REQUIRED_LAG_TREND_SECONDS,
    MIN_LAG_TREND_SAMPLES,
    MIN_LAG_TREND_SECONDS,
    MIN_RECENT_SECONDS,
    OUTDATED_BASELINE_RATIO,
)
from schemas.messages.snapshot import VertexMetrics


def read_sample(
    source: VertexMetrics,
    latest_sample: CounterSample,
    previous_sample: CounterSample | None,
    is_saturated: bool,
) -> LagSample | None:
    """These gauges keep their last value while nothing is read, so idle subtasks are excluded."""
    record_counts, gauges = latest_sample.records_in, source.event_time_lag_ms
    if source.connector_lag_ms is not None:
        gauges = [source.connector_lag_ms]
    if not gauges or not any(gauge is not None for gauge in gauges):
        return None
    if previous_sample and record_counts == previous_sample.records_in:
        gauges = gauges if is_saturated else []
    elif previous_sample and len(gauges) == len(record_counts):
        rows = zip(gauges, record_counts, previous_sample.records_in, strict=True)
        gauges = [gauge for gauge, count, previous_count in rows if count != previous_count]
    task_age_seconds = latest_sample.get_task_age_seconds(source.parallelism)
    time = latest_sample.time if task_age_seconds is None else task_age_seconds
    return LagSample(time, sum(record_counts), max(filter(None, gauges), default=0) / 1000)


def extrapolate_sample(time_lag: TimeLag, sample: LagSample) -> LagSample:
    """A blocked source's lag grows with time, even if its gauge keeps its value."""
    last_sample = time_lag.samples[-1]
    lag_seconds = (
        last_sample.lag_seconds + time_lag.baseline_seconds + sample.time - last_sample.time
    )
    return LagSample(sample.time, sample.records_read, max(sample.lag_seconds, lag_seconds))


def record_caught_up(
    time_lag: TimeLag, sample: LagSample, arrival_rate: float, has_baseline: bool
) -> TimeLag:
    samples = time_lag.samples
    elapsed_seconds = max(0, sample.time - samples[-1].time) if samples else 0
    baseline_seconds = time_lag.baseline_seconds * math.exp(
        -elapsed_seconds / LAG_BASELINE_DECAY_SECONDS
    )
    if has_baseline and time_lag.previous_lag_seconds is not None:
        # One high sample is the start of an overload or the end of a backlog, not lateness.
        min_lag_seconds, max_lag_seconds = sorted(
            (time_lag.previous_lag_seconds, sample.lag_seconds)
        )
        is_outdated = max_lag_seconds < baseline_seconds * OUTDATED_BASELINE_RATIO
        baseline_seconds = (
            max_lag_seconds if is_outdated else max(baseline_seconds, min_lag_seconds)
        )
    samples = (_subtract_baseline(sample, baseline_seconds),)
    return TimeLag(baseline_seconds, sample.lag_seconds, samples, arrival_rate)


def record_lagging(time_lag: TimeLag, sample: LagSample) -> TimeLag:
    samples, anchor_rate = time_lag.samples, time_lag.anchor_rate
    if len(samples) > 2 and samples[-1].time - samples[-2].time < MIN_RECENT_SECONDS:
        samples = samples[:-1]
    if samples and sample.time <= samples[-1].time:
        samples, anchor_rate = (), None
    while (
        len(samples) >= MIN_LAG_TREND_SAMPLES
        and sample.time - samples[0].time > MAX_LAG_TREND_SECONDS + 1
    ):
        samples, anchor_rate = samples[1:], None
    is_outdated = sample.lag_seconds < time_lag.baseline_seconds * OUTDATED_BASELINE_RATIO
    baseline_seconds = 0.0 if is_outdated else time_lag.baseline_seconds
    return TimeLag(
        baseline_seconds,
        None,
        (*samples, _subtract_baseline(sample, baseline_seconds)),
        anchor_rate,
    )


def get_envelope_seconds(time_lag: TimeLag) -> float:
    start_time = time_lag.samples[-1].time - LAG_ENVELOPE_SECONDS
    return max(sample.lag_seconds for sample in time_lag.samples if sample.time > start_time)


def estimate_arrival_rate(time_lag: TimeLag) -> float | None:
    """Return the arrival rate that the lag's trend implies, once there is a trend."""
    samples = time_lag.samples
    first_sample, last_sample = samples[0], samples[-1]
    span_seconds, middle_time = (
        last_sample.time - first_sample.time,
        (first_sample.time + last_sample.time) / 2,
    )
    get_lag = attrgetter("lag_seconds")
    if time_lag.anchor_rate is not None:
        if len(samples) < MIN_LAG_TREND_SAMPLES or span_seconds < MIN_LAG_TREND_SECONDS:
            return None
        start_sample = first_sample
    else:
        # One period of the sawtooth is about as long as the lag.
        period_seconds = max(LAG_ENVELOPE_SECONDS, *map(get_lag, samples))
        if span_seconds < min(period_seconds, MAX_REQUIRED_LAG_TREND_SECONDS):
            return None
        start_sample = max((sample for sample in samples if sample.time < middle_time), key=get_lag)
    end_sample = max((sample for sample in samples if sample.time >= middle_time), key=get_lag)
    # Adjacent peaks would give an arbitrary slope.
    slope = (end_sample.lag_seconds - start_sample.lag_seconds) / max(
        end_sample.time - start_sample.time, span_seconds / 2
    )
    return max(_compute_arrival_rate(first_sample, last_sample, slope), time_lag.anchor_rate or 0)


def estimate_first_arrival_rate(time_lag: TimeLag) -> float | None:
    """Return an immediate, approximate rate for a source that has lagged in every sample."""
    first_sample, last_sample = time_lag.samples[0], time_lag.samples[-1]
    if (span_seconds := last_sample.time - first_sample.time) < MIN_RECENT_SECONDS:
        return None
    lag_seconds = get_envelope_seconds(time_lag)
    slope = (lag_seconds - first_sample.lag_seconds) / span_seconds
    # The sawtooth may hide the trend, but a lag below the task's age has built up within it.
    slope = max(slope, lag_seconds / last_sample.time if lag_seconds < last_sample.time else 0)
    return _compute_arrival_rate(first_sample, last_sample, slope)


def _compute_arrival_rate(first_sample: LagSample, last_sample: LagSample, slope: float) -> float:
    """While lag grows by `slope` seconds per second, arrivals were throughput / (1 - `slope`)."""
    throughput = (last_sample.records_read - first_sample.records_read) / (
        last_sample.time - first_sample.time
    )
    return throughput / (1 - min(slope, MAX_LAG_GROWTH_RATIO))


def _subtract_baseline(sample: LagSample, baseline_seconds: float) -> LagSample:
    lag_seconds = max(0.0, sample.lag_seconds - baseline_seconds)
    return LagSample(sample.time, sample.records_read, lag_seconds)
