"""Deciding arms while a run goes on. A decision depends on the rows and their order alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import evolve

from soma_bench import (
    Decision,
    Halt,
    Result,
    Schedule,
    UsageError,
    load_run,
    options,
    without_guessed_cost,
)
from soma_bench.layout import BASELINE
from soma_bench_compare import _options, _ratios, _stats, _verdict
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._attempt_blockers import attempt_blockers
from soma_bench_compare._records import Blocker
from soma_bench_compare._stopping import betting, words
from soma_bench_compare._stopping.prefix import ALLOWED_FOR, Prefix, whole_way

_FLAG = _options.UNTIL_DECIDED.flag
_HARMLESS = (*ALLOWED_FOR, "unknown_usage")
"""The blockers that leave a verdict on solving its meaning."""
_FEWEST_GAPS_TO_HALT = 10
_LOOKS_AT_SPENDING_EVERY = 0.05
"""As a share of the tasks so far. Each look prices all calls anew, while the run waits."""


class VerdictWatcher:
    """Compares each arm with the baseline, as soon as both have finished the next task."""

    def __init__(self, schedule: Schedule) -> None:
        _refuse_the_undecidable(schedule)
        self._schedule = schedule
        self._conditions = schedule.settings[_options.REQUIRE]
        self._margin = schedule.settings[_options.MARGIN] / 100
        self._results: dict[str, list[Result]] = defaultdict(list)
        self._open = {
            name: Prefix(self._margin, _confidence(name, schedule))
            for name in schedule.watched_arms
            if name != BASELINE and name not in schedule.decisions
        }
        self._next_look_at_spending: dict[str, float] = defaultdict(float)

    def observe(self, result: Result) -> Iterator[Halt | Decision]:
        """Look after each task in turn, however many this result completes."""
        self._results[result.arm].append(result)
        running = self._schedule.running_arms
        for name in list(self._open):
            answer = self._advance(name)
            if answer is None:
                continue
            del self._open[name]
            if isinstance(answer, Decision):
                yield answer
            elif name in running:  # an earlier command's arm must not fail this one
                # With no miner left to decide, the baseline has nothing to run for either.
                yield evolve(answer, arm=None) if self._open.keys().isdisjoint(running) else answer

    def _advance(self, name: str) -> Halt | Decision | None:
        prefix = self._open[name]
        while True:
            place = len(prefix.tasks)
            before, after = self._attempts(BASELINE, place), self._attempts(name, place)
            if not before or not after:
                return None
            prefix.add(before, after)
            if answer := self._decision(name, prefix) or self._dead_end(name, prefix):
                return answer

    def _attempts(self, name: str, place: int) -> Sequence[Result]:
        """At the task in this place of the order; none until all are in."""
        repetitions = self._schedule.arms[name].repetitions
        found = self._results[name][place * repetitions : (place + 1) * repetitions]
        return found if len(found) == repetitions else ()

    def _decision(self, name: str, prefix: Prefix) -> Halt | Decision | None:
        verdict = prefix.evidence.verdict_to_stop_at()
        if verdict is None or (verdict == "no_worse" and "better" in self._conditions):
            return None
        has_failed = verdict == "worse" and not {"no_worse", "better"}.isdisjoint(self._conditions)
        needs_spending = "cheaper" in self._conditions and not has_failed
        if needs_spending and not self._is_time_for_spending(name, prefix):
            return None
        if verdict != prefix.evidence.verdict():  # the interval that is shown has the last word
            return None

        baseline, arm = prefix.cut(self._so_far(BASELINE), self._so_far(name))
        for blocker in attempt_blockers([baseline, arm]):
            if blocker.code not in _HARMLESS:
                return _halt(name, _on_blocker(blocker))
        if needs_spending and not _spending_is_settled(baseline, arm, prefix):
            return None
        details = {
            "verdict": verdict,
            "confidence": prefix.confidence,
            "required": self._conditions,
        }
        return Decision(name, words.reason(verdict), len(prefix.tasks), details)

    def _is_time_for_spending(self, name: str, prefix: Prefix) -> bool:
        tasks = len(prefix.tasks)
        if tasks < self._next_look_at_spending[name]:
            return False
        self._next_look_at_spending[name] = tasks * (1 + _LOOKS_AT_SPENDING_EVERY)
        return True

    def _dead_end(self, name: str, prefix: Prefix) -> Halt | None:
        """Where going on would spend everything, and decide nothing."""
        evidence, tasks = prefix.evidence, len(prefix.tasks)
        if tasks == len(self._schedule.order):
            return None
        if prefix.is_by_score and not whole_way(score := prefix.scores[-1]):
            cause = (
                f"The score {score.name!r} has no full marks, and a test that allows for stopping "
                f"needs bounds. Have the grader give `Score(best=...)`, or leave out {_FLAG}."
            )
            return _halt(name, cause)
        if evidence.incomplete_tasks >= _FEWEST_GAPS_TO_HALT and (
            not evidence.tasks or evidence.doubt > self._margin
        ):
            cause = (
                f"{evidence.incomplete_tasks} of its first {tasks} tasks lack an outcome in it or "
                f"the baseline. Fix the cause and resume, or leave out {_FLAG}."
            )
            return _halt(name, cause)
        if tasks == self._schedule.reach[BASELINE]:
            return _halt(name, _on_short_baseline(tasks))
        return None

    def _so_far(self, name: str) -> ArmResults:
        folder = self._schedule.folder
        run = load_run(folder)
        rows = [(run, without_guessed_cost(run, result)) for result in self._results[name]]
        setup = self._schedule.arms[name]
        return ArmResults(name=name, origin=folder, folder=folder, setup=setup, rows=rows)


def _confidence(name: str, schedule: Schedule) -> float:
    """Arms that came after a decision do not raise it, or they could undo that decision."""
    if earlier := schedule.withdrawn.get(name):
        return float(earlier.details["confidence"])
    return _stats.for_each_of(len(schedule.arms) - 1)


def _spending_is_settled(baseline: ArmResults, arm: ArmResults, prefix: Prefix) -> bool:
    """So is `unknown`, which no further task can mend."""
    level = betting.level_of_one_look(prefix.confidence, prefix.evidence.tasks)
    cost = _ratios.compared(baseline, arm, _ratios.COST, level)
    weighted = _ratios.compared(baseline, arm, _ratios.WEIGHTED, level)
    return _verdict.on_spend(_ratios.deciding(baseline, arm, cost, weighted)) != "inconclusive"


def _refuse_the_undecidable(schedule: Schedule) -> None:
    if not schedule.settings[options.GRADE]:
        raise UsageError(f"{_FLAG} needs verdicts, and --no-grade gives none. Leave one out.")
    if BASELINE not in schedule.arms or len(schedule.arms) < 2:
        raise UsageError(
            f"{_FLAG} compares each miner with the baseline. Give --baseline and a --miner."
        )
    for name in set(schedule.running_arms) - {BASELINE, *schedule.decisions}:
        if schedule.reach[name] < len(schedule.order):
            raise UsageError(
                f"{_FLAG} takes all {len(schedule.order)} tasks of {schedule.folder} in a random "
                f"order, and this command leaves out some of the attempts of {name}. Give all the "
                "tasks and repetitions, or choose another --output-dir."
            )
        if not schedule.reach[BASELINE]:
            raise UsageError(f"{_FLAG} cannot decide {name}. {_on_short_baseline(0)}")


def _halt(name: str, cause: str) -> Halt:
    return Halt(f"The arm {name} cannot be decided. {cause}", arm=name)


def _on_blocker(blocker: Blocker) -> str:
    row = blocker.rows[0]
    return f"It has the blocker {blocker.code}, first at {row.task}: {blocker.message}"


def _on_short_baseline(tasks: int) -> str:
    return (
        f"The folder's baseline has not run task {tasks + 1} of the random order. Add "
        f"{options.BASELINE.flag}, which keeps what is done and runs only what is needed."
    )
