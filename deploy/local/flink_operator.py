"""The Flink Kubernetes Operator as a local process, from a classpath that the user supplies."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from deploy.local.distributions import install_flink
from deploy.local.kubelet import Kubelet
from deploy.local.process import Process, Service

_MAIN_CLASS = "org.apache.flink.kubernetes.operator.FlinkOperator"
_STARTED_MESSAGE = "'flinkdeploymentcontroller' controller started"
_RELOADED_MESSAGE = "Setting default configuration to"
# The values of the operator's Helm chart.
HELM_CHART_CONFIG = {
    "kubernetes.operator.reconcile.interval": "15 s",
    "kubernetes.operator.observer.progress-check.interval": "5 s",
}


class FlinkOperator(Service):
    """`config` holds the operator's settings, and the defaults of every job's Flink options."""

    def __init__(
        self, kubelet: Kubelet, classpath: str, config: Mapping[str, str], directory: Path
    ) -> None:
        self._kubelet, self._classpath, self._directory = kubelet, classpath, directory
        self._config = {
            **config,
            # The health probe would listen on every interface.
            "kubernetes.operator.health.probe.enabled": "false",
            "kubernetes.operator.dynamic.config.check.interval": "2 s",
            # A FlinkSessionJob's jar is a local file.
            "kubernetes.operator.user.artifacts.allowed-schemes": "file",
            "kubernetes.operator.user.artifacts.base.dir": str(directory / "artifacts"),
        }
        self._overrides: Mapping[str, str] = {}
        self._process: Process | None = None

    def start(self) -> None:
        log_config_path = Path(
            shutil.copy(install_flink() / "conf" / "log4j-console.properties", self._directory)
        )
        self._write_config()
        command = [
            "java",
            "-Xmx512m",
            f"-Djava.io.tmpdir={self._directory}",
            f"-Dlog.file={self._directory / 'rolling.log'}",
            f"-Dlog4j.configurationFile={log_config_path}",
            *("-cp", self._classpath, _MAIN_CLASS),
        ]
        env = self._kubelet.pod_env | {"FLINK_CONF_DIR": str(self._directory)}
        self._process = process = Process(command, self._directory / "operator.log", env)
        process.wait_until(
            lambda: _STARTED_MESSAGE in process.log_path.read_text(), "the operator to start"
        )

    def close(self) -> None:
        if self._process:
            self._process.kill()

    def override_config(self, overrides: Mapping[str, str]) -> None:
        """Replace the previous `overrides`, and wait until the operator has loaded them."""
        if overrides == self._overrides:
            return
        assert self._process
        log_path = self._process.log_path
        reload_count = log_path.read_text().count(_RELOADED_MESSAGE)
        self._overrides = overrides
        self._write_config()
        self._process.wait_until(
            lambda: log_path.read_text().count(_RELOADED_MESSAGE) > reload_count,
            "the operator to reload its configuration",
        )

    def _write_config(self) -> None:
        temporary_path = self._directory / "config.new"
        temporary_path.write_text(json.dumps({**self._config, **self._overrides}))
        temporary_path.replace(self._directory / "config.yaml")
