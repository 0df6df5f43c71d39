"""The per-minute history of a job."""

import numpy as np

from controller.policy.model import history
from schemas.units import DAY


def test_history_retains_eight_days_and_backfill_only_fills_gaps():
    chunks, minute = {}, history.MinuteAggregate()
    for time in range(0, int(10 * DAY), 120):
        chunks, minute = history.record_sample(chunks, minute, time, 5.0, 0.0, 2.0)
    assert 8 * DAY <= 10 * DAY - min(chunks) <= 8.5 * DAY
    times = np.arange(9 * DAY, 9 * DAY + 240, 60)
    chunks = history.backfill_arrival_rates(chunks, times, np.full(4, 7.0))
    series = history.get_series(chunks, times[0], times[-1] + 60)
    assert series.arrival_rates.tolist() == [5, 7, 5, 7]
