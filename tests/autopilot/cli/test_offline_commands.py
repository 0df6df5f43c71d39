"""`autopilot validate`, `cost` and `replay`, which need no server."""

import json
import os
import subprocess

import pytest

from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from tests.support.service import AUTOPILOT_COMMAND
from tests.support.simulation_harness import build_source, build_vertex


def run_cli(*arguments, **options):
    command = [*AUTOPILOT_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def test_validate_reports_every_invalid_key_with_its_fix(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_text("defaults: {max_delay: 1m, cooldown: 10m}")
    assert run_cli("validate", path).returncode == 0
    path.write_text("defaults: {max_dealy: 1m, cooldown: 10}")
    result = run_cli("validate", path)
    assert result.returncode == 2
    assert "defaults.max_dealy: unknown key; did you mean max_delay?" in result.stderr
    assert "defaults.cooldown: 10 is not a duration" in result.stderr


def test_cost_prints_task_manager_count_and_cu():
    resource_options = "--tm-cpu 2 --tm-memory 4GiB --jm-cpu 2 --jm-memory 4GiB"
    result = run_cli(*f"cost --parallelism 12 --slots 4 {resource_options} --json".split())
    assert json.loads(result.stdout) == {"task_managers": 3, "slots_per_task_manager": 4, "cu": 8}


def test_replay_prints_a_decision_per_line_and_continues_after_invalid_input():
    job = JobModel.model_validate({"operators": [build_source(), build_vertex("work", 2)]})
    simulator, lines = Simulator(job, lambda _: 6000), ["not json"]
    for _ in range(8):
        simulator.advance(10)
        lines.append(simulator.take_snapshot().model_dump_json())
    result = run_cli("replay", "-", "--json", input="\n".join(lines))
    decisions = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.returncode, len(decisions)) == (0, len(lines))
    assert (decisions[0]["action"], decisions[0]["code"]) == ("hold", "bad_input")
    assert "line 1" in result.stderr
    (change,) = [decision for decision in decisions if decision["action"] == "rescale"]
    assert change["parallelism"].keys() == {"read", "work"}
    assert decisions[-1]["code"] == "pending"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_replay_detects_the_encoding(tmp_path, encoding):
    job = JobModel.model_validate({"name": "Zoë", "operators": [build_source()]})
    line = Simulator(job, lambda _: 10).take_snapshot().model_dump_json()
    path = tmp_path / "snapshots.jsonl"
    path.write_bytes((f"{line}\r\n" * 2).encode(encoding))
    result = run_cli("replay", path, "--json", encoding="utf-8")
    assert [json.loads(line)["job"] for line in result.stdout.splitlines()] == ["Zoë", "Zoë"]


def test_non_ascii_job_name_is_printed_in_an_ascii_locale():
    job = JobModel.model_validate({"name": "Zoë", "operators": [build_source()]})
    line = Simulator(job, lambda _: 10).take_snapshot().model_dump_json()
    ascii_environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = run_cli("replay", "-", "--json", input=line, env=ascii_environment, encoding="utf-8")
    assert json.loads(result.stdout)["job"] == "Zoë"
