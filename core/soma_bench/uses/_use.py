"""One use of earlier output, and what is missing of it in a miner's request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import evolve, field, frozen

from soma_bench._model.work import Message
from soma_bench.messages import to_chat
from soma_bench.uses._aliases import Aliases
from soma_bench.uses._matching import Clue, readable

Kind = Literal["edit", "path", "symbol"]


@frozen(kw_only=True)
class Use:
    """An action that relied on earlier output."""

    call: int
    """The call, from 1, whose reply holds the action."""
    kind: Kind
    excerpt: str
    """The start of the action."""
    evidence: tuple[str, ...]
    message: int
    """The latest message, from 0, that showed the first of the evidence."""
    clues: tuple[tuple[Clue, int], ...] = field(default=(), repr=False)
    """How each piece of evidence is looked for, and the message that showed it."""


def missing_evidence(use: Use, sent: Sequence[Message]) -> tuple[str, ...]:
    """The evidence that is nowhere in these messages. The use is cut if there is any."""
    return tuple(clue.text for clue, _ in _missing(use, sent))


def as_cut(use: Use, sent: Sequence[Message]) -> Use | None:
    """The use with only the evidence that these messages lack, or None if they lack none."""
    missing = _missing(use, sent)
    if not missing:
        return None
    evidence = tuple(clue.text for clue, _ in missing)
    return evolve(use, evidence=evidence, message=missing[0][1], clues=tuple(missing))


def _missing(use: Use, sent: Sequence[Message]) -> list[tuple[Clue, int]]:
    # Most evidence is still where it was, which spares reading the whole request.
    in_place = {index: list(_texts(sent[index : index + 1])) for _, index in use.clues}
    moved = [(clue, index) for clue, index in use.clues if not _has(in_place[index], clue)]
    if not moved:
        return []
    texts = list(_texts(sent))
    aliases = Aliases.defined_in([text for _, text in texts])
    if aliases.paths:
        texts += [(role, aliases.written_out(text)) for role, text in texts]
    return [(clue, index) for clue, index in moved if not _has(texts, clue)]


def _has(texts: list[tuple[str, str]], clue: Clue) -> bool:
    return any(
        clue.is_in(text) for role, text in texts if role != "assistant" or not clue.is_repeated
    )


def _texts(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """Each text, after the role of its message."""
    for message in messages:
        for part in to_chat(message):
            arguments = [call["function"]["arguments"] for call in part.get("tool_calls", ())]
            for text in filter(None, [part["content"], part.get("reasoning_content"), *arguments]):
                yield part["role"], readable(text)
