"""Name resolution and routing for Kubernetes Services whose pods run on loopback."""

import itertools
import socket
import threading
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from deploy.local.process import LOOPBACK, Service

REST_PORT = 8081


class ServiceProxy(Service):
    """JVMs resolve Services through `hosts_path`. Other clients use `rest_url_template`."""

    def __init__(self, directory: Path) -> None:
        self.hosts_path = directory / "hosts"
        self._addresses_by_host: Mapping[str, Sequence[str]] = {}
        self._request_numbers = itertools.count()
        self._http_client = httpx.Client(
            timeout=120, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
        )
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                proxy._forward_request(self)

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        port = self._server.server_port
        self.rest_url_template = f"http://{LOOPBACK}:{port}/{{name}}-rest.{{namespace}}"

    def start(self) -> None:
        self._write_hosts_file()
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._http_client.close()

    def set_endpoints(self, addresses_by_host: Mapping[str, Sequence[str]]) -> None:
        """`addresses_by_host` maps `<service>.<namespace>` to the addresses of its ready pods."""
        if addresses_by_host != self._addresses_by_host:
            self._addresses_by_host = addresses_by_host
            self._write_hosts_file()

    def _write_hosts_file(self) -> None:
        lines = [f"{LOOPBACK} localhost {socket.gethostname()}"]
        for host, addresses in self._addresses_by_host.items():
            lines += [f"{address} {host} {host.partition('.')[0]}" for address in addresses]
        temporary_path = self.hosts_path.with_suffix(".new")
        temporary_path.write_text("\n".join(lines) + "\n")
        temporary_path.replace(self.hosts_path)

    def _forward_request(self, request: BaseHTTPRequestHandler) -> None:
        """Forward to each ready pod in turn. Without one, close the connection unanswered."""
        host, _, path = request.path.removeprefix("/").partition("/")
        if not (addresses := self._addresses_by_host.get(host)):
            return
        address = addresses[next(self._request_numbers) % len(addresses)]
        try:
            response = self._http_client.request(
                request.command,
                f"http://{address}:{REST_PORT}/{path}",
                content=request.rfile.read(int(request.headers.get("Content-Length", 0))),
                headers={"Content-Type": request.headers.get("Content-Type", "application/json")},
            )
            request.send_response(response.status_code)
            request.send_header("Content-Type", response.headers.get("Content-Type", ""))
            request.send_header("Content-Length", str(len(response.content)))
            request.end_headers()
            request.wfile.write(response.content)
        except httpx.TransportError, ConnectionError:
            return
