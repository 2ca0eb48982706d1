"""One proxy on one conversation: making each call as an agent would, and seeing what arrives."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from attrs import evolve, field, frozen

from soma_bench import (
    Context,
    Forwarder,
    ForwardingSidecar,
    Message,
    MinerError,
    UsageError,
    Wire,
    files,
)
from soma_bench import options as core
from soma_bench.messages import messages_of, route_of, to_chat, with_messages
from soma_bench.providers import plain_name
from soma_bench_lab._forwarded.provider import UNNAMED_MODEL, ScriptedProvider
from soma_bench_lab._forwarded.replies import Counts, Json
from soma_bench_lab._sources.conversations import Request
from soma_bench_miner import MinerFault

NOTE = (
    "Behind each proxy stood a scripted provider, which answered with the recorded replies. "
    "No model was called."
)

_SCRIPTED_REPLY = {"role": "assistant", "content": "This is a scripted reply."}
_FIELDS_OF_A_CALL = ("model", "tools", "system", "instructions", "cache_control")
_SECONDS_TO_SHOW_A_CRASH = 1
_NOT_FORWARDED = (
    "answered a call that never reached the provider, so its cost is unknown. Give it {upstream} "
    "for every API."
)


@frozen
class Arrival:
    """A call that reached the provider."""

    request: Request
    """With the reply that it was given."""
    is_proxys_own: bool
    """It does not stand for the agent's call, as when it asks for a summary."""
    is_for_miners_model: bool = False


@frozen
class Passage:
    """What became of one of the agent's calls."""

    arrivals: list[Arrival]
    answer: bytes = field(repr=False)
    is_streamed: bool
    seconds: float

    @property
    def forwarded(self) -> Request | None:
        """The agent's call as the provider last got it; None if the proxy had a reply in store."""
        calls = [each.request for each in self.arrivals if not each.is_proxys_own]
        return calls[-1] if calls else None


Meter = Callable[[Arrival], Counts]
"""Is told of each arrival, one at a time, even after the proxy has answered the agent."""


def is_changed(request: Request, passage: Passage) -> bool:
    """Whether the agent's call reached the provider with another prompt, or did not reach it.

    Calls that the proxy adds are counted apart.
    """
    sent = passage.forwarded
    return sent is None or (sent.preamble, sent.messages) != (request.preamble, request.messages)


def is_streamed(request: Request) -> bool:
    """Agents stream, and a transcript does not say."""
    return bool(request.body.get("stream", not request.as_sent))


