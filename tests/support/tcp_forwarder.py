"""A loopback TCP forwarder, which stands in for a moving host name or for network latency."""

import socket
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from deploy.local.process import LOOPBACK, Service


class TcpForwarder(Service):
    """A change of `target_port` affects only new connections; one of `delay_seconds`, all."""

    def __init__(self, target_port):
        self.target_port, self.delay_seconds = target_port, 0
        forwarder = self

        class Handler(BaseRequestHandler):
            def handle(self):
                with socket.create_connection((LOOPBACK, forwarder.target_port)) as upstream:
                    arguments = self.request, upstream, lambda: 0
                    threading.Thread(target=_copy_bytes, args=arguments, daemon=True).start()
                    _copy_bytes(upstream, self.request, lambda: forwarder.delay_seconds)

        self._server = ThreadingTCPServer((LOOPBACK, 0), Handler)
        self._server.daemon_threads = True
        self.address = f"{LOOPBACK}:{self._server.server_address[1]}"

    def start(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _copy_bytes(source, destination, get_delay_seconds):
    with suppress(OSError):
        while chunk := source.recv(2**16):
            time.sleep(get_delay_seconds())
            destination.sendall(chunk)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_RDWR)
