"""Rates, utilization and lag from a source's cumulative counters."""

import pytest

from controller.metrics.counters import compute_pending_skew
from controller.policy.model.lag import Backlog
from controller.policy.model.window import SlidingWindow
from controller.policy.observation.lag.estimator import update_backlog
from controller.policy.observation.sliding_window import update_window
from schemas.messages.snapshot import VertexMetrics


def build_source_metrics(seconds, records_read=None, **overrides):
    """Return two subtasks at 80% and 20% utilization."""
    records_read = 1000 * seconds if records_read is None else records_read
    fields = {
        "records_in": [0.8 * records_read, 0.2 * records_read],
        "busy_ms": [800 * seconds, 200 * seconds],
        "backpressured_ms": [0, 0],
        "idle_ms": [200 * seconds, 800 * seconds],
    }
    return VertexMetrics(id="a", parallelism=2, inputs=[], **fields | overrides)


def compute_final_load(samples):
    window = SlidingWindow()
    for time, metrics in samples:
        window = update_window(window, metrics, time)
    return window.load


def test_rates_use_task_clock_when_sample_is_stale():
    load = compute_final_load([(100, build_source_metrics(73)), (110, build_source_metrics(110))])
    actual = load.input_rate, load.mean_utilization, load.max_subtask_utilization
    assert actual == pytest.approx((1000, 0.5, 0.8))


def test_window_discards_samples_older_than_30_seconds():
    samples = [
        (time, build_source_metrics(time, 1000 * min(time, 60))) for time in range(10, 100, 10)
    ]
    assert compute_final_load(samples[:-1]).input_rate > 0
    assert compute_final_load(samples).input_rate == 0


def test_summary_and_subtask_counters_produce_equal_load():
    def build_summary_metrics(seconds):
        counter_totals = dict.fromkeys(("records_in", "busy_ms", "idle_ms"), 1000 * seconds)
        summary = counter_totals | {
            "subtasks": 2,
            "backpressured_ms": 0,
            "busiest_ms": 800 * seconds,
        }
        return VertexMetrics(id="a", parallelism=2, inputs=[], summary=summary)

    times = (10, 20, 30)
    expected = compute_final_load((time, build_source_metrics(time)) for time in times)
    assert compute_final_load((time, build_summary_metrics(time)) for time in times) == expected


def test_decreasing_busy_time_does_not_reset_window():
    decreased_metrics = build_source_metrics(20, busy_ms=[7900, 1900], idle_ms=[12_100, 18_100])
    load = compute_final_load([(10, build_source_metrics(10)), (20, decreased_metrics)])
    assert (load.input_rate, load.mean_utilization) == (1000, 0)


def test_lag_is_age_of_oldest_record_after_arrivals_stop():
    window, backlog = SlidingWindow(), Backlog()
    for time in range(10, 210, 10):
        arrived_count, read_count = 1000 * min(time, 100), 1000 * min(time, 50)
        source = build_source_metrics(time, read_count, pending_records=arrived_count - read_count)
        window = update_window(window, source, time)
        backlog, _ = update_backlog(backlog, time, window, source, 60)
    assert backlog.lag_seconds == pytest.approx(150)


def test_lag_is_maximum_over_subtasks():
    """500 records/s arrive for each subtask. One reads all of them, and the other 300."""
    window, backlog = SlidingWindow(), Backlog()
    for time in range(10, 110, 10):
        skew = compute_pending_skew([0, 200 * time], [500 * time, 300 * time])
        source = build_source_metrics(
            time, 800 * time, pending_records=200 * time, pending_skew=skew
        )
        window = update_window(window, source, time)
        backlog, _ = update_backlog(backlog, time, window, source, 60)
    assert backlog.lag_seconds == pytest.approx(40)


def test_pending_skew_is_bounded_for_low_traffic_partition():
    assert compute_pending_skew([0, 1], [10**9, 0]) == pytest.approx(2)
