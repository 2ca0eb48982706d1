"""The cuts whose text the agent went and fetched again."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename

from attrs import frozen

from soma_bench.steps import Effect, Move, content_lines, deed_of, effect_of
from soma_bench_compare._why.course import Course
from soma_bench_compare._why.cut import Cut

_LINE_NUMBER = re.compile(r"^ *(\d{1,7})(?:\t|→|: )", re.MULTILINE)
_PRINTED_RANGE = re.compile(r"\b(\d{1,7}),(\d{1,7})p\b")


@frozen(kw_only=True)
class AskedAgain:
    """A move that brought back lines which the model could see nowhere when it asked."""

    cut: Cut
    move: Move
    lines: list[str]


def asked_again(course: Course) -> Iterator[AskedAgain]:
    """In the order of the moves."""
    for turn in course.turns:
        for move in turn.moves:
            if not move.output or not turn.cuts:
                continue
            effect = effect_of(move)
            for cut, back in _brought_back(turn.cuts, content_lines(move.output)):
                if not _is_for(cut, move, effect, back):
                    continue
                unseen = [line for line in back if not turn.shows_line(line)]
                if unseen and not _checks_an_edit(cut, move, course):
                    yield AskedAgain(cut=cut, move=move, lines=unseen)


def _brought_back(cuts: Iterable[Cut], lines: Sequence[str]) -> Iterable[tuple[Cut, list[str]]]:
    """An agent in a loop has the same text cut at each round, and asks again for the last only."""
    latest = {}
    for cut in cuts:
        if cut.source and (back := cut.took(lines)):
            latest[cut.source.action.title, *back] = cut, back
    return latest.values()


def _is_for(cut: Cut, move: Move, effect: Effect, back: list[str]) -> bool:
    """Whether the move was after that text. Any two outputs may have a few lines in common."""
    if cut.source is None:
        return False
    if _unfiltered(cut.source) == _unfiltered(move) and not cut.source_effect.looks:
        return True
    if deed_of(cut.source.action) == deed_of(move.action):
        return True
    if effect.edits or not (effect.looks or cut.source_effect.looks):
        return False
    lines = content_lines(move.output or "")
    shared = sum(line in cut.lines for line in lines)
    if 2 * max(shared, len(back)) < len(lines) and 2 * len(back) < len(cut.gone):
        return False
    is_of_the_file = (
        effect.shares_a_file(cut.source_effect)
        or any(basename(name) in (move.output or "") for name in cut.source_effect.files)
        or any(basename(name) in cut.before for name in effect.files)
    )
    return is_of_the_file and not _are_apart(_line_numbers(cut.source), _line_numbers(move))


def _line_numbers(move: Move) -> list[int]:
    """Those that its output has, or else the ends of the ranges that its command prints."""
    ends = [end for found in _PRINTED_RANGE.findall(move.action.command or "") for end in found]
    return [int(each) for each in _LINE_NUMBER.findall(move.output or "") or ends]


def _are_apart(one: list[int], other: list[int]) -> bool:
    """A file may have much the same code in two places."""
    return bool(one and other) and (max(one) < min(other) or max(other) < min(one))


def _unfiltered(move: Move) -> str:
    return deed_of(move.action).partition("|")[0].replace("2>&1", "").strip()


def _checks_an_edit(cut: Cut, move: Move, course: Course) -> bool:
    """Whether it runs something again after an edit, or looks at what it has just edited."""
    assert cut.source is not None
    since = course.moves_between(cut.source, move)
    if cut.source_effect.looks:
        since = since[-1:] if move.output != cut.source.output else []
    return any(effect_of(each).outdates(cut.source_effect) for each in [*since, move])
