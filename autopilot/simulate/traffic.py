"""A time series of arrival rates, which is the input of a simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller.simulation.simulator import RateFunction
from schemas.errors import InputError
from schemas.units import DAY, MINUTE, format_duration

STEP_SECONDS = 10.0
MAX_DURATION_DAYS = 92
MIN_PEAK_RATE, MAX_PEAK_RATE = 1e-3, 1e12
# Both factors are multiples of the median interval between two points.
_GAP_THRESHOLD_FACTOR = 2.5
_MAX_INTERPOLATED_GAP_FACTOR = 5.5  # During a longer gap, a series adds 0 to a sum.
_MAX_LISTED_SERIES = 12

FloatArray = NDArray[np.floating[Any]]
RateByTime = Mapping[float, float]
"""Records per second, by epoch seconds."""


@dataclass(frozen=True)
class Traffic:
    """The rate is interpolated linearly between two points."""

    name: str
    times: FloatArray
    rates: FloatArray
    notes: tuple[str, ...] = ()

    @property
    def start_time(self) -> float:
        return float(self.times[0])

    @property
    def duration_seconds(self) -> float:
        return float(self.times[-1]) - self.start_time

    @property
    def peak_rate(self) -> float:
        return float(self.rates.max())

    def scale_rates(self, factor: float) -> Traffic:
        return replace(self, rates=self.rates * factor)

    def select_last_days(self, days: float) -> Traffic:
        start_time = max(self.start_time, self.times[-1] - days * DAY)
        times = np.concatenate(([start_time], self.times[self.times > start_time]))
        return replace(self, times=times, rates=np.interp(times, self.times, self.rates))

    def validate(self) -> Traffic:
        """Raise `InputError` if it cannot be simulated; return a copy with data quality notes."""
        if self.duration_seconds < MINUTE:
            raise InputError(
                f"{self.name}: the traffic spans less than 1 min; provide a longer time range"
            )
        if self.duration_seconds > MAX_DURATION_DAYS * DAY:
            raise InputError(
                f"{self.name}: the traffic spans {format_duration(self.duration_seconds)}, and the "
                f"maximum is {MAX_DURATION_DAYS} days; check the dates, or select the last days "
                "with --days"
            )
        if not MIN_PEAK_RATE <= self.peak_rate <= MAX_PEAK_RATE:
            raise InputError(
                f"{self.name}: the peak is {self.peak_rate:g} records/s, outside the range "
                f"{MIN_PEAK_RATE:g} to {MAX_PEAK_RATE:g}; check the series, or use --scale"
            )
        notes, intervals_seconds = list(self.notes), np.diff(self.times)
        median_interval_seconds = float(np.median(intervals_seconds))
        gap_threshold_seconds = _GAP_THRESHOLD_FACTOR * median_interval_seconds
        gaps = intervals_seconds[intervals_seconds > gap_threshold_seconds]
        if gaps.size:
            notes.append(
                f"Gaps in the traffic were interpolated linearly (count: {gaps.size}, "
                f"longest: {format_duration(float(gaps.max()))})."
            )
        if median_interval_seconds > 5 * MINUTE:
            notes.append(
                f"The traffic has one point every {format_duration(median_interval_seconds)}. "
                "Shorter bursts are missing, so the results of all policies are optimistic."
            )
        if len(intervals_seconds) > 10 and (np.diff(self.rates) > 0).all():
            notes.append(
                "The traffic increases monotonically. If it is a counter, export its rate()."
            )
        return replace(self, notes=tuple(notes))

    def build_rate_function(self) -> RateFunction:
        """The function returns each step's mean, which preserves the total record count."""
        offsets = self.times - self.start_time
        step_starts = np.arange(0, self.duration_seconds + 2 * STEP_SECONDS, STEP_SECONDS)
        knots = np.union1d(step_starts, offsets)
        rates = np.interp(knots, offsets, self.rates)
        record_counts = np.diff(knots) * (rates[1:] + rates[:-1]) / 2
        mean_rates: list[float] = (
            np.add.reduceat(record_counts, knots.searchsorted(step_starts[:-1])) / STEP_SECONDS
        ).tolist()
        return lambda elapsed_seconds: mean_rates[int(elapsed_seconds // STEP_SECONDS)]


def build_traffic(
    source: str,
    series: Mapping[str, RateByTime],
    series_names: Sequence[str] = (),
    should_sum_series: bool = False,
) -> Traffic:
    """Return the only series, the sum of `series_names`, or of all if `should_sum_series`."""
    series = {name: points for name, points in series.items() if points}
    if not series:
        raise InputError(f"{source}: no rates found; check the series and the time range")
    listed_names = ", ".join(repr(name) for name in list(series)[:_MAX_LISTED_SERIES])
    if len(series) > _MAX_LISTED_SERIES:
        listed_names += ", ..."
    if unknown_names := [name for name in series_names if name not in series]:
        raise InputError(
            f"{source}: there is no series {unknown_names[0]!r}; choose from {listed_names}"
        )
    if len(series) > 1 and not series_names and not should_sum_series:
        raise InputError(
            f"{source}: there are {len(series)} series ({listed_names}); "
            "select one with --series NAME, or sum them with --sum"
        )
    selected_series = [
        np.array(sorted(series[name].items())).T for name in dict.fromkeys(series_names or series)
    ]
    if any(rates.min() < 0 for _, rates in selected_series):
        raise InputError(f"{source}: a rate is negative; expected records per second, at least 0")
    all_times = np.unique(np.concatenate([times for times, _ in selected_series]))
    total_rates, incomplete_series_count = np.zeros(len(all_times)), 0
    for times, rates in selected_series:
        coverage_mask = _compute_coverage_mask(all_times, times)
        incomplete_series_count += not coverage_mask.all()
        total_rates += np.interp(all_times, times, rates) * coverage_mask
    note = (
        f"{incomplete_series_count} of the summed series have long gaps, in which they count as 0."
    )
    return Traffic(source, all_times, total_rates, (note,) if incomplete_series_count else ())


def _compute_coverage_mask(all_times: FloatArray, series_times: FloatArray) -> NDArray[np.bool_]:
    """A series covers its points, its short gaps, and short gaps at the ends of `all_times`."""
    median_interval_seconds = (
        float(np.median(np.diff(series_times))) if len(series_times) > 1 else 0
    )
    bounds = np.concatenate(([-np.inf], series_times, [np.inf]))
    next_indexes = bounds.searchsorted(all_times)
    first_time, last_time = series_times[0], series_times[-1]
    max_end_gap_seconds = _GAP_THRESHOLD_FACTOR * median_interval_seconds
    mask = bounds[next_indexes] == all_times
    mask |= (
        np.diff(bounds)[next_indexes - 1] <= _MAX_INTERPOLATED_GAP_FACTOR * median_interval_seconds
    )
    mask |= (all_times < first_time) & (first_time - all_times[0] <= max_end_gap_seconds)
    mask |= (all_times > last_time) & (all_times[-1] - last_time <= max_end_gap_seconds)
    return np.asarray(mask)
