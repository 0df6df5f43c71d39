"""Which failures are attributed to a change, and which changes are external."""

from datetime import timedelta

import pytest

from controller.policy.model.inputs import DecisionInputs
from schemas.config.policy import Policy
from schemas.messages.snapshot import Blocker
from schemas.units import DAY, HOUR, MINUTE
from tests.support.outcomes import build_outcome
from tests.support.simulation_harness import (
    SimulationHarness,
    build_source,
    build_vertex,
    find_vertex,
)


def inject_failures(harness, interval_seconds, failure_count, mutate_snapshot=None):
    for _ in range(failure_count):
        harness.simulator.inject_failure()
        harness.run_for(interval_seconds, mutate_snapshot)


def hide_failure_counter(snapshot):
    snapshot["failures"] = None


class RestoreFailure:
    """Above parallelism 4 the job never runs, and fails at every third snapshot."""

    def __init__(self):
        self.snapshot_count = 0

    def __call__(self, snapshot):
        if find_vertex(snapshot, "work")["parallelism"] > 4:
            self.snapshot_count += 1
            snapshot.update(status="RESTARTING", running_since=None)
        snapshot["failures"] += self.snapshot_count // 3


def run_until_rollback(harness, mutate_snapshot):
    for _ in range(180):
        harness.run_for(10, mutate_snapshot)
        if harness.last_decision.code == "rollback":
            return harness.last_decision
    pytest.fail("no rollback within 30 min")


@pytest.mark.parametrize("earlier_failure_count", [0, 2])
def test_change_that_never_runs_is_rolled_back_at_third_failure(
    create_harness, earlier_failure_count
):
    harness, mutate_snapshot = (
        create_harness([build_source(), build_vertex("work", 4)], 6000),
        RestoreFailure(),
    )
    harness.run_for(10)
    inject_failures(harness, 20, earlier_failure_count)
    assert run_until_rollback(harness, mutate_snapshot).parallelism["work"] == 4
    assert mutate_snapshot.snapshot_count == 9


@pytest.mark.parametrize("mutate_snapshot", [None, hide_failure_counter])
def test_failures_at_baseline_rate_cause_no_rollback(mutate_snapshot):
    harness = SimulationHarness("predictive", [build_source(), build_vertex("work", 4)], 2000)
    harness.run_for(10, mutate_snapshot)
    inject_failures(harness, 4 * MINUTE, 5, mutate_snapshot)
    harness.rate = 9000
    inject_failures(harness, 4 * MINUTE, 6, mutate_snapshot)
    assert harness.parallelism["work"] > 9
    assert not harness.get_reasons("rollback")


@pytest.mark.parametrize("mutate_snapshot", [None, hide_failure_counter])
def test_failures_above_baseline_rate_cause_rollback(mutate_snapshot):
    harness = SimulationHarness("predictive", [build_source(), build_vertex("work", 4)], 2000)
    harness.run_for(10, mutate_snapshot)
    inject_failures(harness, 8 * MINUTE, 3, mutate_snapshot)
    harness.rate = 9000
    while harness.parallelism["work"] <= 4:
        harness.run_for(10, mutate_snapshot)
    harness.run_for(30, mutate_snapshot)
    inject_failures(harness, 30, 3, mutate_snapshot)
    assert harness.get_reasons("rollback")


def test_dropped_rollback_is_reissued():
    harness, mutate_snapshot = (
        SimulationHarness("adaptive", [build_source(), build_vertex("work", 4)], 6000),
        RestoreFailure(),
    )
    while not mutate_snapshot.snapshot_count:
        harness.run_for(10, mutate_snapshot)
    harness.applies_changes = False
    first_rollback = run_until_rollback(harness, mutate_snapshot)
    harness.inputs = DecisionInputs(outcome=build_outcome(first_rollback, "dropped", "stale"))
    (second_rollback,) = harness.run_for(30, mutate_snapshot)
    assert (second_rollback.code, second_rollback.parallelism) == (
        "rollback",
        first_rollback.parallelism,
    )
    assert harness.state.changes.failed_change.attempt_count == 1


