"""Updates a source's `Backlog` from all of its lag signals.

The signals are applied from the least reliable to the most, and each corrects those before it.
`traffic_pattern.py` then interprets the result.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from controller.policy.model.lag import Backlog, LagSample, TimeLag
from controller.policy.model.window import SlidingWindow, VertexLoad
from controller.policy.observation.lag import broker, pending_records, time_lag, traffic_pattern
from controller.policy.observation.sliding_window import compute_load, get_recent_start
from controller.policy.parameters.observation import (
    MIN_BACKPRESSURE_RATIO,
    MIN_PLAUSIBLE_BACKLOG_SECONDS,
    NEGLIGIBLE_LAG_RATIO,
    RESIDUAL_CONFIRMATION_RATIO,
    SIGNIFICANT_LAG_RATIO,
    WINDOW_SECONDS,
)
from schemas.messages.snapshot import VertexMetrics

_NO_TIME_LAG = TimeLag()


class _ArrivalRates(NamedTuple):
    mean: float
    """The mean arrival rate over the window, in records/s."""
    recent: float


def update_backlog(
    previous_backlog: Backlog,
    time: float,
    window: SlidingWindow,
    source: VertexMetrics,
    max_delay: float,
    *,
    is_downstream_saturated: bool = False,
) -> tuple[Backlog, SlidingWindow]:
    """Return the backlog, and `window` with the estimated arrival rate and backlog in its load.

    `is_downstream_saturated` substitutes for the saturation of a source without busy time.
    """
    if source.finished:
        backlog = Backlog(time=time, pending_record_count=0.0, lag_seconds=0.0, record_count=0.0)
        return backlog, window
    load, has_new_sample = window.load, window.samples and window.samples[-1].time >= time
    if window.samples and not has_new_sample and load:
        return previous_backlog, window  # Flink has served the same sample again.
    backlog = replace(previous_backlog, time=time, lag_seconds=None, signal=None, record_count=None)
    if not has_new_sample:
        return backlog, window
    updater = _BacklogUpdater(previous_backlog, backlog, window, source, max_delay)
    if load is None:
        updater.apply_first_sample()
        return backlog, window
    estimated_load = updater.apply_sample(load, is_downstream_saturated)
    if estimated_load is not load:
        window = SlidingWindow(window.samples, estimated_load)
    return backlog, window


class _BacklogUpdater:
    """Assigns to `backlog`, a copy of `previous_backlog` without lag, signal and record count."""

    def __init__(
        self,
        previous_backlog: Backlog,
        backlog: Backlog,
        window: SlidingWindow,
        source: VertexMetrics,
        max_delay: float,
    ) -> None:
        self._previous_backlog, self._backlog, self._window = previous_backlog, backlog, window
        self._source, self._max_delay = source, max_delay
        self._latest_sample = window.samples[-1]
        self._has_connector_lag = source.connector_lag_ms is not None

    def apply_first_sample(self) -> None:
        """The first sample of a run has gauges, but no rates."""
        previous_backlog, backlog = self._previous_backlog, self._backlog
        backlog.is_first_sample = True
        self._apply_pending_records()
        self._validate_pending_records()
        backlog.lag_gauge = previous_backlog.lag_gauge and TimeLag(
            previous_backlog.lag_gauge.baseline_seconds
        )
        is_saturated = previous_backlog.saturated_since is not None
        sample = time_lag.read_sample(self._source, self._latest_sample, None, is_saturated)
        if sample and (is_saturated or self._has_connector_lag):
            self._record_lagging(sample)
        elif sample:
            # The next sample shows whether this was a backlog or the producers' lateness.
            backlog.lag_gauge = time_lag.record_lagging(backlog.lag_gauge or _NO_TIME_LAG, sample)
        self._apply_broker_lag(None)

    def apply_sample(self, load: VertexLoad, is_downstream_saturated: bool) -> VertexLoad:
        """Return `load` with the estimates. Each step reads the fields set by those before it."""
        previous_backlog, backlog, source = self._previous_backlog, self._backlog, self._source

        # 1. Throughput and saturation.
        start_sample = get_recent_start(self._window)
        recent_load = compute_load(start_sample, self._latest_sample, source.parallelism)
        backlog.is_first_sample, backlog.recent_throughput = False, recent_load.input_rate
        backlog.saturated_since = backlog.stalled_since = None
        if recent_load.is_saturated or (
            recent_load.max_occupancy is None and is_downstream_saturated
        ):
            backlog.saturated_since = previous_backlog.saturated_since or start_sample.time
            backlog.saturated_at = backlog.time

        # 2. Lag, record count and arrival rates, from each signal in turn.
        self._apply_pending_records()
        rates = self._get_counted_rates(load, recent_load)
        if (rate := self._apply_time_lag(rates.recent)) is not None:
            rates, backlog.is_rate_estimated = _ArrivalRates(rate, rate), True
        if broker_rates := self._apply_broker_lag(recent_load):
            rates, backlog.is_rate_estimated = broker_rates, False
        if backlog.lag_seconds is None and recent_load.mean_utilization is not None:
            backlog.signal = "saturation"

        # 3. The traffic pattern. A backfill or periodic batches replace the arrival rates.
        traffic_pattern.classify_lag(
            previous_backlog, backlog, self._latest_sample, source, self._max_delay
        )
        if backlog.is_backfill and not broker_rates:
            backlog.is_rate_estimated = True
            rate = traffic_pattern.update_backfill_rate(
                backlog, self._latest_sample, source, recent_load
            )
            rates = rates if rate is None else _ArrivalRates(rate, rate)
        start_time = max(previous_backlog.time, self._window.samples[-2].time)
        rate = traffic_pattern.update_batches(backlog, start_time, rates.recent, self._max_delay)
        rates = rates if rate is None else _ArrivalRates(rate, rate)
        backlog.recent_rate = rates.recent
        traffic_pattern.update_baseline_rate(previous_backlog, backlog, rates.mean)

        # 4. The load, as sizing reads it.
        return self._correct_load(load, rates.mean)

    def _apply_pending_records(self) -> None:
        previous_backlog, backlog, load = self._previous_backlog, self._backlog, self._window.load
        if (pending_count := self._latest_sample.pending_records) is None:
            return
        time, records_read = backlog.time, sum(self._latest_sample.records_in)
        backlog.pending_record_count, backlog.records_read = pending_count, records_read
        backlog.signal = "pending_records"
        backlog.residual_backlog = residual_backlog = pending_records.update_residual(
            previous_backlog.residual_backlog, pending_count, load, time
        )
        if not pending_count or (
            residual_backlog
            and time - residual_backlog.since >= self._max_delay * RESIDUAL_CONFIRMATION_RATIO
        ):
            backlog.arrival_counts = ((time, 0.0),)
            backlog.lag_seconds = backlog.record_count = 0.0
            return
        # After a restart, the counter begins again at zero.
        was_reset = records_read < previous_backlog.records_read
        read_count = records_read if was_reset else records_read - previous_backlog.records_read
        arrived_count = max(
            0.0, read_count + pending_count - (previous_backlog.pending_record_count or 0)
        )
        skew_factor = min(max(self._source.pending_skew or 1, 1), self._source.parallelism)
        backlog.arrival_counts = arrival_counts = pending_records.update_arrival_counts(
            previous_backlog.arrival_counts, time, arrived_count, pending_count * skew_factor
        )
        backlog.lag_seconds = pending_records.interpolate_lag(
            arrival_counts, pending_count * skew_factor, load
        )
        backlog.record_count = pending_count

    def _validate_pending_records(self) -> None:
        """Confirm the gauge if it shows the backlog that built up during a restart."""
        previous_backlog, backlog = self._previous_backlog, self._backlog
        rate, was_caught_up = (
            previous_backlog.recent_rate,
            previous_backlog.caught_up_at == previous_backlog.time,
        )
        if backlog.signal and previous_backlog.signal and rate and was_caught_up:
            backlog_growth = (backlog.pending_record_count or 0) - (
                previous_backlog.pending_record_count or 0
            )
            expected_growth = rate * (backlog.time - previous_backlog.time) - backlog.records_read
            if pending_records.matches_downtime(backlog_growth, expected_growth, rate):
                backlog.is_gauge_confirmed = True

    def _get_counted_rates(self, load: VertexLoad, recent_load: VertexLoad) -> _ArrivalRates:
        """Return throughput plus the growth of `pendingRecords`, where that gauge is plausible."""
        previous_backlog, backlog = self._previous_backlog, self._backlog
        if backlog.saturated_since is not None:
            self._check_saturated_gauge(load, recent_load, backlog.saturated_since)
            return _ArrivalRates(load.arrival_rate, recent_load.arrival_rate)
        # The window contains the catch-up for a while, and the last interval may contain its end.
        backlog.is_rate_estimated = (
            previous_backlog.is_rate_estimated
            and backlog.time - (previous_backlog.saturated_at or -math.inf) <= WINDOW_SECONDS
        )
        if backlog.is_rate_estimated:
            was_saturated = previous_backlog.saturated_since is not None
            rate = min(
                recent_load.input_rate, (was_saturated and previous_backlog.recent_rate) or math.inf
            )
            return _ArrivalRates(rate, rate)
        if (
            recent_load.backpressure_ratio or 0
        ) > MIN_BACKPRESSURE_RATIO and not backlog.record_count:
            rate = max(
                load.arrival_rate, recent_load.arrival_rate, previous_backlog.recent_throughput
            )
            return _ArrivalRates(load.arrival_rate, rate)
        return _ArrivalRates(load.arrival_rate, recent_load.arrival_rate)

    def _check_saturated_gauge(
        self, load: VertexLoad, recent_load: VertexLoad, saturated_since: float
    ) -> None:
        """Determine whether `pendingRecords` is stale, and whether the backlog decreases."""
        previous_backlog, backlog = self._previous_backlog, self._backlog
        record_count = max(backlog.record_count or 0, previous_backlog.record_count or 0)
        is_stale = record_count < recent_load.input_rate * MIN_PLAUSIBLE_BACKLOG_SECONDS
        # Just below capacity, even an exact gauge shows no backlog for one or two samples.
        if is_stale and backlog.get_saturated_seconds() > WINDOW_SECONDS:
            backlog.is_gauge_confirmed = False
        backlog.is_rate_estimated = previous_backlog.is_rate_estimated or (
            is_stale and not backlog.is_gauge_confirmed
        )
        is_draining = load.arrival_rate < load.input_rate and (
            backlog.is_backfill or not backlog.is_rate_estimated
        )
        if not is_draining:
            backlog.stalled_since = previous_backlog.stalled_since or max(
                previous_backlog.time, saturated_since
            )

    def _apply_time_lag(self, counted_rate: float) -> float | None:
        """Return the estimated arrival rate, if a time lag gauge shows a backlog."""
        previous_backlog, backlog, previous_sample = (
            self._previous_backlog,
            self._backlog,
            self._window.samples[-2],
        )
        is_saturated = backlog.saturated_since is not None
        sample = time_lag.read_sample(
            self._source, self._latest_sample, previous_sample, is_saturated
        )
        if sample is None:
            return None
        gauge, is_direct = backlog.lag_gauge or _NO_TIME_LAG, self._has_connector_lag
        if (
            is_saturated
            and gauge.samples
            and self._latest_sample.records_in == previous_sample.records_in
        ):
            sample = time_lag.extrapolate_sample(gauge, sample)
        is_significant = (
            sample.lag_seconds - gauge.baseline_seconds > self._max_delay * SIGNIFICANT_LAG_RATIO
        )
        # Event-time lag at a source with spare capacity is the producers' lateness. A restarted
        # source is idle too, until it has been assigned its partitions.
        is_restarting = (
            previous_backlog.is_first_sample and previous_backlog.saturated_since is not None
        )
        if not (is_saturated or (is_significant and (is_direct or is_restarting))):
            backlog.lag_gauge = time_lag.record_caught_up(
                gauge, sample, counted_rate, has_baseline=not is_direct
            )
            self._increase_lag(sample.lag_seconds if is_direct else 0.0)
            return None
        if is_restarting:
            backlog.saturated_since, backlog.saturated_at = (
                previous_backlog.saturated_since,
                backlog.time,
            )
        gauge = self._record_lagging(sample)
        if (rate := time_lag.estimate_arrival_rate(gauge)) is not None:
            return rate
        if not previous_backlog.baseline_rate and backlog.get_saturated_seconds() <= sample.time:
            return time_lag.estimate_first_arrival_rate(gauge) or counted_rate
        # Until the lag shows a trend, the last known rate is kept.
        return previous_backlog.recent_rate or counted_rate

    def _record_lagging(self, sample: LagSample) -> TimeLag:
        backlog = self._backlog
        backlog.lag_gauge = time_lag.record_lagging(backlog.lag_gauge or _NO_TIME_LAG, sample)
        if self._has_connector_lag:
            self._increase_lag(sample.lag_seconds)
        else:
            # Whatever its timestamp, no record has waited since before the last catch-up.
            caught_up_at = backlog.caught_up_at
            max_lag_seconds = math.inf if caught_up_at is None else backlog.time - caught_up_at
            envelope_seconds = time_lag.get_envelope_seconds(backlog.lag_gauge)
            self._increase_lag(min(envelope_seconds, max_lag_seconds))
        return backlog.lag_gauge

    def _increase_lag(self, min_lag_seconds: float) -> None:
        self._backlog.lag_seconds = max(min_lag_seconds, self._backlog.lag_seconds or 0)
        self._backlog.signal = "connector_lag" if self._has_connector_lag else "event_time_lag"

    def _apply_broker_lag(self, recent_load: VertexLoad | None) -> _ArrivalRates | None:
        """Return the arrival rates, if the end offsets give them."""
        previous_backlog, backlog, broker_lag = (
            self._previous_backlog,
            self._backlog,
            self._source.broker_lag,
        )
        if broker_lag is None:
            backlog.end_offsets = None
            return None
        lag_seconds = None if broker_lag.delay_ms is None else broker_lag.delay_ms / 1000
        negligible_seconds = self._max_delay * NEGLIGIBLE_LAG_RATIO
        is_caught_up = all(
            seconds is not None and seconds < negligible_seconds
            for seconds in (previous_backlog.lag_seconds, lag_seconds)
        )
        caught_up_rate = recent_load.input_rate if recent_load and is_caught_up else None
        offsets = broker.update_end_offsets(
            previous_backlog.end_offsets, broker_lag, caught_up_rate
        )
        backlog.end_offsets = offsets
        if lag_seconds is not None:
            backlog.lag_seconds, backlog.signal = lag_seconds, "broker"
            backlog.broker_lag = backlog.time, lag_seconds
        if broker_lag.pending_records is not None:
            records_per_offset = offsets.records_per_offset if offsets else 1
            backlog.record_count = broker_lag.pending_records * records_per_offset
        rates = broker.get_arrival_rates(offsets) if offsets else None
        return _ArrivalRates(*rates) if rates else None

    def _correct_load(self, load: VertexLoad, arrival_rate: float) -> VertexLoad:
        backlog = self._backlog
        if backlog.signal in ("pending_records", "saturation", None):
            is_unchanged = arrival_rate == load.arrival_rate
            return load if is_unchanged else replace(load, arrival_rate=arrival_rate)
        if backlog.signal != "broker":
            implied_record_count = arrival_rate * (backlog.lag_seconds or 0)
            backlog.record_count = max(backlog.record_count or 0, implied_record_count)
        min_record_count = min(backlog.record_count or 0, self._previous_backlog.record_count or 0)
        return replace(load, arrival_rate=arrival_rate, min_pending_records=min_record_count)
