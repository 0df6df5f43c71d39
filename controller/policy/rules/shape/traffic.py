"""Reduces a job's traffic history to what the choice of a shape depends on."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from controller.policy.model import history
from controller.policy.model.job_state import JobState
from controller.policy.parameters.resources import (
    INTERVALS_PER_CYCLE,
    MAX_UNOBSERVED_STATE_FACTOR,
    PEAK_WINDOWS_PER_INTERVAL,
    RATE_LEVEL_COUNT,
    SHAPE_HEADROOM_FACTOR,
)


class Traffic(NamedTuple):
    rates: list[float]
    """Equally frequent levels, ascending, with headroom."""
    peak_rate: float
    has_whole_cycle: bool
    state_factor: float
    """State may grow with the rate, and the current heaps may not have seen the peak."""


def summarize_traffic(state: JobState, interval_seconds: float) -> Traffic | None:
    """Return None if no record has arrived."""
    series = history.get_series(
        state.history.chunks, state.time - history.RETENTION_SECONDS, state.time
    )
    rates = np.append(series.arrival_rates, state.arrival_rate or 0)
    times = series.start + np.arange(len(rates)) * history.STEP_SECONDS
    times, rates = times[~np.isnan(rates)], rates[~np.isnan(rates)]
    if not (peak_rate := float(rates.max())):
        return None
    window_size = math.ceil(interval_seconds / PEAK_WINDOWS_PER_INTERVAL / history.STEP_SECONDS)
    peaks = np.sort(sliding_window_view(rates, min(window_size, len(rates))).max(axis=1))
    levels = np.repeat(peaks, RATE_LEVEL_COUNT).reshape(RATE_LEVEL_COUNT, -1).mean(axis=1)
    has_whole_cycle = bool(state.time - times[0] >= interval_seconds * INTERVALS_PER_CYCLE)
    state_factor = MAX_UNOBSERVED_STATE_FACTOR
    if has_whole_cycle:
        observed_rate = rates[times >= (state.estimates.resources.since or 0)].max(initial=0)
        state_factor = peak_rate / max(float(observed_rate), peak_rate / state_factor)
    return Traffic(
        (levels * SHAPE_HEADROOM_FACTOR).tolist(), peak_rate, has_whole_cycle, state_factor
    )
