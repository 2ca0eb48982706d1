"""Playing the agent's part, in front of the proxy that a run would use."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
import time
from pathlib import Path

import aiohttp
from attrs import field, frozen

from soma_bench import Context, Stop, options, terminal
from soma_bench._builtin.doctor.allowance import PaidCalls
from soma_bench._builtin.doctor.prompts import MOST_TURNS, Conversation, is_usable, tool_calls
from soma_bench._builtin.doctor.route import Route
from soma_bench._providers.errors import Meaning
from soma_bench._proxy.account import Account
from soma_bench._proxy.meter import message_in
from soma_bench._proxy.outcome import Outcome
from soma_bench._proxy.pipeline import Pipeline
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.sending import open_client
from soma_bench._proxy.server import Proxy
from soma_bench._wires.api import Api, Json, Progress
from soma_bench.files import dumps
from soma_bench.recording import Call, read_calls

_TRIES_OF_AN_AGENT = 3


@frozen(kw_only=True)
class Turn:
    """A whole reply, as the agent got it."""

    tool_calls: list[Json]
    text: str
    was_streamed: bool
    was_cut_by_cap: bool

    @property
    def called_the_tool(self) -> bool:
        """Whether an agent could have gone on from it."""
        return bool(self.tool_calls) and all(map(is_usable, self.tool_calls))


@frozen(kw_only=True)
class Trial:
    """What the agent's end and the proxy saw."""

    turns: list[Turn]
    was_answered: bool
    """Whether the last request was."""
    outcome: Outcome
    calls: list[Call] = field(repr=False)


def make_calls(context: Context, route: Route, conversation: Conversation) -> Trial:
    """Talk until a tool and the cache have been seen to work, or nothing is left to try."""
    with tempfile.TemporaryDirectory(prefix="soma-doctor-") as folder:
        account = Account(
            key=("doctor", "doctor", 1),
            settings=context.settings,
            pricing=route.pricing,
            ledger=PaidCalls(),
            folder=Path(folder),
            stop=Stop(),
        )
        with (
            Proxy("127.0.0.1:0") as proxy,
            proxy.serving(context, route.upstream, account, None, route.translation, None) as line,
        ):
            agent = _Agent(context, proxy, line, route.api)
            try:
                was_answered = agent.talk(conversation)
            except KeyboardInterrupt:
                paid = line.so_far().usage
                context.notify(
                    f"Cost of the {paid.calls} call(s) that had ended: {terminal.cost(paid)}."
                )
                raise
            finally:
                context.stop.set()  # or the proxy would wait on for a reply that hangs
        outcome = line.outcome()
        has_calls = outcome.usage.calls or outcome.usage.failed_calls
        calls = list(read_calls(Path(folder))) if has_calls else []
    return Trial(turns=agent.turns, was_answered=was_answered, outcome=outcome, calls=calls)


class _Agent:
    def __init__(self, context: Context, proxy: Proxy, pipeline: Pipeline, api: Api) -> None:
        self.turns: list[Turn] = []
        self._settings = context.settings
        self._proxy = proxy
        self._pipeline = pipeline
        self._api = api

    def talk(self, conversation: Conversation) -> bool:
        """Returns whether every request was answered."""
        for number in range(1, MOST_TURNS + 1):
            if number == MOST_TURNS:  # some caches take a moment to hold what they were given
                time.sleep(2 * self._settings[options.RETRY_DELAY])
            reply = self._ask(conversation.request())
            if reply is None:
                return False
            body = reply.body()
            assert isinstance(body, dict)
            self.turns.append(_turn(reply, body))
            if self._has_seen_enough():
                break
            conversation.add(body)
        return True

    def _has_seen_enough(self) -> bool:
        if len(self.turns) < 2:
            return False
        if not any(turn.called_the_tool for turn in self.turns[:-1]):
            return not self.turns[-1].called_the_tool  # it was asked twice
        return any(call.cache_read_tokens for call in self._pipeline.so_far().calls)

    def _ask(self, request: Json) -> Reply | None:
        """Agents ask again when a stream breaks, which the proxy cannot do for them."""
        for _ in range(_TRIES_OF_AN_AGENT):
            replies = self._pipeline.so_far().replies
            try:
                posting = asyncio.run_coroutine_threadsafe(self._post(request), self._proxy.loop)
                reply = posting.result()
            except TimeoutError:
                return None
            outcome = self._pipeline.so_far()
            if outcome.replies > replies and reply.progress >= Progress.FINISHED:
                return None if outcome.halted_by else reply
            fault = outcome.last_fault
            is_passing = fault and fault.error.meaning is Meaning.PASSING
            if outcome.halted_by or reply.is_refusal or not is_passing:
                break
        return None

    async def _post(self, request: Json) -> Reply:
        api, reply = self._api, Reply(self._api)
        headers = {**api.required_headers, **api.key_headers(self._pipeline.token)}
        # One limit for all the proxy's tries, so that an endpoint that hangs is asked only once.
        async with asyncio.timeout(self._settings[options.CALL_TIMEOUT]), open_client() as client:
            url = f"http://127.0.0.1:{self._proxy.port}/v1{api.path}"
            with contextlib.suppress(aiohttp.ClientError):  # the proxy has noted the cause
                data = aiohttp.BytesPayload(dumps(request))
                async with client.post(url, data=data, headers=headers) as response:
                    reply.status = response.status
                    async for chunk in response.content.iter_any():
                        reply.feed(chunk)
            # A reply's last bytes may get here before its call is on the books.
            if open_calls := set(self._pipeline.traffic.open_calls):
                await asyncio.wait(open_calls)
        reply.end()
        return reply


def _turn(reply: Reply, body: Json) -> Turn:
    said = message_in(reply.api, body) or {}
    return Turn(
        tool_calls=tool_calls(reply.api, body),
        text=str(said.get("content") or ""),
        was_streamed=bool(reply.is_stream),
        was_cut_by_cap=reply.api.finish_reason(body) == "length",
    )
