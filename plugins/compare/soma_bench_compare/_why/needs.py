"""What a solved attempt took from its conversation: the text that its solution rests on."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from posixpath import basename
from typing import Literal

from attrs import field, frozen

from soma_bench.steps import content_lines
from soma_bench.uses import Clue, UseFinder, is_name, is_symbol, is_telling, is_uncommon, readable
from soma_bench_compare._why.course import Course, Hunk, Turn

Kind = Literal["value", "changed", "context", "edit", "next"]

_TOKEN = re.compile(r"""(?P<quote>["'])(?P<quoted>[^"'\n]{3,80})(?P=quote)|\d+(?:\.\d+)+|\w+""")
_NAME = re.compile(r"[A-Za-z]{3,}")
_IS_GIVEN = re.compile(r"(?:^|[=:]|\breturn)\s*-?$")
_COMMENT = re.compile(r"\s*(?:#|//|/?\*)")
_SHORTEST_RARE_NUMBER = 3


@frozen(kw_only=True)
class Need:
    """A piece of text that the solved attempt was shown, and then used."""

    kind: Kind
    """A name or value that its patch adds; a line that its patch changes, or has as context;
    what one of its edits relied on; or what its first differing action did."""
    clue: Clue
    file: str = ""
    """The name of the file that the patch has it in."""
    hunk: Hunk | None = field(default=None, repr=False)
    deeds: tuple[str, ...] = field(default=(), repr=False)
    """Of the reply that used it."""
    beside: frozenset[str] = frozenset()
    """For a value, the other words of its line."""
    is_common: bool = False
    """It may come up by chance, so it counts only near its file or beside one of those words."""

    def lines_in(self, text: str) -> list[str]:
        """The lines of a text that show it."""
        wanted = self.clue.text
        if self.kind != "value":
            return [wanted.strip()] if self.clue.is_in(readable(text)) else []
        if wanted not in text:
            return []
        lines = content_lines(text)
        whole = _as_a_whole(wanted)
        found = [line for line in lines if wanted in line and whole.search(line)]
        if wanted.isdecimal():  # in a text that counts upwards, it is no value of anything
            following = str(int(wanted[:20]) + 1)
            others = set(lines)
            found = [line for line in found if whole.sub(following, line) not in others]
        return found

    def is_named_in(self, line: str) -> bool:
        """Whether a line has one of the words that stand beside the value in the patch."""
        return not self.beside.isdisjoint(_NAME.findall(line.lower()))


class Solution:
    """A solved attempt. Its edits are read by the rule that replay has for "needed later"."""

    def __init__(self, course: Course) -> None:
        self.course = course
        self.files = {hunk.file for hunk in course.hunks}
        self._finder = UseFinder()
        self._clues: dict[int, list[Clue]] = {}
        self.needs = [need for hunk in course.hunks for need in self._of_hunk(hunk)]
        for turn in course.editing(self.files):
            self.needs += self.needs_at(turn, "edit")

    def needs_at(self, turn: Turn, kind: Kind) -> list[Need]:
        """What the actions of one reply relied on."""
        if turn.number not in self._clues:
            uses = self._finder.uses_in(turn.number, turn)
            # An editor's verb, such as `str_replace`, is also in its tool's hints.
            verbs = [
                move.action.arguments.get("command") for move in turn.moves if move.action.file
            ]
            clues = (clue for use in uses for clue, _ in use.clues)
            self._clues[turn.number] = [clue for clue in clues if clue.text not in verbs]
        return [Need(kind=kind, clue=clue, deeds=turn.deeds) for clue in self._clues[turn.number]]

    def _of_hunk(self, hunk: Hunk) -> Iterator[Need]:
        name = basename(hunk.file)
        old: dict[Kind, tuple[str, ...]] = {"changed": hunk.removed, "context": hunk.context}
        for kind, lines in old.items():
            for line in filter(is_telling, lines):
                need = Need(kind=kind, clue=Clue(line, "lines"), file=name, hunk=hunk)
                if any(need.lines_in(move.output or "") for move in self.course.moves):
                    yield need
        was_there = {found[0] for found in _TOKEN.finditer("\n".join(hunk.removed + hunk.context))}
        values = {
            value: (line, is_common)
            for line in hunk.added
            for value, is_common in _values(line, was_there)
        }
        for value, (line, is_common) in values.items():
            beside = frozenset(_NAME.findall(line.replace(value, " ").lower())) - {"return", "self"}
            need = Need(
                kind="value",
                clue=Clue(value, "symbol"),
                file=name,
                hunk=hunk,
                beside=beside,
                is_common=is_common,
            )
            if any(map(need.lines_in, self._read_before_writing(value))):
                yield need

    def _read_before_writing(self, value: str) -> Iterator[str]:
        """What it wrote before anything showed it is its own invention."""
        whole = _as_a_whole(value)
        for turn in self.course.turns:
            yield from turn.new_inputs
            if value in turn.written and whole.search(turn.written) and turn.edits:
                return


def _values(line: str, was_there: set[str]) -> Iterator[tuple[str, bool]]:
    """The names and values of an added line, each with whether it is common."""
    is_comment = _COMMENT.match(line)
    for found in _TOKEN.finditer(line):
        token = found[0]
        if token in was_there:
            continue
        is_given = _IS_GIVEN.search(line[: found.start()]) and not line[found.end() :].strip(" ,;")
        if found["quoted"]:
            yield found["quoted"], False
            yield from ((word, False) for word in found["quoted"].split() if is_symbol(word))
        elif token[0].isdecimal():
            yield token, len(token) < _SHORTEST_RARE_NUMBER - bool(is_given)
        elif is_symbol(token):
            yield token, False
        elif not is_comment and (is_name(token) if is_given else is_uncommon(token)):
            yield token, not is_given


@lru_cache(maxsize=1024)
def _as_a_whole(value: str) -> re.Pattern[str]:
    """Not as part of a longer word, number or time. Some scripts have no spaces between words."""
    return re.compile(rf"(?<!\w)(?<!\d[.:]){re.escape(value)}(?!\w|[.:]\d)", re.ASCII)
