"""Getting a miner's requests answered through the proxy, with the key that the miner never has."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from attrs import evolve

from soma_bench import options
from soma_bench._model.findings import Failure
from soma_bench._model.miner_services import ServiceAnswer
from soma_bench._model.protocols import Ledger
from soma_bench._model.settings import Settings
from soma_bench._model.stop import Stop
from soma_bench._model.work import Context, Wire
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.account import Account
from soma_bench._proxy.miners_account import MinersAccount
from soma_bench._proxy.outcome import Outcome
from soma_bench._proxy.recovery import REFUSALS
from soma_bench._proxy.upstream import Upstream
from soma_bench._wires import APIS
from soma_bench._wires.api import Api, Json
from soma_bench.miner_model._rules import answer_with, plain_messages
from soma_bench.recording import Call

if TYPE_CHECKING:
    from soma_bench._proxy.own_calls import OwnCalls
    from soma_bench._proxy.server import Proxy


class Client(Protocol):
    """Calls `--miner-model`. One thread at a time asks through it."""

    fault: Failure | None
    """An error of the latest round that was not the miner's doing, if there was one."""

    def send(self, bodies: Sequence[Json], agents_wire: Wire | None) -> list[ServiceAnswer]:
        """Make the calls, each with as many tries as an agent's would get.

        They go by `agents_wire` where that is given, since the endpoint is known to speak it.
        """

    def halted(self) -> Failure | None:
        """Why no further call will be answered, if none will."""


class MeteredClient:
    """The `Client`, with what only a run needs of it."""

    def __init__(self, calls: OwnCalls, account: MinersAccount, *, shares_endpoint: bool) -> None:
        self.fault: Failure | None = None
        self._account = account
        self._calls = calls
        self._shares_endpoint = shares_endpoint

    def send(self, bodies: Sequence[Json], agents_wire: Wire | None) -> list[ServiceAnswer]:
        """As `Client.send`."""
        wire = self._account.upstream.provider.usual_wire
        if agents_wire and self._shares_endpoint:
            wire = agents_wire
        api = APIS[wire]
        ended = self._calls.make(api, [self._request(api, body) for body in bodies])
        self._judge([each for each in ended if isinstance(each, ProviderError)])
        return [self._answer(each) for each in ended]

    def halted(self) -> Failure | None:
        """As `Client.halted`."""
        return self._account.halted()

    def outcome(self) -> Outcome:
        """What its calls came to. It must be closed first."""
        return self._calls.outcome()

    def _judge(self, errors: Sequence[ProviderError]) -> None:
        """The account has already stopped the attempt for an error that would stop an agent's."""
        self.fault = None
        for error in errors:
            if error.meaning in REFUSALS and not self._calls.has_answered:
                # Many servers say no more than this of a model that they do not have.
                self._account.halt(self._account.failure_of(error))
            elif error.meaning not in (*REFUSALS, Meaning.OVERFLOW):
                self.fault = self._account.failure_of(error)

    def _request(self, api: Api, body: Mapping[str, Any]) -> Json:
        messages = plain_messages(body["messages"])
        request: Json = {"model": self._account.upstream.model}
        system = [each["content"] for each in messages if each["role"] == "system"]
        if system and api.system_field:
            request[api.system_field] = "\n\n".join(system)
            messages = [each for each in messages if each["role"] != "system"]
        request[api.history_field] = messages
        # The oldest name, since a server that lacks a newer one ignores it without a word.
        request[api.output_cap_fields[-1]] = body["max_tokens"]
        if body["temperature"] is not None:
            request["temperature"] = body["temperature"]
        return request

    def _answer(self, ended: Call | ProviderError) -> ServiceAnswer:
        if isinstance(ended, Call):
            answer = answer_with(
                (ended.reply or {}).get("content") or "",
                model=self._account.upstream.model,
                was_cut=ended.finish_reason == "length",
                usage=ended.usage,
            )
            return evolve(answer, status=ended.status)
        codes = {Meaning.OVERFLOW: "too_long", Meaning.TIMED_OUT: "timeout"}
        code = codes.get(ended.meaning, "upstream_error")
        halted = self.halted()
        if halted and halted.kind == "budget":
            code = "budget_exhausted"
        return ServiceAnswer(code=code, message=ended.message, status=ended.status)


def base_url(settings: Settings) -> str:
    """The endpoint of `--miner-model`. Raises `UsageError` if the settings give none."""
    upstream = Upstream.for_miner(settings)
    assert upstream
    return upstream.base_url


@contextlib.contextmanager
def open_client(proxy: Proxy, context: Context, attempt: Account) -> Iterator[MeteredClient]:
    """For `--miner-model`, within this attempt's budgets. Leaving ends the calls that are open."""
    from soma_bench._proxy.own_calls import OwnCalls

    account = MinersAccount(attempt)
    shares_endpoint = not context.settings[options.MINER_BASE_URL]
    with proxy.serving(context, account.upstream, account, None, None, None) as pipeline:
        calls = OwnCalls(pipeline, proxy.loop)
        yield MeteredClient(calls, account, shares_endpoint=shares_endpoint)


@contextlib.contextmanager
def open_alone(context: Context, ledger: Ledger) -> Iterator[Client]:
    """The same outside a run. Its calls are recorded in the context's folder."""
    from soma_bench._proxy.server import Proxy

    attempt = Account(
        key=("", "", 1),
        settings=context.settings,
        pricing=None,
        ledger=ledger,
        folder=context.folder,
        stop=Stop(),
    )
    listen = options.PROXY_LISTEN.default
    with Proxy(listen) as proxy, open_client(proxy, context, attempt) as client:
        yield client
