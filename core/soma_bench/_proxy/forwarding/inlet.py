"""The agent's way to a forwarder, where it is decided which errors are the forwarder's own."""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine
from typing import Any

from aiohttp import web
from attrs import evolve

from soma_bench import options
from soma_bench._model.capabilities import last_lines_of, timeout_flag_of, timeout_of
from soma_bench._model.findings import Failure
from soma_bench._model.forwarding import Forwarder
from soma_bench._model.stop import Stop
from soma_bench._providers.hosts import facts_of
from soma_bench._providers.usage import count_tokens, raw_usage
from soma_bench._proxy.bookkeeper import ABANDONED
from soma_bench._proxy.downstream import Downstream
from soma_bench._proxy.forwarding.matching import Asked, Ending
from soma_bench._proxy.forwarding.outlet import Outlet
from soma_bench._proxy.forwarding.relay import Relay
from soma_bench._proxy.meter import message_in
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.routes import as_open_call, route_of
from soma_bench._proxy.tally import Tally
from soma_bench._proxy.traffic import Traffic
from soma_bench._wires import APIS
from soma_bench._wires.api import Api, Json, Progress
from soma_bench.files import dumps
from soma_bench.recording import Call

_LONGEST_QUOTE = 500  # characters
_REFUSED = (400, 413, 422)  # HTTP statuses
# Seconds. A process drops its connections a moment before it is seen to have ended.
_TIME_TO_DIE = 1.0
_TIME_TO_RELAY = 1.0
_POLL = 0.1


