import json

import pytest

from schemas.errors import InputError
from schemas.messages.snapshot import parse_snapshot


def build_message(*vertices, **overrides):
    fields = {"version": 1, "job": "orders", "time": "2027-01-04T09:00:10Z", "status": "RUNNING"}
    return json.dumps(fields | {"operators": vertices} | overrides)


def build_vertex(vertex_id, *input_ids, **overrides):
    inputs = [{"from": input_id} for input_id in input_ids]
    return {"id": vertex_id, "parallelism": 1, "inputs": inputs} | overrides


def test_unavailable_metric_values_are_parsed_as_none():
    busy_ms = [float("nan"), "NaN", None, -1, 7]
    vertex = build_vertex("a", parallelism=5, busy_ms=busy_ms, unknown_field="ignored")
    assert parse_snapshot(build_message(vertex)).operators[0].busy_ms == [None, None, None, None, 7]


def test_vertices_are_sorted_topologically():
    message = build_message(build_vertex("c", "b"), build_vertex("a"), build_vertex("b", "a"))
    assert list(parse_snapshot(message).parallelism) == ["a", "b", "c"]


def test_aliased_field_has_only_its_released_name_on_the_wire():
    blocker = {"code": "other_autoscaler", "reason": "another autoscaler is enabled"}
    snapshot = parse_snapshot(build_message(control={"obstacle": blocker}))

    assert snapshot.control.blocker.code == "other_autoscaler"
    assert json.loads(snapshot.model_dump_json())["control"]["obstacle"] == blocker
    assert parse_snapshot(build_message(control={"blocker": blocker})).control.blocker is None


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        ("{", "Invalid JSON"),
        (build_message(version=2), "version"),
        (build_message(time="2027-01-04T09:00:10"), "timezone"),
        (build_message(build_vertex("a"), build_vertex("a")), "same id"),
        (build_message(build_vertex("a", "missing")), "unknown vertex 'missing'"),
        (build_message(build_vertex("a", "b"), build_vertex("b", "a")), "cycle"),
        (
            build_message(build_vertex("a", busy_ms=["busy"])),
            "operators.0.busy_ms.0: should be a number",
        ),
    ],
)
def test_invalid_snapshot_is_rejected_with_its_cause(message, expected_error):
    with pytest.raises(InputError, match=expected_error):
        parse_snapshot(message)
