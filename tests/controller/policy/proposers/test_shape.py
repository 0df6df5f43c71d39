"""The choice of a TaskManager's shape, and the check that follows a redeployment."""

import pytest

from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.model.inputs import DecisionInputs
from controller.policy.rules.shape.search import recommend_shape
from schemas.cost import ResourceSpec
from schemas.units import GIB, HOUR, MIB, MINUTE
from tests.support.task_manager_harness import TaskManagerHarness

INTERVAL_SECONDS = 10 * MINUTE
INITIAL_SPEC = ResourceSpec(2, 2, 8 * GIB, 1, 4 * GIB)
MANAGED_FRACTION = "taskmanager.memory.managed.fraction"


def build_policy(shape=None, **policy):
    shape = shape if shape == "off" else {"interval": f"{INTERVAL_SECONDS}s"} | (shape or {})
    return {"strategy": "predictive", "shape": shape} | policy


def build_waiting_job(**policy):
    """Its 8 threads wait on I/O for 70% of the time, and use 0.3 of 8 cores."""
    harness = TaskManagerHarness(
        parallelism=8, cpu=2, memory="8GiB", slots=2, step=60, **build_policy(**policy)
    )
    harness.subtask_capacity["count"] = 180
    harness.task_manager_fields = {"managed_memory_used": 0}
    return harness


def change_shape(harness):
    change = harness.run_until_change(INTERVAL_SECONDS + 5 * MINUTE)
    assert change and change.code == "shape", harness.last_decision.reason
    return change


def list_change_codes(harness, seconds):
    start_index = len(harness.changes)
    harness.run_for(seconds)
    return [change.code for change in harness.changes[start_index:]]


def find_recommendation(harness):
    harness.run_for(5 * MINUTE)
    return recommend_shape(harness.context)


def get_cu(harness):
    return harness.resource_spec.get_cost(max(harness.parallelism.values())).cu


def get_layout(harness):
    process_size = harness.resource_spec.task_manager_memory
    return compute_memory_layout("taskmanager.memory.", process_size, harness.options)


# The change


def test_job_that_waits_on_io_gets_more_slots_per_core_after_interval():
    harness = build_waiting_job()
    change = change_shape(harness)
    spec = harness.resource_spec
    assert INTERVAL_SECONDS <= harness.elapsed_seconds <= INTERVAL_SECONDS + 2 * MINUTE
    assert (change.action, change.origin) == ("resize", "strategy")
    assert spec.slots / spec.task_manager_cpu >= 6
    assert change.parallelism["count"] >= 8
    assert get_cu(harness) <= 2.5  # From 9.
    assert "a record takes 0.2 ms of CPU" in change.reason


def test_shape_that_limits_an_overloaded_job_is_replaced_before_interval():
    """All 8 subtasks share one TaskManager, whose CPU is at its default maximum."""
    harness = TaskManagerHarness(
        parallelism=8, cpu=4, memory="16GiB", slots=8, strategy="predictive", max_parallelism=8
    )
    harness.cpu_seconds_per_record, harness.rate, harness.backlog_growth_rate = 0.001, 3970, 500
    change = harness.run_until_change(10 * MINUTE)
    assert change.code == "shape"
    assert "against a recorded peak of 4,470/s" in change.reason
    assert harness.task_manager_count * harness.resource_spec.task_manager_cpu >= 6


def test_saving_waits_until_a_peak_has_passed():
    harness = build_waiting_job(quiet_hours=[{"from": "00:00", "to": "00:40"}], min_parallelism=8)
    harness.rate = 500
    harness.run_for(38 * MINUTE)
    harness.rate = 1000
    assert list_change_codes(harness, 5 * MINUTE) == []
    harness.rate = 500
    assert list_change_codes(harness, 3 * MINUTE) == ["shape"]


def test_job_that_computes_keeps_cores_for_its_records():
    harness = build_waiting_job()
    harness.cpu_seconds_per_record = 0.003
    change_shape(harness)
    assert 3.9 <= harness.task_manager_count * harness.resource_spec.task_manager_cpu <= 6.5


def test_new_shape_holds_heap_state():
    harness = build_waiting_job()
    harness.state_heap_bytes = 3000 * MIB
    change_shape(harness)
    harness.run_for(5 * MINUTE)
    assert 0.2 < harness.state.metrics.jvm.max_live_heap_ratio <= 0.65


def test_shape_converges_under_constant_load():
    harness = build_waiting_job()
    assert 1 <= list_change_codes(harness, 45 * MINUTE).count("shape") <= 2
    assert list_change_codes(harness, 30 * MINUTE) == []