class Inlet:
    """Answers one attempt's agent by way of its forwarder."""

    def __init__(
        self, outlet: Outlet, forwarder: Forwarder | str, *, timeout: float, passes_through: bool
    ) -> None:
        """`forwarder` may be why it never started. It has `timeout` seconds for each call."""
        self.traffic = Traffic(outlet.traffic.miner_path, outlet.traffic.lost_time)
        self.unserved = Tally()
        """Requests that call no model, which the meter answered since the forwarder did not."""
        self.held_seconds = 0.0
        """The longest that the forwarder had sat on a request when the attempt ended."""
        self._outlet = outlet
        self._pairing = outlet.pairing
        self._books = outlet.pipeline.books
        self._timeout = timeout
        self._idle_at_end = math.inf
        self._passes_through = passes_through
        self._forwarder = None if isinstance(forwarder, str) else forwarder
        self._given_up_for = forwarder if isinstance(forwarder, str) else None
        """Why it is sent nothing more."""
        self._relay = Relay(self._forwarder.port if self._forwarder else 0)

    async def handle(
        self, request: web.BaseRequest, api: Api, body: Json, raw: bytes
    ) -> web.StreamResponse:
        """Take one model call to the forwarder, and its answer back."""
        call, agent = self.traffic.arrival(api, body, raw), Downstream(request, api)
        self.traffic.fallbacks.note_request(call)
        self._outlet.allow_name(body.get("model"))
        asked, reply = Asked(call), Reply(api)
        idle = self._outlet.idle_seconds()
        began, fault, seconds = time.monotonic(), None, None
        try:
            if failure := await self._books.ask(lambda: self._admit(asked)):
                return await agent.refuse(402 if failure.kind == "budget" else 400, failure.message)
            fault = self._given_up_for or await self._ask(request, raw, reply, agent)
            seconds = self._outlet.idle_seconds() - idle
            fault = fault or await self._own_fault(asked, reply)
            if fault and self._passes_through and not agent.has_seen_reply:
                directly = self._outlet.meter(request, api, body, raw, instead_of=asked)
                return await as_open_call(self._outlet.traffic, directly)
            if fault and not self._passes_through:
                self._halt(Failure("miner", "run", fault))
        except Exception as error:  # noqa: BLE001 (a call that we mishandled must spoil its attempt)
            self._halt(Failure.of(error, "run"))
            return await agent.refuse(500, f"The proxy failed: {type(error).__name__}")
        finally:
            if seconds is None:
                seconds = max(0.0, min(self._outlet.idle_seconds(), self._idle_at_end) - idle)
                self.held_seconds = max(self.held_seconds, seconds)
            has_moved_on = self.traffic.latest_answered > call.number
            ending = Ending(
                answer=evolve(call, seconds=round(time.monotonic() - began, 4)),
                seconds=seconds,
                forwarders_fault=fault,
                is_outdated=has_moved_on and agent.has_hung_up and not agent.has_seen_reply,
            )
            self._books.tell(lambda: self._end(asked, ending, reply))
        return await self._answer(call, reply, agent, fault)

    async def count_tokens(
        self, request: web.BaseRequest, api: Api, body: Json, subpath: str
    ) -> web.StreamResponse:
        """Every arm must get its counts, so the meter gives one that the forwarder does not."""
        if (answer := await self._ask_aside(request, api, dumps(body))) is not None:
            return answer
        return await self._outlet.count_tokens(request, api, body, subpath)

    async def list_models(self, request: web.BaseRequest) -> web.StreamResponse:
        """Likewise."""
        any_api = next(iter(APIS.values()))
        if (answer := await self._ask_aside(request, any_api, None)) is not None:
            return answer
        return await self._outlet.list_models(request)

    async def close(self, hurry: Stop) -> None:
        """The meter first, since its open calls are being paid for."""
        self.traffic.closing.set()
        self._idle_at_end = self._outlet.idle_seconds()
        await self._outlet.close(hurry)
        await self.traffic.close(hurry, grace=_TIME_TO_RELAY)
        await self._relay.close()

    def _admit(self, asked: Asked) -> Failure | None:
        asked.call = self._outlet.pipeline.as_translated(asked.call)
        return self._pairing.admit(asked)

    def _end(self, asked: Asked, ending: Ending, reply: Reply) -> None:
        answer = evolve(asked.call, sent=None, seconds=ending.answer.seconds, error=_error(reply))
        if answer.error is None:
            body = reply.body()
            assert isinstance(body, dict)
            answer = evolve(
                answer,
                reply=message_in(reply.api, body),
                finish_reason=reply.api.finish_reason(body),
                provider=facts_of(body, {}),
            )
            ending = evolve(ending, reported=count_tokens(reply.api, raw_usage(reply.api, body)))
        self._pairing.end(asked, evolve(ending, answer=answer))

    def _halt(self, failure: Failure) -> None:
        self._books.tell(lambda: self._books.account.halt(failure))

    async def _ask(
        self, request: web.BaseRequest, data: bytes | None, reply: Reply, agent: Downstream
    ) -> str | None:
        """Fill in `reply`, or say that the forwarder hangs."""
        if await self._in_time(self._relay.send(request, data, reply, agent)):
            return None
        assert self._forwarder
        has_own_limit = timeout_of(self._forwarder)
        flag = timeout_flag_of(self._forwarder) if has_own_limit else options.CALL_TIMEOUT.flag
        cause = (
            f"It had not answered after {self._timeout:g} s, not counting waits for the model. "
            f"If it is only slow, raise {flag}."
        )
        self._given_up_for = await self._explained(cause)
        return self._given_up_for

    async def _in_time(self, work: Coroutine[Any, Any, None]) -> bool:
        deadline = self._outlet.idle_seconds() + self._timeout
        task = asyncio.create_task(work)
        try:
            while not task.done() and (left := deadline - self._outlet.idle_seconds()) > 0:
                await asyncio.wait([task], timeout=max(left, _POLL))
        finally:
            is_late = task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
        return not is_late

    async def _own_fault(self, asked: Asked, reply: Reply) -> str | None:
        """What the forwarder did wrong, unless it answered or only passed a fault on."""
        error = _error(reply)
        if error is None or self.traffic.closing.is_set():
            return None
        self._books.tell(lambda: self._pairing.note_failure(asked))
        at_the_meter = set(self._outlet.traffic.open_calls)
        if not at_the_meter and await self._is_relayed(asked):
            return None
        if not reply.shows_its_error and (crash := await self._crash()):
            self._given_up_for = crash
            return crash
        if at_the_meter:
            await asyncio.wait(at_the_meter)
            if await self._is_relayed(asked):
                return None
        return await self._explained(error)

    async def _is_relayed(self, asked: Asked) -> bool:
        if await self._books.ask(lambda: self._pairing.is_relayed(asked)):
            return True
        if outage := await self._outlet.outage_of_miners_model():
            self._halt(outage)
        # Once the attempt is stopped, the meter refuses every call.
        return await self._books.ask(self._books.account.halted) is not None

    async def _crash(self) -> str | None:
        assert self._forwarder
        deadline = time.monotonic() + _TIME_TO_DIE
        while not (crash := await asyncio.to_thread(self._forwarder.crash)):
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_POLL)
        return crash

    async def _explained(self, cause: str) -> str:
        """The forwarder's fault, with whatever may help to find its cause."""
        assert self._forwarder
        lines = [f"The forwarding proxy failed. {cause}"]
        lines += [f"The metering proxy had refused {what}." for what in self._outlet.refusals]
        if log := await asyncio.to_thread(last_lines_of, self._forwarder):
            lines += ["Its log ends:", log]
        return "\n".join(lines)

    async def _answer(
        self, call: Call, reply: Reply, agent: Downstream, fault: str | None
    ) -> web.StreamResponse:
        if fault and not agent.has_seen_reply:
            return await agent.refuse(400, "The compressor failed.")  # its log is not the agent's
        if _error(reply) is None:
            self.traffic.note_answered(call.number)
        elif fault or not reply.shows_its_error:
            return agent.drop()
        elif reply.status in _REFUSED:
            self.traffic.fallbacks.note_refusal(call)
        return await agent.finish()

    async def _ask_aside(
        self, request: web.BaseRequest, api: Api, data: bytes | None
    ) -> web.StreamResponse | None:
        """The forwarder's answer to what is no model call, if it has a good one."""
        reply, agent = Reply(api), Downstream(request, api)
        if not self._given_up_for:
            is_in_time = await self._in_time(self._relay.send(request, data, reply, agent))
            if is_in_time and isinstance(reply.body(), dict) and not reply.shows_its_error:
                return await agent.finish()
        self.unserved.add(route_of(request))
        return None


def _error(reply: Reply) -> str | None:
    """What is wrong with a forwarder's answer."""
    if reply.is_refusal:
        return f"It answered with status {reply.status}: {_quoted(reply.body() or '')}"
    if reply.error:
        return f"Its answer holds an error: {_quoted(reply.error)}"
    if reply.transport_error:
        return reply.transport_error.message
    if reply.status is None:
        return ABANDONED
    if reply.progress < Progress.FINISHED:
        return "Its answer is not a complete reply of a model."
    return None


def _quoted(value: object) -> str:
    text = value if isinstance(value, str) else dumps(value).decode()
    return text[:_LONGEST_QUOTE]
