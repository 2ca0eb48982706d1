"""A model server on loopback whose replies come from a script."""

from __future__ import annotations

import contextlib
import gzip
import itertools
import json
import secrets
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from attrs import evolve, field, frozen

from soma_bench._model.usage import Usage
from soma_bench._model.work import Wire
from soma_bench._wires import APIS
from soma_bench.messages import as_chat
from soma_bench.testing._agents_tools import in_agents_terms
from soma_bench.testing._provider import FAULTS, NO_USAGE, Billing, Provider
from soma_bench.testing._replies import Json, Reply, render
from soma_bench.testing._script import (
    Billed,
    Conversation,
    CustomToolCall,
    Cut,
    Fault,
    Say,
    Script,
    Stale,
    Stall,
    Step,
    Thinking,
    ToolCall,
    Unbilled,
)

_WIRES = {f"/v1{api.path}": wire for wire, api in APIS.items()}


@frozen
class Exchange:
    """One request as the server got it, and what it was billed."""

    wire: Wire
    body: Mapping[str, Any] = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """With lower-case names."""
    usage: Usage
    path: str
    fault: str | None = None
    """The one that `Provider` gave it, or `overflow`."""
    host: str | None = None

    @property
    def text(self) -> str:
        """All the messages' text, for looking things up."""
        return "\n".join(message["content"] for message in as_chat(self.wire, self.body))