class ProxySession:
    """The proxy has fresh state, as in an attempt."""

    def __init__(self, timeout: float, miners_model: str | None) -> None:
        self._miners_model = miners_model
        self._models = {plain_name(UNNAMED_MODEL)}
        """The names by which the agent has called its own."""
        self._answered: set[bytes] = set()
        self.meter: Meter = lambda arrival: Counts()
        self.timeout = timeout
        self._forwarder: Forwarder | None = None
        self._why_not_started = ""
        self._token = ""
        self._current: Request | None = None
        self._arrivals: list[Arrival] = []
        self._lock = threading.Lock()
        self._stack = ExitStack()

    @classmethod
    @contextmanager
    def open(
        cls, sidecar: ForwardingSidecar, folder: Path, context: Context
    ) -> Iterator[ProxySession]:
        """If the proxy does not start, the first call says so."""
        session = cls(context.settings[core.CALL_TIMEOUT], context.settings[core.MINER_MODEL])
        with session._stack as stack:
            meter = stack.enter_context(ScriptedProvider(session._answer).running())
            session._token = meter.token
            try:
                forwarder = stack.enter_context(sidecar.forwarder(folder, meter, context.stop))
            except MinerError as error:
                session._why_not_started = f"did not start. {error}"
            else:
                session._forwarder = forwarder
                session.timeout = getattr(forwarder, "timeout", None) or session.timeout
            yield session

    def end(self) -> None:
        """Stop the proxy now, so that nothing more arrives."""
        self._stack.close()

    def send(self, request: Request) -> Passage:
        """Raises `MinerFault` unless the agent would have got a whole answer."""
        if self._forwarder is None:
            raise MinerFault("load", self._why_not_started)
        arrivals: list[Arrival] = []
        body = _body_of(request)
        with self._lock:
            self._current, self._arrivals = request, arrivals
            self._models.add(plain_name(request.model))
        started = time.perf_counter()
        with closing(HTTPConnection("127.0.0.1", self._forwarder.port, self.timeout)) as proxy:
            try:
                path = f"/v1{route_of(request.wire)}"
                proxy.request("POST", path, body, self._headers_for(request.wire))
                response = proxy.getresponse()
                answer = response.read()
            except TimeoutError:
                raise self._fault("time", f"did not answer within {self.timeout:g} s.") from None
            except (OSError, HTTPException):
                raise self._broken_off() from None
        seconds = time.perf_counter() - started
        if response.status != 200:
            text = answer[:500].decode(errors="replace")
            raise self._fault("status", f"answered {path} with HTTP {response.status}: {text}")
        # As in a run, since small proxies give every answer one content type, or none.
        is_stream = not answer.lstrip().startswith(b"{")
        with self._lock:
            passage = Passage(list(arrivals), answer, is_stream, seconds)
        # It began afresh, so only a repeated call can have an answer that cost nothing.
        digest = hashlib.sha256(body).digest()
        if passage.forwarded is None and digest not in self._answered:
            raise self._fault("upstream", _NOT_FORWARDED)
        self._answered.add(digest)
        return passage

    def _headers_for(self, wire: Wire) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        if wire == "anthropic":
            return headers | {"x-api-key": self._token, "anthropic-version": "2023-06-01"}
        return headers | {"authorization": f"Bearer {self._token}"}

    def _answer(self, wire: Wire, body: Json) -> tuple[Message, Counts]:
        with self._lock:
            got = Request(wire=wire, messages=messages_of(wire, body), body=body)
            is_for_another = bool(got.model) and plain_name(got.model) not in self._models
            if is_for_another and plain_name(got.model) != plain_name(self._miners_model):
                flag = core.MINER_MODEL.flag
                raise UsageError(f"A compressor may call {got.model} only if {flag} names it.")
            reply, is_own = _SCRIPTED_REPLY, True
            if self._current and not is_for_another and _stands_for(self._current, got):
                reply, is_own = self._current.reply or _SCRIPTED_REPLY, False
                got = evolve(got, marked_by_proxy=self._current.marked_by_proxy)
            arrival = Arrival(evolve(got, reply=reply), is_own, is_for_another)
            self._arrivals.append(arrival)
            return reply, self.meter(arrival)

    def _broken_off(self) -> MinerFault:
        """A connection ends a moment before the process is known to have."""
        assert self._forwarder
        deadline = time.monotonic() + _SECONDS_TO_SHOW_A_CRASH
        while time.monotonic() < deadline:
            if crash := self._forwarder.crash():
                return MinerFault("crash", f"gave no answer. {crash}")
            time.sleep(0.02)
        return self._fault("crash", "closed the connection without a whole answer.")

    def _fault(self, rule: str, cause: str) -> MinerFault:
        return MinerFault(rule, f"{cause}\n{getattr(self._forwarder, 'last_lines', '')}".rstrip())


def _body_of(request: Request) -> bytes:
    """The row of a transcript also has fields that are no part of a call."""
    body = dict(request.body)
    if not request.as_sent:
        body = {name: body[name] for name in _FIELDS_OF_A_CALL if body.get(name)}
    body["model"] = request.model or UNNAMED_MODEL
    body["stream"] = is_streamed(request)
    if request.wire == "anthropic":
        body.setdefault("max_tokens", 8192)
    return files.dumps(with_messages(request.wire, body, request.messages))


def _stands_for(asked: Request, got: Request) -> bool:
    """The agent's call has its tools. One without any is known by its length, or by a message."""
    if asked.body.get("tools"):
        return bool(got.body.get("tools")) or len(got.messages) == len(asked.messages) > 2
    if len(got.messages) == len(asked.messages):
        return True
    said = [each for message in asked.messages for each in to_chat(message)]
    return any(each in said for message in got.messages for each in to_chat(message))
