"""Running a forwarding proxy over conversations, and judging each call.

It is no entry for the competition, may change tools and the system prompt, and may call the model
itself. What is left is whether agent and provider would still understand each other.
"""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from soma_bench import Message, files
from soma_bench.changes import Numbering
from soma_bench.messages import outline, signed_reasoning, to_chat, unpaired
from soma_bench.recording import PrefixTracker
from soma_bench_lab._check import contract, fields, harm
from soma_bench_lab._check.findings import Finding, Findings
from soma_bench_lab._forwarded.session import Passage, ProxySession, is_changed, is_streamed
from soma_bench_lab._sources.conversations import Conversation, Request
from soma_bench_miner import Exchange, MinerFault


class ProxyChecker:
    """Collects the findings and the totals of one proxy."""

    def __init__(self) -> None:
        self.findings = Findings()
        self.calls = 0
        self.changed = 0
        self.changed_preambles = 0
        """Calls whose tools or top-level system prompt it changed."""
        self.provider_calls = 0
        self.slowest = 0.0
        self.has_hung = False

    def check(self, conversation: Conversation, session: ProxySession) -> None:
        """The first fault ends the conversation."""
        prefixes = PrefixTracker()
        for call, request in conversation.numbered():
            if not request.billed:  # the scripted provider would not refuse it
                continue
            self.calls += 1
            try:
                passage = session.send(request)
            except MinerFault as fault:
                finding = contract.of_fault(fault)
                self.findings.add(evolve(finding, conversation=conversation.id, call=call))
                self.has_hung = fault.rule == "time"
                return
            self._count(request, passage)
            found = list(contract.slowness(passage.seconds, session.timeout))
            if sent := passage.forwarded:
                found += [*_of_answer(request, passage), *_of_request(request, sent, prefixes)]
            for finding in found:
                self.findings.add(evolve(finding, conversation=conversation.id, call=call))

    def _count(self, request: Request, passage: Passage) -> None:
        self.changed += is_changed(request, passage)
        self.provider_calls += len(passage.arrivals)
        self.slowest = max(self.slowest, passage.seconds)
        if passage.forwarded and passage.forwarded.preamble != request.preamble:
            self.changed_preambles += 1


def _of_answer(request: Request, passage: Passage) -> Iterator[Finding]:
    excerpt = passage.answer[:2000].decode(errors="replace")
    if passage.is_streamed != is_streamed(request):
        cause = "answered a streamed call whole, or a whole one with a stream"
        yield Finding(rule="reply", cause=cause, excerpt=excerpt)
    elif request.reply and not _has_tool_calls_of(request.reply, passage.answer):
        cause = "left the model's tool call out of its answer"
        yield Finding(rule="reply", cause=cause, excerpt=excerpt)


def _has_tool_calls_of(reply: Message, answer: bytes) -> bool:
    """A proxy may give them other ids, or other names."""
    calls = [call for message in to_chat(reply) for call in message.get("tool_calls", ())]
    return all(
        call["id"].encode() in answer or files.dumps(call["function"]["name"]) in answer
        for call in calls
    )


def _of_request(request: Request, sent: Request, prefixes: PrefixTracker) -> Iterator[Finding]:
    known = set(unpaired(map(outline, request.messages)))
    for breach in unpaired(map(outline, sent.messages)):
        if breach not in known:
            cause = f"left the id {breach.call_id} without its tool {breach.lacks}"
            number = Numbering().of_sent(request.messages, sent.messages, breach.index)
            yield Finding(rule="pairing", cause=cause, message=number)
    for finding in contract.growth(request.messages, sent.messages):
        yield evolve(finding, severity="warning")  # such as by instructions for a tool of its own
    found = prefixes.follow(request.messages, sent.messages)
    unbinds = bool(found and any(map(signed_reasoning, sent.messages[found.message + 1 :])))
    exchange = Exchange(request.messages, sent.messages, sent.messages, found, unbinds)
    yield from contract.prefix(exchange)
    if sent.wire == request.wire:
        yield from contract.lost_cache_marks(request.messages, sent.messages)
        yield from fields.lost_fields(request.messages, sent.messages)
        yield from harm.arguments(request.messages, sent.messages)
    yield from harm.errors(request.messages, sent.messages)
