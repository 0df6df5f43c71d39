"""`observe_job` matches outcomes to changes by command id, and reuses an unchanged topology."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from controller.policy.model.changes import Change
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.policy.observation.update import observe_job
from schemas.config.policy import Policy
from schemas.messages.event import Event
from schemas.messages.snapshot import Snapshot

ISSUED_AT = 1_800_000_000.0
POLICY = Policy()


def to_datetime(offset_seconds):
    return datetime.fromtimestamp(ISSUED_AT + offset_seconds, UTC)


def observe_running_job(state, offset_seconds, parallelism=2, outcome=None):
    snapshot = Snapshot(
        version=1,
        job="orders",
        time=to_datetime(offset_seconds),
        status="RUNNING",
        operators=[{"id": "read", "parallelism": parallelism, "inputs": []}],
    )
    inputs = DecisionInputs(outcome=outcome)
    return observe_job(snapshot, POLICY, state, ISSUED_AT + offset_seconds, inputs)


def observe_without_snapshot(state, outcome):
    return observe_job(None, POLICY, state, ISSUED_AT + 60, DecisionInputs(outcome=outcome))


def build_pending_state(command_id):
    """Return the state of a job with a pending scale-up from 2 to 4."""
    state = observe_running_job(JobState(job="orders"), -60)
    current_allocation = state.changes.current_allocation
    target_allocation = replace(current_allocation, parallelism={"read": 4})
    change = Change(
        ISSUED_AT,
        "strategy",
        current_allocation,
        target_allocation,
        state.run.running_since,
        command_id=command_id,
    )
    return replace(state, changes=replace(state.changes, latest=change))


def build_outcome(kind, command_id, issue_offset_seconds):
    header = {"version": 1, "job": "orders", "code": "busy", "reason": "high utilization"}
    target_allocation = {"parallelism": {"read": 4}}
    command = header | {
        "id": command_id,
        "issued_at": to_datetime(issue_offset_seconds),
        "expires_at": to_datetime(120),
        "origin": "strategy",
        "assumes": {"parallelism": {"read": 2}},
        "target": target_allocation,
    }
    return Event(**header, time=to_datetime(20), kind=kind, command=command, size=target_allocation)


@pytest.mark.parametrize(
    ("change_id", "outcome_id", "issue_offset_seconds", "is_matched"),
    [
        ("first", "first", 0, True),
        ("first", "first", -30, True),
        ("first", "second", 0, False),
        ("first", "second", 10, False),
        (None, "first", -0.5, True),
        (None, "first", -30, False),
    ],
    ids=["same_id", "clock_skew", "same_time", "later_command", "version_1", "version_1_earlier"],
)
def test_failure_is_recorded_only_for_matching_command(
    change_id, outcome_id, issue_offset_seconds, is_matched
):
    outcome = build_outcome("failed", outcome_id, issue_offset_seconds)

    changes = observe_running_job(build_pending_state(change_id), 30, outcome=outcome).changes

    assert (changes.failed_change is not None) == is_matched
    is_superseded = issue_offset_seconds > 0
    assert (changes.pending is None) == (is_matched or is_superseded)


@pytest.mark.parametrize(
    ("outcome_id", "expected_external_change_at"), [("first", None), ("second", ISSUED_AT + 20)]
)
def test_applied_outcome_updates_allocation_without_snapshot(
    outcome_id, expected_external_change_at
):
    outcome = build_outcome("applied", outcome_id, 10)

    state = observe_without_snapshot(build_pending_state("first"), outcome)

    assert (state.topology.graph["read"].parallelism, state.changes.latest) == (4, None)
    assert state.changes.external_change_at == expected_external_change_at


def test_outcome_of_superseded_command_is_ignored():
    state = build_pending_state("second")

    assert observe_without_snapshot(state, build_outcome("applied", "first", -0.5)) == state


def test_topology_is_reused_until_it_changes():
    initial_state = observe_running_job(JobState(job="orders"), 0)
    unchanged_state = observe_running_job(initial_state, 10)
    rescaled_state = observe_running_job(unchanged_state, 20, parallelism=4)

    assert unchanged_state.topology is initial_state.topology
    assert (unchanged_state.get_cost().cu, rescaled_state.get_cost().cu) == (3, 5)
