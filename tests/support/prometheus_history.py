"""A real Prometheus server that starts with preloaded samples."""

import json

from deploy.local.process import LOOPBACK, Server, run_command
from deploy.local.programs import find_prometheus_program

BCRYPT_OF_SECRET = "$2b$04$SQRemVtLJArOOauabN2KVOPbajlFck3AnVnBv3tPBg4yMBFLbDw5S"


class PrometheusWithHistory(Server):
    """`series` maps selectors to (time, value) pairs. `web_config` sets TLS and authentication."""

    def __init__(self, series, web_config=None):
        super().__init__()
        self.address = f"{LOOPBACK}:{self.port}"
        self._series, self._web_config = series, web_config or {}

    def start(self):
        samples_path, data_directory = self.directory / "history", self.directory / "data"
        web_config_path, config_path = self.directory / "web", self.directory / "config"
        lines = (
            f"{selector} {value} {time}\n"
            for selector, points in self._series.items()
            for time, value in points
        )
        samples_path.write_text("".join(lines) + "# EOF\n")
        web_config_path.write_text(json.dumps(self._web_config))
        config_path.write_text("{}")
        promtool = find_prometheus_program("promtool")
        run_command(
            promtool, "tsdb", "create-blocks-from", "openmetrics", samples_path, data_directory
        )
        command = [
            find_prometheus_program("prometheus"),
            f"--config.file={config_path}",
            f"--web.config.file={web_config_path}",
            f"--web.listen-address={self.address}",
            f"--storage.tsdb.path={data_directory}",
        ]
        process = self.spawn_process("server", command)
        process.wait_until(
            lambda: b"Server is ready" in process.log_path.read_bytes(), "Prometheus"
        )
