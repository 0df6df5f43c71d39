"""Issuing a decided change, and the effect of outcomes and external blockers on `decide`."""

from datetime import timedelta

from controller.policy.decide import decide
from controller.policy.issuing import block_decision, record_issued
from controller.policy.model.inputs import DecisionInputs
from schemas.messages.snapshot import Blocker
from schemas.units import HOUR, MINUTE
from tests.support.outcomes import build_command, build_outcome
from tests.support.simulation_harness import SimulationHarness, build_source, build_vertex

PAUSED = Blocker(code="paused", reason="it is paused")


def create_overloaded_harness(policy=None):
    vertices = [build_source(), build_vertex("work", 2)]
    harness = SimulationHarness("predictive", vertices, 6000, policy)
    harness.applies_changes = False
    return harness


def prepare_scale_up():
    """Return the arguments of a `decide` call that scales up."""
    harness = create_overloaded_harness()
    harness.inputs = DecisionInputs(external_blocker=PAUSED)
    harness.run_for(MINUTE)
    harness.simulator.advance(10)
    snapshot = harness.simulator.take_snapshot()
    return snapshot, harness.policy, harness.state, snapshot.time.timestamp()


def test_change_is_pending_only_after_record_issued():
    result = decide(*prepare_scale_up())
    assert result.decision.action == "rescale"
    assert result.state.changes.pending is None
    assert not result.state.estimates.scale_up_evaluations
    state = record_issued(result, "command-1")
    assert state.changes.pending.command_id == "command-1"
    assert state.changes.pending.target.parallelism == result.decision.parallelism
    assert "work" in state.estimates.scale_up_evaluations


def test_blocked_decision_equals_decision_under_external_blocker():
    arguments = prepare_scale_up()
    result, expected = decide(*arguments), decide(*arguments, DecisionInputs(PAUSED))
    assert expected.decision.advice
    assert (block_decision(result, PAUSED), result.state) == (expected.decision, expected.state)


def test_out_of_order_snapshot_leaves_state_unchanged():
    snapshot, policy, state, now = prepare_scale_up()
    state = decide(snapshot, policy, state, now).state
    result = decide(snapshot, policy, state, now + 1)
    assert (result.decision.code, result.state) == ("out_of_order", state)


def test_pending_command_blocks_further_changes():
    harness = create_overloaded_harness()
    (change,) = harness.run_for(MINUTE)
    harness.inputs = DecisionInputs(pending_command=build_command(change))
    assert not harness.run_for(2 * HOUR)
    assert harness.last_decision.code == "pending"


def test_dropped_command_is_reissued_after_cooldown():
    harness = create_overloaded_harness()
    (change,) = harness.run_for(MINUTE)
    harness.inputs = DecisionInputs(outcome=build_outcome(change, "dropped"))
    (retry,) = harness.run_for(5 * MINUTE)
    assert retry.time - change.time >= timedelta(minutes=1)


def test_failed_command_is_not_retried_for_an_hour():
    harness = create_overloaded_harness()
    (change,) = harness.run_for(MINUTE)
    harness.inputs = DecisionInputs(outcome=build_outcome(change, "failed"))
    assert not harness.run_for(55 * MINUTE)
    assert harness.run_for(10 * MINUTE)


def build_later_manual_outcome(harness, change, kind, code=None):
    update = {"time": harness.last_decision.time, "origin": "manual"}
    return DecisionInputs(outcome=build_outcome(change.model_copy(update=update), kind, code))


def test_outcome_of_later_command_ends_wait_for_dropped_change():
    harness = create_overloaded_harness()
    (change,) = harness.run_for(2 * MINUTE)
    harness.inputs = build_later_manual_outcome(harness, change, "dropped")
    assert harness.run_for(MINUTE)
    assert harness.state.changes.failed_change is None


def test_failures_of_later_manual_change_cause_no_rollback():
    harness = create_overloaded_harness()
    harness.applies_changes = True
    (change,) = harness.run_for(3 * MINUTE)
    manual_outcome = build_later_manual_outcome(harness, change, "failed", "restart_loop")
    harness.inputs = DecisionInputs(pending_command=manual_outcome.outcome.command)
    for _ in range(3):
        harness.simulator.inject_failure()
        harness.run_for(20)
    harness.inputs = manual_outcome
    harness.run_for(2 * MINUTE)
    assert not harness.get_reasons("rollback")
    assert harness.state.changes.failed_change is None


def test_external_blocker_turns_change_into_recommendation():
    harness = create_overloaded_harness()
    harness.inputs = DecisionInputs(external_blocker=PAUSED)
    assert not harness.run_for(5 * MINUTE)
    assert harness.last_decision.code == "paused"
    assert harness.last_decision.advice.size.parallelism["work"] > 6


def test_monitor_mode_recommends_change_and_names_autopilot_mode():
    harness = create_overloaded_harness({"mode": "monitor"})
    assert not harness.run_for(5 * MINUTE)
    assert harness.last_decision.advice.size.parallelism["work"] > 6
    assert "autopilot" in harness.last_decision.reason


def test_cu_quota_limits_scale_up():
    harness = create_overloaded_harness()
    harness.inputs = DecisionInputs(cu_quota=6)
    (change,) = harness.run_for(MINUTE)
    assert change.parallelism["work"] == 5
    assert "budget" in change.reason
