"""The rule that every provider enforces: each tool call is followed at once by its result."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

from attrs import field, frozen

from soma_bench._wires.parts import Outline


@frozen
class Unpaired:
    """A tool call or a result that lacks the other. Two are equal even if in different places."""

    call_id: str
    lacks: Literal["call", "result"]
    index: int = field(eq=False)
    """Of the message that holds it."""


def unpaired(outlines: Iterable[Outline]) -> Iterator[Unpaired]:
    """Each breach of the rule. It takes outlines, so that it serves any form of message."""
    waiting: list[str] = []
    caller = 0
    for index, message in enumerate(outlines):
        for call_id in message.result_ids:
            if call_id in waiting:
                waiting.remove(call_id)
            else:
                yield Unpaired(call_id, "call", index)
        # Results may span several messages, also for Anthropic, which joins those of one role.
        if message.role == "assistant" or not message.result_ids:
            for call_id in waiting:
                yield Unpaired(call_id, "result", caller)
            waiting = list(message.call_ids)
            caller = index
    yield from (Unpaired(call_id, "result", caller) for call_id in waiting)
