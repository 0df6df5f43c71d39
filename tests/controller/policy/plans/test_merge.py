import math
import random
from itertools import combinations

import pytest

from controller.policy.plans.merge import get_max_parallelism, merge_periods
from controller.policy.plans.recommend import merge_plan
from schemas.config.plan import Plan
from schemas.errors import InputError
from tests.support.snapshot_harness import SnapshotHarness


@pytest.mark.parametrize("seed", range(40))
def test_merge_cost_equals_brute_force_optimum(seed):
    generator = random.Random(seed)
    period_count, max_period_count = generator.randint(1, 9), generator.randint(2, 5)
    requirements = [
        {"a": generator.randint(1, 9), "b": generator.randint(1, 9)} for _ in range(period_count)
    ]
    durations_seconds = [generator.randint(1, 5) for _ in range(period_count)]

    def get_cu(parallelism):
        return math.ceil((parallelism["a"] + parallelism["b"]) / 3)

    def find_run_start(starts, index):
        return max((start for start in starts if start <= index), default=max(starts))

    def get_total_cost(starts):
        runs = [
            [
                period_index
                for period_index in range(period_count)
                if find_run_start(starts, period_index) == start
            ]
            for start in starts
        ]
        return sum(
            get_cu(get_max_parallelism([requirements[period_index] for period_index in run]))
            * sum(durations_seconds[period_index] for period_index in run)
            for run in runs
        )

    all_start_sets = (
        starts
        for runs in range(1, max_period_count + 1)
        for starts in combinations(range(period_count), runs)
    )
    merged_periods = merge_periods(durations_seconds, requirements, get_cu, max_period_count)
    assigned_parallelisms = [
        merged_periods[find_run_start(merged_periods, index)] for index in range(period_count)
    ]
    merged_cost = sum(
        get_cu(parallelism) * duration_seconds
        for parallelism, duration_seconds in zip(
            assigned_parallelisms, durations_seconds, strict=True
        )
    )
    assert (merged_cost, len(merged_periods)) == min(
        (get_total_cost(starts), len(starts)) for starts in all_start_sets
    )
    assert all(
        parallelism[id] >= requirement[id]
        for parallelism, requirement in zip(assigned_parallelisms, requirements, strict=True)
        for id in requirement
    )


@pytest.mark.parametrize(
    ("period", "max_change_count", "expected_message"),
    [({}, 1, "2 to 5"), ({}, 6, "2 to 5"), ({"state_ttl": "1h"}, 2, "cannot be merged")],
)
def test_invalid_merge_is_rejected(period, max_change_count, expected_message):
    harness = SnapshotHarness()
    harness.run_step()
    plan = Plan(periods=[{"repeat": "daily", "at": "09:00", "parallelism": 2} | period])
    with pytest.raises(InputError, match=expected_message):
        merge_plan(plan, harness.state, max_change_count)
