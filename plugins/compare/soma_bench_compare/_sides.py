"""The arms of one or several runs, each under a name of its own."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from attrs import define, evolve, field

from soma_bench import CallFigures, Result, Run, Score, UsageError, load_run
from soma_bench.scores import ScoreSheet
from soma_bench_compare._old_costs import without_guessed_cost
from soma_bench_compare._spend import Compared

_OUTPUT = "output.jsonl"


@define(slots=False, eq=False)
class Side:
    """One arm of a run, or of several runs that each hold some of its attempts."""

    name: str
    origin: Path
    """What the user named."""
    folder: Path
    """Of its first run."""
    record: Mapping[str, Any]
    """The arm's entry in `run.json`, which older results do not have."""
    planned: dict[str, int] = field(factory=dict)
    """Repetitions by task."""
    rows: list[tuple[Run, Result]] = field(factory=list)
    calls: list[Sequence[CallFigures]] = field(factory=list)
    """Of each row. `_compared` fills in this and the next, once all arms are gathered."""
    compared: list[Compared | None] = field(factory=list)
    """Of each row; None if its tokens are unknown and cannot be estimated."""

    scores: Mapping[str, Mapping[str, float]] = field(factory=dict)
    """For each score's name, the mean on each task. `gather` fills in this and the next two."""
    main_score: Score | None = None
    only_scores: bool = False

    @cached_property
    def results(self) -> list[Result]:
        return [result for _, result in self.rows]

    @cached_property
    def by_task(self) -> dict[str, list[Result]]:
        tasks = defaultdict(list)
        for result in self.results:
            tasks[result.benchmark_id].append(result)
        return dict(tasks)

    @cached_property
    def spending(self) -> dict[str, list[tuple[Result, Compared | None]]]:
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
    def counts(self) -> dict[str, tuple[int, int]]:
        """(solved, attempts with an outcome) for each task that has one."""
        if self.only_scores:
            return {}
        outcomes = {
            task: [result.solved for result in results if result.solved is not None]
            for task, results in self.by_task.items()
        }
        return {task: (sum(each), len(each)) for task, each in outcomes.items() if each}

    @property
    def backend(self) -> str:
        return str(self.record.get("backend") or self.rows[0][1].runtime_backend)

    @property
    def miner(self) -> str | None:
        """Or the plugin that compresses inside the agent."""
        plugin = (self.record.get("agent") or {}).get("plugin")
        declared = (self.record.get("miner") or plugin or {}).get("name")
        return declared or next(filter(None, (r.compression.miner for r in self.results)), None)

    @cached_property
    def models(self) -> list[str]:
        named = {result.model for result in self.results} | {self.record.get("model")}
        return sorted(str(model) for model in named if model)

    @property
    def scripted(self) -> bool:
        return any(model.startswith("scripted") for model in self.models)


def gather(runs_or_folders: Sequence[Run | str | os.PathLike[str]]) -> list[Side]:
    if not runs_or_folders:
        raise UsageError("Name at least one run's folder.")
    sides: list[Side] = []
    seen: set[Path] = set()
    for given in runs_or_folders:
        origin, runs = _runs_at(given)
        found = [side for run in runs for side in _sides_of(run, origin)]
        if not any(side.rows for side in found):
            raise UsageError(f"{origin} holds no result yet. Run or resume it first.")
        for run in runs:
            if run.output.resolve() in seen:
                raise UsageError(f"{run.output} is named twice. Name each run once.")
            seen.add(run.output.resolve())
        for side in found:
            if whole := next((each for each in sides if _continues(each, side)), None):
                _extend(whole, side)
            else:
                sides.append(side)
    _name_apart(sides)
    sheet = ScoreSheet((side.name, result) for side in sides for result in side.results)
    for side in sides:
        side.scores = sheet.by_task(side.name)
        side.main_score, side.only_scores = sheet.main, sheet.only_scores
    return sides


