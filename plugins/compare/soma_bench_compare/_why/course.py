"""One attempt as the analysis reads it: what the model was shown at each step, and what it did."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from posixpath import basename
from typing import Any

from attrs import field, frozen

from soma_bench import Message
from soma_bench.messages import as_chat, messages_of, preamble_of
from soma_bench.recording import Call
from soma_bench.steps import Move, content_lines, deed_of, effect_of, without_noise
from soma_bench.uses import Aliases, strings_in
from soma_bench_compare._why.cut import Cut


@frozen(kw_only=True)
class Hunk:
    """One part of a patch. Its lines are without their signs."""

    file: str
    removed: tuple[str, ...]
    added: tuple[str, ...]
    context: tuple[str, ...] = field(eq=False)


@frozen(kw_only=True, eq=False)
class Turn:
    """A call that gave the agent a reply."""

    call: Call = field(repr=False)
    moves: list[Move]
    cuts: list[Cut]
    """All that were in effect in its request."""
    new_inputs: list[str] = field(repr=False)
    """The prompts and outputs that no earlier request had, before any cut."""

    @property
    def number(self) -> int:
        """Its call's."""
        return self.call.number

    @property
    def preamble(self) -> list[Any]:
        """With `messages` and `reply`, this makes it an `AgentCall`."""
        return list(filter(None, preamble_of(self.call.wire, self.call.request).values()))

    @property
    def messages(self) -> list[Message]:
        """As the agent sent them."""
        return messages_of(self.call.wire, self.call.request)

    @property
    def reply(self) -> Message | None:
        """The model's."""
        return self.call.reply

    @cached_property
    def inputs(self) -> list[str]:
        """What is new in it, in a form in which two attempts can be compared."""
        return sorted(map(without_noise, self.new_inputs))

    @cached_property
    def deeds(self) -> tuple[str, ...]:
        """Its actions, in such a form."""
        return tuple(sorted(deed_of(each.action, across_attempts=True) for each in self.moves))

    @cached_property
    def edits(self) -> bool:
        """Whether an action is meant to change a file, even if its tool refused."""
        return any(effect_of(Move(call=each.call, action=each.action)).edits for each in self.moves)

    @cached_property
    def written(self) -> str:
        """The text of its actions."""
        return "\n".join(strings_in([each.action.arguments for each in self.moves]))

    @cached_property
    def visible(self) -> list[str]:
        """Each text that the model was sent, and then its own actions."""
        texts = []
        for message in as_chat(self.call.provider_wire, self.call.sent or self.call.request):
            texts += [message["content"], message.get("reasoning_content", "")]
            texts += [each["function"]["arguments"] for each in message.get("tool_calls", ())]
        return [*map(Aliases.defined_in(texts).written_out, filter(None, texts)), self.written]

    @cached_property
    def _visible_lines(self) -> str:
        return "\n".join(line for text in self.visible[:-1] for line in content_lines(text))

    def shows_line(self, line: str) -> bool:
        """Whether the model was sent one of `content_lines`. A number must be a line of its own."""
        if line.isdecimal():
            return f"\n{line}\n" in f"\n{self._visible_lines}\n"
        return line in self._visible_lines


@frozen(kw_only=True, eq=False)
class Course:
    """An attempt's turns and its patch."""

    turns: list[Turn]
    moves: list[Move]
    patch: str = field(repr=False)
    hunks: list[Hunk]

    @cached_property
    def acting(self) -> list[Turn]:
        """The turns with an action, and the last. Others, as for a title, come at any moment."""
        return [
            turn for turn in self.turns if turn.moves or not self.moves or turn is self.turns[-1]
        ]

    def acting_at(self, place: int | None) -> Turn | None:
        """One of those, if there are so many."""
        return self.acting[place] if place is not None and place < len(self.acting) else None

    def editing(self, files: Collection[str]) -> list[Turn]:
        """The turns that edit one of these files, or if none does so by name, those that edit."""
        names = [basename(file) for file in files]
        edits = [turn for turn in self.turns if turn.edits]
        named = [turn for turn in edits if any(name in turn.written for name in names)]
        is_changed = not files or any(hunk.file in files for hunk in self.hunks)
        return named or (edits if is_changed else [])

    def moves_between(self, first: Move, last: Move) -> list[Move]:
        """Without those two."""
        return self.moves[self.moves.index(first) + 1 : self.moves.index(last)]
