"""End-to-end tests of plans, resources and diagnosis on real Flink."""

import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from deploy.local import wait_until
from tests.support.service import ServiceProcess


def build_service(directory, flink, job, **policy):
    return ServiceProcess(directory, flink=flink.url, interval="1s", jobs={job.name: policy})


def get_events(service, job, kind):
    return [event for event in service.get_history(job.name) if event["kind"] == kind]


def wait_for_finding(service, job, code):
    def get_matching_findings():
        findings = service.run_cli_json("diagnose", job.name)["findings"]
        return [finding for finding in findings if finding["code"] == code]

    return wait_until(get_matching_findings, f"the finding {code}", 120)[0]


def test_plan_rescales_the_job_at_its_trigger_time(tmp_path, flink, demo_job):
    job = demo_job(rate=20, checkpoint_seconds=1)
    with build_service(tmp_path, flink, job) as service:
        service.wait_for_job(job.name)
        trigger_time = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=8)
        periods = [
            {"repeat": "daily", "at": f"{start:%H:%M:%S}", "parallelism": parallelism}
            for start, parallelism in ((trigger_time, 2), (trigger_time - timedelta(hours=1), 1))
        ]
        # Use the API: under CPU load, the CLI would start only after the trigger time.
        httpx.put(
            f"{service.url}/api/job/plans",
            params={"job": job.name, "name": "soon", "revision": 0, "apply": True},
            json={"plan": {"periods": periods}},
            timeout=60,
            trust_env=False,
        ).raise_for_status()
        command = service.wait_for_event(job.name, "applied")["command"]
        assert datetime.fromisoformat(command["issued_at"]) >= trigger_time
        assert command["origin"] == "schedule"
        assert set(job.get_parallelism().values()) == {2}
        service.wait_for_job(job.name, code="scheduled")
        assert len(get_events(service, job, "issued")) == 1


@pytest.mark.slow
def test_trigger_fires_once_across_a_crash_and_keeps_a_manual_change(tmp_path, flink, demo_job):
    job = demo_job(rate=20, checkpoint_seconds=1)
    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    plans = {"day": {"periods": [{"repeat": "daily", "at": f"{hour_ago:%H:%M}", "parallelism": 2}]}}
    with build_service(tmp_path, flink, job, mode="scheduled", plan="day", plans=plans) as service:
        service.wait_for_event(job.name, "applied")
        service.wait_for_job(job.name, code="scheduled")
        plan_file = tmp_path / "resources.yaml"
        plan_file.write_text(service.run_cli("resources", "get", job.name).stdout)
        result = service.run_cli_json("resources", "apply", job.name, str(plan_file))
        assert result["review"]["differences"] == []

        plan = service.run_cli_json("resources", "get", job.name)["plan"]
        plan["operators"]["count"] |= {"parallelism": 3, "chaining": "NEVER"}
        plan_file.write_text(json.dumps(plan))
        result = service.run_cli_json("resources", "apply", job.name, str(plan_file))
        assert result["issued"]["outcome"]["kind"] == "applied"
        assert job.get_parallelism() == {"Source: orders": 2, "count": 3, "sink": 2}
        assert "chaining: NEVER" in service.run_cli("resources", "get", job.name).stdout

        service.kill()
        service.start()
        restart_time = datetime.now(UTC) + timedelta(seconds=3)

        def get_reason_after_restart():
            status = service.run_cli_json("status", job.name)
            return datetime.fromisoformat(status["read_at"]) > restart_time and status["reason"]

        assert "a manual or external change overrides the plan" in wait_until(
            get_reason_after_restart, "a decision after the crash"
        )
        origins = [event["command"]["origin"] for event in get_events(service, job, "issued")]
        assert origins == ["schedule", "manual"]
        assert job.get_parallelism()["count"] == 3


@pytest.mark.slow
def test_stable_strategy_converges_and_its_plan_is_applied(tmp_path, flink, demo_job):
    job = demo_job(rate=185, sleep_ms=5, checkpoint_seconds=1)
    policy = {
        "mode": "autopilot",
        "strategy": "stable",
        "cooldown": "5s",
        "max_cpu": 64,
        "max_memory": "256GiB",
        "advanced": {"slot-usage-detector.scale-up.sample-interval": "10s"},
        "convergence": {"quiet": "40s"},
    }
    with build_service(tmp_path, flink, job, **policy) as service:
        service.wait_for_job(job.name)
        assert "not converged" in service.run_cli("plan", "recommend", job.name, check=False).stderr
        service.wait_for_event(job.name, "applied")
        service.wait_for_job(job.name, code="converged", timeout=180)
        converged_parallelism = job.get_parallelism()["count"]
        assert converged_parallelism > 1
        print(service.run_cli("plan", "recommend", job.name).stdout)

        service.run_cli("plan", "save", job.name, "all-day", "--recommended", "fixed")
        options = service.run_cli("plan", "show", job.name, "all-day", "--options").stdout
        assert "pipeline.jobvertex-parallelism-overrides" in options
        assert service.run_cli_json("status", job.name)["mode"] == "autopilot"

        plan_file = tmp_path / "plan.yaml"
        plan = service.run_cli_json("plan", "recommend", job.name)["hourly"]["plan"]
        for period in plan["periods"]:
            period["operators"]["count"] = converged_parallelism + 1
        plan_file.write_text(json.dumps(plan))
        service.run_cli("plan", "save", job.name, "edited", str(plan_file), "--max-changes", "2")
        assert service.run_cli_json("plan", "apply", job.name, "edited")["mode"] == "scheduled"
        wait_until(
            lambda: job.get_parallelism()["count"] == converged_parallelism + 1,
            "the plan's parallelism",
        )


@pytest.mark.slow
def test_out_of_memory_error_yields_one_memory_recommendation(tmp_path, flink, demo_job):
    job = demo_job(sleep_ms=1, leak_bytes=8 << 20, checkpoint_seconds=1)
    with build_service(tmp_path, flink, job, mode="autopilot", strategy="adaptive") as service:
        service.wait_for_job(job.name, code="steady")
        job.load.rate = 20
        event = service.wait_for_event(job.name, "advised")
        assert event["code"] == "oom"
        assert event["size"]["resources"]["task_manager"]["memory"] == "2592MiB"
        assert "`taskmanager.memory.process.size: 2592m`" in event["reason"]
        assert "2592m" in wait_for_finding(service, job, "oom")["fix"]
        assert len(get_events(service, job, "advised")) == 1
        assert not get_events(service, job, "issued")


@pytest.mark.slow
def test_skewed_vertex_is_diagnosed_by_name(tmp_path, flink, demo_job):
    job = demo_job(rate=250, hot_key_ratio=0.8, parallelism=4, operator="enrich")
    with build_service(tmp_path, flink, job) as service:
        service.wait_for_job(job.name)
        assert wait_for_finding(service, job, "skew")["operator"] == "enrich"
        print(service.run_cli("diagnose", job.name).stdout)


@pytest.mark.slow
def test_slow_sink_is_diagnosed_by_name(tmp_path, flink, demo_job):
    job = demo_job(rate=200, sleep_ms=1, sink_limit=80, parallelism=2)
    with build_service(tmp_path, flink, job) as service:
        service.wait_for_job(job.name)
        assert wait_for_finding(service, job, "slow_sink")["operator"] == "sink"
        print(service.run_cli("diagnose", job.name).stdout)
