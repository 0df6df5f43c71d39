"""Times every command, from process start to exit. `advise` is excluded: it runs for `--watch`."""

import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.shippers import SINGLE_SAMPLE_ENCODERS, generate_task_metrics
from benchmarks.timings.environment import (
    CONVERGED_JOB,
    EDITED_JOB,
    OVERLOADED_JOB,
    PLAN,
    Environment,
    create_simulated_job,
)
from benchmarks.traffic import generate_traffic
from controller.simulation.simulator import Simulator
from deploy.local import LocalError

_ROUND_COUNT = 3
_EXECUTABLE = Path(sys.executable).with_name("autopilot")
# Each line is `label: further arguments`. The label is the command, and names its table row.
_REPEATED_COMMANDS = f"""\
--help:
validate: fleet.yaml
settings:
schema: snapshot
cost: --parallelism 12 --slots 4
decode: messages.jsonl --json
replay: snapshots.jsonl --json
status:
status {CONVERGED_JOB}:"""
_SINGLE_RUN_COMMANDS = f"""\
simulate: traffic.csv
doctor:
history: {CONVERGED_JOB}
diagnose: {CONVERGED_JOB}
pause: {EDITED_JOB}
resume: {EDITED_JOB}
mode: {EDITED_JOB} monitor
policy get: {EDITED_JOB}
policy set: {EDITED_JOB} max_delay=2m
policy unset: {EDITED_JOB} max_delay
announce: {EDITED_JOB} --at 2099-01-01T20:00 --for 1h --factor 3
plan recommend: {CONVERGED_JOB}
plan save: {EDITED_JOB} day plan.yaml
plan list: {EDITED_JOB}
plan show: {EDITED_JOB} day
plan apply: {EDITED_JOB} day
plan stop: {EDITED_JOB}
plan delete: {EDITED_JOB} day
resources get: {EDITED_JOB}
resources apply: {EDITED_JOB} --parallelism 6 --wait 0
apply-advice: {OVERLOADED_JOB} --yes --wait 0"""


def measure_commands(environment: Environment) -> None:
    _write_inputs(environment.service.directory, environment.scale)
    for line in _REPEATED_COMMANDS.splitlines() * _ROUND_COUNT + _SINGLE_RUN_COMMANDS.splitlines():
        _measure_command(environment, line)
    environment.store_previous_allocation(EDITED_JOB)
    _measure_command(environment, f"revert: {EDITED_JOB} --wait 0")


def _measure_command(environment: Environment, line: str) -> None:
    name, _, arguments = line.partition(":")
    command = [str(_EXECUTABLE), *name.split(), *arguments.split()]
    env = os.environ | {"AUTOPILOT_CONFIG": str(environment.service.config_path)}
    environment.wait_for_outcome(EDITED_JOB)
    with environment.measure_time(f"`autopilot {name.replace(CONVERGED_JOB, 'JOB')}`"):
        result = subprocess.run(
            command, cwd=environment.service.directory, env=env, capture_output=True, text=True
        )
    if result.returncode:
        raise LocalError(f"autopilot {name}: {result.stdout[-2000:]}{result.stderr[-2000:]}")


def _write_inputs(directory: Path, scale: int) -> None:
    job = create_simulated_job("recorded", 10, 3000)
    simulator, snapshots = Simulator(job.model, job.rate), []
    for _ in range(100 * scale):
        simulator.advance(10)
        snapshots.append(simulator.take_snapshot().model_copy(update={"job_id": "a" * 32}))
    metrics = (
        metric
        for snapshot in snapshots[: 10 * scale]
        for metric in generate_task_metrics(snapshot, ["tm"])
    )
    traffic = generate_traffic("noisy", 0.7 * scale, seed=scale)
    points = zip(traffic.times, traffic.rates, strict=True)
    files = {
        "fleet.yaml": [
            "jobs:",
            *(
                f"  job-{index}: {{mode: autopilot, max_delay: {index + 30}s}}"
                for index in range(100 * scale)
            ),
        ],
        "plan.yaml": [json.dumps(PLAN)],
        "snapshots.jsonl": [snapshot.model_dump_json(exclude_none=True) for snapshot in snapshots],
        "messages.jsonl": [
            SINGLE_SAMPLE_ENCODERS["telegraf-json"](metric).decode() for metric in metrics
        ],
        "traffic.csv": [
            "time,rate",
            *(f"{timestamp:.0f},{50_000 * rate:.0f}" for timestamp, rate in points),
        ],
    }
    for name, lines in files.items():
        (directory / name).write_text("\n".join(lines))
