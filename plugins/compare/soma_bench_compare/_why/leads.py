"""The suspect cuts of a pair of attempts, best first, each with its evidence in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from attrs import frozen

from soma_bench.steps import Move, deed_of
from soma_bench_compare._why.asked_again import AskedAgain
from soma_bench_compare._why.course import Course
from soma_bench_compare._why.cut import Cut
from soma_bench_compare._why.likeness import like_the_solution
from soma_bench_compare._why.needs import Solution
from soma_bench_compare._why.parting import Parting
from soma_bench_compare._why.suspects import Missed, deciding_turns, missed_at, missed_for_the_patch

_WEIGHTS = {
    "value": 8,
    "changed": 5,
    "edit": 4,
    "asked_again": 4,
    "next": 3,
    "context": 1,
    "like": 1,
}
_USES = {
    "value": "The solution adds a name or value that is in the cut text",
    "changed": "The solution changes lines that are in the cut text",
    "context": "The solution changes the code next to lines that are in the cut text",
    "edit": "The solved attempt's edit relied on text that was cut here",
    "next": "Where their actions first differ, the solved attempt used text that was cut here",
}
_MOST_QUOTES = 3
_LONGEST_QUOTE = 200


@frozen(kw_only=True)
class Evidence:
    """One reason to look at a cut."""

    kind: str
    words: str
    call: int
    """The call at which the model lacked the text."""
    quotes: list[str]
    action: str = ""
    """The one that asked again."""


@frozen(kw_only=True)
class Lead:
    """A cut, by its index among its attempt's changes."""

    change: int
    evidence: list[Evidence]


def used_by_the_solution(
    unsolved: Course, solution: Solution, parting: Parting | None
) -> Iterator[tuple[Cut, Evidence]]:
    """The evidence of each kind for each cut."""
    missed = list(missed_for_the_patch(unsolved, solution))
    place = parting.place_of_actions if parting else None
    solved_at, unsolved_at = solution.course.acting_at(place), unsolved.acting_at(place)
    if solved_at and unsolved_at:
        needs = solution.needs_at(solved_at, "next")
        missed += [each for need in needs for each in missed_at(unsolved_at, need)]
    by_kind: defaultdict[tuple[Cut, str], list[Missed]] = defaultdict(list)
    told = set()
    for each in missed:
        # An edit and the patch that it makes have the same text, which is one piece of evidence.
        if (key := (each.cut, each.need.clue.text.strip())) not in told:
            told.add(key)
            by_kind[each.cut, each.need.kind].append(each)
    for (cut, kind), found in by_kind.items():
        call = found[0].turn.number
        words = f"{_USES[kind]}, and the model could not see it at call {call}."
        quotes = _quotes(_around(each.need.clue.text, each.line) for each in found)
        yield cut, Evidence(kind=kind, words=words, call=call, quotes=quotes)


def like_its_solution(unsolved: Course, solution: Solution) -> Iterator[tuple[Cut, Evidence]]:
    """Weak evidence, for a pair that has no other."""
    for turn in deciding_turns(unsolved, solution)[:1]:
        by_cut = defaultdict(list)
        for cut, line in like_the_solution(solution.course, turn):
            by_cut[cut].append(line)
        words = (
            "A weak sign: a cut line has words of a line that the solution changes, and the model "
            f"could not see it at call {turn.number}."
        )
        for cut, lines in by_cut.items():
            yield cut, Evidence(kind="like", words=words, call=turn.number, quotes=_quotes(lines))


def as_evidence(asked: AskedAgain) -> tuple[Cut, Evidence]:
    """Of one move that asked again."""
    move = asked.move
    words = f"The agent asked for the cut text again at call {move.call}."
    return asked.cut, Evidence(
        kind="asked_again",
        words=words,
        call=move.call,
        quotes=_quotes(asked.lines),
        action=move.action.title,
    )


def is_routine(move: Move, course: Course, other: Course) -> bool:
    """Whether the other attempt took that action as often, so that it needs no cut to explain."""

    def times(moves: list[Move]) -> int:
        deed = deed_of(move.action, across_attempts=True)
        return sum(deed_of(each.action, across_attempts=True) == deed for each in moves)

    return times(other.moves) >= times([each for each in course.moves if each.call <= move.call])


def ranked(evidence: Iterable[tuple[Cut, Evidence]]) -> list[Lead]:
    """By the kinds of evidence that each cut has, then by how much, and then the earliest."""
    by_cut = defaultdict(list)
    for cut, each in evidence:
        by_cut[cut.index].append(each)
    leads = [
        Lead(change=index, evidence=sorted(found, key=lambda each: -_WEIGHTS[each.kind]))
        for index, found in sorted(by_cut.items())
    ]
    return sorted(leads, key=lambda lead: (-_weight(lead), -len(lead.evidence)))


def _weight(lead: Lead) -> int:
    return sum(_WEIGHTS[kind] for kind in {each.kind for each in lead.evidence})


def _around(text: str, line: str) -> str:
    """The line from a place at which its quote will reach this text."""
    start = line.find(text) - _LONGEST_QUOTE // 2
    return f"…{line[start:]}" if start > 0 and len(line) > _LONGEST_QUOTE else line


def _quotes(lines: Iterable[str]) -> list[str]:
    first = list(dict.fromkeys(lines))[:_MOST_QUOTES]
    return [each if len(each) <= _LONGEST_QUOTE else f"{each[:_LONGEST_QUOTE]}…" for each in first]
