"""`autopilot doctor` on real servers. test_secured.py covers TLS and authentication."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from redis import Redis as RedisClient

from autopilot.doctor import run_checks
from controller.state.diagnostics import REQUIRED_COMMANDS
from deploy.local import Redis, find_free_port
from schemas.config.settings import Settings
from tests.support.kubernetes import create_namespace
from tests.support.prometheus_history import PrometheusWithHistory
from tests.support.service import AUTOPILOT_COMMAND, build_shared_settings

REPOSITORY_ROOT = Path(__file__).parents[2]


async def get_results_by_check(**settings):
    results = await run_checks(Settings.model_validate(settings))
    return {result.check: result for result in results}


def run_doctor(directory, settings, *options):
    (directory / "settings.yaml").write_text(json.dumps(settings))
    command = [*AUTOPILOT_COMMAND, "doctor", "--config", directory / "settings.yaml", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_each_unreachable_server_fails_one_check_with_its_address(tmp_path):
    addresses = {
        server: f"127.0.0.1:{find_free_port()}"
        for server in ("kafka", "redis", "prometheus", "flink")
    }
    settings = {
        "kafka": {"bootstrap_servers": addresses["kafka"]},
        "redis": {"url": f"redis://:Sesame@{addresses['redis']}"},
        "prometheus": {"url": f"{addresses['prometheus']}/?key=Sesame", "token": "Sesame"},
        "flink": [{"url": f"{addresses['flink']}/?key=Sesame", "token": "Sesame"}],
    }
    process = run_doctor(tmp_path, settings, "--json")

    report = json.loads(process.stdout)
    assert (process.returncode, report["ok"]) == (1, False)
    for check, address in zip(report["checks"], addresses.values(), strict=True):
        assert check["status"] == "failed" and address in check["detail"]
    assert process.stderr == "4 of 4 checks failed; each names its fix\n"
    assert "Sesame" not in process.stdout


async def test_job_without_checkpoints_fails_only_in_autopilot_mode(
    tmp_path, flink, kafka, redis, demo_job
):
    job = demo_job(checkpoint_seconds=0)
    initial_requirements = flink.request_json(f"/jobs/{job.id}/resource-requirements")
    settings = build_shared_settings(kafka, redis) | {"flink": [{"url": flink.url, "name": "one"}]}

    monitor_run = run_doctor(tmp_path, settings)
    assert monitor_run.returncode == 0, monitor_run.stdout
    assert re.search(
        f"warning +job {job.name} .*execution.checkpointing.interval", monitor_run.stdout
    )
    assert re.search("ok +cluster one changes", monitor_run.stdout)

    results = await get_results_by_check(flink=flink.url, jobs={job.name: {"mode": "autopilot"}})
    assert results[f"job {job.name}"].status == "failed"
    assert flink.request_json(f"/jobs/{job.id}/resource-requirements") == initial_requirements


async def test_redis_configuration_that_can_lose_state_is_reported():
    config = {"appendonly": "no", "maxmemory": "64mb", "maxmemory-policy": "allkeys-lru"}
    with Redis(config) as server, RedisClient.from_url(server.url) as client:
        results = await get_results_by_check(redis={"url": server.url})
        assert "appendonly yes" in results["redis persistence"].detail
        assert results["redis eviction"].status == "failed"

        client.replicaof("127.0.0.1", server.port)
        assert (
            "a replica"
            in (await get_results_by_check(redis={"url": server.url}))["redis role"].detail
        )


def test_required_commands_and_documented_acl_cover_every_redis_call():
    sources = [REPOSITORY_ROOT / "controller/state/scripts.lua"]
    sources += [
        path
        for package in ("autopilot", "controller", "streams")
        for path in REPOSITORY_ROOT.glob(f"{package}/**/*.py")
    ]
    call_pattern = r"""\b(?:call|execute_command)\(\s*["']([A-Z]+)["']"""
    used_commands = {
        name.lower() for file in sources for name in re.findall(call_pattern, file.read_text())
    }

    assert used_commands - {"evalsha"} == {*REQUIRED_COMMANDS, "time"}
    assert used_commands <= set(
        re.findall(r"\+(\w+)", (REPOSITORY_ROOT / "docs/security.md").read_text())
    )


async def test_missing_ingest_topic_and_missing_prometheus_metrics_are_reported(kafka):
    with PrometheusWithHistory({"up": [(1e9, 1)]}) as server:
        ingest = {"topics": "nonexistent", "kafka": {"bootstrap_servers": kafka.bootstrap_servers}}
        results = await get_results_by_check(ingest=ingest, prometheus={"url": server.address})

    assert "correct `ingest.topics`" in results["ingest topic nonexistent"].detail
    assert "as a scrape target" in results["prometheus"].detail


@pytest.mark.parametrize(
    ("verbs", "mode", "expected_status", "expected_detail"),
    [
        (["list", "patch"], "autopilot", "warning", "with `watch` on pods, the collector"),
        (["*"], "autopilot", "warning", "with `list` on nodes, the actuator"),
        (["list"], "autopilot", "failed", "grant `patch` on flinkdeployments"),
        (["list"], "monitor", "warning", "`patch` on flinksessionjobs"),
        (["get"], "monitor", "failed", "`list` on flinkdeployments"),
    ],
)
async def test_kubernetes_permission_check_reports_missing_verbs(
    kubernetes, verbs, mode, expected_status, expected_detail
):
    namespace, metadata = create_namespace(kubernetes), {"name": "autopilot"}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
    resources = ["*"]
    rule = {"apiGroups": ["", "flink.apache.org"], "resources": resources, "verbs": verbs}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role"} | metadata,
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace} | metadata],
    }
    for body in (
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        rbac | {"kind": "Role", "rules": [rule]},
        rbac | {"kind": "RoleBinding"} | binding,
    ):
        kubernetes.apply(body, namespace)
    kubeconfig = kubernetes.write_kubeconfig(
        {"token": kubernetes.create_token(namespace, "autopilot")}
    )

    config = {"namespaces": namespace, "kubeconfig": kubeconfig}
    results = await get_results_by_check(kubernetes=config, defaults={"mode": mode})
    result = results[f"kubernetes {namespace}"]
    assert (result.status, expected_detail in result.detail) == (expected_status, True), result
