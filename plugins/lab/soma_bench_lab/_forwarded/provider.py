"""The server that stands where a run has its meter, and the provider behind that."""

from __future__ import annotations

import gzip
import itertools
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from soma_bench import Message, MeterAccess, UsageError, Wire, files
from soma_bench.messages import messages_of, route_of
from soma_bench_lab._forwarded.replies import WIRES, Counts, Json, rendered

Answer = Callable[[Wire, Json], tuple[Message, Counts]]
"""Is given each model call that arrives, and gives the reply. A `UsageError` refuses the call."""

UNNAMED_MODEL = "scripted"
"""For a conversation that names no model."""

_PROBES = ("", "/", "/health", "/models")
_WIRE_OF_ROUTE = {route_of(wire): wire for wire in WIRES}


class ScriptedProvider(ThreadingHTTPServer):
    """Like the meter, it refuses a call without the attempt's token."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.access = MeterAccess(port=self.server_port, token=f"soma-{secrets.token_hex(16)}")
        self.numbers = itertools.count(1)

    @contextmanager
    def running(self) -> Iterator[MeterAccess]:
        """Serve until the block is left."""
        with self:
            threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield self.access
            finally:
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedProvider

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        if self._route in _PROBES:
            models = [{"id": UNNAMED_MODEL, "object": "model"}]
            self._send(200, files.dumps({"object": "list", "data": models}))
        else:
            self._refuse(404, f"The scripted provider has no route {self.path}.")

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_POST(self) -> None:
        try:
            body = files.loads(self._content())
        except (ValueError, OSError, EOFError):
            body = None
        route = self._route
        credentials = " ".join(
            self.headers.get(name, "") for name in ("authorization", "x-api-key")
        )
        if self.server.access.token not in credentials:
            self._refuse(401, "The call lacks the attempt's token. Pass on the agent's headers.")
        elif not isinstance(body, dict):
            self._refuse(400, "The request is not a JSON object.")
        elif route.endswith("/count_tokens"):
            self._send(200, files.dumps({"input_tokens": len(files.dumps(body)) // 4}))
        elif route in _WIRE_OF_ROUTE:
            self._reply(_WIRE_OF_ROUTE[route], body)
        else:
            self._refuse(404, f"The scripted provider has no route {self.path}.")

    @property
    def _route(self) -> str:
        return self.path.partition("?")[0].removeprefix("/v1")

    def _reply(self, wire: Wire, body: Json) -> None:
        messages = messages_of(wire, body)
        if not messages or not all(isinstance(each, dict) for each in messages):
            self._refuse(400, "The request has no list of messages.")
            return
        try:
            reply, counts = self.server.answer(wire, body)
        except UsageError as error:
            self._refuse(400, str(error))
            return
        head = {"id": f"scripted_{next(self.server.numbers)}", "model": body.get("model")}
        streamed = bool(body.get("stream"))
        content = rendered(wire, reply, head, counts, streamed=streamed)
        if streamed:
            self._stream(content)
        else:
            self._send(200, content)

    def _content(self) -> bytes:
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.headers.get("transfer-encoding", "").lower() == "chunked":
            while size := int(self.rfile.readline().partition(b";")[0], 16):
                content += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        if self.headers.get("content-encoding") == "gzip":
            return gzip.decompress(content)
        return content

    def _refuse(self, status: int, message: str) -> None:
        error = {"type": "invalid_request_error", "message": message}
        self._send(status, files.dumps({"type": "error", "error": error}))

    def _stream(self, content: bytes) -> None:
        """In chunks, as the meter does, since a proxy may trip over those."""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content))

    def _send(self, status: int, content: bytes) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
