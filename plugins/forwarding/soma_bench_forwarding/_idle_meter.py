"""The upstream of a proxy that is started on trial, when there is no attempt to bill."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from soma_bench import MeterAccess
from soma_bench_forwarding._ports import LOOPBACK


@contextmanager
def idle_meter() -> Iterator[MeterAccess]:
    """It answers, since a proxy may check at its start that its upstream is there."""
    with ThreadingHTTPServer((LOOPBACK, 0), _NoRoutes) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield MeterAccess(port=server.server_port, token="no-attempt-yet")
        finally:
            server.shutdown()


class _NoRoutes(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_error(404)

    do_HEAD = do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass
