"""Reducing an attempt's calls to the figures that its row keeps."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from attrs import evolve

from soma_bench._model.usage import CallFigures, Usage
from soma_bench._providers.usage import count_tokens
from soma_bench._wires import APIS
from soma_bench._wires.cache_marks import as_cached, has_marks
from soma_bench.files import dumps
from soma_bench.messages import messages_of, shared_prefix
from soma_bench.recording import Call

# Bytes. Most caches match token by token, and so also into a message that has changed.
_PIECE = 256


class _Prefix(NamedTuple):
    """A prompt up to the end of one of its messages."""

    key: int
    size: int
    pieces: tuple[int, ...]
    """A key for each longer part of that last message."""
    text: bytes
    """That message as a cache compares it."""


class CallMeasurer:
    """Takes one attempt's accepted calls, in the order that they ended."""

    def __init__(self) -> None:
        self.figures: list[CallFigures] = []
        self._parts: list[Any] = []
        self._prefixes: list[_Prefix] = []
        self._sent_by: dict[int, int] = {}
        """The index of a call, by the key of each prefix that it sent."""

    def add(self, call: Call) -> CallFigures:
        """Measure the next call, and keep its figures."""
        assert call.sent is not None
        api = APIS[call.wire]
        usage = call.usage
        preamble = [call.sent.get(name) for name in api.preamble_fields]
        prefixes = self._prefixes_of([preamble, *messages_of(call.wire, call.sent)])
        size = prefixes[-1].size
        # Whichever call sent a prefix has also sent all shorter ones.
        known = bisect_left(prefixes, True, key=lambda prefix: prefix.key not in self._sent_by)
        follows, shared, shared_text = self._longest_shared(prefixes, known)
        if self.figures and any(map(call.sent.get, api.server_history_fields)):
            # The provider holds the history, so the request has only what is new.
            follows = len(self.figures) - 1
            shared = shared_text = self.figures[-1].size
            size += shared
        host = call.provider.get("provider")
        figures = CallFigures(
            prompt_tokens=usage.prompt_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_creation_tokens=usage.cache_creation_tokens or 0,
            output_tokens=usage.output_tokens,
            cost=usage.cost,
            host=host if isinstance(host, str) else None,
            kind=_kind(call),
            has_cache_marks=has_marks(call.sent),
            size=size,
            reply_size=_reply_size(call),
            follows=follows,
            shared_size=shared,
            shared_text_size=shared_text,
        )
        # A comparison leaves the other kinds out, and so also what they put in the cache.
        if figures.kind == "whole":
            self._remember(prefixes, known, len(self.figures))
        self.figures.append(figures)
        return figures

    def _prefixes_of(self, parts: list[Any]) -> list[_Prefix]:
        """Only what the last prompt lacked is hashed."""
        kept = shared_prefix(self._parts, parts)
        prefixes = self._prefixes[:kept]
        key = size = 0
        if prefixes:
            key = prefixes[-1].key
            size = prefixes[-1].size
        # A recording's calls share their messages, also those that follow one that has changed.
        later = zip(self._parts[kept:], self._prefixes[kept:], strict=True)
        texts = {id(part): each.text for part, each in later}
        for part in parts[kept:]:
            text = texts.get(id(part)) or dumps(as_cached(part))
            pieces = []
            for start in range(0, len(text), _PIECE):
                key = hash((key, text[start : start + _PIECE]))
                pieces.append(key)
            size += len(text)
            prefixes.append(_Prefix(key, size, tuple(pieces), text))
        self._parts = parts
        self._prefixes = prefixes
        return prefixes

    def _longest_shared(self, prefixes: list[_Prefix], known: int) -> tuple[int | None, int, int]:
        """Its `follows`, `shared_size` and `shared_text_size`, if so many prefixes are known."""
        follows = None
        shared = 0
        if known:
            follows = self._sent_by[prefixes[known - 1].key]
            shared = prefixes[known - 1].size
        pieces = prefixes[known].pieces if known < len(prefixes) else ()
        return follows, shared, shared + _PIECE * sum(key in self._sent_by for key in pieces)

    def _remember(self, prefixes: list[_Prefix], known: int, index: int) -> None:
        for prefix in prefixes[known:]:
            self._sent_by |= dict.fromkeys(prefix.pieces, index)
        # The call that ends at a prefix is the one whose count of it is exact.
        self._sent_by[prefixes[-1].key] = index


def figures_of_calls(calls: Iterable[Call]) -> tuple[CallFigures, ...]:
    """`Result.calls` for a row that was stored without them."""
    measurer = CallMeasurer()
    for call in calls:
        if call.usage.calls and call.sent is not None:
            measurer.add(evolve(call, wire=call.provider_wire, usage=_recounted(call)))
    return tuple(measurer.figures)


def _recounted(call: Call) -> Usage:
    """The first release wrote 0 for cache reads that were not reported, and knew fewer dialects."""
    counted = count_tokens(APIS[call.provider_wire], call.provider.get("usage") or {})
    if counted.prompt_tokens is None:
        return call.usage
    return evolve(counted, cost=call.usage.cost)


def _kind(call: Call) -> Literal["whole", "broken", "control"]:
    if call.control:
        return "control"
    if call.error is None:
        return "whole"
    # With `--on-miner-error passthrough`, a good call carries the miner's error.
    if call.miner == "failed" and call.usage.output_tokens:
        return "whole"
    return "broken"


def _reply_size(call: Call) -> int:
    reply = call.reply or {}
    texts = [reply.get("content"), reply.get("reasoning_content")]
    texts += [each["function"]["arguments"] for each in reply.get("tool_calls", ())]
    return sum(len(text) for text in texts if text)
