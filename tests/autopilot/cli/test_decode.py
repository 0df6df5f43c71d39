"""`autopilot decode`."""

import json
import subprocess

import pytest

from benchmarks import shippers
from benchmarks.shippers import TASK_METRIC_PREFIX, Metric
from tests.support.service import AUTOPILOT_COMMAND

LABELS = {"job_id": "a1", "task_id": "b2", "subtask_index": "0"}
METRIC = Metric(f"{TASK_METRIC_PREFIX}numRecordsIn", LABELS, 1_800_000_000, 4200)
EXPECTED_SAMPLE = {
    "metric": "numRecordsIn",
    "job_id": "a1",
    "operator": "b2",
    "subtask": 0,
    "time": "2027-01-15T08:00:00Z",
    "value": 4200,
}


def run_decode(input_bytes, *options):
    command = [*AUTOPILOT_COMMAND, "decode", "-", *options]
    return subprocess.run(command, input=input_bytes, capture_output=True, timeout=60)


def parse_samples(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_mixed_formats_are_decoded_and_the_invalid_line_is_reported():
    lines = [
        b"\xef\xbb\xbf" + shippers.encode_prometheus_adapter(METRIC),
        b"",
        shippers.encode_vector(METRIC)[:-5],
        shippers.encode_telegraf_line(METRIC).strip(),
        b"cpu idle=3",
        json.dumps(json.loads(shippers.encode_otlp_json([METRIC])), indent=2).encode(),
        shippers.encode_vector(METRIC),
    ]
    result = run_decode(b"\r\n".join(lines), "--json")
    assert (result.returncode, parse_samples(result)) == (0, [EXPECTED_SAMPLE] * 4)
    assert result.stderr.startswith(b"line 3: not valid JSON")


def test_protobuf_file_is_decoded_as_one_message():
    delta_metric = METRIC._replace(delta_start_time=METRIC.time - 10)
    result = run_decode(shippers.encode_otlp_proto([delta_metric] * 300), "--json")
    assert parse_samples(result) == [EXPECTED_SAMPLE | {"delta": True}] * 300


def test_control_characters_in_labels_are_sanitized():
    result = run_decode(
        shippers.encode_vector(METRIC._replace(labels=LABELS | {"job_id": "\x1b[2J"}))
    )
    assert b"numRecordsIn  4200" in result.stdout
    assert b"\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("format_name", "expected_error"),
    [("vector", b"not valid vector"), ("graphite", b"'telegraf-line'")],
)
def test_wrong_format_exits_with_status_2(format_name, expected_error):
    result = run_decode(shippers.encode_prometheus_adapter(METRIC), "--format", format_name)
    assert (result.returncode, result.stdout) == (2, b"")
    assert expected_error in result.stderr
