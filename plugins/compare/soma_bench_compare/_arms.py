"""One arm's results, and which arm each other one is compared with."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from attrs import Factory, define, field

from soma_bench import (
    ArmRecord,
    CallFigures,
    Result,
    Run,
    Score,
    ServiceUsage,
    StepCounts,
    UsageError,
    add_services,
    layout,
    options,
)
from soma_bench_compare._records import Row
from soma_bench_compare._scripted import is_scripted
from soma_bench_compare._spend import ComparedSpend


class Tally(NamedTuple):
    """An arm's attempts at one task, counting only those with an outcome."""

    solved: int
    attempts: int

    @property
    def share(self) -> float:
        """The share of them that solved the task."""
        return self.solved / self.attempts


@define(slots=False, eq=False, kw_only=True)
class ArmResults:
    """One arm of a run, or of several runs that each hold some of its attempts.

    Its properties are cached, so they must not be read while rows are still being added.
    """

    name: str
    own_name: str = Factory(lambda self: self.name, takes_self=True)
    """As its runs have it. `name` may come to hold a path, to tell it from another run's arm."""
    origin: Path
    """What the user named."""
    folder: Path
    """Of its first run."""
    setup: ArmRecord
    is_recorded: bool = True
    """If not, there is no `run.json`, and `setup` knows only the backend."""
    planned: dict[str, int] = field(factory=dict)
    """Repetitions by task."""
    rows: list[tuple[Run, Result]] = field(factory=list)
    notes: list[str] = field(factory=list)
    """On how its runs were put together."""

    # These depend on the other arms too, so `gather` fills them in last.
    scores: Mapping[str, Mapping[str, float]] = field(factory=dict)
    """For each score's name, the mean on each task."""
    main_score: Score | None = None
    only_scores: bool = False
    """The tasks are scored, and none is resolved or not."""

    # And `add_compared` fills in these, with one entry for each row.
    calls: list[Sequence[CallFigures]] = field(factory=list)
    step_counts: list[StepCounts | None] = field(factory=list)
    compared: list[ComparedSpend | None] = field(factory=list)
    """None where the tokens are unknown and cannot be estimated."""

    @cached_property
    def results(self) -> list[Result]:
        """Every attempt, whatever came of it."""
        return [result for _, result in self.rows]

    @cached_property
    def by_task(self) -> dict[str, list[Result]]:
        """The same, by task."""
        tasks = defaultdict(list)
        for result in self.results:
            tasks[result.benchmark_id].append(result)
        return dict(tasks)

    @cached_property
    def runs(self) -> list[Run]:
        """Those that hold its results."""
        return list({run.output: run for run, _ in self.rows}.values())

    @cached_property
    def spared_tasks(self) -> set[str]:
        """Those that a stop rule's decision has made needless."""
        names = {run.output: result.arm for run, result in self.rows}  # as each run calls it
        return {
            task
            for run in self.runs
            for task in self.planned
            if run.setup.is_spared((task, names[run.output], 1))
        }

    @cached_property
    def spending(self) -> dict[str, list[tuple[Result, ComparedSpend | None]]]:
        """By task, the attempts that count in ratios."""
        tasks = defaultdict(list)
        for result, compared in zip(self.results, self.compared, strict=True):
            if result.ran_its_course:
                tasks[result.benchmark_id].append((result, compared))
        return dict(tasks)

    @cached_property
    def hosts(self) -> dict[str, float]:
        """The share of calls that each host served, of those that named one."""
        named = Counter(call.host for calls in self.calls for call in calls if call.host)
        return {host: count / named.total() for host, count in named.most_common()}

    @cached_property
    def service_usage(self) -> dict[str, ServiceUsage]:
        """Of its miner's own calls in all attempts, for each service that it used."""
        totals = add_services(result.service_usage for result in self.results)
        return {service: usage for service, usage in totals.items() if usage != ServiceUsage()}

    @property
    def services_withheld(self) -> bool:
        """Whether its miner asks for services, and was told in any attempt that there are none."""
        return any(result.services_withheld for result in self.results)

    @cached_property
    def tallies(self) -> dict[str, Tally]:
        """For each task at which an attempt has an outcome."""
        if self.only_scores:
            return {}
        tallies = {}
        for task, results in self.by_task.items():
            outcomes = [result.solved for result in results if result.solved is not None]
            if outcomes:
                tallies[task] = Tally(sum(outcomes), len(outcomes))
        return tallies

    @property
    def backend(self) -> str:
        """The agent's name."""
        return self.setup.backend

    @cached_property
    def miner(self) -> str | None:
        """The name of its miner, or of the compressor inside its agent."""
        if self.setup.miner:
            return self.setup.miner.name
        in_rows = (result.compression.miner for result in self.results)
        return self.setup.own_compressor or next(filter(None, in_rows), None)

    @cached_property
    def models(self) -> list[str]:
        """One as a rule, and none if the arm calls no model or did not record it."""
        named = {result.model for result in self.results} | {self.setup.model}
        return sorted(str(model) for model in named if model)

    @property
    def scripted(self) -> bool:
        """Whether its figures come from a scripted model."""
        return any(map(is_scripted, self.models))

    def row_of(self, result: Result) -> Row:
        """How a blocker names one of its attempts."""
        return Row(self.name, result.benchmark_id, result.repetition)


