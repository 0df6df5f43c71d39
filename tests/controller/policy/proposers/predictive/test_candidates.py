from itertools import pairwise

import pytest

from controller.policy.model.graph import count_slots
from controller.policy.parameters.predictive import MAX_CANDIDATE_COUNT
from controller.policy.proposers.predictive.candidates import CandidateGenerator
from tests.support.contexts import build_context
from tests.support.simulation_harness import build_source, build_vertex

VERTICES = [build_source(1), build_vertex("work", 4)]


def create_generator(vertices=VERTICES, **model):
    return CandidateGenerator(build_context(vertices, 1000, **model), {"read": 1000})


def get_slot_counts(candidates):
    return [sum(candidate.slots_by_group.values()) for candidate in candidates]


def test_current_capacity_is_that_of_bottleneck_in_source_records():
    generator = create_generator([*VERTICES, build_vertex("expand", 6, "work", ratio=3)])
    assert generator.bottleneck_id == "expand"
    assert generator.current.capacity == pytest.approx(2000, rel=0.01)


def test_candidates_span_requested_rates():
    candidates, shortfall = create_generator().generate_candidates(2500, 5500, 100)
    assert (get_slot_counts(candidates), shortfall) == ([3, 4, 5, 6], None)
    assert [candidate.cu for candidate in candidates] == [4, 5, 6, 7]
    assert candidates[-1].capacity == pytest.approx(6000, rel=0.01)


def test_candidates_fill_whole_task_managers():
    generator = create_generator(resources={"slots_per_task_manager": 4})
    assert get_slot_counts(generator.generate_candidates(2500, 9500, 100)[0]) == [4, 8, 12]


def test_candidates_stop_at_max_slots():
    assert get_slot_counts(create_generator().generate_candidates(2500, 50_000, 5)[0]) == [3, 4, 5]


def test_candidate_count_is_bounded_for_wide_range():
    candidates, _ = create_generator().generate_candidates(500, 1e9, 10_000)
    assert len(candidates) == MAX_CANDIDATE_COUNT
    assert all(
        left_candidate.capacity < right_candidate.capacity
        for left_candidate, right_candidate in pairwise(candidates)
    )


def test_bounded_vertex_is_reported_as_shortfall():
    generator = create_generator([build_source(1), build_vertex("work", 4, max_parallelism=5)])
    candidates, shortfall = generator.generate_candidates(9000, 20_000, 100)
    assert (generator.get_parallelism(candidates[-1])["work"], shortfall.code) == (5, "limit")


def test_slots_go_to_group_with_lowest_capacity():
    vertices = [*VERTICES, build_vertex("slow", 4, capacity=500, slot_sharing_group="slow")]
    context = build_context(vertices, 1000)
    generator = CandidateGenerator(context, {"read": 1000})
    candidates, _ = generator.generate_candidates(2900, 5900, 100)
    assert generator.get_parallelism(candidates[-1]) == {"read": 1, "work": 6, "slow": 12}
    slot_counts = [
        count_slots(context.graph, generator.get_parallelism(candidate)) for candidate in candidates
    ]
    assert slot_counts == get_slot_counts(candidates)
