"""The CPU, heap and network memory of TaskManagers as limits on a rescale."""

import pytest

from controller.policy.constraints.limiter import apply_limits
from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.plans.recommend import recommend_plans
from controller.policy.sizing.network_memory import get_required_network_bytes
from schemas.reason_codes import ReasonCode
from schemas.units import GIB, MIB, MINUTE
from tests.support.task_manager_harness import TaskManagerHarness

STRATEGIES = ["predictive", "adaptive", "stable"]
FAST_SCALE_DOWN = {"scale_down": {"busy": {"for": "5m"}}}
NETWORK_OPTIONS = {"taskmanager.memory.network.min": "64m", "taskmanager.memory.network.max": "64m"}


def limit_rescale(harness, parallelism, **parallelism_by_vertex):
    target = dict.fromkeys(harness.parallelism, parallelism) | parallelism_by_vertex
    reasons = (Reason(ReasonCode.BUSY, t"requested by the test"),)
    return apply_limits(Proposal(ProposalKind.STRATEGY, reasons, target), harness.context)


def build_saturated_job(**arguments):
    """Two subtasks of each vertex share one core, and process 970 of 1,500 records/s."""
    harness = TaskManagerHarness(parallelism=2, slots=8, **arguments)
    harness.cpu_seconds_per_record, harness.rate, harness.backlog_growth_rate = 0.001, 970, 530
    harness.subtask_capacity["count"] = 500
    return harness


def build_network_limited_job(**arguments):
    """The pool has 2,048 buffers."""
    harness = TaskManagerHarness(parallelism=8, slots=8, **arguments)
    harness.snapshot_fields["options"] = NETWORK_OPTIONS
    return harness


@pytest.mark.parametrize("strategy", ["adaptive", "stable"])
def test_high_cpu_adds_task_managers_although_busy_time_is_low(strategy):
    harness = TaskManagerHarness(strategy=strategy, parallelism=2)
    harness.cpu_seconds_per_record, harness.subtask_capacity["count"] = 0.0017, 1600
    change = harness.run_until_change(10 * MINUTE)
    assert (change.action, change.code) == ("rescale", "cpu")
    assert "CPU utilization is 88%" in change.reason
    assert 3 <= change.parallelism["count"] <= 4


def test_predictive_strategy_names_cpu_as_bottleneck():
    harness = TaskManagerHarness(strategy="predictive", parallelism=2)
    harness.cpu_seconds_per_record, harness.rate, harness.backlog_growth_rate = 0.002, 970, 530
    change = harness.run_until_change(5 * MINUTE)
    assert "CPU limits capacity to 970" in change.reason
    assert 4 <= change.parallelism["count"] <= 8


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_scale_down_keeps_task_managers_for_cpu_time(strategy):
    harness = TaskManagerHarness(strategy=strategy, parallelism=16, step=60, **FAST_SCALE_DOWN)
    harness.cpu_seconds_per_record = 0.003
    harness.run_for(40 * MINUTE)
    # One subtask of each vertex has enough busy time, and the records take 3 cores.
    assert 4 <= harness.task_manager_count <= 7


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("is_shared", [False, True], ids=["standalone", "session"])
def test_subtasks_are_not_added_to_saturated_cores(strategy, is_shared):
    harness = build_saturated_job(strategy=strategy, max_cpu=64)
    harness.snapshot_fields |= {"control": {"resize": False, "shared": is_shared}, "free_slots": 6}
    harness.task_manager_fields = {"free_slots": 6, "cpu_limit": 1}
    harness.snapshot_fields["resources"]["task_manager"]["cpu"] = 8
    decision = harness.run_for(15 * MINUTE)
    assert harness.changes == []
    assert decision.code == "cpu_bound"
    assert "CPU limits capacity to 970" in decision.reason


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_saturated_job_scales_up_to_another_task_manager_with_free_slots(strategy):
    harness = build_saturated_job(strategy=strategy)
    harness.snapshot_fields |= {"control": {"resize": False}, "free_slots": 14}
    change = harness.run_until_change(15 * MINUTE)
    assert change.parallelism == {"read": 16, "count": 16, "write": 16}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_scale_down_stops_at_task_managers_that_hold_heap_state(strategy):
    harness = TaskManagerHarness(strategy=strategy, parallelism=8, step=60, **FAST_SCALE_DOWN)
    harness.state_heap_bytes = 3600 * MIB
    harness.run_for(40 * MINUTE)
    # 4 heaps of 1,587 MiB would be 63% full, and the serial collector allows 60%.
    assert harness.parallelism["count"] == 5


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_job_without_heap_state_scales_down_to_one_task_manager(strategy):
    harness = TaskManagerHarness(strategy=strategy, parallelism=8, step=60, **FAST_SCALE_DOWN)
    harness.run_for(40 * MINUTE)
    assert harness.task_manager_count == 1


