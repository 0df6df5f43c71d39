"""Apache's autoscaler on one autoscaler's jobs: the real standalone program, or our model."""

import json
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from benchmarks.real.autoscalers import Autoscaler
from benchmarks.real.workloads import MAX_PARALLELISM
from controller.simulation.baselines.apache import ApacheScaler
from controller.simulation.baselines.apache_options import OPTION_PREFIX, parse_options
from deploy.local import Flink, LocalError, Server
from deploy.local.process import LOOPBACK, LOW_OVERHEAD_JVM_OPTIONS
from schemas.messages.snapshot import Snapshot

_MAIN_CLASS = "org.apache.flink.autoscaler.standalone.StandaloneAutoscalerEntrypoint"


def _get_options(autoscaler: Autoscaler) -> Mapping[str, object]:
    return {**(autoscaler.apache_options or {}), "vertex.max-parallelism": MAX_PARALLELISM}


class StandaloneAutoscaler(Server):
    """The program scales every job that it sees, with one set of options: a session cluster does
    not show it a job's own options. So it gets a proxy that lists only `autoscaler`'s jobs.
    """

    def __init__(self, flink: Flink, autoscaler: Autoscaler, classpath: str) -> None:
        super().__init__()
        self._autoscaler, self._classpath = autoscaler, classpath
        self._http = http = httpx.Client(base_url=flink.url, timeout=60, trust_env=False)

        class Handler(BaseHTTPRequestHandler):
            def forward_request(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                response = http.request(self.command, self.path, content=body)
                content = response.content
                if self.path.endswith("/jobs/overview") and response.is_success:
                    jobs = response.json()["jobs"]
                    own_jobs = [job for job in jobs if f".{autoscaler.name}." in job["name"]]
                    live_jobs = [job for job in own_jobs if job["state"] != "CANCELED"]
                    content = json.dumps({"jobs": live_jobs}).encode()
                self.send_response_only(response.status_code)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_PUT = forward_request

        self._proxy = ThreadingHTTPServer((LOOPBACK, self.port), Handler, bind_and_activate=False)
        self._proxy.request_queue_size = 128  # The program queries all jobs concurrently.

    def start(self) -> None:
        self._proxy.server_bind()
        self._proxy.server_activate()
        threading.Thread(target=self._proxy.serve_forever, daemon=True).start()
        options: dict[str, object] = {
            "autoscaler.standalone.fetcher.flink-cluster.host": LOOPBACK,
            "autoscaler.standalone.fetcher.flink-cluster.port": self.port,
            f"{OPTION_PREFIX}enabled": "true",
        }
        for key, value in _get_options(self._autoscaler).items():
            prefix = "autoscaler.standalone." if key.startswith("control-loop.") else OPTION_PREFIX
            options[prefix + key] = value
        arguments = [
            argument for key, value in options.items() for argument in (f"--{key}", str(value))
        ]
        java = ["java", *LOW_OVERHEAD_JVM_OPTIONS, "-Xmx512m", "-cp", self._classpath, _MAIN_CLASS]
        self.spawn_process(self._autoscaler.name, [*java, *arguments])

    def close(self) -> None:
        was_serving = bool(self.processes)
        super().close()
        if was_serving:
            self._proxy.shutdown()
        self._proxy.server_close()
        self._http.close()


class ModelAutoscaler:
    def __init__(self, flink: Flink, autoscaler: Autoscaler) -> None:
        options, _ = parse_options(_get_options(autoscaler), autoscaler.name)
        self._flink = flink
        self._models: dict[str, ApacheScaler] = defaultdict(lambda: ApacheScaler(options))

    def process_snapshot(self, job_id: str, snapshot: Snapshot) -> None:
        """Like the real program, set the resource requirements and trigger no checkpoint."""
        if parallelism := self._models[job_id].process_snapshot(snapshot):
            requirements = {
                vertex_id: {"parallelism": {"lowerBound": 1, "upperBound": upper_bound}}
                for vertex_id, upper_bound in parallelism.items()
            }
            try:
                self._flink.request_json(
                    f"/jobs/{job_id}/resource-requirements", "PUT", json=requirements
                )
            except LocalError as error:  # The job may have just been cancelled.
                print(error, file=sys.stderr)