@pytest.mark.parametrize(
    ("managed_memory_used", "expected_fraction"), [(0, "0.05"), (None, None)], ids=str
)
def test_managed_memory_is_reclaimed_only_if_reported_unused(
    managed_memory_used, expected_fraction
):
    harness = build_waiting_job()
    harness.task_manager_fields = {"managed_memory_used": managed_memory_used}
    change_shape(harness)
    assert harness.options.get(MANAGED_FRACTION) == expected_fraction


def test_rocksdb_keeps_its_fraction_of_managed_memory():
    harness = build_waiting_job()
    harness.task_manager_fields = {"managed_memory_used": 0.5}
    change_shape(harness)
    layout = get_layout(harness)
    assert layout.managed / layout.total_flink > 0.39


def test_rocksdb_outside_managed_memory_keeps_its_native_memory():
    harness = build_waiting_job()
    harness.snapshot_fields["options"] = {"state.backend.rocksdb.memory.managed": "false"}
    harness.run_for(INTERVAL_SECONDS + 5 * MINUTE)
    assert MANAGED_FRACTION not in harness.options


def test_new_shape_has_network_buffers_for_its_peak():
    harness = build_waiting_job(shape={"min_slots": 32, "max_memory": "4GiB"})
    harness.snapshot_fields["options"] = {"taskmanager.memory.network.max": "64m"}
    harness.fixed_heap_bytes = 20 * MIB
    change_shape(harness)
    # One TaskManager at parallelism 32 needs 2 * 32 * 34 buffers.
    assert get_layout(harness).network >= 68 * MIB


def test_reloaded_state_gives_identical_change_and_revert():
    harnesses = build_waiting_job(), build_waiting_job()
    for minute in range(20):
        for harness in harnesses:
            harness.gc_ratio = 0.5 if minute >= 13 else 0.01
            harness.run_step()
        harnesses[1].save_and_load()
        assert harnesses[1].state == harnesses[0].state
    assert [change.code for change in harnesses[1].changes][:2] == ["shape", "shape_revert"]


# Reasons not to change


@pytest.mark.parametrize(
    "policy",
    [
        {"shape": {"interval": "1h"}},
        {"strategy": "adaptive"},
        {"strategy": "stable"},
        {"mode": "off"},
    ],
)
def test_policy_prevents_shape_change(policy):
    harness = build_waiting_job(**policy)
    harness.run_for(INTERVAL_SECONDS + 5 * MINUTE)
    assert harness.resource_spec == INITIAL_SPEC
    assert harness.last_decision.advice is None


def test_shape_off_prevents_change_after_default_interval():
    harness = build_waiting_job(shape="off")
    harness.step_seconds = 5 * MINUTE
    harness.run_for(6.5 * HOUR)
    assert harness.resource_spec == INITIAL_SPEC


@pytest.mark.parametrize(
    ("policy", "snapshot_fields", "expected_code"),
    [
        ({"mode": "monitor"}, {}, "monitor"),
        ({"quiet_hours": [{"from": "00:00", "to": "01:00"}]}, {}, "quiet_hours"),
        ({}, {"control": {"resize": False}}, "cannot_resize"),
        ({}, {"checkpoints": "none"}, "state_loss"),
    ],
)
def test_blocked_shape_change_is_recommended_with_options(policy, snapshot_fields, expected_code):
    harness = build_waiting_job(**policy)
    harness.snapshot_fields |= snapshot_fields
    decision = harness.run_for(INTERVAL_SECONDS + 2 * MINUTE)
    assert harness.changes == []
    assert (decision.code, decision.advice.code) == (expected_code, "shape")
    assert "`taskmanager.numberOfTaskSlots: " in decision.reason
    assert f"`{MANAGED_FRACTION}: 0.05`" in decision.reason


@pytest.mark.parametrize(
    "update_job",
    [
        pytest.param(lambda job: setattr(job, "backlog_growth_rate", 200), id="lag"),
        pytest.param(lambda job: setattr(job, "gc_ratio", 0.5), id="GC pressure"),
        pytest.param(lambda job: job.restart(), id="warm-up"),
        pytest.param(lambda job: job.vertex_fields["count"].update(busy_ms=None), id="no metric"),
        pytest.param(
            lambda job: job.snapshot_fields.update(checkpoint_health={"failures_in_a_row": 1}),
            id="failed checkpoint",
        ),
    ],
)
def test_shape_change_waits_until_job_is_settled(update_job):
    harness = build_waiting_job(scale_up={"gc": "off"})
    harness.run_for(INTERVAL_SECONDS - MINUTE)
    for _ in range(5):
        update_job(harness)
        harness.run_step()
    assert harness.resource_spec == INITIAL_SPEC


