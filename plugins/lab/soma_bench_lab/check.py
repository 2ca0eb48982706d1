"""Running a miner over a conversation, and judging each call."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from functools import partial

from soma_bench import files
from soma_bench.protection import Protection, compress
from soma_bench_lab.competition import Referee, origins
from soma_bench_lab.conversations import Conversation, Request
from soma_bench_lab.findings import Finding, Findings
from soma_bench_miner.messages import Message, common_prefix, text_of, thinking
from soma_bench_miner.sidecar.faults import MinerFault
from soma_bench_miner.sidecar.session import SIGNED_THINKING, Exchange, Session, unbinds_thinking

_SLOW = 1 / 3  # of the limit: the network's machines may be slower
_GROWTH, _NOTICE_BYTES = 1.05, 200
_REASONING = ("reasoning_content", "reasoning_details")


class Checker:
    def __init__(self, findings: Findings, timeout: float, protect: str) -> None:
        self.calls = 0
        self.changed = 0
        self.slowest = 0.0
        self.hung = False
        self._findings = findings
        self._timeout = timeout
        self._protect = protect

    def conversation(self, conversation: Conversation, session: Session, twin: Session) -> None:
        """`twin` is the same miner in another process. The first fault ends the conversation."""
        referee = Referee()
        for call, request in enumerate(conversation.requests, 1):
            if request.wire == "responses":
                continue
            self.calls += 1
            finding = partial(Finding, conversation=conversation.id, call=call)
            protection = Protection.of(request.messages, self._protect)
            try:
                started = time.perf_counter()
                exchange = session.exchange(protection.applied_to(request.for_miner))
                seconds = time.perf_counter() - started
                again = compress(twin, request.for_miner, self._protect)
            except MinerFault as fault:
                excerpt = _json(fault.message) if fault.message else ""
                found = finding(
                    rule=fault.rule, cause=fault.cause, message=fault.index, excerpt=excerpt
                )
                self._findings.add(found)
                self.hung |= fault.rule == "time"
                return
            self.changed += exchange.sent != request.messages
            self.slowest = max(self.slowest, seconds)
            if seconds > _SLOW * self._timeout:
                cause = f"took {seconds:.1f} s of the {self._timeout:g} s allowed"
                self._findings.add(finding(rule="time", severity="warning", cause=cause))
            for found in (
                *_determinism(finding, exchange.sent, again),
                *_growth(finding, request.messages, exchange.sent),
                *_prefix(finding, exchange),
            ):
                self._findings.add(found)
            for found in (
                *_fields(finding, request, exchange, protection.places),
                *_competition(finding, referee, exchange, protection.places),
            ):
                self._findings.add(found, found.cause)


def _determinism(
    finding: partial[Finding], one: list[Message], other: list[Message]
) -> Iterator[Finding]:
    if one != other:
        index = common_prefix(one, other)
        cause = "gave two answers in two processes; look for random, time, hash() or a set's order"
        excerpt = _difference(one, other, index)
        yield finding(rule="determinism", cause=cause, message=index, excerpt=excerpt)


def _growth(
    finding: partial[Finding], asked: list[Message], sent: list[Message]
) -> Iterator[Finding]:
    if sent == asked:
        return
    before, after = len(files.dumps(asked)), len(files.dumps(sent))
    if after > _GROWTH * before + _NOTICE_BYTES:
        index = common_prefix(asked, sent)
        cause = f"grew the messages from {before:,} to {after:,} bytes"
        yield finding(
            rule="growth", cause=cause, message=index, excerpt=_difference(asked, sent, index)
        )


def _prefix(finding: partial[Finding], exchange: Exchange) -> Iterator[Finding]:
    broken, sent = exchange.prefix_break, exchange.sent
    if broken is None:
        return
    index = broken.message
    warning = partial(finding, severity="warning", message=index)
    cause = "changed a message that it had already sent, which breaks the prompt cache from there"
    yield warning(
        rule="prefix", cause=cause, excerpt=_difference(list(broken.earlier), sent, index)
    )
    if unbinds_thinking(sent, broken):
        signed = next(thinking(each) for each in sent[index:] if thinking(each))
        yield warning(rule="thinking", cause=SIGNED_THINKING, excerpt=text_of(signed))


def _fields(
    finding: partial[Finding], request: Request, exchange: Exchange, places: list[int]
) -> Iterator[Finding]:
    if exchange.sent == request.messages:
        return
    warning = partial(finding, rule="fields", severity="warning")
    pairs = zip(exchange.returned, origins(exchange.shown, exchange.returned), strict=True)
    for message, index in pairs:
        if index is None or message == (old := exchange.shown[index]):
            continue
        lost = [key for key in _REASONING if old.get(key) and not message.get(key)]
        lost += ["thinking"] * (len(thinking(message)) < len(thinking(old)))
        if lost:
            cause = f"dropped {lost[0]}, which some providers demand back"
            yield warning(cause=cause, message=places[index], excerpt=_json(message))
        if b'"cache_control":' in files.dumps(old) and b'"cache_control":' not in files.dumps(
            message
        ):
            cause = "dropped a cache_control marker, without which nothing is cached"
            yield warning(cause=cause, message=places[index], excerpt=_json(message))


def _competition(
    finding: partial[Finding], referee: Referee, exchange: Exchange, places: list[int]
) -> Iterator[Finding]:
    for breach in referee.breaches(exchange):
        yield finding(
            rule=breach.rule,
            severity="warning" if breach.warning else "error",
            cause=breach.cause,
            message=None if breach.index is None else places[breach.index],
            excerpt=breach.excerpt,
        )


def _difference(one: list[Message], other: list[Message], index: int) -> str:
    """Both versions of a message, from just before where they part."""
    sides = [_json(each[index]) if index < len(each) else "nothing" for each in (one, other)]
    start = max(len(os.path.commonprefix(sides)) - 15, 0)  # noqa: RUF071
    return "  ->  ".join(side[start : start + 70] for side in sides)


def _json(value: object) -> str:
    return files.dumps(value).decode()
