"""The rules of the contract that one call can break. Each function yields its findings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from soma_bench import Message, Miner, files
from soma_bench.changes import Numbering
from soma_bench.messages import prompt_text, shared_prefix, signed_reasoning
from soma_bench.miner_services import Asked
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._check.origins import edited_pairs
from soma_bench_miner import (
    COMPRESSOR_NAME,
    UNBINDS_REASONING,
    Exchange,
    MinerFault,
    missing_imports,
)

_SLOW_SHARE = 1 / 3  # of the limit: the SOMA network's machines may be slower
_MOST_GROWTH = 1.05
_NOTICE_BYTES = 200  # room for a marker in a short request


def form(miner: Miner, compressor: str) -> Iterator[Finding]:
    """What would keep the SOMA network from loading it."""
    if compressor != COMPRESSOR_NAME:
        cause = (
            f"needs the compressor {compressor}, and the SOMA network takes one file only, "
            "in Python"
        )
        yield Finding(rule="one-file", severity="warning", cause=cause)
    elif miner.files:
        cause = "is a folder or package, which runs here, but the SOMA network takes one file only"
        yield Finding(rule="one-file", severity="warning", cause=cause)
    else:
        yield from _imports(miner.source)


def _imports(source: bytes) -> Iterator[Finding]:
    """Imports that could fail on the SOMA network."""
    for missing in missing_imports(source):
        yield Finding(
            rule="imports",
            severity="error" if missing.is_fatal else "warning",
            cause=missing.cause,
            line=missing.line,
            excerpt=missing.code,
        )


def of_fault(fault: MinerFault) -> Finding:
    """What would have failed an attempt."""
    excerpt = _json(fault.message) if fault.message else ""
    return Finding(rule=fault.rule, cause=fault.cause, message=fault.index, excerpt=excerpt)


def slowness(seconds: float, timeout: float) -> Iterator[Finding]:
    """A call that came near the time limit."""
    if seconds > _SLOW_SHARE * timeout:
        cause = f"took {seconds:.1f} s of the {timeout:g} s allowed"
        yield Finding(rule="time", severity="warning", cause=cause)


def determinism(
    asked: list[Message], one: list[Message], other: list[Message]
) -> Iterator[Finding]:
    """Two answers to the same call."""
    if one != other:
        index = shared_prefix(one, other, exact=True)
        cause = "gave two answers in two processes; look for random, time, hash() or a set's order"
        excerpt = difference(one, other, index)
        number = Numbering().of_sent(asked, one, index)
        yield Finding(rule="determinism", cause=cause, message=number, excerpt=excerpt)


def growth(asked: list[Message], sent: list[Message]) -> Iterator[Finding]:
    """A request that the miner made longer."""
    if sent == asked:
        return
    before = len(files.dumps(asked))
    after = len(files.dumps(sent))
    if after > _MOST_GROWTH * before + _NOTICE_BYTES:
        index = shared_prefix(asked, sent, exact=True)
        cause = f"grew the messages from {before:,} to {after:,} bytes"
        excerpt = difference(asked, sent, index)
        yield Finding(rule="growth", cause=cause, message=index, excerpt=excerpt)


def prefix(exchange: Exchange) -> Iterator[Finding]:
    """A change to a message that an earlier call has sent."""
    if exchange.prefix_break is None:
        return
    index = exchange.prefix_break.message
    cause = "changed a message that it had already sent, which breaks the prompt cache from there"
    excerpt = difference(exchange.prefix_break.earlier, exchange.sent, index)
    number = Numbering().of_break(exchange.prefix_break)
    yield Finding(rule="prefix", severity="warning", cause=cause, message=number, excerpt=excerpt)
    if exchange.unbinds_reasoning:
        signed = next(filter(None, map(signed_reasoning, exchange.sent[index:])))
        yield Finding(
            rule="thinking",
            severity="warning",
            cause=UNBINDS_REASONING,
            message=number,
            excerpt=prompt_text(signed),
        )


def service_errors(calls: Sequence[Asked]) -> Iterator[Finding]:
    """Calls that were malformed or over a limit, which the miner has gone on without."""
    for call in calls:
        if code := call.answer.code:
            cause = f"made a call that failed with {code}: {call.answer.message}"
            excerpt = _json(call.request.get("questions", call.request))
            yield Finding(rule="services", severity="warning", cause=cause, excerpt=excerpt)


def lost_cache_marks(shown: list[Message], returned: list[Message]) -> Iterator[Finding]:
    """Those that an edit dropped. The findings' indices are among the shown messages."""
    cause = "dropped a cache_control marker, without which nothing is cached"
    for index, old, new in edited_pairs(shown, returned):
        if _has_cache_mark(old) and not _has_cache_mark(new):
            yield Finding(
                rule="fields", severity="warning", cause=cause, message=index, excerpt=_json(new)
            )


def _has_cache_mark(message: Message) -> bool:
    """At any depth. Inside a text, the quotes would be escaped."""
    return b'"cache_control":' in files.dumps(message)


def difference(one: Sequence[Message], other: Sequence[Message], index: int) -> str:
    """Both versions of a message, from just before where they part."""
    sides = [_json(each[index]) if index < len(each) else "nothing" for each in (one, other)]
    start = max(len(os.path.commonprefix(sides)) - 15, 0)  # noqa: RUF071
    return "  ->  ".join(side[start : start + 70] for side in sides)


def _json(value: object) -> str:
    return files.dumps(value).decode()
