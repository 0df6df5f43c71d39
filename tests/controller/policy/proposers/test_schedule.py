import pytest

from controller.policy.model.inputs import DecisionInputs
from controller.policy.status.gauges import compute_gauges
from schemas.messages.snapshot import Blocker
from schemas.units import DAY, GIB, HOUR, MINUTE
from tests.support.snapshot_harness import MONDAY, SnapshotHarness, to_datetime

PAUSED = DecisionInputs(external_blocker=Blocker(code="paused", reason="it is paused"))


def build_office_hours_policy(day_period=None, **policy):
    periods = [
        {"repeat": "daily", "at": "09:00", "parallelism": 29} | (day_period or {}),
        {"repeat": "daily", "at": "19:00", "parallelism": 9},
    ]
    return {
        "mode": "scheduled",
        "plan": "office",
        "plans": {"office": {"periods": periods}},
    } | policy


def create_harness_before_nine(day_period=None, **policy):
    harness = SnapshotHarness(
        start=MONDAY + 8.9 * HOUR, step=60, **build_office_hours_policy(day_period, **policy)
    )
    harness.restart(read=9, count=9, write=9)
    assert harness.run_for(2 * MINUTE).code == "scheduled"
    return harness


def list_changes(harness):
    return [(f"{change.time:%H:%M}", change.parallelism["count"]) for change in harness.changes]


def test_office_hours_plan_costs_30_cu_by_day_and_10_by_night():
    harness = SnapshotHarness(step=300, **build_office_hours_policy())
    harness.run_for(HOUR)
    costs = []
    for _ in range(23):
        harness.save_and_load()
        harness.run_for(HOUR)
        costs.append(compute_gauges(harness.state).cu)
    assert costs == [10] * 8 + [30] * 10 + [10] * 5
    assert list_changes(harness) == [("00:05", 9), ("09:00", 29), ("19:00", 9)]


def test_trigger_ignores_cooldown():
    harness = SnapshotHarness(
        start=MONDAY + 8.95 * HOUR, **build_office_hours_policy(cooldown="1h")
    )
    harness.run_for(10 * MINUTE)
    assert list_changes(harness) == [("08:57", 9), ("09:00", 29)]


def test_only_active_period_is_applied_after_agent_downtime():
    harness = create_harness_before_nine()
    harness.now += DAY + 3 * HOUR
    harness.run_for(HOUR)
    assert list_changes(harness) == [("11:57", 29)]


def test_job_without_metrics_follows_plan():
    harness = create_harness_before_nine()
    harness.is_silent = True
    for _ in range(3):
        harness.report_outcome("applied", harness.run_until_change(DAY))
    harness.run_for(HOUR)
    assert list_changes(harness) == [("09:00", 29), ("19:00", 9), ("09:00", 29)]
    assert harness.last_decision.code == "scheduled"


def test_dropped_command_is_retried_with_backoff():
    harness = create_harness_before_nine()
    harness.applies_changes, retry_minutes = False, []
    for _ in range(7):
        harness.report_outcome("dropped", harness.run_until_change(HOUR))
        retry_minutes.append(harness.elapsed_seconds / MINUTE)
    assert retry_minutes[1:] == [1, 1, 1, 2, 4, 8]


def test_blocked_trigger_is_applied_once_unblocked():
    harness = create_harness_before_nine()
    harness.inputs = PAUSED
    assert harness.run_for(HOUR).advice.code == "schedule"
    harness.inputs = DecisionInputs()
    harness.run_for(HOUR)
    assert list_changes(harness) == [("09:57", 29)]


def test_trigger_waits_for_job_to_run():
    harness = create_harness_before_nine()
    harness.snapshot_fields["status"] = "RESTARTING"
    assert harness.run_for(10 * MINUTE).code == "not_running"
    del harness.snapshot_fields["status"]
    assert harness.run_step().action == "rescale"


@pytest.mark.parametrize("inputs", [DecisionInputs(), PAUSED])
def test_external_change_overrides_plan_until_next_trigger(inputs):
    harness = create_harness_before_nine()
    harness.inputs = inputs
    harness.run_for(20 * MINUTE)
    harness.restart(count=5)
    harness.inputs = DecisionInputs()
    assert f"{harness.run_until_change(DAY).time:%H:%M}" == "19:00"


def test_override_survives_agent_restart():
    harness = create_harness_before_nine()
    harness.run_for(20 * MINUTE)
    harness.restart(count=5)
    harness.run_step()
    harness.save_and_load()
    harness.run_until_change(DAY)
    assert list_changes(harness) == [("09:00", 29), ("19:00", 9)]


def test_manual_change_survives_crash_after_plan_is_applied():
    harness = SnapshotHarness(
        start=MONDAY + 10 * HOUR,
        step=60,
        **build_office_hours_policy(plan_applied_at=to_datetime(MONDAY)),
    )
    initial_state = harness.state
    harness.report_outcome("applied", harness.run_step().model_copy(update={"origin": "manual"}))
    harness.restart(count=5)
    harness.state = initial_state
    assert f"{harness.run_until_change(DAY).time:%H:%M}" == "19:00"


def run_until_day_period():
    harness = create_harness_before_nine()
    harness.snapshot_fields["job_id"] = "first"
    return harness, harness.run_until_change(HOUR)


