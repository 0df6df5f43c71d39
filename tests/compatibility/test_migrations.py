"""Every field of a version 1 job state is migrated to the corresponding current field."""

import base64
import json
from functools import reduce
from operator import attrgetter, getitem
from pathlib import Path

import msgspec
import pytest

from controller.policy.model.job_state import STATE_VERSION, JobState
from controller.policy.model.lag import Backlog
from controller.state.migrations import decode_job_state

FIXTURE_PATH = Path(__file__).parent / "v1/job-state.json"
# These had the same value in every version 1 state.
CONSTANT_PATHS = [
    ("version",),
    ("outlook", "wish", "origin"),
    ("outlook", "wish", "machines"),
    ("outlook", "wish", "options"),
    # It was null whenever `wish` was set, and has a test of its own.
    ("outlook", "hold"),
]
ALTERNATIVE_ENUM_VALUES = {"schedule": "rollback", "saving": "forecast", "autopilot": "monitor"}


def read_fixture():
    document = json.loads(FIXTURE_PATH.read_text())
    model = document["outlook"]["model"]
    model.update({key: base64.b64decode(model[key]) for key in ("weights", "errors")})
    return document


def migrate_document(document):
    return decode_job_state(msgspec.msgpack.encode(document))


def flatten_value(value, path=()):
    """Return the scalars in `value` as it is stored, by path and in order."""
    value = msgspec.msgpack.decode(msgspec.msgpack.encode(value))
    if not isinstance(value, dict | list):
        return {path: value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        scalar_path: scalar
        for key, child in children
        for scalar_path, scalar in flatten_value(child, (*path, key)).items()
    }


def get_different_value(value):
    if isinstance(value, bool):
        return not value
    return ALTERNATIVE_ENUM_VALUES.get(value, value * 2)


def test_each_stored_value_reaches_the_migrated_state():
    original_scalars = flatten_value(migrate_document(read_fixture()))
    lost_paths = []

    for path, value in flatten_value(read_fixture()).items():
        if path in CONSTANT_PATHS:
            continue
        document, expected = read_fixture(), get_different_value(value)
        reduce(getitem, path[:-1], document)[path[-1]] = expected
        changed_scalars = (
            flatten_value(migrate_document(document)).items() - original_scalars.items()
        )
        if {scalar for _, scalar in changed_scalars} != {expected}:
            lost_paths.append(path)

    assert lost_paths == []


@pytest.mark.parametrize(
    ("stored_key", "attribute"),
    [
        ("job", "job"),
        ("time", "time"),
        ("run", "run"),
        ("graph", "topology.graph"),
        ("machines", "topology.resource_spec"),
        ("unreported", "topology.unreported_resources"),
        ("options", "topology.options"),
        ("job_id", "topology.job_id"),
        ("deployed_at", "topology.deployed_at"),
        ("shared", "topology.is_shared_cluster"),
        ("resizable", "topology.is_resizable"),
        ("health", "metrics.jvm"),
        ("windows", "metrics.windows"),
        ("profiles", "estimates.capacities"),
        ("edges", "estimates.selectivities"),
        ("trials", "estimates.scale_up_evaluations"),
        ("ceilings", "estimates.throughput_limits"),
        ("cold_loss", "estimates.warmup_loss_seconds"),
        ("changes", "changes"),
        ("streaks", "strategy_state.condition_timers"),
        ("convergence", "strategy_state.convergence"),
        ("turn", "strategy_state.schedule"),
        ("minute", "history.current_minute"),
    ],
)
def test_stored_values_are_not_swapped(stored_key, attribute):
    """These structs keep their field order, and the fixture's values are distinct."""
    document = read_fixture()
    expected = list(flatten_value(document[stored_key]).values())

    migrated_values = flatten_value(attrgetter(attribute)(migrate_document(document))).values()

    remaining_values = iter(migrated_values)
    assert [value for value in expected if value in remaining_values] == expected


def test_backlog_is_migrated_as_that_of_the_current_deployment():
    document = read_fixture()
    ((source_id, stored_backlog),) = document["backlogs"].items()

    assert migrate_document(document).metrics.backlogs[source_id] == Backlog(
        time=stored_backlog["time"],
        deployed_at=document["deployed_at"],
        pending_record_count=stored_backlog["pending"],
        records_read=stored_backlog["read"],
        arrival_counts=tuple(map(tuple, stored_backlog["marks"])),
        lag_seconds=stored_backlog["delay"],
        baseline_rate=stored_backlog["usual"],
        no_input_since=stored_backlog["silent_since"],
    )


def test_cached_proposal_becomes_the_plan():
    document = read_fixture()
    stored_outlook = document["outlook"]

    predictive_state = migrate_document(document).strategy_state.predictive

    plan = predictive_state.plan
    assert (plan.code, plan.message) == ("saving", stored_outlook["wish"]["reason"])
    assert plan.parallelism == stored_outlook["wish"]["parallelism"]
    assert (plan.planned_at, predictive_state.updated_at) == (
        stored_outlook["planned_at"],
        stored_outlook["time"],
    )
    assert (predictive_state.arrival_rate, predictive_state.smoothed_rate) == (
        stored_outlook["rate"],
        stored_outlook["level"],
    )


def test_cached_hold_becomes_a_plan_without_parallelism():
    document = read_fixture()
    document["outlook"].update(wish=None, hold={"code": "steady", "reason": "no change"})

    plan = migrate_document(document).strategy_state.predictive.plan

    assert (plan.code, plan.message, plan.parallelism) == ("steady", "no change", None)


def test_absent_structs_stay_absent():
    document = read_fixture() | {"convergence": None, "turn": None}
    document["outlook"].update(wish=None, model=None)
    document["changes"].update(running=None, latest=None, setback=None)

    state = migrate_document(document)

    strategy_state, changes = state.strategy_state, state.changes
    assert strategy_state.convergence is strategy_state.schedule is None
    assert strategy_state.predictive.plan is strategy_state.predictive.forecast_model is None
    assert changes.current_allocation is changes.latest is changes.failed_change is None


def test_migrated_state_is_stored_as_the_current_version():
    state = migrate_document(read_fixture())

    assert state.version == STATE_VERSION
    assert decode_job_state(msgspec.msgpack.encode(state)) == state


@pytest.mark.parametrize("version", [0, STATE_VERSION + 1])
def test_unknown_version_is_rejected(version):
    with pytest.raises(ValueError, match=f"has version {version}; expected 1 to {STATE_VERSION}"):
        migrate_document(JobState(job="orders", version=version))


@pytest.mark.parametrize(
    "fields", [{"run": {}}, {"run": 5}, {"graph": []}, {"time": "noon"}, {"version": None}]
)
def test_malformed_state_is_rejected(fields):
    with pytest.raises(ValueError, match="job state is malformed"):
        migrate_document(read_fixture() | fields)
