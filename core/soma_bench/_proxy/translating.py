"""The stage that turns an agent's request into another API's, and the answer back."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from aiohttp import web
from attrs import evolve

from soma_bench._errors import UsageError
from soma_bench._model.translations import Translated, Translator
from soma_bench._providers.errors import ProviderError, status_for_agent
from soma_bench._providers.usage import count_tokens, raw_usage
from soma_bench._proxy.bookkeeper import Bookkeeper
from soma_bench._proxy.downstream import DO_NOT_RETRY, Downstream
from soma_bench._proxy.recovery import REFUSALS
from soma_bench._proxy.reply import Reply
from soma_bench._proxy.tally import Tally
from soma_bench._wires import APIS
from soma_bench._wires.api import Body
from soma_bench.files import dumps
from soma_bench.recording import Call

PING_SECONDS = 20.0
_MOST_WARNINGS = 20
_RETRY_HEADERS = ("retry-after", "retry-after-ms", "x-should-retry")
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache"}


class TranslationStage:
    """One attempt's translator and its figures. It is used from the account's thread."""

    def __init__(self, name: str, translator: Translator) -> None:
        self.translator = translator
        self.warnings: list[str] = []
        self._name = name
        self._requests = 0
        self._refused = 0
        self._losses = Tally()

    @property
    def figures(self) -> dict[str, Any]:
        """As the row has them."""
        counts = {"requests": self._requests, "refused": self._refused}
        return {"name": self._name, **counts, "losses": self._losses.counts}

    def apply(self, call: Call) -> Call:
        """The call as if the agent had made it on the provider's API, or a `UsageError`."""
        try:
            body = self._noted(self.translator.request(call.request))
        except UsageError as error:
            self._refused += 1
            self._warn(f"A request could not be translated. {error.cause}")
            raise
        self._requests += 1
        return self._with_body(call, body)

    def preview(self, call: Call) -> Call:
        """The same for a call that is only recorded: it is in no figure, and may stay as it is."""
        with contextlib.suppress(UsageError):
            return self._with_body(call, self.translator.request(call.request).body)
        return call

    def reply(self, reply: Reply, request: Body) -> Body:
        """The agent's form of a good reply to its request."""
        body = reply.body()
        assert isinstance(body, dict)
        usage = count_tokens(reply.api, raw_usage(reply.api, body))
        return self._noted(self.translator.reply(body, request, usage))

    def _with_body(self, call: Call, body: Body) -> Call:
        return evolve(call, wire=self.translator.provider_wire, request=body, sent=body)

    def _noted(self, translated: Translated) -> Body:
        for loss in sorted(translated.losses):
            self._losses.add(loss)
        for warning in translated.warnings:
            self._warn(warning)
        return translated.body

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(warning)


class TranslatedDownstream(Downstream):
    """The agent's end of a translated call. It gets none of the provider's own bytes.

    A reply is translated when it is whole, so the call can be tried again until its very end.
    """

    def __init__(
        self, request: web.BaseRequest, body: Body, stage: TranslationStage, books: Bookkeeper
    ) -> None:
        super().__init__(request, APIS[stage.translator.agent_wire])
        # These are about the agent's API, and mean nothing on the provider's.
        self.query = {}
        for name in [name for name in self.headers if name.startswith(self.api.header_prefix)]:
            del self.headers[name]
        self._body = body
        self._wants_stream = body.get("stream") is True
        self._stage = stage
        self._translator = stage.translator
        self._books = books
        self._is_answered = False

    @property
    def has_seen_reply(self) -> bool:
        """Pings are no part of a reply."""
        return False

    def hold(self, chunk: bytes) -> None:
        """The `Reply` keeps all that is needed."""

    async def release(self) -> None:
        """Nothing is held."""

    @contextlib.contextmanager
    def kept_waiting(self) -> Iterator[None]:
        """Ping during the block, since agents give up on a stream that is silent for long."""
        pinging = asyncio.create_task(self._ping())
        try:
            yield
        finally:
            pinging.cancel()

    async def answer(self, reply: Reply) -> web.StreamResponse:
        """It is read in the account's thread, after the meter has done with it."""
        body = await self._books.ask(lambda: self._stage.reply(reply, self._body))
        return await self._send(200, body, {})

    async def pass_error(self, error: ProviderError, reply: Reply) -> web.StreamResponse:
        """With the provider's status and its advice on retries. A broken reply is a 502."""
        status = status_for_agent(error.status, error) or 0
        if status < 400:  # the error came inside a reply, and named no status
            status = 400 if error.meaning in REFUSALS else 502
        advice = {name: self._headers[name] for name in _RETRY_HEADERS if name in self._headers}
        return await self._send(status, self._translator.error(status, error.message), advice)

    async def refuse(self, status: int, message: str) -> web.StreamResponse:
        """In the form of the agent's API."""
        return await self._send(status, self._translator.error(status, message), DO_NOT_RETRY)

    async def refuse_as_too_long(self, reason: str) -> web.StreamResponse:
        """In the words of the agent's API, whatever the provider's are."""
        return await self._send(400, self.api.overflow_error(reason), {})

    async def _ping(self) -> None:
        while self._wants_stream:
            await asyncio.sleep(PING_SECONDS)
            if not self._is_answered:
                await self._write(self._translator.ping, 200, _STREAM_HEADERS)

    async def _send(
        self, status: int, body: Body, headers: Mapping[str, str]
    ) -> web.StreamResponse:
        self._is_answered = True
        # The first ping took the status with it, so a later error is an event of the stream.
        if self._stream is not None or (self._wants_stream and status == 200):
            await self._write(self._translator.stream(body), 200, _STREAM_HEADERS)
            return await self.finish()
        return web.Response(
            status=status, body=dumps(body), headers=headers, content_type="application/json"
        )
