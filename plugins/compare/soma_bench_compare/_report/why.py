"""The pairs of attempts at each task that an arm lost or gained, as the page's script reads them.

It names calls and changes by their numbers. The conversations are in the attempts' own details.
"""

from __future__ import annotations

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from attrs import asdict, frozen

from soma_bench.changes import script_json
from soma_bench.metering import count_steps
from soma_bench.scores import ScoreSheet
from soma_bench.steps import loops, re_reads
from soma_bench_compare import _formats, _steps
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report.attempt import LONGEST_PATCH, Attempt
from soma_bench_compare._report.texts import read_clipped
from soma_bench_compare._scorecard import Scorecard
from soma_bench_compare._why.pair import Side, explain
from soma_bench_compare._why.reading import course_of

Json = dict[str, Any]


@frozen(kw_only=True)
class Outcome:
    """What one attempt came to."""

    place: int
    """Among the page's rows of its task."""
    repetition: int
    score: float | None
    """Where tasks are only scored."""
    merit: float
    """More is better: its score, or else whether it solved the task."""


@frozen(kw_only=True)
class Difference:
    """The pairs of attempts that make an arm's outcome at a task differ from its baseline's."""

    arm: str
    is_lost: bool
    pairs: list[tuple[Outcome, Outcome]]
    """The arm's, and the baseline's."""


@frozen
class Why:
    """One arm at one task."""

    entry: Json
    """For the page's index, which makes the grid's link from it."""
    json: bytes
    """Loaded when that link is followed."""


def differences_by_task(arms: Sequence[ArmResults], card: Scorecard) -> dict[str, list[Difference]]:
    """The page's rows are those of these arms, in order."""
    outcomes = _outcomes(arms)
    by_task = defaultdict(list)
    for name, comparison in card.comparisons.items():
        for is_lost, tasks in ((True, comparison.tasks_lost), (False, comparison.tasks_gained)):
            for task in tasks:
                pairs = [
                    (ours, theirs)
                    for ours in outcomes[name, task]
                    for theirs in outcomes[comparison.baseline, task]
                    if ours.merit != theirs.merit and (ours.merit < theirs.merit) == is_lost
                ]
                if pairs:
                    by_task[task].append(Difference(arm=name, is_lost=is_lost, pairs=pairs))
    return by_task


def whys(differences: Sequence[Difference], attempts: Mapping[int, Attempt]) -> list[Why]:
    """Those of one task. A baseline's attempts are studied once, however many arms differ."""
    side = cache(lambda outcome: _side(attempts[outcome.place], outcome.score))
    return [
        _why(each, [(side(ours), side(theirs)) for ours, theirs in each.pairs])
        for each in differences
    ]


def _outcomes(arms: Sequence[ArmResults]) -> defaultdict[tuple[str, str], list[Outcome]]:
    """Of the attempts that have one, by arm and task, in the order of their repetitions."""
    rows = [(arm, result) for arm in arms for result in arm.results]
    scores = ScoreSheet((arm.name, result) for arm, result in rows if arm.only_scores).by_attempt()
    found: defaultdict[tuple[str, str], list[Outcome]] = defaultdict(list)
    places = Counter[str]()
    for arm, result in rows:
        task = result.benchmark_id
        place = places[task]
        places[task] += 1
        score: float | None = None
        merit: float | None = result.solved
        if arm.only_scores and (main := arm.main_score):
            score = scores.get((task, arm.name, result.repetition), {}).get(main.name)
            merit = score if score is None or main.higher_is_better else -score
        if merit is not None:
            outcome = Outcome(place=place, repetition=result.repetition, score=score, merit=merit)
            insort(found[arm.name, task], outcome, key=lambda each: each.repetition)
    return found


def _side(attempt: Attempt, score: float | None) -> Side:
    result, folder, calls = attempt.result, attempt.folder, attempt.calls
    conversation = attempt.conversation
    patch = read_clipped(folder.patch, LONGEST_PATCH) if folder else None
    course = course_of(calls, conversation.tracker, conversation.held, patch or "")
    is_whole = bool(calls) and sum(call.usage.calls for call in calls) >= result.usage.calls
    counts = result.step_counts or (count_steps(calls) if is_whole else None)
    return Side(result=result, course=course, is_whole=is_whole, counts=counts, score=score)


def _why(difference: Difference, sides: list[tuple[Side, Side]]) -> Why:
    pairs = [_pair(*each, is_lost=difference.is_lost) for each in sides]
    ours, theirs = (list(dict.fromkeys(each)) for each in zip(*sides, strict=True))
    # The page opens with the pair that tells most: one with a lead, that stays alike longest.
    pairs.sort(key=lambda pair: (not pair["suspects"], -(pair["actionsAt"] or 0)))
    data = {
        "pairs": pairs,
        "ours": {each.result.repetition: _side_json(each) for each in ours},
        "theirs": {each.result.repetition: _side_json(each) for each in theirs},
        "meanings": _steps.MEANINGS,
    }
    entry = {
        "task": ours[0].result.benchmark_id,
        "arm": difference.arm,
        "isLost": difference.is_lost,
        "repetitions": list(dict.fromkeys(pair["ours"] for pair in pairs)),
    }
    return Why(entry, script_json(data))


def _pair(ours: Side, theirs: Side, *, is_lost: bool) -> Json:
    found = explain(theirs, ours) if is_lost else explain(ours, theirs)
    parting = found.parting
    return {
        "ours": ours.result.repetition,
        "theirs": theirs.result.repetition,
        "partsAt": parting.place if parting else None,
        "actionsAt": parting.place_of_actions if parting else None,
        "onParting": found.on_parting,
        "notes": found.notes,
        "suspects": [asdict(each) for each in found.suspects],
        "harmless": {
            "ours": [asdict(each) for each in found.harmless[not is_lost]],
            "theirs": [asdict(each) for each in found.harmless[is_lost]],
        },
    }


def _side_json(side: Side) -> Json:
    counts = asdict(side.counts) if side.counts else {}
    facts = [(label, _formats.whole(counts.get(name))) for name, label in _steps.COUNTS.items()]
    if side.score is not None:
        facts.insert(0, ("Score", f"{side.score:.4g}"))
    # Finding them takes time, and most attempts have none.
    read_again = [] if counts.get("re_reads") == 0 else re_reads(side.course.moves)
    return {
        "facts": facts,
        "steps": [turn.number for turn in side.course.acting],
        "reReads": [move.call for move in read_again],
        "loops": [move.call for move in loops(side.course.moves)],
    }
