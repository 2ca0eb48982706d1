"""Pairing given patches with their tasks."""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path

from soma_bench import (
    Arm,
    Attempt,
    Plan,
    Registry,
    Settings,
    Task,
    UsageError,
    choose_folder,
    options,
    run_plan,
    terminal,
)
from soma_bench_grade._options import PREDICTIONS
from soma_bench_grade._predictions import Prediction, read_predictions

GOLD = Arm("gold", "gold")


def grade(registry: Registry, settings: Settings) -> int:
    """`soma-bench grade`."""
    return run_plan(registry, plan(registry, settings, settings[PREDICTIONS]))


def plan(registry: Registry, settings: Settings, given: str) -> Plan:
    path = Path(given).expanduser().absolute()
    if given == GOLD.name:
        chosen = choose_folder(registry, settings, "grade-gold")
        return Plan(_gold(chosen.tasks), chosen.settings, chosen.folder, chosen.source)
    predictions = read_predictions(path)
    # The limit counts only the tasks that have a prediction.
    chosen = choose_folder(registry, settings.replace(limit=None), f"grade-{path.stem}", path)
    # The runner rewrites these files, so they cannot also be its input.
    inside = path.parent if path.name in ("output.jsonl", "predictions.jsonl") else path
    if inside.resolve() == chosen.folder.resolve():
        raise UsageError(f"Grading would overwrite {path}. Choose another --output-dir.")
    settings = chosen.settings.replace(limit=settings[options.LIMIT])
    attempts = _pair(chosen.tasks, predictions, settings, path)
    return Plan(attempts, settings, chosen.folder, chosen.source)


def has_gold(task: Task) -> bool:
    return bool(task.gold_patch or task.gold_script)


def _gold(tasks: Sequence[Task]) -> list[Attempt]:
    if lacking := [task.benchmark_id for task in tasks if not has_gold(task)]:
        raise UsageError(
            f"There is no gold patch or solution script for {_some(lacking)}. "
            "Choose other tasks with --instance-id or --select."
        )
    return [
        Attempt(task, GOLD, patch=task.gold_patch.encode(errors="surrogateescape"))
        if task.gold_patch
        else Attempt(task, GOLD)
        for task in tasks
    ]


def _pair(
    tasks: Sequence[Task], predictions: Sequence[Prediction], settings: Settings, path: Path
) -> list[Attempt]:
    by_task: dict[str, list[Prediction]] = {}
    for each in predictions:
        if each.patch is not None:
            by_task.setdefault(each.task_id, []).append(each)

    def of(task: Task) -> list[Prediction]:
        return by_task.get(task.benchmark_id) or by_task.get(task.instance_id, [])

    if answered := [task.benchmark_id for task in tasks if task.outputs]:
        raise UsageError(f"The answer to {_some(answered)} is a file, which a patch does not hold.")
    without = [task.benchmark_id for task in tasks if not of(task)]
    if len(without) == len(tasks) or (without and settings[options.INSTANCE_ID]):
        raise UsageError(f"{path} has no patch for {_some(without)}. It has: {_some(by_task)}.")
    _note(without, "have no prediction, and are neither graded nor counted")
    if not settings[options.INSTANCE_ID] and settings[options.SELECT] is None:
        known = {name for task in tasks for name in (task.benchmark_id, task.instance_id)}
        _note(
            [name for name in by_task if name not in known], "are predicted, but are no task here"
        )
    _note(
        {each.task_id for each in predictions if each.patch is None}, "have attempts with no patch"
    )
    chosen = [task for task in tasks if of(task)][: settings[options.LIMIT]]
    return [Attempt(task, p.arm, p.repetition, p.patch) for task in chosen for p in of(task)]


def _note(names: Collection[str], what: str) -> None:
    if names:
        print(terminal.printable(f"These ids {what}: {_some(names)}."), file=sys.stderr)


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return (", ".join(sorted(names)[:3]) or "none") + more
