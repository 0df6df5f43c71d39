"""`autopilot advise` on real Flink."""

import json
import subprocess

from deploy.local import find_free_port, wait_until
from tests.support.service import AUTOPILOT_COMMAND


def start_advise(*arguments):
    return subprocess.Popen(
        [*AUTOPILOT_COMMAND, "advise", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def get_backpressured_ms(job):
    vertices = job.flink.request_json(f"/jobs/{job.id}")["vertices"]
    return max(vertex["metrics"]["accumulated-backpressured-time"] for vertex in vertices)


def test_advise_prints_a_decision_per_job_and_changes_none(flink, demo_job):
    workloads = {"overloaded": (400, 1), "idle": (5, 3), "steady": (45, 1)}
    jobs = {
        label: demo_job(parallelism=parallelism, sleep_ms=10, checkpoint_seconds=2)
        for label, (_, parallelism) in workloads.items()
    }
    for job in jobs.values():
        job.load.send(1)
    wait_until(
        lambda: all(job.read_output_counts() for job in jobs.values()), "the jobs' first records"
    )
    # The load starts only now: a backlog from a slow start-up is read one partition at a time, so
    # 10 s of the lag gauge would not show the arrival rate.
    for label, (rate, _) in workloads.items():
        jobs[label].load.rate = rate
    wait_until(lambda: get_backpressured_ms(jobs["overloaded"]) > 1000, "full network buffers")

    text_process = start_advise(flink.url, "--watch", "10")
    json_process = start_advise(flink.url, "--watch", "10", "--json")
    text_output, text_errors = text_process.communicate(timeout=90)
    json_output, _ = json_process.communicate(timeout=90)

    assert text_process.returncode == json_process.returncode == 0
    decisions = {decision["job"]: decision for decision in json.loads(json_output)}
    overloaded_decision, idle_decision, steady_decision = (
        decisions[job.name] for job in jobs.values()
    )
    assert max(overloaded_decision["advice"]["size"]["parallelism"].values()) >= 5
    assert set(idle_decision["advice"]["size"]["parallelism"].values()) == {1}
    assert (steady_decision["advice"], steady_decision["code"]) == (None, "steady")
    assert f"{jobs['overloaded'].name}: change recommended: " in text_output
    assert f"{jobs['steady'].name}: no change: " in text_output
    assert "does not wait out the rules' durations" in text_errors
    for label, job in jobs.items():
        requirements = flink.request_json(f"/jobs/{job.id}/resource-requirements").values()
        upper_bounds = {requirement["parallelism"]["upperBound"] for requirement in requirements}
        assert upper_bounds == {workloads[label][1]}


def test_unreachable_cluster_is_reported_with_its_address():
    address = f"127.0.0.1:{find_free_port()}"
    process = start_advise(address)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, output) == (1, "")
    assert address in errors.splitlines()[-1]
    assert "Traceback" not in errors
