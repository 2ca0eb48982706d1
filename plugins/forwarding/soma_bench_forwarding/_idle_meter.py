"""The upstream of a proxy that is started on trial, when there is no attempt to bill."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from soma_bench import MeterAccess, files
from soma_bench_forwarding._ports import LOOPBACK


@contextmanager
def idle_meter(model: str | None) -> Iterator[MeterAccess]:
    """It lists the model as the meter does, since a proxy may ask whether its upstream is there."""
    listing = files.dumps({"object": "list", "data": [{"id": model, "object": "model"}]})
    with ThreadingHTTPServer((LOOPBACK, 0), functools.partial(_Handler, listing)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield MeterAccess(port=server.server_port, token="no-attempt-yet")
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, listing: bytes, *arguments: Any) -> None:
        self._listing = listing
        super().__init__(*arguments)

    def do_HEAD(self) -> None:
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()

    def do_GET(self) -> None:
        self.do_HEAD()
        self.wfile.write(self._listing)

    def do_POST(self) -> None:
        self.send_error(400, "No model can be called before the agent has begun.")

    def log_message(self, format: str, *args: object) -> None:
        pass
