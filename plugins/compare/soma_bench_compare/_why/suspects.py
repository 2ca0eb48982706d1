"""The cuts of an unsolved attempt that took text which a solved attempt used."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve, frozen

from soma_bench_compare._why.course import Course, Turn
from soma_bench_compare._why.cut import Cut
from soma_bench_compare._why.needs import Need, Solution

_LONGEST_CHANCE_NUMBER = 2


@frozen(kw_only=True)
class Missed:
    """A cut took text that the solution used, and nothing else in the request had it."""

    cut: Cut
    need: Need
    turn: Turn
    line: str


def missed_for_the_patch(unsolved: Course, solution: Solution) -> Iterator[Missed]:
    """What it lacked in its deciding turns, of all that it did not get right by itself."""
    done_by_both = _done_by_both(unsolved, solution)
    turns = deciding_turns(unsolved, solution)
    added = "\n".join(line for hunk in unsolved.hunks for line in hunk.added)
    for need in solution.needs:
        if need.hunk in unsolved.hunks or (need.deeds and need.deeds in done_by_both):
            continue
        if need.kind == "value" and need.lines_in(added):
            continue
        for turn in turns:
            yield from missed_at(turn, need)


def deciding_turns(unsolved: Course, solution: Solution) -> list[Turn]:
    """Where the attempt edited the solution's files in another way, or else its last.

    A cut that took effect only after those edits cannot have spoilt them.
    """
    done_by_both = _done_by_both(unsolved, solution)
    turns = [each for each in unsolved.editing(solution.files) if each.deeds not in done_by_both]
    return turns or unsolved.turns[-1:]


def _done_by_both(unsolved: Course, solution: Solution) -> set[tuple[str, ...]]:
    return {turn.deeds for turn in unsolved.turns} & {turn.deeds for turn in solution.course.turns}


def missed_at(turn: Turn, need: Need) -> list[Missed]:
    """The cuts that kept it from the model in this call."""
    found = [
        Missed(cut=cut, need=need, turn=turn, line=line)
        for cut in turn.cuts
        if need.clue.core in cut.searched and not _is_kept(need, cut)
        for line in _best_first(need, need.lines_in(cut.before))[:1]
    ]
    near = [each for each in found if each.cut.is_about(need.file) or need.is_named_in(each.line)]
    if need.kind in ("changed", "context") or need.is_common or near:
        found = near
    if need.is_common and need.clue.text.isdecimal():
        found = [each for each in found if need.is_named_in(each.line)]
    return [each for each in found if not _is_seen(each)]


def _is_kept(need: Need, cut: Cut) -> bool:
    return set(need.lines_in(cut.before)) <= set(need.lines_in(cut.after))


def _best_first(need: Need, lines: list[str]) -> list[str]:
    return sorted(lines, key=lambda line: not need.is_named_in(line))


def _is_seen(missed: Missed) -> bool:
    """Whether the model could still see it elsewhere, or has just written it."""
    need, texts = missed.need, missed.turn.visible
    text = need.clue.text
    if need.kind == "value":
        lines = [line for each in texts for line in need.lines_in(each)]
        if text.isdecimal() and len(text) <= _LONGEST_CHANCE_NUMBER:
            return any(line == missed.line or need.is_named_in(line) for line in lines)
        return bool(lines)
    if need.clue.form in ("lines", "fragment"):
        # A line that is quoted anywhere will do, unless its spacing is just what the cut took.
        wanted = text if text.strip() in missed.cut.after else text.strip()
        need = evolve(need, clue=evolve(need.clue, text=wanted, form="fragment"))
    return any(map(need.lines_in, texts))
