"""One arm's results, and which arm each other one is compared with."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from attrs import define, field

from soma_bench import (
    ArmRecord,
    CallFigures,
    Result,
    Run,
    Score,
    ServiceUsage,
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

    # These depend on the other arms too, so `gather` fills them in last.
    scores: Mapping[str, Mapping[str, float]] = field(factory=dict)
    """For each score's name, the mean on each task."""
    main_score: Score | None = None
    only_scores: bool = False
    """The tasks are scored, and none is resolved or not."""

    # And `add_compared` fills in these, with one entry for each row.
    calls: list[Sequence[CallFigures]] = field(factory=list)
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


def pick_baseline(arms: Sequence[ArmResults], name: str | None) -> ArmResults:
    """The arm with this name. Without one: an arm with no miner, best one called the baseline."""
    if name is None:
        return min(
            arms,
            key=lambda arm: (arm.miner is not None, layout.BASELINE not in arm.name, _extras(arm)),
        )
    for arm in arms:
        if arm.name == name:
            return arm
    names = ", ".join(arm.name for arm in arms)
    raise UsageError(f"There is no arm {name!r} to compare against. The arms are: {names}.")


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
