"""Input that exceeds a documented limit is rejected within bounded memory and CPU time."""

import json
import os
import resource
import subprocess

import pytest

from tests.support.service import AUTOPILOT_COMMAND

MAX_MEMORY_BYTES, MAX_CPU_SECONDS = 2**30, 20


def build_snapshot(*vertices):
    fields = {"version": 1, "job": "j", "time": "2027-01-04T09:00:00Z", "status": "RUNNING"}
    return json.dumps(fields | {"operators": vertices})


def build_vertex(vertex_id="a", **overrides):
    return {"id": str(vertex_id), "parallelism": 1, "inputs": []} | overrides


def build_alias_bomb():
    return "a0: &a0 [x]\n" + "".join(
        f"a{level + 1}: &a{level + 1} [{f'*a{level},' * 9}]\n" for level in range(20)
    )


CASES = {
    "aliases": ("validate", build_alias_bomb, "200,000 values"),
    "recursive alias": ("validate", lambda: "jobs: &all {a: *all}", "32 levels"),
    "nesting": ("validate", lambda: "[" * 500_000, "32 levels"),
    "a large file": ("validate", lambda: "a: b\n" * 10**6, "1 MiB"),
    "vertices": ("replay", lambda: build_snapshot(*map(build_vertex, range(50_000))), "2000"),
    "subtasks": ("replay", lambda: build_snapshot(build_vertex(parallelism=10**9)), "32768"),
    "counters": ("replay", lambda: build_snapshot(build_vertex(busy_ms=[0] * 10**6)), "32768"),
    "a long line": ("replay", lambda: "x" * 10**8, "16 MiB"),
    "nested JSON": ("replay", lambda: '{"x": ' + "[" * 10**6, "recursion limit"),
    "a long message": ("decode", lambda: "flink_taskmanager_job_task_numRecordsIn" * 10**6, "MiB"),
    "rows": ("simulate", lambda: "1800000000,1\n" * 1_100_000, "1,000,000 rows"),
    "decades": ("simulate", lambda: "2000-01-01,1\n2027-01-01,1\n", "the maximum is 92 days"),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))


@pytest.mark.parametrize("case", CASES)
def test_oversized_input_is_rejected_with_the_limit(case, tmp_path):
    command, build_file_text, expected_error = CASES[case]
    (tmp_path / "file").write_text(build_file_text())
    result = subprocess.run(
        [*AUTOPILOT_COMMAND, command, "file"],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Each thread reserves memory.
        preexec_fn=set_resource_limits,
        capture_output=True,
        text=True,
    )
    assert expected_error in result.stderr
    assert "Traceback" not in result.stderr
    assert result.returncode == (0 if command == "replay" else 2)
