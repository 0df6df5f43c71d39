import json
from pathlib import Path

import jsonschema
import pytest
from typer.testing import CliRunner

from autopilot.cli.main import app
from controller.simulation.simulator import Simulator
from controller.state.records import build_event, to_datetime
from examples.producer import read_job
from schemas.config.job_model import JobModel
from schemas.messages.command import Command
from schemas.messages.json_schema import MESSAGE_MODELS

SCHEMA_DIRECTORY = Path(__file__).parents[3] / "docs" / "schemas"


def read_published_schema(name):
    return json.loads((SCHEMA_DIRECTORY / f"{name}.json").read_text())


@pytest.mark.parametrize("name", MESSAGE_MODELS)
def test_published_schema_matches_the_model(name):
    generated = json.loads(CliRunner().invoke(app, ["schema", name]).stdout)
    assert read_published_schema(name) == generated, (
        f"run `autopilot schema {name} > docs/schemas/{name}.json`"
    )


def test_serialized_messages_validate_against_their_schemas():
    simulator = Simulator(JobModel(operators=[{"name": "source", "capacity": 100}]), lambda _: 50)
    simulator.advance(10)
    snapshot, now = simulator.take_snapshot(), to_datetime(1_800_000_000)
    allocation = {"parallelism": snapshot.parallelism, "resources": snapshot.resources}
    common_fields = {"job": "job", "code": "busy", "reason": "high utilization"}
    timestamps = {"issued_at": now, "expires_at": now}
    command = Command(
        version=1,
        id="c1",
        origin="strategy",
        expected_allocation=allocation,
        target=allocation,
        **common_fields,
        **timestamps,
    )
    event = build_event(time=now, kind="issued", command=command, **common_fields)
    for name, message in {"snapshot": snapshot, "command": command, "event": event}.items():
        jsonschema.validate(json.loads(message.model_dump_json()), read_published_schema(name))


def test_schema_accepts_the_example_snapshot_and_requires_operators():
    snapshot = read_job()
    jsonschema.validate(snapshot, read_published_schema("snapshot"))
    del snapshot["operators"]
    with pytest.raises(jsonschema.ValidationError, match="operators"):
        jsonschema.validate(snapshot, read_published_schema("snapshot"))
