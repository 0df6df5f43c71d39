"""The fault benchmark's invariant checks and round planning."""

from collections import Counter

import pytest

from benchmarks.faults import invariants
from benchmarks.faults.fault_types import FAULT_TYPES
from benchmarks.faults.jobs import JOBS, PAUSED, POLLED
from benchmarks.faults.recording import (
    DataLoss,
    HealthProbe,
    Recording,
    RescaleRequest,
    Round,
    SettingAccess,
    SnapshotRecord,
)
from benchmarks.faults.run import plan_rounds
from controller.state.records import build_event, to_datetime
from schemas.messages.command import Command
from tests.support.fixtures import make_allocation

CHECKS = [check for check, _ in invariants.INVARIANTS.values()]


def add_command(recording, time, parallelism, job=POLLED.name, snapshot_offset=-1):
    command = Command(
        version=1,
        id=f"at-{time}",
        job=job,
        issued_at=to_datetime(time),
        expires_at=to_datetime(time + 120),
        origin="strategy",
        expected_allocation=make_allocation(1),
        target=make_allocation(parallelism),
        code="test",
        reason="requested by a test",
    )
    recording.commands[command.id] = command
    recording.snapshots.append(SnapshotRecord(job, time + snapshot_offset, produced_at=time - 1))
    return command


def add_request(recording, time, parallelism, job=POLLED.name):
    allocation = make_allocation(parallelism)
    recording.requests.append(RescaleRequest(time, job, allocation.parallelism, "actuator-1"))


def add_rescale(recording, time, parallelism, job=POLLED.name, snapshot_offset=-1):
    command = add_command(recording, time, parallelism, job, snapshot_offset)
    add_request(recording, time + 1, parallelism, job)
    return command


def add_mode_read(recording, time, value):
    recording.setting_accesses.append(SettingAccess(time, "mode", "read", value))


def add_round(recording, recovered_at, resumed_at):
    recording.rounds.append(Round(["a fault"], recovered_at - 10, recovered_at, resumed_at))


def add_probe(recording, failed_after_seconds):
    recording.probes.append(HealthProbe("agent-1", "hung", failed_after_seconds))


@pytest.fixture
def recording():
    """A run without violations: a rescale, a rescale with a rollback, and a Redis data loss."""
    counts = {job: {"key": 3} for job in JOBS}
    recording = Recording(
        1, input_counts=counts, output_counts=dict(counts), data_losses=[DataLoss(500, 520)]
    )
    add_rescale(recording, 100, 1)
    failed_command = add_rescale(recording, 200, 2)
    recording.events.append(
        build_event(POLLED.name, to_datetime(230), "failed", "timeout", "", command=failed_command)
    )
    add_request(recording, 220, 1)
    recording.setting_accesses = [
        SettingAccess(100, "mode", "confirmed", "off"),
        SettingAccess(510, "mode", "read", "autopilot"),
        SettingAccess(511, "mode", "confirmed", "off"),
        SettingAccess(600, "mode", "sent", "monitor"),
        SettingAccess(610, "mode", "read", "monitor"),
    ]
    add_round(recording, 110, resumed_at=170)
    add_probe(recording, 45)
    return recording


def get_failed_checks(recording):
    return {check.__name__ for check in CHECKS if any(check(recording))}


def test_valid_recording_passes_every_check_with_at_least_one_case(recording):
    assert get_failed_checks(recording) == set()
    assert all(list(check(recording)) for check in CHECKS)


VIOLATIONS = [
    ("check_applied_once", lambda run: add_request(run, 150, 1)),
    ("check_applied_once", lambda run: add_request(run, 150, 2)),
    ("check_applied_once", lambda run: add_request(run, 300, 1)),
    ("check_cooldowns", lambda run: add_rescale(run, 129, 2)),
    ("check_limits", lambda run: add_rescale(run, 400, 3)),
    ("check_snapshot_freshness", lambda run: add_rescale(run, 400, 2, snapshot_offset=3600)),
    ("check_snapshot_freshness", lambda run: add_rescale(run, 400, 2, snapshot_offset=-61)),
    ("check_setting_durability", lambda run: add_mode_read(run, 700, "autopilot")),
    ("check_record_counts", lambda run: run.output_counts.update({POLLED.name: {"key": 4}})),
    ("check_decisions_resume", lambda run: add_round(run, 10, resumed_at=71)),
    ("check_decisions_resume", lambda run: add_round(run, 10, resumed_at=None)),
    ("check_disabled_jobs_unchanged", lambda run: add_rescale(run, 400, 2, PAUSED.name)),
    ("check_pause_after_data_loss", lambda run: add_command(run, 510, 2)),
    ("check_stall_detection", lambda run: add_probe(run, None)),
]


@pytest.mark.parametrize(("check_name", "add_violation"), VIOLATIONS)
def test_violation_fails_only_its_own_check(recording, check_name, add_violation):
    add_violation(recording)
    assert get_failed_checks(recording) == {check_name}


def test_rounds_are_deterministic_weighted_and_free_of_conflicts():
    rounds = plan_rounds(FAULT_TYPES, 200, 1)

    assert rounds == plan_rounds(FAULT_TYPES, 200, 1) != plan_rounds(FAULT_TYPES, 200, 2)
    counts = Counter(fault for faults in rounds for fault in faults)
    assert counts == {fault: fault.weight for fault in FAULT_TYPES}
    for faults in rounds:
        components = [
            component for fault in faults for component in fault.disrupted_components.split()
        ]
        assert len(set(components)) == len(components)