def test_new_deployment_gets_active_period():
    harness, change = run_until_day_period()
    harness.report_outcome("applied", change)
    harness.run_for(HOUR)
    harness.snapshot_fields["job_id"] = "second"
    harness.restart(count=5)
    assert harness.run_step().parallelism["count"] == 29


@pytest.mark.parametrize("is_completed", [False, True])
def test_manual_change_with_new_job_id_overrides_plan(is_completed):
    harness, change = run_until_day_period()
    harness.run_for(HOUR)
    harness.report_outcome("applied", change.model_copy(update={"origin": "manual"}))
    harness.inputs = (
        harness.inputs
        if is_completed
        else DecisionInputs(pending_command=harness.inputs.outcome.command)
    )
    harness.snapshot_fields["job_id"] = "second"
    harness.restart(count=5)
    harness.run_step()
    harness.inputs = DecisionInputs()
    harness.run_until_change(DAY)
    assert list_changes(harness) == [("09:00", 29), ("19:00", 9)]


def test_period_rolled_back_by_actuator_is_not_reapplied():
    harness, change = run_until_day_period()
    harness.snapshot_fields["status"] = "RESTARTING"
    harness.run_for(2 * MINUTE)
    harness.report_outcome("failed", change)
    harness.run_step()
    del harness.snapshot_fields["status"]
    harness.snapshot_fields["job_id"] = "second"
    harness.restart(read=9, count=9, write=9)
    harness.run_for(3 * HOUR)
    assert harness.changes == [change]


def test_reapplied_plan_restores_active_period():
    harness = create_harness_before_nine()
    harness.restart(count=5)
    assert harness.run_until_change(MINUTE) is None
    harness.set_policy(**build_office_hours_policy(plan_applied_at=to_datetime(harness.now)))
    assert harness.run_step().parallelism["count"] == 9


def test_failed_period_is_rolled_back_and_not_reapplied():
    harness = create_harness_before_nine()
    harness.run_until_change(HOUR)
    harness.snapshot_fields["status"] = "RESTARTING"
    assert harness.run_until_change(15 * MINUTE).code == "rollback"
    del harness.snapshot_fields["status"]
    assert harness.run_until_change(3 * HOUR) is None


def test_period_is_reduced_to_limits():
    harness = create_harness_before_nine(max_cpu=21)
    harness.vertex_fields["read"] = {"partitions": 16}
    change = harness.run_until_change(HOUR)
    assert change.parallelism == {"read": 16, "count": 20, "write": 20}
    assert "max_cpu is 21" in change.reason


def test_change_includes_resources_and_options():
    day_period = {
        "task_manager": {"memory": "6g"},
        "checkpoint_interval": "3m",
        "checkpoint_min_pause": "30s",
        "state_ttl": "36h",
        "restart_strategy": "Exponential-Delay",
        "options": {"pipeline": {"object-reuse": True}},
    }
    change = create_harness_before_nine(day_period).run_until_change(HOUR)
    assert (change.action, change.resources.task_manager.memory) == ("resize", 6 * GIB)
    assert change.options == {
        "execution.checkpointing.interval": "3m",
        "execution.checkpointing.min-pause": "30s",
        "table.exec.state.ttl": "36h",
        "restart-strategy.type": "exponential-delay",
        "pipeline.object-reuse": "true",
    }


def test_options_already_set_cause_no_redeployment():
    harness = create_harness_before_nine({"checkpoint_interval": "3m"})
    harness.run_until_change(HOUR)
    harness.snapshot_fields["options"], harness.step_seconds = {}, 300
    harness.run_for(DAY + HOUR)
    assert [change.action for change in harness.changes] == ["resize", "rescale", "rescale"]


def test_unresizable_cluster_is_rescaled_and_resources_are_recommended():
    harness = create_harness_before_nine({"task_manager": {"memory": "6g"}})
    harness.snapshot_fields["control"] = {"resize": False}
    assert harness.run_until_change(HOUR).action == "rescale"
    assert "`taskmanager.memory.process.size: 6144m`" in harness.run_for(HOUR).advice.reason
    assert len(harness.changes) == 1


@pytest.mark.parametrize(
    ("day_period", "expected_cause"),
    [
        ({"operators": {"cuont": 3}}, "did you mean 'count'"),
        ({"task_manager": {"memory": "700m"}}, "cannot start"),
    ],
)
def test_invalid_period_is_held_as_bad_plan(day_period, expected_cause):
    decision = create_harness_before_nine(day_period).run_for(HOUR)
    assert (decision.code, expected_cause in decision.reason) == ("bad_plan", True)


def test_period_beyond_permanent_limit_completes_and_names_limit():
    harness = create_harness_before_nine(max_parallelism=9)
    assert harness.run_until_change(HOUR) is None
    assert harness.last_decision.code == "scheduled"
    assert "max_parallelism is 9" in harness.last_decision.reason
    assert harness.state.strategy_state.schedule.is_complete


def test_period_without_free_slots_is_applied_once_slots_are_free():
    harness = create_harness_before_nine()
    harness.snapshot_fields["free_slots"] = 0
    assert harness.run_for(HOUR).code == "no_slots"
    harness.snapshot_fields["free_slots"] = 20
    assert harness.run_step().parallelism["count"] == 29
