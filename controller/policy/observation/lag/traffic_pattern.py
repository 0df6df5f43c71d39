"""Interprets a source's lag: as constant, a backfill, periodic batches or an outage.

These are steps of `estimator.update_backlog`, and assign to its copy, `backlog`.
"""

import math
from statistics import median_low

from controller.policy.model.lag import Backlog
from controller.policy.model.window import CounterSample, VertexLoad
from controller.policy.observation.lag import batches, time_lag
from controller.policy.parameters.observation import (
    BASELINE_RATE_DECAY_SECONDS,
    CONSTANT_LAG_TOLERANCE_RATIO,
    MAX_BACKFILL_RATE_SAMPLES,
    MAX_CONSTANT_LAG_RATIO,
    MIN_BACKFILL_RATE_SAMPLES,
    MIN_BASELINE_RATE,
    OUTAGE_RATE_DROP_FACTOR,
    SIGNIFICANT_LAG_RATIO,
    WINDOW_SECONDS,
)
from schemas.messages.snapshot import VertexMetrics


def classify_lag(
    previous_backlog: Backlog,
    backlog: Backlog,
    latest_sample: CounterSample,
    source: VertexMetrics,
    max_delay: float,
) -> None:
    """Set `constant_lag`, `is_lag_constant`, `caught_up_at` and `is_backfill`."""
    lag_seconds, has_spare_capacity = backlog.lag_seconds or 0, backlog.saturated_since is None
    backlog.constant_lag, backlog.is_lag_constant = None, False
    if has_spare_capacity and 0 < lag_seconds <= max_delay * MAX_CONSTANT_LAG_RATIO:
        constant_seconds, constant_since = previous_backlog.constant_lag or (
            lag_seconds,
            backlog.time,
        )
        if abs(lag_seconds - constant_seconds) > constant_seconds * CONSTANT_LAG_TOLERANCE_RATIO:
            constant_seconds, constant_since = lag_seconds, backlog.time
        backlog.constant_lag = constant_seconds, constant_since
        backlog.is_lag_constant = backlog.time - constant_since >= max_delay
    is_lag_acceptable = lag_seconds <= max_delay * SIGNIFICANT_LAG_RATIO or backlog.is_lag_constant
    if has_spare_capacity and is_lag_acceptable:
        # A source that has only begun to read may not have discovered its backlog yet.
        is_steady = (
            previous_backlog.recent_throughput > 0 and previous_backlog.saturated_since is None
        )
        if previous_backlog.caught_up_at is not None or previous_backlog.is_backfill or is_steady:
            backlog.caught_up_at = backlog.time
            backlog.is_backfill, backlog.backfill_rates = False, ()
    elif (
        previous_backlog.caught_up_at is None
        and lag_seconds > max_delay + backlog.get_saturated_seconds()
    ):
        if backlog.signal == "event_time_lag" and backlog.lag_gauge:
            # A blocked source reads almost nothing, which makes any record count look old.
            lag_seconds = time_lag.get_envelope_seconds(backlog.lag_gauge)
        # A backlog that has built up during this run is an overload.
        task_age_seconds = latest_sample.get_task_age_seconds(source.parallelism) or 0
        is_old = lag_seconds > max(task_age_seconds, max_delay)
        backlog.is_backfill = previous_backlog.is_backfill or is_old


def update_backfill_rate(
    backlog: Backlog, latest_sample: CounterSample, source: VertexMetrics, recent_load: VertexLoad
) -> float | None:
    """Set `backfill_rates`, and return the arrival rate if `pendingRecords` gives one.

    That gauge reveals an old backlog in jumps, which a median excludes.
    """
    pending_count, gauge = latest_sample.pending_records, backlog.lag_gauge
    if source.connector_lag_ms is not None or pending_count is None:
        return None
    rate = recent_load.arrival_rate
    if backlog.signal == "event_time_lag" and gauge:
        # The gauge may count only the partition that each subtask is reading. Those records
        # arrived within the current lag.
        partitions_per_subtask = max(1, (source.partitions or 0) / source.parallelism)
        lag_seconds = max(gauge.samples[-1].lag_seconds, WINDOW_SECONDS)
        rate = min(pending_count * partitions_per_subtask / lag_seconds, recent_load.input_rate)
    backlog.backfill_rates = (*backlog.backfill_rates[1 - MAX_BACKFILL_RATE_SAMPLES :], rate)
    rate = median_low(backlog.backfill_rates)
    if len(backlog.backfill_rates) < MIN_BACKFILL_RATE_SAMPLES:
        rate = min(rate, recent_load.input_rate)
    # A job that lagged when first observed may be overloaded too, which only the trend shows.
    if gauge and gauge.samples:
        rate = max(rate, time_lag.estimate_arrival_rate(gauge) or 0)
    return rate


def update_batches(
    backlog: Backlog, start_time: float, arrival_rate: float, max_delay: float
) -> float | None:
    """Set `batch_cycles` and `batch_period_seconds`, and return the rate that batches require."""
    # An estimated rate is not a record count, but every record that arrives is eventually read.
    backlog.batch_cycles = cycles = batches.update_cycles(
        backlog.batch_cycles,
        start_time,
        backlog.time,
        backlog.recent_throughput if backlog.is_rate_estimated else arrival_rate,
        is_saturated=backlog.saturated_since is not None,
        is_measured=not backlog.is_rate_estimated,
    )
    is_overloaded = backlog.get_saturated_seconds() > max_delay
    period_seconds = None if is_overloaded else batches.get_period(cycles, backlog.time)
    backlog.batch_period_seconds = period_seconds
    if period_seconds is None:
        return None
    return batches.get_required_rate(cycles, period_seconds, max_delay)


def update_baseline_rate(previous_backlog: Backlog, backlog: Backlog, arrival_rate: float) -> None:
    """Set `baseline_rate` and `no_input_since`."""
    if backlog.is_backfill:
        backlog.baseline_rate, backlog.no_input_since = 0.0, None
        return
    time, baseline_rate = backlog.time, previous_backlog.baseline_rate
    has_no_input = (
        baseline_rate >= MIN_BASELINE_RATE
        and arrival_rate < baseline_rate / OUTAGE_RATE_DROP_FACTOR
        and backlog.saturated_since is None
    )
    backlog.no_input_since = (previous_backlog.no_input_since or time) if has_no_input else None
    if backlog.batch_period_seconds:
        backlog.baseline_rate, backlog.no_input_since = arrival_rate, None
    elif not (backlog.is_rate_estimated or (has_no_input and previous_backlog.is_in_outage(time))):
        decay_factor = (
            math.exp((previous_backlog.time - time) / BASELINE_RATE_DECAY_SECONDS)
            if baseline_rate
            else 0
        )
        backlog.baseline_rate = arrival_rate + (baseline_rate - arrival_rate) * decay_factor
