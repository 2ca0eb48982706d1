"""What a provider demands of a message list, so that its refusal is laid to the miner at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from attrs import field, frozen

from soma_bench import Message, Wire
from soma_bench.messages import Outline, Unpaired, blocks, outline, signed_reasoning, unpaired
from soma_bench_miner._faults import MinerFault

_HEADLINES = {"pairing": "broke tool-call pairing", "structure": "made a bad message"}
_CALLS_REMEMBERED = 2


@frozen
class Flaw:
    """Equal to another if it is the same flaw, even in another place."""

    rule: str
    cause: str
    """Continues "message N ..."."""
    index: int = field(eq=False)


class _Examined(NamedTuple):
    """What can be told of a message without its neighbours."""

    message: Message
    causes: tuple[str, ...]
    outline: Outline
    reasoning: list[Message]


class StructureCheck:
    """Judges one session's answers. Each repeats most of the last, which is not examined again."""

    def __init__(self) -> None:
        self._known: dict[tuple[Wire, int], _Examined] = {}
        """By the `id` of each message, which stays its own while the entry holds on to it."""

    def require_no_new_flaws(self, wire: Wire, before: list[Message], after: list[Message]) -> None:
        """Raise `MinerFault` for a flaw that the agent's own messages did not have."""
        if before and not after:
            raise MinerFault("structure", "left no message to send")
        if len(self._known) > _CALLS_REMEMBERED * (len(before) + len(after)):
            self._known.clear()
        if self._has_only_sound_edits(wire, before, after):
            return
        examined = [self._examined(wire, each) for each in after]
        found = [*_flaws_in(wire, examined), *_altered_reasoning(before, examined)]
        if not found:
            return
        excused = Counter(flaws(wire, before))
        for flaw in found:
            excused[flaw] -= 1
            if excused[flaw] < 0:
                cause = f"{_HEADLINES[flaw.rule]}: message {flaw.index} {flaw.cause}"
                raise MinerFault(flaw.rule, cause, flaw.index, after[flaw.index])

    def _has_only_sound_edits(
        self, wire: Wire, before: list[Message], after: list[Message]
    ) -> bool:
        """Each message is the agent's own, or takes its place and has no flaw of any kind."""
        if len(before) != len(after):
            return False
        for old, new in zip(before, after, strict=True):
            if new is not old:
                edited, original = self._examined(wire, new), self._examined(wire, old)
                if edited.causes or edited.outline != original.outline:
                    return False
                if edited.reasoning != original.reasoning:
                    return False
        return True

    def _examined(self, wire: Wire, message: Message) -> _Examined:
        key = (wire, id(message))
        if key not in self._known:
            self._known[key] = _examine(wire, message)
        return self._known[key]


def flaws(wire: Wire, messages: list[Message]) -> Iterator[Flaw]:
    """Each reason for which a provider would refuse the list."""
    return _flaws_in(wire, [_examine(wire, each) for each in messages])


def _examine(wire: Wire, message: Message) -> _Examined:
    # A miner writes no Responses item itself: the Chat view does, and refuses a bad message.
    malformed = _MESSAGE_RULES.get(wire)
    causes = tuple(malformed(message)) if malformed else ()
    return _Examined(message, causes, outline(message), signed_reasoning(message))


def _flaws_in(wire: Wire, messages: list[_Examined]) -> Iterator[Flaw]:
    for index, message in enumerate(messages):
        for cause in message.causes:
            yield Flaw("structure", cause, index)
    outlines = [each.outline for each in messages]
    for each in _unanswered(outlines) if wire == "responses" else unpaired(outlines):
        if each.lacks == "call":
            cause = f"answers {each.call_id:.80}, which is no open call before it"
        else:
            cause = f"calls {each.call_id:.80}, but no result follows it"
        yield Flaw("pairing", cause, each.index)


def _unanswered(items: Iterable[Outline]) -> Iterator[Unpaired]:
    """Responses has an item for each call, whose output may come any time later."""
    waiting: list[Unpaired] = []
    for index, item in enumerate(items):
        waiting += [Unpaired(call_id, "result", index) for call_id in item.call_ids]
        for call_id in item.result_ids:
            if (call := Unpaired(call_id, "result", index)) in waiting:
                waiting.remove(call)
            else:
                yield Unpaired(call_id, "call", index)
    yield from waiting


def _malformed_for_chat(message: Message) -> Iterator[str]:
    yield from _malformed(message, ("system", "developer", "user", "assistant", "tool", "function"))
    calls = message.get("tool_calls")
    if calls is None:
        return
    if not isinstance(calls, list) or not calls:
        yield "has tool_calls that is not a list of calls"
        return
    for call in calls:
        match call:
            case {"function": {"name": str(), "arguments": str()}}:
                pass
            case _:
                yield "has a tool call without a name and arguments as text"


def _malformed_for_anthropic(message: Message) -> Iterator[str]:
    yield from _malformed(message, ("user", "assistant"))
    yield from _blank_blocks(message)
    content = message.get("content")
    if content == [] or _is_blank(content):
        yield "is blank"
    results = blocks(message, "tool_result")
    if results != blocks(message)[: len(results)]:
        yield "has text ahead of its tool results"
    for result in results:
        yield from _malformed_content(result.get("content") or "")
        yield from _blank_blocks(result)
    if not all(isinstance(call.get("input"), dict) for call in blocks(message, "tool_use")):
        yield "has a tool call whose input is not an object"


_MESSAGE_RULES = {"chat": _malformed_for_chat, "anthropic": _malformed_for_anthropic}


def _malformed(message: Message, roles: tuple[str, ...]) -> Iterator[str]:
    """The rules that the APIs share."""
    role = message.get("role")
    if role not in roles:
        yield f"has the role {role!r:.40}"
    if message.get("content") is not None:
        yield from _malformed_content(message["content"])
    elif role != "assistant" or not (message.get("tool_calls") or message.get("function_call")):
        yield "has no content"


def _malformed_content(content: object) -> Iterator[str]:
    if isinstance(content, str):
        return
    if not isinstance(content, list):
        yield f"has content of type {type(content).__name__}, not text or a list of parts"
        return
    for part in content:
        if not isinstance(part, dict) or not isinstance(part.get("type"), str):
            yield "has a content part with no type"
        elif part["type"] == "text" and not isinstance(part.get("text"), str):
            yield "has a text part with no text"


def _blank_blocks(holder: Message) -> Iterator[str]:
    for block in blocks(holder, "text"):
        if _is_blank(block.get("text")):
            yield "has a blank text block"


def _is_blank(text: object) -> bool:
    return isinstance(text, str) and not text.strip()


def _altered_reasoning(before: list[Message], after: list[_Examined]) -> Iterator[Flaw]:
    reasoned = [(index, each) for index, each in enumerate(after) if each.reasoning]
    if not reasoned:
        return
    originals = set(map(id, before))
    kept = [
        (index, block)
        for index, each in reasoned
        if id(each.message) not in originals
        for block in each.reasoning
    ]
    if not kept:
        return
    signed = [block for each in before for block in signed_reasoning(each)]
    for index, block in kept:
        if block not in signed:
            yield Flaw("structure", "has altered reasoning, which voids its signature", index)
