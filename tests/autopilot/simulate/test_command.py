import json
import re
import time
from pathlib import Path

import pytest
from pytest import approx
from typer.testing import CliRunner

from autopilot.cli.commands.simulate import app
from autopilot.simulate.files import read_job_model
from deploy.local import wait_until
from schemas.errors import InputError
from tests.support.prometheus_history import PrometheusWithHistory


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (
        f"{1_705_305_600 + 60 * minute},{200 if minute < 60 else 800}\n" for minute in range(121)
    )
    Path("traffic.csv").write_text("time,rate\n" + "".join(rows))


def run_simulate(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_simulate_json(*arguments):
    return json.loads(run_simulate(*arguments, "--json").stdout)


def test_json_compares_four_policies_and_writes_no_file():
    output = run_simulate_json("traffic.csv", "--max-delay", "2m")
    autopilot_result, fixed_result, apache_result, _ = output["policies"].values()
    assert (output["max_delay"], output["traffic"]["peak"]) == (120, 800)
    assert (fixed_result["late_minutes_a_day"], fixed_result["rescales_a_day"]) == (0, 0)
    assert autopilot_result["late_minutes_a_day"] < apache_result["late_minutes_a_day"]
    assert [path.name for path in Path().iterdir()] == ["traffic.csv"]


def test_apache_options_change_result_and_unknown_options_are_reported():
    Path("flink.yaml").write_text("job.autoscaler.metrics.window: 2m\njob.autoscaler.colour: red")
    tuned_output = run_simulate_json(
        "traffic.csv", "--apache-config", "flink.yaml", "--apache", "restart.time=1m"
    )
    assert (
        tuned_output["policies"]["apache"] != run_simulate_json("traffic.csv")["policies"]["apache"]
    )
    assert any("colour is unknown" in note for note in tuned_output["notes"])


def test_report_is_self_contained_and_escapes_names():
    Path("job.yaml").write_text("{name: <i>a, operators: [{name: <i>b, capacity: 100}]}")
    result = run_simulate("traffic.csv", "--job", "job.yaml")
    assert "Apache autoscaler" in result.stdout and "100%" in result.stderr
    page = Path("simulation.html").read_text()
    assert page.count("<svg") == 9 and "&lt;i&gt;b" in page
    assert not re.search(r"<i>|<script|src=|href=|url\(", page)


def test_job_model_with_resource_usage_reports_oom_errors_and_final_shape():
    Path("job.yaml").write_text(
        "operators: [{name: a, capacity: 5000, cpu_per_record: 20us, heap: {state: 5GiB}}]"
    )
    output = run_simulate_json("traffic.csv", "--job", "job.yaml", "--report", "report.html")
    fixed_result, hpa_result = output["policies"]["fixed"], output["policies"]["hpa"]
    assert (fixed_result["oom_count"], fixed_result["redeployments"]) == (0, 0)
    assert fixed_result["resources"]["task_manager"] == {"cpu": 1, "memory": "4GiB"}
    assert hpa_result["oom_count"] > 0
    page = Path("report.html").read_text()
    assert "OOM errors" in page and "TaskManagers with 1 CPU, 4 GiB and 1 slot," in page


def test_default_limits_are_ignored_and_configured_limits_apply():
    Path("job.yaml").write_text("operators: [{name: a, capacity: 10}]")
    Path("settings.yaml").write_text("defaults: {max_cpu: 40}")
    default_output = run_simulate_json("traffic.csv", "--job", "job.yaml")
    limited_output = run_simulate_json(
        "traffic.csv", "--job", "job.yaml", "--config", "settings.yaml"
    )
    assert any("above the default max_cpu" in note for note in default_output["notes"])
    assert any("limits Autopilot to 40 cores" in note for note in limited_output["notes"])
    assert (
        limited_output["policies"]["autopilot"]["cu_hours"]
        <= 80
        < default_output["policies"]["autopilot"]["cu_hours"]
    )


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ((), "either as a CSV file"),
        (("missing.csv",), "check the path"),
        (("--query", "up"), "--prometheus URL"),
        (("traffic.csv", "--report", "traffic.csv"), "one of the input files"),
        (("traffic.csv", "--report", "missing/report.html"), "cannot write"),
        (("traffic.csv", "--max-delay", "5"), "add a unit"),
        (("traffic.csv", "--observe", "5"), "--observe: .* add a unit"),
        (("traffic.csv", "--apache", "window"), "key=value"),
        (("traffic.csv", "--scale", "0"), "the peak is 0"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, expected_error):
    with pytest.raises(InputError, match=expected_error):
        run_simulate(*arguments)


def test_traffic_is_read_from_prometheus():
    start_time = int(time.time()) - 3600
    series = {
        f'records_total{{partition="{partition}"}}': [
            (start_time + 30 * index, 3000 * index) for index in range(120)
        ]
        for partition in range(2)
    }
    with PrometheusWithHistory(series) as server:
        output = run_simulate_json(
            "--prometheus", server.address, "--query", "irate(records_total[2m])", "--sum"
        )
    assert output["traffic"]["peak"] == 200
    assert output["traffic"]["days"] == approx(1 / 24, rel=0.1)


@pytest.mark.slow
def test_job_model_is_measured_on_flink(flink, demo_job):
    job = demo_job(rate=100, sleep_ms=5)
    wait_until(
        lambda: sum(job.read_output_counts().values()) > 1000, "Flink to report on each partition"
    )
    run_simulate_json(
        "traffic.csv",
        "--flink",
        flink.url,
        "--job-name",
        job.name,
        "--save-job",
        "job.yaml",
        "--observe",
        "10s",
    )
    source, count_vertex, _ = read_job_model(Path("job.yaml")).operators
    assert source.partitions == 8
    assert count_vertex.capacity == approx(190, rel=0.3)
    assert (count_vertex.inputs[0].ship, count_vertex.inputs[0].ratio) == (
        "hash",
        approx(1, rel=0.2),
    )
