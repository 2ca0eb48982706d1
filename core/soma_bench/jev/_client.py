"""Posting to Jev at the model's endpoint, with the key that the miner never has."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from soma_bench._errors import UsageError
from soma_bench._model.miner_services import ServiceAnswer
from soma_bench._model.settings import Settings
from soma_bench._model.stop import Stop
from soma_bench._proxy.upstream import Upstream
from soma_bench._wires import APIS
from soma_bench._wires.api import dig
from soma_bench.files import dumps, loads
from soma_bench.jev._rules import NAME, Json, answer_from

if TYPE_CHECKING:
    from aiohttp import ClientSession

_ROUTE = "/systemone"
_MOST_REPLY_BYTES = 16 << 20
_ERROR_BYTES_SHOWN = 300
_NOT_SERVED = (*range(300, 400), 401, 402, 404, 405, 501)
_REMEDY = (
    "Use an endpoint that serves Jev, such as OpenRouter, with the /v1 in its base URL. "
    "Or give --no-services, which measures the miner without Jev."
)


def why_not_served(settings: Settings) -> str | None:
    """For an endpoint that is known to lack Jev. Any other shows it at the first question."""
    provider = Upstream.of_model(NAME, settings).provider
    return f"{provider.name} does not serve Jev. {_REMEDY}" if provider.lacks_jev else None


def require_served(settings: Settings) -> None:
    """Refuse such an endpoint."""
    if cause := why_not_served(settings):
        raise UsageError(f"A miner declares `services`, and {cause}")


class Client:
    """Keeps its connections from one round to the next. It is used by one thread at a time."""

    def __init__(self, settings: Settings, stop: Stop) -> None:
        self._upstream = Upstream.of_model(NAME, settings)
        self.url = self._upstream.base_url + _ROUTE
        self.refusal: str | None = None
        """Why the endpoint will answer no call, with the remedy, once that has shown."""
        self._stop = stop
        self._has_answered = False
        # A loop of its own, since no miner may hold up the proxy's.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._session: ClientSession | None = None

    def send(self, bodies: Sequence[Json], seconds: float) -> list[ServiceAnswer]:
        """Post them all at once. Nothing is tried again, and `stop` ends the wait."""
        answers = self._runner.run(self._post_all(bodies, seconds))
        self._has_answered |= any(answer.response for answer in answers)
        for answer in answers:
            if answer.status in _NOT_SERVED and not self._has_answered:
                where = f"{self._upstream.address} does not serve it at <base URL>{_ROUTE}"
                self.refusal = f"The miner asks Jev, and {where}: {answer.message}\n{_REMEDY}"
        return answers

    def close(self) -> None:
        """End its connections."""
        if self._session:
            self._runner.run(self._session.close())
        self._runner.close()

    async def _post_all(self, bodies: Sequence[Json], seconds: float) -> list[ServiceAnswer]:
        loop = asyncio.get_running_loop()
        posts = [asyncio.create_task(self._post(body)) for body in bodies]

        def cancel() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                for post in posts:
                    loop.call_soon_threadsafe(post.cancel)

        timer = loop.call_later(seconds, cancel)
        with self._stop.calling(cancel):
            await asyncio.wait(posts)
        timer.cancel()
        late = ServiceAnswer(code="timeout", message="Jev did not answer within deadline_ms")
        return [late if post.cancelled() else post.result() for post in posts]

    async def _post(self, body: Json) -> ServiceAnswer:
        import aiohttp

        from soma_bench._proxy.sending import http_proxy_for, open_client, tls_for

        upstream = self._upstream
        self._session = self._session or open_client()
        content = b""
        try:
            async with self._session.post(
                self.url,
                params=upstream.query,
                data=dumps(body),
                headers={"content-type": "application/json", **upstream.headers_for(APIS["chat"])},
                allow_redirects=False,  # the key must not follow to another host
                proxy=http_proxy_for(upstream.base_url),
                ssl=tls_for(upstream.base_url),
            ) as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > _MOST_REPLY_BYTES:
                        message = f"the reply is over the limit of {_MOST_REPLY_BYTES >> 20} MiB"
                        return ServiceAnswer(code="upstream_error", message=message)
        except aiohttp.ClientError as error:
            message = f"the connection failed: {type(error).__name__}"
            return ServiceAnswer(code="upstream_error", message=message)
        return self._answer(response.status, content)

    def _answer(self, status: int, content: bytes) -> ServiceAnswer:
        if status == 200:
            with contextlib.suppress(ValueError):
                reply = loads(self._upstream.reply_redactor.data(content))
                if not dig(reply, "error"):  # a router reports its host's fault so
                    return answer_from(reply, status)
        shown = self._upstream.error_redactor.data(content)[:_ERROR_BYTES_SHOWN]
        message = f"HTTP {status}: {shown.decode(errors='replace')}"
        return ServiceAnswer(code="upstream_error", message=message, status=status)