def own_baselines(sides: Sequence[Side], baseline: Side, *, was_named: bool) -> dict[Side, Side]:
    """What each other arm is compared with: a miner with its own agent and model, if it can be."""

    def baseline_of(side: Side) -> Side:
        if was_named or side.miner is None:
            return baseline
        alike = [
            each
            for each in (baseline, *sides)
            if each.miner is None and (each.models, each.backend) == (side.models, side.backend)
        ]
        return min(alike, key=lambda each: each.folder != side.folder, default=baseline)

    return {side: baseline_of(side) for side in sides if side is not baseline}


def pick_baseline(sides: Sequence[Side], name: str | None) -> Side:
    if name is None:
        return min(sides, key=lambda side: (side.miner is not None, "baseline" not in side.name))
    for side in sides:
        if side.name == name:
            return side
    names = ", ".join(side.name for side in sides)
    raise UsageError(f"There is no arm {name!r} to compare against. The arms are: {names}.")


def _runs_at(given: Run | str | os.PathLike[str]) -> tuple[Path, list[Run]]:
    """A run, or the runs in a folder of runs, with the path that names them."""
    if not isinstance(given, Run):
        path = Path(given).expanduser()
        if path.is_dir() and not (path / _OUTPUT).exists():
            nested = [*sorted(path.glob(f"*/{_OUTPUT}")), *sorted(path.glob(f"*/*/{_OUTPUT}"))]
            if nested:
                return path.resolve(), [load_run(each) for each in nested]
        given = load_run(path)
    return (given.folder if given.output.name == _OUTPUT else given.output).resolve(), [given]


def _sides_of(run: Run, origin: Path) -> list[Side]:
    sides = {}
    for name, arm in run.record.get("arms", {}).items():
        planned = dict.fromkeys(run.record["tasks"], int(arm.get("repetitions", 1)))
        sides[name] = Side(name, origin, run.folder, arm, planned)
    for result in run.results:
        name, task = result.arm, result.benchmark_id
        if name not in sides:
            sides[name] = Side(name, origin, run.folder, {})
        side = sides[name]
        if result.attempt_dir is None:  # older rows have no repetition: each is one more
            result = evolve(result, repetition=side.planned.get(task, 0) + 1)
        side.rows.append((run, without_guessed_cost(run, result)))
        side.planned[task] = max(side.planned.get(task, 1), result.repetition)
    return list(sides.values())


def _continues(earlier: Side, side: Side) -> bool:
    """Whether the two are one configuration, in one folder of runs or on different tasks."""

    def identity(each: Side) -> dict[str, Any]:
        miner = {**(each.record.get("miner") or {"sha256": None}), "name": None, "path": None}
        # The host is left to `different_providers`, which goes by the calls themselves.
        loose = {"miner": miner, "repetitions": None, "host": None, "backend": each.backend}
        first_release = {"context_window": None, "cache_marks": False, "model": None}
        return {"name": each.name, **first_release, **each.record, **loose}

    together = earlier.origin == side.origin or earlier.planned.keys().isdisjoint(side.planned)
    return together and _agree(identity(earlier), identity(side))


def _agree(one: object, other: object) -> bool:
    """A field that only one has was not recorded by the other's release."""
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return one == other
    whole = ("agent", "files", "variables")
    shared = one.keys() & other.keys()
    return all(one[n] == other[n] if n in whole else _agree(one[n], other[n]) for n in shared)


def _extend(whole: Side, part: Side) -> None:
    for run, result in part.rows:
        repetition = whole.planned.get(result.benchmark_id, 0) + result.repetition
        whole.rows.append((run, evolve(result, repetition=repetition)))
    for task, repetitions in part.planned.items():
        whole.planned[task] = whole.planned.get(task, 0) + repetitions


def _name_apart(sides: Sequence[Side]) -> None:
    """An arm whose name is taken twice is called by as much of its path as tells it apart."""
    arms_in = Counter(side.origin for side in sides)
    own = {side: side.name for side in sides}
    for depth in range(1, max(len(side.origin.parts) for side in sides) + 1):
        taken = Counter(side.name for side in sides)
        for side in sides:
            if taken[side.name] > 1:
                path = side.origin if arms_in[side.origin] == 1 else side.folder
                name = Path(*path.parts[-depth:]).as_posix()
                side.name = name if arms_in[side.origin] == 1 else f"{name}/{own[side]}"
