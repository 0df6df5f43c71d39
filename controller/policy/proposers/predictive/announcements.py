"""Converts announced load into the arrival rate to provision for."""

from operator import itemgetter

import numpy as np

from controller.policy.context import DecisionContext
from controller.policy.model import history
from controller.policy.parameters.observation import WARMUP_SECONDS
from controller.policy.parameters.predictive import (
    ANNOUNCEMENT_BASELINE_SECONDS,
    ANNOUNCEMENT_MARGIN_SECONDS,
)
from controller.policy.proposers.predictive.rate_trend import estimate_restart_timing
from schemas.messages.announcement import Announcement
from schemas.units import DAY, HOUR


def find_announced_rate(
    context: DecisionContext, current_rate: float
) -> tuple[float, Announcement] | None:
    """Return the highest rate among the announcements that are active or about to start."""
    timing = estimate_restart_timing(context.state, context.policy)
    preparation_seconds = (
        timing.lead_seconds + timing.downtime_seconds + WARMUP_SECONDS + ANNOUNCEMENT_MARGIN_SECONDS
    )
    rates = [
        (
            announcement.factor * _get_baseline_rate(context, announcement, current_rate),
            announcement,
        )
        for announcement in context.inputs.announcements
        if announcement.start.timestamp() - preparation_seconds
        <= context.now
        < announcement.end.timestamp()
    ]
    return max(rates, key=itemgetter(0), default=None)


def _get_baseline_rate(
    context: DecisionContext, announcement: Announcement, current_rate: float
) -> float:
    """Return the rate just before the announcement, or yesterday's at that hour if higher."""
    start_time = announcement.start.timestamp()
    recent_end_time = min(start_time, context.state.time)
    intervals = [
        (recent_end_time - ANNOUNCEMENT_BASELINE_SECONDS, recent_end_time),
        (start_time - DAY, start_time - DAY + HOUR),
    ]
    median_rates = []
    for interval in intervals:
        rates = history.get_series(context.state.history.chunks, *interval).arrival_rates
        if not np.isnan(rates).all():
            median_rates.append(float(np.nanmedian(rates)))
    # After the start, the current rate may already include the announced load.
    included_factor = announcement.factor if context.now >= start_time else 1
    return max(median_rates, default=current_rate / included_factor)
