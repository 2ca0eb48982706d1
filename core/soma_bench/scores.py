"""Each attempt's scores, with every loss kept in: one that was never scored counts as no work."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from attrs import frozen

from soma_bench._model.findings import Score
from soma_bench._model.results import Result
from soma_bench._model.tasks import AttemptKey

__all__ = ["ScoreSheet", "is_scored"]


@frozen
class _Entry:
    task: str
    arm: str
    repetition: int
    grader: str | None
    scores: tuple[Score, ...]


class ScoreSheet:
    """The scores of a run's arms.

    Only a scored attempt tells what no work is worth, so it needs the rows of every arm.
    """

    def __init__(self, results: Iterable[tuple[str, Result]] = ()) -> None:
        """Each result comes with the name of its arm."""
        self.main: Score | None = None
        """The first typed score that a grader gave."""
        self._entries: list[_Entry] = []
        self._graders_that_resolve: set[str | None] = set()
        for arm, result in results:
            self.add(arm, result)

    def add(self, arm: str, result: Result) -> None:
        """Enter a result, unless it does not count for its arm."""
        if result.set_aside_for:
            return
        evaluation = result.evaluation
        grader = result.metadata.get("grader")
        self.main = self.main or evaluation.score
        if evaluation.status == "completed" and evaluation.resolved is not None:
            self._graders_that_resolve.add(grader)
        scores = _scores(result)
        if scores or result.solved is False:
            self._entries.append(
                _Entry(result.benchmark_id, arm, result.repetition, grader, scores)
            )

    @property
    def only_scores(self) -> bool:
        """No task here is resolved or not, so a resolve rate would hold nothing but the losses."""
        return not self._graders_that_resolve and any(each.scores for each in self._entries)

    def by_task(self, arm: str) -> dict[str, dict[str, float]]:
        """For each score's name, the arm's mean on each task."""
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for entry, scores in self._with_losses():
            if entry.arm == arm:
                for name, value in scores.items():
                    found[name][entry.task].append(value)
        return {
            name: {task: fmean(values) for task, values in tasks.items()}
            for name, tasks in found.items()
        }

    def by_attempt(self) -> dict[AttemptKey, dict[str, float]]:
        """For each attempt that counts, the value of each score."""
        return {
            (entry.task, entry.arm, entry.repetition): scores
            for entry, scores in self._with_losses()
        }

    def _with_losses(self) -> Iterator[tuple[_Entry, dict[str, float]]]:
        of_task = {each.task: each.scores for each in self._entries if each.scores}
        of_grader = {each.grader: each.scores for each in self._entries if each.scores}
        for entry in self._entries:
            if entry.scores:
                yield entry, {each.name: each.value for each in entry.scores}
            else:
                # A loss gets no work on each score that its task, or else its grader, has.
                like = of_task.get(entry.task) or of_grader.get(entry.grader, ())
                yield entry, {each.name: each.no_work for each in like}


def is_scored(result: Result) -> bool:
    """Whether the attempt has a score that counts for its arm."""
    return bool(_scores(result)) and not result.set_aside_for


def _scores(result: Result) -> tuple[Score, ...]:
    """The typed score, and any further figures in the details, which no work makes 0."""
    further = result.evaluation.details.get("scores")
    found = {}
    if isinstance(further, dict):
        for name, value in further.items():
            if isinstance(value, int | float) and math.isfinite(value):
                found[name] = Score(value, name=name)
    if main := result.evaluation.score:
        found[main.name] = main
    return tuple(found.values())
