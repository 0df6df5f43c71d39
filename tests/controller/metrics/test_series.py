import pytest

from controller.metrics.names import RECORDS_IN
from controller.metrics.series import DeltaSeries
from tests.controller.metrics.harness import START_TIME, make_sample


def make_delta(end_time, value):
    return make_sample(RECORDS_IN, end_time, value, delta_start_time=START_TIME + end_time - 10)


def build_delta_series(*deltas):
    series = DeltaSeries()
    for end_time, value in deltas:
        series.add_sample(make_delta(end_time, value))
    return series


def test_delta_sum_is_independent_of_order_and_duplicates():
    series = build_delta_series((30, 3), (10, 1), (30, 3), (20, 2), (10, 1))
    assert series.get_value(START_TIME + 30) == 6
    series.add_sample(make_delta(20, 2))
    assert series.get_value(START_TIME + 30) == 6


@pytest.mark.parametrize(("previous_value", "next_value"), [(100, 300), (300, 100)])
def test_lost_delta_is_estimated_as_larger_adjacent_delta(previous_value, next_value):
    series = build_delta_series((10, previous_value), (30, next_value))
    assert series.get_value(START_TIME + 30) == 700
