import pytest

from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from controller.policy.plans.export import export_basic_plan, export_expert_plan
from controller.policy.plans.review import review_plan
from schemas.config.resource_plan import ResourcePlanFile
from schemas.errors import InputError
from schemas.units import GIB, MIB
from tests.support.snapshot_harness import SnapshotHarness, build_resources


def start_job(vertex_fields=None, policy=None, **snapshot_fields):
    harness = SnapshotHarness(**policy or {})
    harness.snapshot_fields |= {"resources": build_resources(cpu=2, slots=3)} | snapshot_fields
    harness.vertex_fields |= vertex_fields or {}
    harness.run_step()
    return harness


def review_plan_fields(harness, **plan):
    return review_plan(ResourcePlanFile.model_validate(plan), harness.context)


def test_documented_example_costs_3_task_managers_and_8_cu():
    process_resources = {"cpu": 2, "memory": "4GiB"}
    review = review_plan_fields(
        start_job(),
        parallelism=12,
        slots_per_task_manager=4,
        task_manager=process_resources,
        job_manager=process_resources,
    )
    assert (review.task_managers, review.slots_per_task_manager, review.cu) == (3, 4, 8)
    assert review.restarts


def test_slots_per_task_manager_round_up_and_memory_can_determine_cu():
    review = review_plan_fields(
        start_job(), parallelism=5, slots_per_task_manager=4, task_manager={"memory": "16g"}
    )
    assert (review.task_managers, review.slots_per_task_manager, review.cu) == (2, 3, 9)


def test_group_slot_count_is_its_max_parallelism():
    harness = start_job({"write": {"slot_sharing_group": "f" * 32}})
    review = review_plan_fields(harness, groups={"group-1": 4, "group-2": 3}, operators={"read": 2})
    assert review.size.parallelism == {"read": 2, "count": 4, "write": 3}
    assert (review.task_managers, review.restarts) == (3, False)


@pytest.mark.parametrize(
    "resources", [build_resources("5000m", 2, 3), {"task_manager": {"memory": "2g"}}, None]
)
def test_exported_plan_changes_nothing(resources):
    harness = start_job(
        {"write": {"name": "count", "slot_sharing_group": "out"}}, resources=resources
    )
    review = review_plan_fields(harness, **export_expert_plan(harness.state).dump_set_fields())
    assert (review.size, review.differences) == (None, [])


def test_basic_plan_has_one_parallelism():
    plan_fields = export_basic_plan(start_job().state).dump_set_fields()
    assert plan_fields == {"version": 1, "parallelism": 2, **build_resources(cpu=2, slots=3)}


@pytest.mark.parametrize("heap", [200 * MIB, 2 * GIB])
def test_largest_group_determines_task_manager_size(heap):
    harness = start_job({"write": {"slot_sharing_group": "out"}})
    groups = {
        "group-1": {"cpu": 0.5, "heap": heap, "off_heap": 0},
        "out": {"cpu": 1, "heap": "100m", "off_heap": "32m"},
    }
    allocation = review_plan_fields(harness, groups=groups).size
    layout = compute_memory_layout(
        TASK_MANAGER_MEMORY_PREFIX, allocation.resources.task_manager.memory, allocation.options
    )
    assert (allocation.resources.task_manager.cpu, layout.off_heap) == (3, 96 * MIB)
    assert 0 <= layout.heap - 3 * heap <= MIB
    assert layout.managed >= compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, 4 * GIB, {}).managed


def test_groups_chaining_and_ttl_are_costed_and_exported_but_not_applied():
    harness = start_job()
    plan = export_expert_plan(harness.state, group_per_vertex=True).dump_set_fields()
    plan["operators"]["count"] |= {"chaining": "head", "state_ttl": "2h"}
    review = review_plan_fields(harness, **plan)
    instructions = {
        difference.what: difference.how
        for difference in review.differences
        if not difference.applied
    }
    assert (review.size, review.cu, review.cu_planned) == (None, 3, 5)
    assert instructions["write: group"] == '.slotSharingGroup("write")'
    assert instructions["count: chaining"] == ".startNewChain()"
    assert "Duration.ofMillis(7200000L)" in instructions["count: state TTL"]
    assert any("uid" in note for note in review.notes)
    assert not any("ttl" in key for key in review.options)
    exported_plan = export_expert_plan(harness.state, ResourcePlanFile.model_validate(plan))
    assert exported_plan.operators["count"].chaining == "HEAD"


def test_non_resizable_cluster_applies_only_parallelism():
    review = review_plan_fields(
        start_job(control={"resize": False}), parallelism=3, task_manager={"memory": "6g"}
    )
    assert (review.size.resources, review.size.parallelism["count"]) == (None, 3)
    assert [difference.how for difference in review.differences if not difference.applied] == [
        "taskmanager.memory.process.size: 6144m"
    ]


def test_plan_is_clamped_to_limits():
    review = review_plan_fields(start_job(policy={"max_cpu": 5}), parallelism=20)
    assert review.size.parallelism["count"] == 6
    assert "max_cpu is 5" in review.notes[0]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"operators": {"sum": 2}}, "no vertex 'sum'"),
        ({"groups": {"other": 2}}, "no vertex is in the group 'other'"),
        ({"task_manager": {"memory": "800m"}}, "cannot start"),
        ({"task_manager": {"memory": "100m"}}, "cannot start"),
        ({"job_manager": {"memory": "500m"}}, "cannot start"),
        (
            {"parallelism": 2, "options": {f"{TASK_MANAGER_MEMORY_PREFIX}managed.size": "4g"}},
            "cannot start",
        ),
        ({"task_manager": {"cpu": 100}}, "max_cpu is 64"),
    ],
)
def test_invalid_plan_is_rejected(plan, message):
    with pytest.raises(InputError, match=message):
        review_plan_fields(start_job(), **plan)
