"""The first tasks of a run's order, in an arm and its baseline: all that a decision may rest on."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve

from soma_bench import Result, Run, Score
from soma_bench.scores import ScoreSheet
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._compared import add_compared
from soma_bench_compare._recorded import RecordedFigures
from soma_bench_compare._stopping.evidence import Evidence

ALLOWED_FOR = ("infrastructure_errors", "run_budget", "ungraded", "missing_attempts")
"""The blockers about attempts without an outcome, which a prefix's interval allows for."""


class Prefix:
    """The rule builds one as results come, and a scorecard builds the same from the stored rows."""

    def __init__(self, margin: float, confidence: float) -> None:
        self.confidence = confidence
        self.tasks: list[str] = []
        self.scores: list[Score] = []
        """Each that an attempt was given in place of a verdict."""
        self._by_solving = Evidence(margin, confidence)
        self._by_score = Evidence(margin, confidence)
        self._has_verdicts = False

    def add(self, baseline: Sequence[Result], arm: Sequence[Result]) -> None:
        """Count the next task, given all the attempts at it."""
        self.tasks.append(arm[0].benchmark_id)
        self._by_solving.add([each.solved for each in baseline], [each.solved for each in arm])
        for result in (*baseline, *arm):
            evaluation = result.evaluation
            if result.set_aside_for:
                continue
            if evaluation.status == "completed" and evaluation.resolved is not None:
                self._has_verdicts = True
            elif evaluation.score:
                self.scores.append(evaluation.score)
        if not self._has_verdicts:
            self._by_score.add(list(map(_share, baseline)), list(map(_share, arm)))

    @property
    def is_by_score(self) -> bool:
        """As on any scorecard: only while no task has been resolved or not."""
        return bool(self.scores) and not self._has_verdicts

    @property
    def evidence(self) -> Evidence:
        """On solving, or else on the score."""
        return self._by_score if self.is_by_score else self._by_solving

    def cut(self, baseline: ArmResults, arm: ArmResults) -> tuple[ArmResults, ArmResults]:
        """The two as if they had run nothing else, and no other arm had run.

        Prices and the cache's habits are fitted to all rows, so later ones would move a ratio.
        """
        places = {task: place for place, task in enumerate(self.tasks)}

        def in_order(row: tuple[Run, Result]) -> tuple[int, int]:
            _, result = row
            return places[result.benchmark_id], result.repetition

        def part(whole: ArmResults) -> ArmResults:
            rows = sorted((r for r in whole.rows if r[1].benchmark_id in places), key=in_order)
            planned = {result.benchmark_id: result.repetition for _, result in rows}
            return evolve(whole, rows=rows, planned=planned)

        pair = part(baseline), part(arm)
        sheet = ScoreSheet((each.name, result) for each in pair for result in each.results)
        for each in pair:
            each.scores = sheet.by_task(each.name)
            each.main_score = sheet.main
            each.only_scores = sheet.only_scores
        add_compared(pair, RecordedFigures())
        return pair


def whole_way(score: Score) -> float | None:
    """From no work to full marks, in the score's own unit. None if it has no such bounds."""
    if score.best is None or score.best == score.no_work:
        return None
    return score.best - score.no_work


def _share(result: Result) -> float | None:
    """Of the whole way. A bet needs bounds, so a score beyond either end counts as that end."""
    score = result.evaluation.score
    if result.set_aside_for or score is None:
        return result.solved
    way = whole_way(score)
    return min(1.0, max(0.0, (score.value - score.no_work) / way)) if way else None
