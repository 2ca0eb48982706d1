"""What the report says of one solved and one unsolved attempt at a task."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from attrs import frozen

from soma_bench import Result, StepCounts
from soma_bench_compare._formats import count
from soma_bench_compare._why import leads
from soma_bench_compare._why.asked_again import AskedAgain, asked_again
from soma_bench_compare._why.course import Course
from soma_bench_compare._why.needs import Solution
from soma_bench_compare._why.parting import Parting, parting_of


@frozen(kw_only=True, eq=False)
class Side:
    """One attempt, with what is worked out only once for all of its pairs."""

    result: Result
    course: Course
    is_whole: bool
    """Its recording has all of its calls."""
    counts: StepCounts | None
    score: float | None = None
    """At a task that is only scored. Of two such attempts, the better one counts as solved."""

    @property
    def name(self) -> str:
        """As a sentence has it."""
        return f"{self.result.arm}, repetition {self.result.repetition}"

    @property
    def miner_failed(self) -> bool:
        """Whether that ended the attempt."""
        return self.result.failure is not None and self.result.failure.kind == "miner"

    @cached_property
    def asked_again(self) -> list[AskedAgain]:
        """The cuts whose text its agent fetched again."""
        return list(asked_again(self.course))

    @cached_property
    def solution(self) -> Solution:
        """Only of use if it is solved."""
        return Solution(self.course)


@frozen(kw_only=True)
class Explanation:
    """Of one pair."""

    parting: Parting | None
    """None also if a recording is missing."""
    on_parting: str
    suspects: list[leads.Lead]
    """The unsolved attempt's."""
    notes: list[str]
    """Why there are no suspects, or what else may be to blame."""
    harmless: dict[bool, list[leads.Lead]]
    """Cuts that were asked for again and are no suspects, by whether their attempt is solved."""


def explain(solved: Side, unsolved: Side) -> Explanation:
    """Where the two part, and which cuts may have cost the task."""
    parting, on_parting = None, "Without both recordings, it is unknown where they part."
    can_compare = solved.is_whole and (unsolved.is_whole or unsolved.miner_failed)
    if can_compare:
        parting = parting_of(solved.course, unsolved.course)
        on_parting = _on_parting(parting, unsolved)
    evidence, routine = [], []
    for asked in unsolved.asked_again:
        is_routine = leads.is_routine(asked.move, unsolved.course, solved.course)
        if is_routine or _is_beyond_cuts(solved, unsolved):
            routine.append(leads.as_evidence(asked))
        else:
            evidence.append(leads.as_evidence(asked))
    if can_compare and not _is_beyond_cuts(solved, unsolved):
        evidence += leads.used_by_the_solution(unsolved.course, solved.solution, parting)
        evidence = evidence or list(leads.like_its_solution(unsolved.course, solved.solution))
    suspects = leads.ranked(evidence)
    suspected = {each.change for each in suspects}
    return Explanation(
        parting=parting,
        on_parting=on_parting,
        suspects=suspects,
        notes=list(_notes(solved, unsolved, has_suspects=bool(suspects))),
        harmless={
            False: [each for each in leads.ranked(routine) if each.change not in suspected],
            True: leads.ranked(map(leads.as_evidence, solved.asked_again)),
        },
    )


def _is_beyond_cuts(solved: Side, unsolved: Side) -> bool:
    return unsolved.miner_failed or _have_one_patch(solved, unsolved)


def _have_one_patch(solved: Side, unsolved: Side) -> bool:
    return bool(solved.course.patch) and solved.course.patch == unsolved.course.patch


def _on_parting(parting: Parting | None, unsolved: Side) -> str:
    if parting is None:
        return "They never part: the model was shown the same, and took the same actions."
    turn = unsolved.course.acting_at(parting.place)
    if turn is None:
        steps = count(len(unsolved.course.turns), "step")
        cause = "its miner failed" if unsolved.miner_failed else "no cut explains that"
        return f"They part where the unsolved attempt ends, after {steps}: {cause}."
    if not parting.by_a_cut:
        what = "the model chose another action although it was shown the same"
        if parting.by_an_input:
            what = "a prompt or an action's own output differs"
        return f"They part at call {turn.number}, where {what}. No cut explains the parting."
    words = f"They part at call {turn.number}, where a miner changed what the model was shown."
    if parting.by_an_input:
        words += " A prompt or an action's own output differs there too."
    if parting.place_of_actions is None:
        return f"{words} Their actions never differ."
    return words


def _notes(solved: Side, unsolved: Side, *, has_suspects: bool) -> Iterator[str]:
    result = unsolved.result
    if unsolved.score is not None:
        yield "This task is only scored, so the attempt with the better score counts as solved."
    if unsolved.miner_failed:
        yield "The miner itself failed, which ended the attempt. That lost the task, and no cut."
        return
    if missing := [side.name for side in (solved, unsolved) if not side.is_whole]:
        yield (
            f"The recording of {' and of '.join(missing)} is missing or not whole, so it is "
            "unknown which cuts the solution needed."
        )
    elif _have_one_patch(solved, unsolved):
        yield "No cut is suspect: both made the same patch, so the checks may be unsteady."
    elif not has_suspects:
        yield f"No cut is suspect: {_why_none(unsolved)}."
    if failed := sum(turn.call.miner == "failed" for turn in unsolved.course.turns):
        yield f"The miner itself failed in {count(failed, 'call')}, which went to the model uncut."
    if any(turn.call.miner == "unmetered" for turn in unsolved.course.turns):
        yield "The proxy answered some calls by itself, so what it cut in those is unknown."
    if result.failure:
        yield f"The unsolved attempt ended with a failure ({result.failure.kind})."


def _why_none(unsolved: Side) -> str:
    turns = unsolved.course.turns
    if unsolved.result.compression.miner is None:
        return "the unsolved attempt had no miner"
    if not any(turn.call.miner for turn in turns):
        return "this compressor works inside the agent, where its cuts are not recorded"
    if not any(turn.cuts for turn in turns):
        return "the miner changed nothing in the unsolved attempt"
    return "none made the agent fetch text again, and none hid text that shows in the solution"
