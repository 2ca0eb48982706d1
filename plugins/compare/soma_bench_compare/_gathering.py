"""Finding the arms of one or several runs, and giving each a name of its own."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from attrs import evolve

from soma_bench import (
    ArmRecord,
    Run,
    UsageError,
    arm_differences,
    layout,
    load_run,
    without_guessed_cost,
)
from soma_bench.files import user_path
from soma_bench.scores import ScoreSheet
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._copies import without_copies


class NoResults(UsageError):
    """A run that is named has none yet."""


def gather(runs_or_folders: Sequence[Run | str | os.PathLike[str]]) -> list[ArmResults]:
    """The arms in the order that they are found. Runs of one configuration become one arm."""
    if not runs_or_folders:
        raise UsageError("Name at least one run's folder.")
    run_of: dict[ArmResults, Run] = {}
    seen: set[Path] = set()
    for given in runs_or_folders:
        origin, runs = _runs_at(given)
        found = {arm: run for run in runs for arm in _arms_of(run, origin)}
        if not any(arm.rows for arm in found):
            raise NoResults(f"{origin} holds no result yet. Wait for one, or run or resume it.")
        for run in runs:
            if run.output.resolve() in seen:
                raise UsageError(f"{run.output} is named twice. Name each run once.")
            seen.add(run.output.resolve())
        run_of |= found
    arms: list[ArmResults] = []
    for arm in without_copies(run_of):
        whole = next((earlier for earlier in arms if _continues(earlier, arm)), None)
        if whole:
            _extend(whole, arm)
        else:
            arms.append(arm)
    _name_apart(arms)
    _add_scores(arms)
    return arms


def _runs_at(given: Run | str | os.PathLike[str]) -> tuple[Path, list[Run]]:
    """A run, or the runs in a folder of runs, with the path that names them."""
    if isinstance(given, Run):
        run = given
    else:
        path = user_path(given)
        if nested := layout.outputs_below(path):
            return path.resolve(), [load_run(output) for output in nested]
        run = load_run(path)
    # A copy of some rows under another name does not stand for its whole folder.
    origin = run.folder if run.output.name == layout.OUTPUT else run.output
    return origin.resolve(), [run]


def _arms_of(run: Run, origin: Path) -> list[ArmResults]:
    arms = {}
    for name, setup in run.setup.arms.items():
        planned = dict.fromkeys(run.setup.tasks, setup.repetitions)
        arms[name] = ArmResults(
            name=name, origin=origin, folder=run.folder, setup=setup, planned=planned
        )
    for result in run.results:
        name, task = result.arm, result.benchmark_id
        if name not in arms:
            setup = ArmRecord(backend=result.runtime_backend)
            arms[name] = ArmResults(
                name=name, origin=origin, folder=run.folder, setup=setup, is_recorded=False
            )
        arm = arms[name]
        if result.attempt_dir is None:  # older rows have no repetition: each is one more
            result = evolve(result, repetition=arm.planned.get(task, 0) + 1)
        arm.rows.append((run, without_guessed_cost(run, result)))
        arm.planned[task] = max(arm.planned.get(task, 1), result.repetition)
    return list(arms.values())


def _continues(earlier: ArmResults, arm: ArmResults) -> bool:
    """Whether the two are one configuration, in one folder of runs or on different tasks."""
    if earlier.name != arm.name or _was_watched(earlier) or _was_watched(arm):
        return False
    are_parts = earlier.planned.keys().isdisjoint(arm.planned)
    if earlier.origin != arm.origin and not are_parts:
        return False
    one, other = earlier.setup, arm.setup
    if earlier.is_recorded and arm.is_recorded:
        # Two servers that were given the same tasks may be what the user compares.
        return not arm_differences(one, other, any_port=are_parts)
    return one.backend == other.backend and one.model == other.model and one.miner == other.miner


def _was_watched(arm: ArmResults) -> bool:
    """Under a stop rule its results chose where it ended, so no others can be added to them."""
    return any(run.setup.stop_rules for run, _ in arm.rows)


def _extend(whole: ArmResults, part: ArmResults) -> None:
    """A task that both have run counts as repeated."""
    whole.notes += part.notes
    if whole.is_recorded and part.is_recorded and arm_differences(whole.setup, part.setup):
        whole.notes.append(
            "Parts of the suite used different loopback ports, which are assumed to have served "
            "the same model."
        )
    for run, result in part.rows:
        repetition = whole.planned.get(result.benchmark_id, 0) + result.repetition
        whole.rows.append((run, evolve(result, repetition=repetition)))
    for task, repetitions in part.planned.items():
        whole.planned[task] = whole.planned.get(task, 0) + repetitions


def _name_apart(arms: Sequence[ArmResults]) -> None:
    """An arm whose name is taken twice is called by as much of its path as tells it apart."""
    arms_in = Counter(arm.origin for arm in arms)
    own_names = {arm: arm.name for arm in arms}
    deepest = max(len(arm.origin.parts) for arm in arms)
    for depth in range(1, deepest + 1):
        taken = Counter(arm.name for arm in arms)
        for arm in arms:
            if taken[arm.name] == 1:
                continue
            if arms_in[arm.origin] == 1:
                arm.name = _end_of(arm.origin, depth)
            else:
                arm.name = f"{_end_of(arm.folder, depth)}/{own_names[arm]}"


def _end_of(path: Path, depth: int) -> str:
    return Path(*path.parts[-depth:]).as_posix()


def _add_scores(arms: Sequence[ArmResults]) -> None:
    sheet = ScoreSheet((arm.name, result) for arm in arms for result in arm.results)
    for arm in arms:
        arm.scores = sheet.by_task(arm.name)
        arm.main_score = sheet.main
        arm.only_scores = sheet.only_scores
