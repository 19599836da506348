"""Tells status whether the rest of the local stack is ready, so that its /readyz speaks for all."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sliceq.runtime.ports import LOOPBACK


def serve_readiness(not_ready: Callable[[], str | None]) -> str:
    """Gives the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            reason = not_ready()
            self.send_response(503 if reason else 200)
            self.end_headers()
            self.wfile.write((reason or "ready").encode())

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://{LOOPBACK}:{server.server_port}/"
