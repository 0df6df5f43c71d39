"""A loopback HTTP server, which stands in for a gateway, a proxy or a managed service."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from deploy.local.process import LOOPBACK, Service


class Request(NamedTuple):
    method: str
    target: str
    headers: dict[str, str]
    """By lower-case name."""
    body: bytes


class Response(NamedTuple):
    status_code: int = 200
    json_body: object = None
    headers: dict[str, str] | None = None


class HttpServer(Service):
    """`handle_request` returns the `Response` to a `Request`. `requests` records them all."""

    def __init__(self, handle_request, certificate_path=None):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def send_reply(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                request_body = self.rfile.read(int(headers.get("content-length", 0)))
                requests.append(request := Request(self.command, self.path, headers, request_body))
                response = handle_request(request)
                response_body = json.dumps(response.json_body).encode()
                self.send_response_only(response.status_code)
                for name, value in (response.headers or {}).items():
                    self.send_header(name, value)
                self.send_header("Content-Length", len(response_body))
                self.end_headers()
                self.wfile.write(response_body)

            do_GET = do_POST = do_CONNECT = send_reply

        self._server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        if certificate_path:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate_path)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if certificate_path else 'http'}://{LOOPBACK}:{self.port}"

    def start(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