@pytest.mark.parametrize("metric", ["cpu_ms", "live_memory_used"])
def test_shape_is_kept_without_metric(metric):
    harness = build_waiting_job()
    harness.task_manager_fields[metric] = None
    assert list_change_codes(harness, INTERVAL_SECONDS + 5 * MINUTE) == []


def test_shape_of_session_cluster_is_kept():
    harness = build_waiting_job()
    harness.snapshot_fields["control"] = {"shared": True}
    harness.task_manager_fields["free_slots"] = 0
    assert list_change_codes(harness, INTERVAL_SECONDS + 5 * MINUTE) == []


def test_saving_that_does_not_repay_restart_causes_no_change():
    pins = {"min_cpu": 2, "max_cpu": 2, "max_slots": 2, "min_slots": 2}
    harness = build_waiting_job(shape=pins)
    harness.restart(age_seconds=600, read=16, count=16, write=16)
    harness.subtask_capacity["count"] = 85
    assert list_change_codes(harness, INTERVAL_SECONDS + 4 * MINUTE) == []
    # Only the JobManager can be reduced, by 0.5 of 17 CU.
    assert recommend_shape(harness.context).saving_ratio == pytest.approx(0.03, abs=0.005)


# Bounds


@pytest.mark.parametrize(
    ("bounds", "field", "expected_value"),
    [
        ({"min_cpu": 2, "max_cpu": 2}, "task_manager_cpu", 2),
        ({"min_cpu": 1.25, "max_cpu": 1.25}, "task_manager_cpu", 1.25),
        ({"min_memory": "7GiB", "max_memory": "7GiB"}, "task_manager_memory", 7 * GIB),
        ({"min_slots": 5, "max_slots": 5}, "slots", 5),
        ({"max_slots": 2}, "slots", 2),
        ({"job_manager": False}, "job_manager_cpu", 1),
    ],
)
def test_new_shape_is_within_bounds(bounds, field, expected_value):
    harness = build_waiting_job(shape=bounds)
    change_shape(harness)
    assert getattr(harness.resource_spec, field) == expected_value


def test_shape_outside_bounds_is_replaced_at_higher_cost():
    harness = build_waiting_job(shape={"min_cpu": 3, "max_slots": 2})
    assert "outside the bounds" in change_shape(harness).reason
    assert harness.resource_spec.task_manager_cpu == 3


def test_bounds_that_are_set_after_recommendation_apply_to_change():
    harness = build_waiting_job(mode="monitor")
    assert harness.run_for(INTERVAL_SECONDS + MINUTE).advice.code == "shape"
    harness.set_policy(**build_policy(shape={"max_slots": 2}))
    change_shape(harness)
    assert harness.resource_spec.slots == 2


def test_disabled_memory_decrease_also_applies_to_shape():
    harness = build_waiting_job(scale_down={"memory": "off"})
    harness.run_for(INTERVAL_SECONDS + 5 * MINUTE)
    assert harness.resource_spec.task_manager_memory == 8 * GIB


def test_new_shape_respects_vertex_bounds():
    operators = {"write": {"pinned": True}, "read": {"max_parallelism": 9}}
    harness = build_waiting_job(operators=operators, max_parallelism=11)
    assert change_shape(harness).parallelism == {"read": 9, "count": 11, "write": 8}


def test_new_shape_keeps_forward_chain_aligned():
    harness = build_waiting_job(operators={"write": {"max_parallelism": 10}})
    harness.vertex_fields["write"] = {"inputs": [{"from": "count", "ship": "FORWARD"}]}
    parallelism = change_shape(harness).parallelism
    assert parallelism["count"] == parallelism["write"] == 10


@pytest.mark.parametrize(
    ("policy", "cu_quota"), [({"max_cpu": 10}, None), ({"max_memory": "40GiB"}, None), ({}, 10)]
)
def test_required_shape_respects_job_limits(policy, cu_quota):
    bounds = {"min_cpu": 3, "min_memory": "12GiB", "max_slots": 2}
    harness = build_waiting_job(shape=bounds, **policy)
    harness.inputs = DecisionInputs(cu_quota=cu_quota)
    harness.run_for(INTERVAL_SECONDS + 2 * MINUTE)
    assert get_cu(harness) <= 10


# The JobManager