Baselines = Mapping[ArmResults, ArmResults]
"""What each arm is compared with."""


def shared_tasks(baseline: ArmResults, arm: ArmResults) -> list[str]:
    """Those with an outcome in both."""
    return [task for task in baseline.tallies if task in arm.tallies]


def paired_tallies(baseline: ArmResults, arm: ArmResults) -> list[tuple[Tally, Tally]]:
    """The baseline's and the arm's, at each of those tasks."""
    return [(baseline.tallies[task], arm.tallies[task]) for task in shared_tasks(baseline, arm)]


def matched_attempts(one: ArmResults, other: ArmResults, task: str) -> list[Result]:
    """Those of one arm's attempts at a task that have an outcome, but no more than the other has.

    Where solves are counted, an attempt that is not run yet would otherwise be a loss.
    """
    ours, theirs = (
        [result for result in arm.by_task[task] if result.solved is not None]
        for arm in (one, other)
    )
    in_both = {result.repetition for result in theirs}
    ours.sort(key=lambda result: (result.repetition not in in_both, result.repetition))
    return ours[: len(theirs)]


def matched_tallies(baseline: ArmResults, arm: ArmResults) -> dict[str, tuple[Tally, Tally]]:
    """As `paired_tallies`, by task and over `matched_attempts`."""

    def tally(one: ArmResults, other: ArmResults, task: str) -> Tally:
        results = matched_attempts(one, other, task)
        return Tally(sum(bool(result.solved) for result in results), len(results))

    return {
        task: (tally(baseline, arm, task), tally(arm, baseline, task))
        for task in shared_tasks(baseline, arm)
    }


def gains_by_task(baseline: ArmResults, arm: ArmResults) -> dict[str, float]:
    """Above 0 where the arm did better: in solves, or in the score if tasks are only scored."""
    if not arm.only_scores or arm.main_score is None:
        tallies = matched_tallies(baseline, arm).items()
        return {task: after.solved - before.solved for task, (before, after) in tallies}
    before, after = (each.scores.get(arm.main_score.name, {}) for each in (baseline, arm))
    direction = 1 if arm.main_score.higher_is_better else -1
    # Equal means must not differ by the noise of floating point.
    return {
        task: direction * round(after[task] - before[task], 9) for task in before.keys() & after
    }


def pick_baseline(arms: Sequence[ArmResults], name: str | None) -> ArmResults:
    """The arm with this name. Without one: an arm with no miner, best one called the baseline."""
    if name is None:
        return min(
            arms,
            key=lambda arm: (arm.miner is not None, layout.BASELINE not in arm.name, _extras(arm)),
        )
    return _named(arms, name, "to compare against")


def with_baselines(
    arms: Sequence[ArmResults], names: Sequence[str], against: str | None
) -> list[ArmResults]:
    """The arms with these names, and those that they are compared with."""
    default = pick_baseline(arms, against)
    chosen = {_named(arms, name, "to show") for name in names}
    if against:
        chosen.add(default)
    else:
        chosen |= {own_baseline(arm, arms, default) for arm in chosen - {default}}
    return [arm for arm in arms if arm in chosen]


def _named(arms: Sequence[ArmResults], name: str, purpose: str) -> ArmResults:
    by_name = {arm.name: arm for arm in arms}
    if name in by_name:
        return by_name[name]
    near = difflib.get_close_matches(name, by_name, n=1)
    raise UsageError(
        f"There is no arm {name!r} {purpose}. The arms are: {', '.join(by_name)}.",
        remedy=f"Did you mean {near[0]!r}?" if near else None,
    )


def own_baseline(arm: ArmResults, arms: Sequence[ArmResults], default: ArmResults) -> ArmResults:
    """For a compressor of any kind, the plainest arm with its agent and model, best in its run."""
    alike = [
        other
        for other in arms
        if other.miner is None and other.models == arm.models and other.backend == arm.backend
    ]
    if arm.miner is None:
        alike = [other for other in alike if other is default or _extras(other) < _extras(arm)]
    return min(
        alike,
        key=lambda other: (other.folder != arm.folder, other is not default, _extras(other)),
        default=default,
    )


def have_unlike_models(one: ArmResults, other: ArmResults) -> bool:
    """If so their tokens are of different sizes and prices, and only their costs compare."""
    return bool(one.models and other.models) and one.models != other.models


def _extras(arm: ArmResults) -> int:
    """How many things it declares that may compress inside the agent or at the provider."""
    declared = arm.setup.under_test or {}
    extras = (*options.FOR_AGENTS, options.EXTRA_BODY, options.HEADER)
    return sum(option.name in declared for option in extras)
