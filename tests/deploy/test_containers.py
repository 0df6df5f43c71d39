import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autopilot.settings_loader import load_settings, read_yaml_file
from deploy.local import find_program
from deploy.local.distributions import install_flink
from deploy.local.process import run_command
from deploy.local.programs import find_prometheus_program
from tests.deploy.auth_assertions import API_TOKEN, assert_token_is_required
from tests.support import service

ROOT_DIRECTORY = Path(__file__).parents[2]
DEPLOY_DIRECTORY = ROOT_DIRECTORY / "deploy"


def run_compose_config(**env):
    compose_path = find_program("docker-compose", brew="docker-compose", conda="docker-compose")
    command = [compose_path, "-f", DEPLOY_DIRECTORY / "compose.yaml", "config", "--format", "json"]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)


def test_compose_file_is_valid_and_publishes_ports_only_on_loopback():
    result = run_compose_config(AUTOPILOT_API__TOKEN=API_TOKEN)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"].values()
    assert {port["host_ip"] for container in services for port in container.get("ports", [])} == {
        "127.0.0.1"
    }
    mounts = [
        volume
        for container in services
        for volume in container.get("volumes", [])
        if volume["type"] == "bind"
    ]
    assert mounts and all(Path(mount["source"]).exists() for mount in mounts)
    assert (
        load_settings(DEPLOY_DIRECTORY / "compose/settings.yaml").resolve_policy("orders").mode
        == "autopilot"
    )


def test_compose_requires_an_api_token():
    assert "the console requires this token" in run_compose_config(AUTOPILOT_API__TOKEN="").stderr


async def test_compose_requires_the_token_for_the_api_but_not_for_metrics(monkeypatch):
    services = json.loads(run_compose_config(AUTOPILOT_API__TOKEN=API_TOKEN).stdout)["services"]
    for name, value in services["autopilot"]["environment"].items():
        monkeypatch.setenv(name, value)
    (scrape_config,) = read_yaml_file(DEPLOY_DIRECTORY / "prometheus/prometheus.yaml")[
        "scrape_configs"
    ]
    (target,) = scrape_config["static_configs"][0]["targets"]
    await assert_token_is_required(
        load_settings(DEPLOY_DIRECTORY / "compose/settings.yaml"), target, "/metrics"
    )


def test_compose_passes_all_required_arguments_to_the_demo_job():
    command = read_yaml_file(DEPLOY_DIRECTORY / "compose.yaml")["services"]["jobmanager"]["command"]
    source = (DEPLOY_DIRECTORY / "local/job/DemoJob.java").read_text()
    required_arguments = set(re.findall(r'options\.get\("(\w+)"\)', source))
    assert required_arguments and required_arguments <= {
        argument.partition("=")[0] for argument in command
    }


def test_alert_rules_pass_promtool_tests():
    promtool = find_prometheus_program("promtool")
    run_command(promtool, "check", "config", DEPLOY_DIRECTORY / "prometheus/prometheus.yaml")
    run_command(promtool, "test", "rules", DEPLOY_DIRECTORY / "prometheus/alerts.test.yaml")


def test_each_alert_is_tested_and_documented():
    alerts = set(
        re.findall(r"alert: (\w+)", (DEPLOY_DIRECTORY / "prometheus/alerts.yaml").read_text())
    )
    for path in (
        DEPLOY_DIRECTORY / "prometheus/alerts.test.yaml",
        ROOT_DIRECTORY / "docs/deployment.md",
    ):
        assert set(re.findall(r"\bAutopilot[A-Z]\w+", path.read_text())) == alerts


def run_build_stage(dockerfile, directory, **opt_paths):
    """Run the `build` stage without Docker. `opt_paths` replace directories under /opt."""
    stage = dockerfile.read_text().partition(" AS build\n")[2].partition("\nFROM ")[0]
    for name, path in opt_paths.items():
        stage = stage.replace(f"/opt/{name}", str(path))
    context_paths = re.findall(
        r"^!(.+)", (ROOT_DIRECTORY / ".dockerignore").read_text(), re.MULTILINE
    )
    directory.mkdir()
    for instruction, _, arguments in (line.partition(" ") for line in stage.splitlines()):
        if instruction == "RUN":
            command = re.sub(r"^python", sys.executable, arguments)
            subprocess.run(command, shell=True, cwd=directory, check=True)
        elif instruction == "COPY":
            *sources, target = (
                argument for argument in arguments.split() if not argument.startswith("--")
            )
            for source in sources:
                assert "--from" in arguments or source.startswith(tuple(context_paths))
                copy_function = (
                    shutil.copytree if (ROOT_DIRECTORY / source).is_dir() else shutil.copy
                )
                copy_function(ROOT_DIRECTORY / source, directory / target)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_dockerfile_build_stage_installs_a_working_service(tmp_path, monkeypatch, kafka, redis):
    run_build_stage(
        DEPLOY_DIRECTORY / "Dockerfile", tmp_path / "source", autopilot=tmp_path / "venv"
    )
    shutil.rmtree(tmp_path / "source")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(service, "AUTOPILOT_COMMAND", (str(tmp_path / "venv/bin/autopilot"),))
    with service.ServiceProcess(
        tmp_path / "service", **service.build_shared_settings(kafka, redis)
    ) as installed_service:
        assert installed_service.run_cli_json("status")["jobs"] == []
        assert (
            installed_service.get("/").is_success
            and installed_service.get("/console/main.js").is_success
        )
    # Compose's load runs in this image, with only deploy/ mounted.
    (tmp_path / "deploy").symlink_to(DEPLOY_DIRECTORY)
    run_command(tmp_path / "venv/bin/python", "-c", "import deploy.compose.waves")


@pytest.mark.slow
def test_flink_dockerfile_build_stage_compiles_the_demo_job(tmp_path):
    run_build_stage(
        DEPLOY_DIRECTORY / "compose/flink.Dockerfile",
        tmp_path / "source",
        flink=install_flink("2.4.0"),
    )
    jar_names = {jar.name for jar in (tmp_path / "source/lib").iterdir()}
    assert {"demo.jar", "flink-connector-kafka-5.0.0-2.2.jar"} <= jar_names