@pytest.mark.parametrize(
    ("cores", "live_mib", "expected_cpu", "expected_gib"),
    [(0.05, 100, 0.5, 2), (0.35, 100, 0.75, 3), (0.05, 700, 0.5, 3), (0.9, 2000, 1, 4)],
)
def test_job_manager_gets_twice_its_usage_and_never_more_than_now(
    cores, live_mib, expected_cpu, expected_gib
):
    harness = build_waiting_job()
    harness.job_manager_cores, harness.job_manager_heap_bytes = cores, live_mib * MIB
    spec = find_recommendation(harness).resource_spec
    assert (spec.job_manager_cpu, spec.job_manager_memory) == (expected_cpu, expected_gib * GIB)


def test_job_manager_without_metrics_is_kept():
    harness = build_waiting_job()
    harness.snapshot_fields["job_manager"] = None
    spec = find_recommendation(harness).resource_spec
    assert (spec.job_manager_cpu, spec.job_manager_memory) == (1, 4 * GIB)


# The check


def run_past_check(harness):
    policy = harness.policy
    harness.set_policy(**build_policy(shape={"interval": "6h"}))
    harness.run_for(HOUR + MINUTE)
    harness.policy = policy


def raise_oom(harness):
    harness.snapshot_fields["oom_count"] += 1


@pytest.mark.parametrize(
    ("harm_job", "expected_cause"),
    [
        (raise_oom, "has run out of memory"),
        (lambda job: setattr(job, "gc_ratio", 0.5), "short of heap"),
        (lambda job: setattr(job, "job_manager_gc_ratio", 0.5), "short of heap"),
        (lambda job: job.task_manager_fields.update(live_memory_used=0.97), "short of heap"),
        (
            lambda job: job.snapshot_fields.update(checkpoint_health={"failures_in_a_row": 3}),
            "checkpoints have been failing",
        ),
    ],
    ids=["oom", "gc", "JobManager gc", "heap", "checkpoints"],
)
def test_harm_restores_previous_shape_and_options(harm_job, expected_cause):
    harness = build_waiting_job()
    harness.snapshot_fields["options"] = {MANAGED_FRACTION: "0.3"}
    change_shape(harness)
    harness.run_for(3 * MINUTE)
    harm_job(harness)
    revert = harness.run_until_change(3 * MINUTE)
    assert (revert.code, revert.origin) == ("shape_revert", "rollback")
    assert expected_cause in revert.reason
    assert harness.resource_spec == INITIAL_SPEC
    assert harness.options == {MANAGED_FRACTION: "0.3"}
    assert harness.parallelism["count"] >= 7


def test_lag_that_does_not_decrease_restores_previous_shape():
    harness = build_waiting_job(max_parallelism=8)
    change_shape(harness)
    harness.cpu_seconds_per_record, harness.rate, harness.backlog_growth_rate = 0.004, 250, 750
    harness.set_policy(**build_policy(max_parallelism=8, shape={"max_cpu": 0.5}))
    codes = list_change_codes(harness, 15 * MINUTE)
    assert codes[-1:] == ["shape_revert"]
    assert "has not caught up" in harness.changes[-1].reason


def test_lag_that_decreases_is_no_harm():
    harness = build_waiting_job(max_parallelism=8)
    harness.task_manager_fields["managed_memory_used"] = 1
    change_shape(harness)
    harness.backlog_growth_rate = 1000
    harness.run_for(4 * MINUTE)
    harness.backlog_growth_rate = -100
    assert "shape_revert" not in list_change_codes(harness, 20 * MINUTE)
    assert harness.context.exceeds_max_delay


def test_revert_is_sized_for_current_rate():
    harness = build_waiting_job()
    change_shape(harness)
    harness.rate = 2000
    harness.run_for(10 * MINUTE)
    raise_oom(harness)
    assert harness.run_until_change(MINUTE).code == "shape_revert"
    assert harness.parallelism["count"] >= 12


def test_dropped_revert_is_issued_again():
    harness = build_waiting_job()
    change_shape(harness)
    harness.run_for(3 * MINUTE)
    harness.snapshot_fields["checkpoint_health"] = {"failures_in_a_row": 3}
    harness.applies_changes = False
    harness.report_outcome("dropped", harness.run_until_change(MINUTE))
    harness.applies_changes = True
    assert list_change_codes(harness, 5 * MINUTE) == ["shape_revert"]
    assert harness.resource_spec == INITIAL_SPEC


def test_lag_without_saturated_cpu_is_no_harm():
    harness = build_waiting_job(max_parallelism=8)
    change_shape(harness)
    harness.rate, harness.backlog_growth_rate, harness.subtask_capacity["write"] = 80, 920, 10
    assert "shape_revert" not in list_change_codes(harness, 15 * MINUTE)


