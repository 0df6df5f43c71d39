"""An HTTP proxy between the workers and Flink. It records each rescale that Flink accepts."""

import json
import queue
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from benchmarks.faults.recording import RescaleRequest
from deploy.local.process import LOOPBACK, Service


class Proxy(Service):
    """Exposes one Flink cluster as several, each with the jobs that `job_names` assigns to it."""

    def __init__(self, flink_url: str, requests: list[RescaleRequest]) -> None:
        self.job_names: dict[str, str] = {}
        """`<cluster>/<name>` by Flink job id."""
        self.clock_skew_seconds = 0.0
        """Added to Flink's current time in responses."""
        self._requests = requests
        self._http = httpx.Client(base_url=flink_url, timeout=30, trust_env=False)
        self._interceptors: dict[str, tuple[queue.Queue[RescaleRequest], threading.Event]] = {}
        self._server = ThreadingHTTPServer(
            (LOOPBACK, 0), partial(_Handler, self), bind_and_activate=False
        )
        self._server.request_queue_size = 128

    def get_url(self, worker: str, cluster: str) -> str:
        return f"http://{LOOPBACK}:{self._server.server_port}/{worker}/{cluster}"

    def start(self) -> None:
        self._server.server_bind()
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def block_responses(self, job: str) -> Iterator[queue.Queue[RescaleRequest]]:
        """Yield a queue of `job`'s rescales. Flink gets each, but the response waits for exit."""
        requests, unblock_event = queue.Queue[RescaleRequest](), threading.Event()
        self._interceptors[job] = requests, unblock_event
        try:
            yield requests
        finally:
            del self._interceptors[job]
            unblock_event.set()

    def forward_request(self, method: str, proxy_path: str, body: bytes) -> tuple[int, bytes]:
        _, worker, cluster, path = proxy_path.split("/", 3)
        sent_at, headers = time.time(), {"Content-Type": "application/json"}
        response = self._http.request(method, path, content=body, headers=headers)
        if response.is_success and method == "PUT":
            parallelism = {
                vertex_id: requirement["parallelism"]["upperBound"]
                for vertex_id, requirement in json.loads(body).items()
            }
            job_name = self.job_names[path.split("/")[1]]
            self._record_request(RescaleRequest(sent_at, job_name, parallelism, worker))
        if response.is_success and path == "jobs/overview":
            job_ids = {
                job_id for job_id, name in self.job_names.items() if name.startswith(f"{cluster}/")
            }
            jobs = [job for job in response.json()["jobs"] if job["jid"] in job_ids]
            return response.status_code, json.dumps({"jobs": jobs}).encode()
        return response.status_code, re.sub(rb'(?<="now":)\d+', self._add_skew, response.content)

    def _record_request(self, request: RescaleRequest) -> None:
        self._requests.append(request)
        if interceptor := self._interceptors.get(request.job):
            requests, unblock_event = interceptor
            requests.put(request)
            unblock_event.wait()

    def _add_skew(self, timestamp_ms: re.Match[bytes]) -> bytes:
        return b"%d" % (int(timestamp_ms[0]) + 1000 * self.clock_skew_seconds)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def __init__(self, proxy: Proxy, *arguments: Any) -> None:
        self._proxy = proxy
        # If either peer disconnects, the connection to the other is closed.
        with suppress(ConnectionError, httpx.TransportError):
            super().__init__(*arguments)

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, response_body = self._proxy.forward_request(self.command, self.path, body)
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(response_body)))
        self.end_headers()
        self.wfile.write(response_body)

    do_POST = do_PUT = do_GET
