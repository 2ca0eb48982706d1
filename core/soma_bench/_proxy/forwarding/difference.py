"""What a forwarder made of the agent's requests, as the figures of a row."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from soma_bench._model.findings import Compression, Forwarding
from soma_bench._proxy.bodies import ListSizer
from soma_bench._proxy.tally import Tally
from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import unmarked
from soma_bench.messages import as_chat, messages_of
from soma_bench.recording import Call, PrefixTracker

# The model reads none of these. The meter has already checked the model's name.
_HOW_IT_TRAVELS = ("model", "stream", "stream_options")


def changed_parts(asked: Call, forwarded: Call) -> set[str]:
    """In what the two requests differ: `messages`, `system prompt`, `API`, or a field's name."""
    is_same_api = asked.wire == forwarded.wire
    before, after = (_parts(each, natively=is_same_api) for each in (asked, forwarded))
    return {name for name in {*before, *after} if before.get(name) != after.get(name)}


def _parts(call: Call, *, natively: bool) -> dict[str, Any]:
    api, body = APIS[call.wire], call.request
    if natively:
        apart = (*_HOW_IT_TRAVELS, api.history_field, api.system_field)
        parts = {name: value for name, value in body.items() if name not in apart}
        system = [body.get(api.system_field or "")]
        history = messages_of(call.wire, body)
    else:
        parts, system, history = {"API": call.wire}, [], as_chat(call.wire, body)
    system += filter(_is_system, history)
    messages = [each for each in history if not _is_system(each)]
    # Moving a cache mark leaves the model's instructions as they were.
    if "tools" in parts:
        parts["tools"] = unmarked(parts["tools"])
    return parts | {"system prompt": unmarked(system), "messages": messages}


def _is_system(message: object) -> bool:
    return isinstance(message, dict) and message.get("role") in ("system", "developer")


class Difference:
    """One attempt's figures. Each `note_` method takes one request of the agent's."""

    def __init__(self, miner: str) -> None:
        self.compression = Compression(miner=miner)
        self.first_error: str | None = None
        self._forwarding = Forwarding()
        self._changed = Tally()
        self._prefixes = PrefixTracker()
        self._sizes_before = ListSizer()
        self._sizes_after = ListSizer()

    @property
    def forwarding(self) -> Forwarding:
        """Those that only a forwarder has."""
        return evolve(self._forwarding, changed=self._changed.counts)

    def note_forwarded(self, asked: Call, forwarded: Call) -> Call:
        """The agent's call, with what the forwarder did to it on its way to the meter."""
        parts = changed_parts(asked, forwarded)
        for part in sorted(parts):
            self._changed.add(part)
        before, after = _prompt(asked), _prompt(forwarded)
        sizes = self._sizes_before.size(before), self._sizes_after.size(after)
        if asked.wire != forwarded.wire:
            before, after = (as_chat(each.wire, each.request) for each in (asked, forwarded))
        broke = self._prefixes.follow(before, after) is not None
        self._add(calls=1, changed=bool(parts), prefix_breaks=broke)
        self._add(bytes_before=sizes[0], bytes_after=sizes[1])
        return evolve(asked, miner="changed" if parts else "unchanged", prefix_break=broke)

    def note_cached(self, asked: Call) -> None:
        """It got a reply that the model had given before, so nothing was sent."""
        self._add(calls=1, changed=1, bytes_before=self._sizes_before.size(_prompt(asked)))
        self._forwarding = evolve(self._forwarding, cached=self._forwarding.cached + 1)

    def note_unmetered(self) -> None:
        """What was sent for it is unknown, so it is in neither size."""
        self._add(calls=1)
        self._forwarding = evolve(self._forwarding, unmetered=self._forwarding.unmetered + 1)

    def note_failed(self, asked: Call, error: str) -> None:
        """The forwarder failed on it, which saves nothing."""
        size = self._sizes_before.size(_prompt(asked))
        self._add(calls=1, failed=1, bytes_before=size, bytes_after=size)
        self.first_error = self.first_error or error

    def add_seconds(self, seconds: float) -> None:
        """Count time that the forwarder took."""
        self._add(seconds=seconds)

    def add_own_call(self, tries: list[Call]) -> None:
        """Count a request that the forwarder made beside the agent's."""
        so_far = self._forwarding
        costs = [so_far.own_cost, *(each.usage.cost for each in tries)]
        cost = None if None in costs else sum(filter(None, costs), 0.0)
        self._forwarding = evolve(so_far, own_calls=so_far.own_calls + 1, own_cost=cost)

    def _add(self, **amounts: float) -> None:
        sums = {name: getattr(self.compression, name) + more for name, more in amounts.items()}
        self.compression = evolve(self.compression, **sums)


def _prompt(call: Call) -> list[Any]:
    """All that the model reads, since a forwarder may also change what comes before the history."""
    preamble = [call.request.get(name) for name in APIS[call.wire].preamble_fields]
    return [[part for part in preamble if part], *messages_of(call.wire, call.request)]