def test_actuator_rollback_marks_change_as_failed():
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("work", 4)], 6000)
    harness.applies_changes = False
    while not harness.run_for(10):
        pass
    harness.inputs = DecisionInputs(
        outcome=build_outcome(harness.last_decision, "failed", "restart_loop")
    )
    assert not harness.run_for(30 * MINUTE)
    assert "the job failed at parallelism" in harness.last_decision.reason


def test_failed_change_record_expires():
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("work", 4)], 6000)
    run_until_rollback(harness, RestoreFailure())
    failed_parallelism = harness.state.changes.failed_change.target.parallelism
    harness.rate = 3000
    harness.run_for(DAY + 10 * MINUTE)
    harness.simulator.rescale(failed_parallelism)
    harness.run_for(MINUTE)
    assert harness.state.changes.external_change_at is not None
    harness.run_for(HOUR)
    assert harness.state.changes.failed_change is None


def test_failover_to_another_task_manager_is_not_external_change(create_harness):
    def change_task_manager_memory(snapshot):
        snapshot["resources"]["task_manager"]["memory"] = "3GiB"

    harness = create_harness([build_source(), build_vertex("work", 16)], 1000)
    harness.run_for(MINUTE)
    harness.simulator.inject_failure()
    assert harness.run_for(HOUR, change_task_manager_memory)[0].parallelism["work"] < 16
    assert not harness.get_reasons("outside_change")


def test_scale_down_for_lack_of_slots_is_not_external_change():
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("work", 16)], 5000)
    harness.run_for(MINUTE)
    harness.simulator.inject_failure()
    for parallelism in (8, 12, 16):
        harness.simulator.rescale({"work": parallelism})
        harness.run_for(MINUTE)
        assert harness.parallelism["work"] == parallelism
        assert harness.state.changes.external_change_at is None
    harness.simulator.rescale({"work": 12})
    harness.run_for(MINUTE)
    assert harness.state.changes.external_change_at is not None


def test_scale_up_with_failure_is_external_change():
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("work", 8)], 5000)
    harness.run_for(MINUTE)
    harness.simulator.inject_failure()
    harness.simulator.rescale({"work": 16})
    harness.run_for(MINUTE)
    assert harness.state.changes.external_change_at is not None


def start_quiet_hours(harness, minutes):
    start_time = harness.last_decision.time
    end_time = start_time + timedelta(minutes=minutes)
    quiet_hours_policy = {
        "quiet_hours": [{"from": f"{start_time:%H:%M}", "to": f"{end_time:%H:%M}"}]
    }
    harness.policy = harness.policy.model_copy(
        update={"quiet_hours": Policy(**quiet_hours_policy).quiet_hours}
    )


def test_scale_up_revert_waits_for_quiet_hours_to_end(create_harness):
    harness = create_harness([build_source(), build_vertex("sink", 5, outside_cap=5000)], 7000)
    while not harness.run_for(10):
        pass
    start_quiet_hours(harness, 20)
    assert not harness.run_for(18 * MINUTE)
    assert (harness.last_decision.code, harness.last_decision.advice.code) == (
        "quiet_hours",
        "undo",
    )
    assert [change.code for change in harness.run_for(5 * MINUTE)] == ["undo"]


def test_rollback_ignores_quiet_hours():
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("work", 4)], 6000)
    while not harness.run_for(10):
        pass
    start_quiet_hours(harness, 120)
    assert run_until_rollback(harness, RestoreFailure()).action == "rescale"


def test_deferred_period_is_checked_against_current_load():
    plan = {"periods": [{"repeat": "daily", "at": "09:00", "parallelism": 2}]}
    policy = {"mode": "scheduled", "plan": "small", "plans": {"small": plan}}
    harness = SimulationHarness("adaptive", [build_source(), build_vertex("work", 8)], 1000, policy)
    harness.inputs = DecisionInputs(external_blocker=Blocker(code="paused", reason="paused"))
    harness.run_for(5 * MINUTE)
    harness.rate = 6000
    harness.run_for(3 * MINUTE)
    harness.inputs = DecisionInputs()
    assert not harness.run_for(5 * MINUTE)
    assert harness.last_decision.code == "overload"
    harness.rate = 1000
    assert [change.parallelism["work"] for change in harness.run_for(5 * MINUTE)] == [2]
