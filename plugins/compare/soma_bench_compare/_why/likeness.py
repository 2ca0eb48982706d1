"""The last resort: a cut line that is only like one of the solution's, in the words that it has."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from soma_bench.steps import content_lines
from soma_bench_compare._why.course import Course, Turn
from soma_bench_compare._why.cut import Cut

_WORD = re.compile(r"[^\W\d_]+|\d+")
_THOUSANDS = re.compile(r"(?<=\d)[,_](?=\d{3})")
_MOST_WORDS = 40
"""A longer line has any few words by chance."""


def like_the_solution(solved: Course, turn: Turn) -> Iterator[tuple[Cut, str]]:
    """Each line that alone fits a change, of those that only the solved attempt could see."""
    shown = _lines(text for each in solved.turns for text in each.new_inputs)
    lost = {line: _words(line) for cut in turn.cuts for line in cut.gone & shown}
    for wanted in _telling_words(solved, turn):
        fitting = [line for line, words in lost.items() if wanted <= words]
        unseen = [line for line in fitting if not turn.shows_line(line)]
        if len(unseen) == 1 and len(lost[unseen[0]]) <= _MOST_WORDS:
            yield from ((cut, unseen[0]) for cut in turn.cuts if unseen[0] in cut.gone)


def _telling_words(solved: Course, turn: Turn) -> Iterator[set[str]]:
    """Of each added line that the turn lacked: its new words, and those that it keeps."""
    visible = [_words(line) for line in _lines(turn.visible)]
    for hunk in solved.hunks:
        removed = _words("\n".join(hunk.removed))
        old = removed | _words("\n".join(hunk.context))
        for words in map(_words, hunk.added):
            new = words - old
            if new and not any(new <= each for each in visible):
                yield from filter(None, [new, words & removed])


def _lines(texts: Iterable[str]) -> set[str]:
    return {line for text in texts for line in content_lines(text)}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_THOUSANDS.sub("", text).lower()))
