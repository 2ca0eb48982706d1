"""The provider around a scripted model: its faults, hosts, cache, window and bill."""

from __future__ import annotations

import json
import random
import threading
from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve, field, frozen

from soma_bench._model.usage import Usage
from soma_bench._wires.cache_marks import as_cached
from soma_bench.messages import messages_of
from soma_bench.prices import Pricing
from soma_bench.testing._script import Conversation, Cut, Fault, Stale

_ROUTERS_REFUSAL = {"code": 400, "message": "Provider returned error", "metadata": {"raw": "busy"}}
NO_USAGE = "no_usage"
FAULTS: dict[str, Fault | Cut | Stale] = {
    "429": Fault(429, "Slow down.", {"retry-after": "1"}),
    "503": Fault(503, "The model is overloaded."),
    "throttle": Fault(429, "No tokens are left this minute.", code="insufficient_quota"),
    "passing_400": Fault(400, body={"error": _ROUTERS_REFUSAL}),
    "stale": Stale(),
    "cut": Cut(),
    "error_in_stream": Fault(200, "The host failed while it was answering.", code=502),
}


@frozen(kw_only=True)
class Provider:
    """How the server around a script behaves. By default it is flawless and has one host."""

    faults: Mapping[str, float] = field(factory=dict)
    """The share of calls that get each fault: `429`, `503`, `throttle`, `passing_400`, `stale`,
    `cut`, `error_in_stream` or `no_usage`. Only `cut` and `no_usage` are billed."""
    at: Mapping[int, str] = field(factory=dict)
    """A fault for the call of that number, from 1."""
    seed: int = 1
    hosts: Mapping[str, float] = field(factory=dict)
    """A price factor for each. Each has its own cache, and replies name the one that served."""
    route: Callable[[Mapping[str, Any]], str] | None = None
    """Chooses the host for a request that names none. Default: the first."""
    prices: Mapping[str, float] | None = None
    """Dollars a million for `input`, `cache_read`, `cache_write` and `output`, to report costs."""
    window: int | None = None
    """A longer prompt is refused. With a window, a request's limit on output is obeyed too."""
    reports_cache: bool = True

    def __attrs_post_init__(self) -> None:
        known = [*FAULTS, NO_USAGE]
        if unknown := {*self.faults, *self.at.values()}.difference(known):
            raise ValueError(f"Unknown fault {min(unknown)!r}. Use one of: {', '.join(known)}.")


class Billing:
    """Draws each call's fault, and bills a token for every four bytes."""

    def __init__(self, provider: Provider, cost_per_call: float | None) -> None:
        self.provider = provider
        self._cost_per_call = cost_per_call
        self._random = random.Random(provider.seed)
        self._calls = 0
        self._cached: set[int] = set()
        self._lock = threading.Lock()

    def next_fault(self) -> str | None:
        """The fault of the next call, if it has one."""
        with self._lock:
            self._calls += 1
            draw, planned = self._random.random(), self.provider.at.get(self._calls)
        for name, rate in self.provider.faults.items():
            draw -= rate
            if draw < 0:
                return planned or name
        return planned

    def host_for(self, body: Mapping[str, Any]) -> str | None:
        """The host that the request names, or else the one that it is routed to."""
        routing = body.get("provider") or {}
        wanted = [name.lower() for name in routing.get("order") or routing.get("only") or ()]
        hosts = list(self.provider.hosts)
        if named := [host for host in hosts if host.lower() in wanted]:
            return named[0]
        if self.provider.route:
            return self.provider.route(body)
        return hosts[0] if hosts else None

    def overflows(self, talk: Conversation) -> bool:
        """Whether the prompt is over the window."""
        window = self.provider.window
        return window is not None and sum(len(part) // 4 for part in _parts(talk)) > window

    def bill(
        self, talk: Conversation, host: str | None, output_tokens: int, prompt_tokens: int | None
    ) -> Usage:
        """A call's usage. Each host caches every prefix of whole messages that it has seen.

        `prompt_tokens` replaces the prompt's real size.
        """
        prefix, read = hash(host), 0
        fresh: list[int] = []
        for text in _parts(talk):
            prefix = hash((prefix, text))
            if not fresh and prefix in self._cached:
                read += len(text) // 4
            else:
                fresh.append(len(text) // 4)
            self._cached.add(prefix)
        if prompt_tokens is not None:
            read = min(read, prompt_tokens)
            fresh = [prompt_tokens - read]
        # All but the newest message is billed as a cache write, so that every kind shows up.
        usage = Usage(
            input_tokens=sum(fresh[-1:]),
            cache_read_tokens=read,
            cache_creation_tokens=sum(fresh[:-1]),
            output_tokens=output_tokens,
            calls=1,
            known_tokens=read + sum(fresh) + output_tokens,
        )
        cost = self._cost_per_call
        if self.provider.prices:
            cost = Pricing(None, rates=self.provider.prices).cost(usage)
        if cost is not None:
            cost *= self.provider.hosts.get(host or "", 1)
        return evolve(usage, cost=cost, known_cost=cost or 0.0)


def _parts(talk: Conversation) -> list[str]:
    opening = [talk.body.get(part) for part in ("tools", "system", "instructions")]
    return [json.dumps(as_cached(part)) for part in [opening, *messages_of(talk.wire, talk.body)]]