def test_revert_is_exempt_from_quiet_hours():
    harness = build_waiting_job(quiet_hours=[{"from": "00:13", "to": "06:00"}])
    change_shape(harness)
    harness.run_for(3 * MINUTE)
    raise_oom(harness)
    assert list_change_codes(harness, MINUTE) == ["shape_revert"]


def test_stopped_job_that_ran_out_of_memory_is_reverted():
    harness = build_waiting_job()
    change_shape(harness)
    harness.run_for(3 * MINUTE)
    harness.snapshot_fields |= {"status": "RESTARTING", "running_since": None, "oom_count": 1}
    assert list_change_codes(harness, MINUTE) == ["shape_revert"]


def test_out_of_memory_error_from_before_change_is_no_harm():
    pins = {"min_memory": "8GiB", "max_memory": "8GiB"}
    harness = build_waiting_job(shape=pins | {"interval": "2h"}, scale_up={"oom": False})
    harness.run_step()
    raise_oom(harness)
    harness.run_for(2 * HOUR + 10 * MINUTE)
    assert [change.code for change in harness.changes] == ["shape"]


def test_change_of_options_alone_is_reverted_once():
    pins = {"min_cpu": 2, "max_cpu": 2, "min_memory": "8GiB", "max_memory": "8GiB", "max_slots": 2}
    harness = build_waiting_job(shape=pins | {"min_slots": 2, "job_manager": False})
    harness.subtask_capacity["count"], harness.state_heap_bytes = 4000, 8000 * MIB
    change_shape(harness)
    assert harness.resource_spec == INITIAL_SPEC
    harness.run_for(3 * MINUTE)
    raise_oom(harness)
    assert list_change_codes(harness, 10 * MINUTE).count("shape_revert") == 1


def test_shape_that_runs_out_of_memory_after_its_check_is_enlarged_and_not_chosen_again():
    harness = build_waiting_job()
    change_shape(harness)
    run_past_check(harness)
    failed_spec = harness.resource_spec
    raise_oom(harness)
    assert list_change_codes(harness, MINUTE) == ["oom"]
    harness.run_for(3 * INTERVAL_SECONDS)
    spec = harness.resource_spec
    assert spec.task_manager_memory / spec.slots > (
        failed_spec.task_manager_memory / failed_spec.slots
    )


def test_harmful_shape_is_followed_only_by_one_with_more_memory_per_slot():
    harness = build_waiting_job()
    change_shape(harness)
    harmful_spec = harness.resource_spec
    harness.run_for(3 * MINUTE)
    raise_oom(harness)
    assert list_change_codes(harness, MINUTE) == ["shape_revert"]
    assert "shape" not in list_change_codes(harness, 2 * INTERVAL_SECONDS - MINUTE)
    assert "shape" in list_change_codes(harness, 15 * MINUTE)
    spec = harness.resource_spec
    assert spec.task_manager_memory / spec.slots >= (
        1.25 * harmful_spec.task_manager_memory / harmful_spec.slots
    )


def test_shape_that_was_never_deployed_is_not_retried():
    harness = build_waiting_job()
    harness.applies_changes = False
    failed_change = change_shape(harness)
    harness.report_outcome("failed", failed_change)
    change = harness.run_until_change(INTERVAL_SECONDS)
    assert change.code == "shape"
    assert change.resources != failed_change.resources


def test_failed_shape_change_does_not_block_scale_up():
    harness = build_waiting_job()
    harness.applies_changes = False
    harness.report_outcome("failed", change_shape(harness))
    harness.run_for(2 * MINUTE)
    harness.rate, harness.backlog_growth_rate = 1440, 1000
    change = harness.run_until_change(5 * MINUTE)
    assert change.action == "rescale"
    assert change.parallelism["count"] >= 14


@pytest.mark.parametrize(
    "options",
    [
        {},
        {MANAGED_FRACTION: "0.3"},
        {"taskmanager.memory.managed.size": "1g"},
        {"taskmanager.memory.task.heap.size": "3200m"},
        {"jobmanager.memory.heap.size": "3200m"},
    ],
    ids=str,
)
def test_rollback_after_restart_loop_restores_memory_layout(options):
    harness = build_waiting_job()
    harness.snapshot_fields["options"] = options
    initial_layout = get_layout(harness)
    change_shape(harness)
    harness.run_step()
    assert get_layout(harness) != initial_layout
    harness.snapshot_fields["failures"] = 3
    assert list_change_codes(harness, MINUTE) == ["rollback"]
    assert harness.resource_spec == INITIAL_SPEC
    assert get_layout(harness).heap == initial_layout.heap
    assert get_layout(harness).managed == pytest.approx(initial_layout.managed, abs=MIB)
    assert list_change_codes(harness, 5 * MINUTE) == []
