"""What a provider demands of a message list."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from attrs import field, frozen

from soma_bench.messages import blocks, call_ids, result_ids
from soma_bench_miner.messages import Message, thinking
from soma_bench_miner.sidecar.faults import MinerFault

_ROLES = {
    "chat": ("system", "developer", "user", "assistant", "tool", "function"),
    "anthropic": ("user", "assistant"),
}


@frozen
class Flaw:
    """Equal to another if it is the same flaw, even in another place."""

    rule: str
    cause: str
    index: int = field(eq=False)


def require_no_new_flaws(wire: str, before: list[Message], after: list[Message]) -> None:
    """Raise `MinerFault` for a flaw that the agent's own messages did not have."""
    if before and not after:
        raise MinerFault("structure", "left no message to send")
    found = list(flaws(wire, after))
    excused = Counter(flaws(wire, before) if found else ())
    for flaw in [*found, *_altered_thinking(before, after)]:
        excused[flaw] -= 1
        if excused[flaw] < 0:
            what = "broke tool-call pairing" if flaw.rule == "pairing" else "made a bad message"
            cause = f"{what}: message {flaw.index} {flaw.cause}"
            raise MinerFault(flaw.rule, cause, flaw.index, after[flaw.index])


def flaws(wire: str, messages: list[Message]) -> Iterator[Flaw]:
    for index, message in enumerate(messages):
        for cause in _malformed(wire, message):
            yield Flaw("structure", cause, index)
    yield from _unpaired(wire, messages)


def _malformed(wire: str, message: Message) -> Iterator[str]:
    role, content = message.get("role"), message.get("content")
    if role not in _ROLES[wire]:
        yield f"has the role {role!r:.40}"
    if content is None:
        if role != "assistant" or not (message.get("tool_calls") or message.get("function_call")):
            yield "has no content"
    else:
        yield from _malformed_content(wire, content)
    if wire == "chat":
        yield from _malformed_calls(message.get("tool_calls"))
        return
    if content == [] or (isinstance(content, str) and not content.strip()):
        yield "is blank"
    results = blocks(message, "tool_result")
    if results != blocks(message)[: len(results)]:
        yield "has text ahead of its tool results"
    for result in results:
        yield from _malformed_content(wire, result.get("content") or "")
    if not all(isinstance(call.get("input"), dict) for call in blocks(message, "tool_use")):
        yield "has a tool call whose input is not an object"


def _malformed_content(wire: str, content: object) -> Iterator[str]:
    if not isinstance(content, str | list):
        yield f"has content of type {type(content).__name__}, not text or a list of parts"
    for part in content if isinstance(content, list) else ():
        if not isinstance(part, dict) or not isinstance(part.get("type"), str):
            yield "has a content part with no type"
        elif part["type"] == "text" and not isinstance(part.get("text"), str):
            yield "has a text part with no text"
        elif part["type"] == "text" and wire == "anthropic" and not part["text"].strip():
            yield "has a blank text block"


def _malformed_calls(calls: object) -> Iterator[str]:
    if calls is None:
        return
    if not isinstance(calls, list) or not calls:
        yield "has tool_calls that is not a list of calls"
        return
    for call in calls:
        function = call.get("function") if isinstance(call, dict) else None
        if not isinstance(function, dict) or not all(
            isinstance(function.get(key), str) for key in ("name", "arguments")
        ):
            yield "has a tool call without a name and arguments as text"


def _unpaired(wire: str, messages: list[Message]) -> Iterator[Flaw]:
    waiting: list[str] = []
    caller = 0
    for index, message in enumerate([*messages, {}]):
        for each in result_ids(message):
            if each in waiting:
                waiting.remove(each)
            else:
                yield Flaw("pairing", f"answers {each:.80}, which is no open call before it", index)
        # Anthropic joins neighbours of one role, so its results may also span messages.
        if not result_ids(message) or (wire == "anthropic" and message.get("role") != "user"):
            for each in waiting:
                yield Flaw("pairing", f"calls {each:.80}, but no result follows it", caller)
            waiting, caller = call_ids(message), index


def _altered_thinking(before: list[Message], after: list[Message]) -> Iterator[Flaw]:
    signed = None
    for index, message in enumerate(after):
        for block in thinking(message):
            if signed is None:
                signed = [each for old in before for each in thinking(old)]
            if block not in signed:
                yield Flaw("structure", "has altered reasoning, which voids its signature", index)