class ScriptedModel:
    """Speaks Chat Completions, Responses and Anthropic Messages, streamed or whole.

    It bills a token for every four bytes, with a prefix cache of whole messages. Its figures
    say nothing about any real model. Given `cost_per_call` it reports a cost, as OpenRouter
    does; with `gzipped` it compresses whole replies, asked to or not. `provider` adds faults,
    hosts, prices and a window.
    """

    model = "scripted"

    def __init__(
        self,
        script: Script,
        *,
        api_key: str | None = None,
        cost_per_call: float | None = None,
        gzipped: bool = False,
        provider: Provider | None = None,
        port: int = 0,
    ) -> None:
        """`port` is for resuming a run, which holds on to its endpoint; 0 takes a free one."""
        self._port = port
        self.script = script
        self.api_key = api_key or f"sk-scripted-{secrets.token_hex(12)}"
        self.exchanges: list[Exchange] = []
        self._billing = Billing(provider or Provider(), cost_per_call)
        self._gzipped = gzipped
        self._numbers = itertools.count(1)
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.model = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def base_url(self) -> str:
        """For `--base-url`."""
        return f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point `soma-bench` at this model."""
        return {"LLM_MODEL": self.model, "LLM_BASE_URL": self.base_url, "LLM_API_KEY": self.api_key}

    def billed(self, containing: str = "") -> Usage:
        """The total over the requests whose messages hold that text."""
        chosen = (each for each in self.exchanges if not containing or containing in each.text)
        return sum((each.usage for each in chosen), Usage())


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server
    _fault: str | None
    _host: str | None

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        wire = _WIRES.get(self.path.partition("?")[0])
        if wire is None:
            self._whole(404, {"error": {"message": f"No route {self.path}."}})
            return
        body = json.loads(raw)
        talk = Conversation(wire, body, as_chat(wire, body))
        billing = self.server.model._billing
        self._host = billing.host_for(body)
        self._fault = "overflow" if billing.overflows(talk) else billing.next_fault()
        step = self._next_step(talk)
        if isinstance(step, Stale):
            self._note(talk, Usage(failed_calls=1))
            self.close_connection = True
        elif isinstance(step, Fault):
            self._note(talk, Usage(failed_calls=1))
            self._fail(talk, step)
        else:
            self._reply(talk, step)

    def _next_step(self, talk: Conversation) -> Step:
        model = self.server.model
        key = self.headers.get("x-api-key") or self.headers.get("authorization", "")
        key = key.removeprefix("Bearer ")
        if key != model.api_key:
            return Fault(401, f"Incorrect API key provided: {key}")
        if self._fault == "overflow":
            return Fault(400, "The prompt does not fit in the context window.")
        if self._fault in FAULTS:
            return FAULTS[self._fault]
        try:
            step = model.script(talk)
            _content_of(step, talk)  # raises if the agent has no tool for it
            return step
        except Exception as error:  # noqa: BLE001 (the agent's log is where a test will look)
            return Fault(400, f"The script failed: {error!r}")

    def _reply(self, talk: Conversation, step: Step) -> None:
        action, thinking = _content_of(step, talk)
        billing, output_tokens = self.server.model._billing, len(repr(action) + thinking) // 4 + 2
        prompt_tokens = None
        if isinstance(step, Billed):
            prompt_tokens, output_tokens = step.prompt_tokens, step.output_tokens or output_tokens
        caps = [
            talk.body[name] for name in APIS[talk.wire].output_cap_fields if talk.body.get(name)
        ]
        capped = bool(billing.provider.window and caps and caps[0] < output_tokens)
        if capped:
            action, output_tokens = Say("This reply was"), caps[0]
        usage = billing.bill(talk, self._host, output_tokens, prompt_tokens)
        self._note(talk, usage)
        if not billing.provider.reports_cache:
            usage = evolve(
                usage,
                input_tokens=usage.prompt_tokens,
                cache_read_tokens=None,
                cache_creation_tokens=0,
            )
        streamed = talk.body.get("stream")
        asked = (talk.body.get("stream_options") or {}).get("include_usage")
        unbilled = isinstance(step, Unbilled) or self._fault == NO_USAGE
        silent = unbilled or (talk.wire == "chat" and streamed and not asked)
        told = None if silent else usage
        call_id, number = f"turn{talk.turn}", next(self.server.model._numbers)
        model = talk.body["model"]
        reply = Reply(action, call_id, model, told, self._host, capped, number, thinking)
        whole, events = render(talk.wire, reply)
        if isinstance(step, Cut | Stall):
            start = _event(events[0]) if streamed else json.dumps(whole).encode()[:40]
            self._break_off(start, bool(streamed), step)
        elif streamed:
            done = [b"data: [DONE]\n\n"] if talk.wire == "chat" else []
            self._chunks([*map(_event, events), *done, b""], streamed=True)
        else:
            self._whole(200, whole)

    def _fail(self, talk: Conversation, fault: Fault) -> None:
        error: Json = {"error": {"message": fault.message, "type": "error", "code": fault.code}}
        if talk.wire != "chat":
            error["type"] = "error"
        error = fault.body or error
        if fault.status == 200 and talk.body.get("stream"):
            self._chunks([_event(error), b""], streamed=True)
        else:
            self._whole(fault.status, error, fault.headers)

    def _break_off(self, start: bytes, streamed: bool, step: Cut | Stall) -> None:
        self.close_connection = True
        self._chunks([start], streamed)
        while isinstance(step, Stall) and not self.server.model._closing.wait(0.1):
            self._chunk(b": keep-alive\n\n" if streamed else b"\n")
        if isinstance(step, Cut) and step.cleanly:
            self._chunk(b"")

    def _note(self, talk: Conversation, usage: Usage) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.model.exchanges.append(
            Exchange(talk.wire, talk.body, headers, usage, self.path, self._fault, self._host)
        )

    def _whole(self, status: int, body: Json, extra: Mapping[str, str] | None = None) -> None:
        data, headers = json.dumps(body).encode(), {"content-type": "application/json"}
        if self.server.model._gzipped:
            data, headers["content-encoding"] = gzip.compress(data), "gzip"
        self._head(status, {**headers, "content-length": str(len(data)), **(extra or {})})
        self.wfile.write(data)

    def _chunks(self, chunks: list[bytes], streamed: bool) -> None:
        kind = "text/event-stream" if streamed else "application/json"
        self._head(200, {"content-type": kind, "transfer-encoding": "chunked"})
        for chunk in chunks:
            self._chunk(chunk)

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()


def _content_of(step: Step, talk: Conversation) -> tuple[Say | ToolCall | CustomToolCall, str]:
    """What the reply to a step does, and the reasoning that comes before it."""
    if isinstance(step, Fault | Stale | Cut | Stall):
        return Say("This reply never ends."), ""
    if isinstance(step, Billed | Unbilled):
        return _content_of(step.action, talk)
    if isinstance(step, Thinking):
        return _content_of(step.action, talk)[0], step.text
    if isinstance(step, CustomToolCall) and talk.wire == "anthropic":
        raise LookupError("Anthropic's Messages has no tools that take free text")
    return in_agents_terms(step, talk), ""


def _event(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()