def test_scale_down_below_heap_state_is_limited_with_reason():
    harness = TaskManagerHarness(parallelism=8)
    harness.state_heap_bytes = 3600 * MIB
    harness.run_for(5 * MINUTE)
    proposal = limit_rescale(harness, 1)
    assert proposal.parallelism["count"] == 5
    assert [reason.code for reason in proposal.binding_limits] == ["heap_state"]


def test_keyed_vertex_keeps_task_managers_for_its_state_beside_wider_source():
    operators = {"read": {"min_parallelism": 7}}
    harness = TaskManagerHarness(parallelism=8, operators=operators, step=60, **FAST_SCALE_DOWN)
    harness.state_heap_bytes = 3600 * MIB
    harness.run_for(30 * MINUTE)
    assert harness.parallelism["count"] >= 5


@pytest.mark.parametrize(
    ("ship", "slots", "expected_buffer_count"),
    [
        # Each of the two edges takes 101 buffers per sender, and 2 * remote + 1 per receiver.
        ("HASH", 1, 2 * (101 + 199)),
        ("HASH", 4, 2 * 4 * (101 + 193)),
        ("HASH", 200, 2 * 100 * (101 + 1)),
        ("FORWARD", 4, 4 * (101 + 193) + 4 * (2 + 3)),
    ],
)
def test_required_network_memory_follows_channels(ship, slots, expected_buffer_count):
    harness = TaskManagerHarness()
    harness.vertex_fields["write"] = {"inputs": [{"from": "count", "ship": ship}]}
    harness.run_step()
    parallelism = dict.fromkeys(harness.parallelism, 100)
    required_bytes = get_required_network_bytes(harness.state.topology, parallelism, slots)
    assert required_bytes == expected_buffer_count * 32 * 1024


def test_scale_up_stops_at_network_pool_that_cannot_be_enlarged():
    harness = build_network_limited_job()
    harness.snapshot_fields["control"] = {"resize": False}
    harness.run_for(MINUTE)
    proposal = limit_rescale(harness, 64)
    # At parallelism p, a TaskManager needs 2 * 8 * (3p - 14) buffers.
    assert proposal.parallelism == {"read": 47, "count": 47, "write": 47}
    assert not proposal.is_resize
    assert [reason.code for reason in proposal.binding_limits] == ["network_memory"]


def test_scale_up_within_network_pool_is_in_place():
    harness = build_network_limited_job()
    harness.run_for(MINUTE)
    proposal = limit_rescale(harness, 47)
    assert (proposal.parallelism["count"], proposal.is_resize) == (47, False)


def test_scale_up_enlarges_network_pool_without_reducing_heap():
    harness = build_network_limited_job()
    harness.run_for(MINUTE)
    proposal = limit_rescale(harness, 64)
    old_layout = compute_memory_layout("taskmanager.memory.", 4 * GIB, NETWORK_OPTIONS)
    layout = compute_memory_layout(
        "taskmanager.memory.",
        proposal.resource_spec.task_manager_memory,
        NETWORK_OPTIONS | proposal.options,
    )
    assert proposal.parallelism["count"] == 64
    assert 89 * MIB < layout.network < 200 * MIB
    assert layout.heap >= old_layout.heap


def test_network_pool_is_not_enlarged_beyond_shape_max_memory():
    harness = build_network_limited_job(shape={"max_memory": "4GiB"})
    harness.run_for(MINUTE)
    proposal = limit_rescale(harness, 64)
    assert (proposal.parallelism["count"], proposal.is_resize) == (47, False)


def test_running_job_disproves_network_shortage():
    harness = build_network_limited_job()
    harness.restart(read=56, count=56, write=56)
    harness.run_for(MINUTE)
    proposal = limit_rescale(harness, 64)
    assert (proposal.parallelism["count"], proposal.is_resize) == (64, False)


@pytest.mark.parametrize(
    ("cpu_seconds_per_record", "state_mib", "expected_parallelism"),
    [(0.0002, 0, 1), (0.003, 0, 4), (0.0002, 3600, 5)],
    ids=["threads", "cpu", "heap"],
)
def test_recommended_plan_provides_cpu_and_heap(
    cpu_seconds_per_record, state_mib, expected_parallelism
):
    harness = TaskManagerHarness(strategy="stable", mode="monitor", parallelism=8, step=60)
    harness.cpu_seconds_per_record = cpu_seconds_per_record
    harness.state_heap_bytes = state_mib * MIB
    harness.run_for(45 * MINUTE)
    periods = recommend_plans(harness.context, "UTC").hourly.periods
    assert periods[0].operators["count"].parallelism == expected_parallelism
