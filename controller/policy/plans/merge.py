"""Merges the periods of a day into fewer, at minimum cost and without lowering any parallelism."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from controller.policy.model.graph import ParallelismByVertex

_COST_TOLERANCE_RATIO = 1e-9

_SolutionsByLength = dict[int, tuple[float, tuple[int, ...]]]
"""The minimum cost and its segment boundaries, by the number of periods covered."""


def merge_periods(
    durations_seconds: Sequence[float],
    required_parallelisms: Sequence[ParallelismByVertex],
    get_cost: Callable[[ParallelismByVertex], float],
    max_period_count: int,
) -> dict[int, ParallelismByVertex]:
    """Return the parallelism of each merged segment, by the index of its first period.

    The periods are cyclic. Among the solutions of minimum cost, choose the fewest segments.
    """
    period_count = len(required_parallelisms)
    # Both are keyed by a segment's first index and its length.
    parallelisms: dict[tuple[int, int], ParallelismByVertex] = {}
    costs: dict[tuple[int, int], float] = {}
    for start_index, parallelism in enumerate(required_parallelisms):
        duration_seconds = 0.0
        for covered_period_count in range(1, period_count + 1):
            index = (start_index + covered_period_count - 1) % period_count
            parallelism = get_max_parallelism([parallelism, required_parallelisms[index]])
            duration_seconds += durations_seconds[index]
            parallelisms[start_index, covered_period_count] = parallelism
            costs[start_index, covered_period_count] = get_cost(parallelism) * duration_seconds
    min_cost = costs[0, period_count]
    boundaries: tuple[int, ...] = (0, period_count)
    # Dynamic programming on the linear problem, once for each start of the first segment.
    solutions_by_start: list[_SolutionsByLength] = [
        {
            covered_period_count: (
                costs[start_index, covered_period_count],
                (start_index, start_index + covered_period_count),
            )
            for covered_period_count in range(1, period_count + 1)
        }
        for start_index in range(period_count)
    ]
    for segment_count in range(2, min(max_period_count, period_count) + 1):
        solutions_by_start = [
            _append_segment(solutions, start_index, segment_count, costs, period_count)
            for start_index, solutions in enumerate(solutions_by_start)
        ]
        cost, new_boundaries = min(solutions[period_count] for solutions in solutions_by_start)
        if cost < min_cost * (1 - _COST_TOLERANCE_RATIO):
            min_cost, boundaries = cost, new_boundaries
    segments = (
        (start_index % period_count, end_index - start_index)
        for start_index, end_index in pairwise(boundaries)
    )
    return {
        start_index: parallelisms[start_index, covered_period_count]
        for start_index, covered_period_count in sorted(segments)
    }


def _append_segment(
    solutions: _SolutionsByLength,
    start_index: int,
    segment_count: int,
    costs: dict[tuple[int, int], float],
    period_count: int,
) -> _SolutionsByLength:
    """Return the solutions with `segment_count` segments, given those with one fewer."""
    new_solutions: _SolutionsByLength = {}
    for covered_period_count in range(segment_count, period_count + 1):
        cost, prefix_period_count = min(
            (
                solutions[offset][0]
                + costs[(start_index + offset) % period_count, covered_period_count - offset],
                offset,
            )
            for offset in range(segment_count - 1, covered_period_count)
        )
        new_solutions[covered_period_count] = (
            cost,
            (*solutions[prefix_period_count][1], start_index + covered_period_count),
        )
    return new_solutions


def get_max_parallelism(parallelisms: Sequence[ParallelismByVertex]) -> ParallelismByVertex:
    """Return the maximum for each vertex."""
    return {
        vertex_id: max(parallelism[vertex_id] for parallelism in parallelisms)
        for vertex_id in parallelisms[0]
    }
