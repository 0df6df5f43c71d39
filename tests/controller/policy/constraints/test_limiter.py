import pytest

from controller.policy.constraints.limiter import apply_limits
from controller.policy.model.proposal import Hold, Proposal, ProposalKind
from controller.policy.model.reason import Reason
from schemas.cost import ResourceSpec
from schemas.reason_codes import ReasonCode
from schemas.units import GIB, MINUTE
from tests.support.contexts import build_context
from tests.support.simulation_harness import build_source, build_vertex
from tests.support.snapshot_harness import SnapshotHarness

VERTICES = [build_source(1), build_vertex("work", 6)]
TRIGGER = Reason(ReasonCode.BUSY, t"the trigger")


def limit_parallelism(context, kind=ProposalKind.STRATEGY, resource_spec=None, **parallelism):
    proposal = Proposal(kind, (TRIGGER,), context.current_parallelism | parallelism, resource_spec)
    return apply_limits(proposal, context)


def test_proposal_within_limits_is_unchanged():
    result = limit_parallelism(build_context(VERTICES, 2000), work=10)
    assert (result.parallelism["work"], result.binding_limits) == (10, ())


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        ({"policy": {"max_parallelism": 8}}, "limit"),
        ({"policy": {"max_cpu": 9}}, "limit"),
        ({"cu_quota": 9}, "limit"),
        ({"max_slots": 8}, "no_slots"),
    ],
)
def test_proposal_is_reduced_to_binding_limit(options, expected_code):
    result = limit_parallelism(build_context(VERTICES, 2000, **options), work=20)
    assert result.parallelism["work"] == 8
    assert [limit.code for limit in result.binding_limits] == [expected_code]


def test_proposal_reduced_to_current_allocation_becomes_hold_with_its_cause():
    result = limit_parallelism(build_context(VERTICES, 2000, {"max_cpu": 7}), work=20)
    assert isinstance(result, Hold)
    assert (result.code, result.causes) == ("limit", (TRIGGER,))


def test_rollback_is_exempt_from_limits():
    context = build_context(VERTICES, 2000, {"max_cpu": 7})
    assert limit_parallelism(context, ProposalKind.ROLLBACK, work=20).parallelism["work"] == 20


def test_slot_budget_is_shared_among_groups_in_proportion():
    vertices = [build_source(1), build_vertex("a", 1), build_vertex("b", 1, slot_sharing_group="b")]
    result = limit_parallelism(build_context(vertices, 500, {"max_cpu": 13}), a=30, b=10)
    assert result.parallelism == {"read": 1, "a": 9, "b": 3}


def test_resources_beyond_limits_at_minimum_parallelism_are_rejected():
    context = build_context(VERTICES, 2000, {"max_memory": "32GiB"})
    resource_spec = ResourceSpec(task_manager_memory=64 * GIB)
    assert isinstance(limit_parallelism(context, ProposalKind.MANUAL, resource_spec), Hold)


def test_scale_down_must_release_task_manager_unless_manual():
    context = build_context(VERTICES, 2000, resources={"slots_per_task_manager": 4})
    assert limit_parallelism(context, work=5).code == "no_saving"
    assert limit_parallelism(context, work=4).parallelism["work"] == 4
    assert limit_parallelism(context, ProposalKind.MANUAL, work=5).parallelism["work"] == 5


def test_scale_down_blocker_keeps_scale_up_part_and_exempts_schedule():
    harness = SnapshotHarness(count=8, scale_up={"memory": "off"})
    harness.heap_ratio = 0.99
    harness.run_for(5 * MINUTE)
    result = limit_parallelism(harness.context, count=2, write=3)
    assert result.parallelism == {"read": 1, "count": 8, "write": 3}
    assert result.binding_limits[0].code == "memory_pressure"
    scheduled_result = limit_parallelism(harness.context, ProposalKind.SCHEDULE, count=2)
    assert scheduled_result.parallelism["count"] == 2
