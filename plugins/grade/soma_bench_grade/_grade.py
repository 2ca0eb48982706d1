"""`soma-bench grade`: pairing given patches with their tasks."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from soma_bench import (
    GOLD_ARM,
    Attempt,
    Plan,
    Registry,
    Settings,
    Task,
    UsageError,
    choose_folder,
    layout,
    options,
    run_plan,
    terminal,
)
from soma_bench.files import user_path
from soma_bench_grade._options import PREDICTIONS
from soma_bench_grade._predictions import Prediction, read_predictions


def grade(registry: Registry, settings: Settings) -> int:
    """Grade the patches that `--predictions` names, as a run in which no agent works."""
    given = settings[PREDICTIONS]
    if given == GOLD_ARM.name:
        plan = _plan_of_solutions(registry, settings)
    else:
        plan = _plan_of_predictions(registry, settings, user_path(given).absolute())
    return run_plan(registry, plan)


def _plan_of_solutions(registry: Registry, settings: Settings) -> Plan:
    chosen = choose_folder(registry, settings, "grade-gold")
    attempts = [Attempt.of_solution(task) for task in chosen.tasks]
    return Plan(attempts, chosen.settings, chosen.folder, chosen.source)


def _plan_of_predictions(registry: Registry, settings: Settings, path: Path) -> Plan:
    predictions = read_predictions(path)
    # The limit counts only the tasks that have a prediction, so it is applied after pairing.
    limit = settings[options.LIMIT]
    unlimited = settings.override({options.LIMIT: None})
    chosen = choose_folder(registry, unlimited, f"grade-{path.stem}", path)
    _refuse_overwriting(path, chosen.folder)
    if answered := [task.benchmark_id for task in chosen.tasks if task.outputs]:
        raise UsageError(f"The answer to {_some(answered)} is a file, which a patch does not hold.")

    paired = _paired(chosen.tasks, predictions)
    _account_for_the_unpaired(chosen.tasks, predictions, paired, settings, path)
    attempts = [
        Attempt(task, each.arm, each.repetition, each.patch)
        for task, of_task in paired[:limit]
        for each in of_task
    ]
    limited = chosen.settings.override({options.LIMIT: limit})
    return Plan(attempts, limited, chosen.folder, chosen.source)


def _refuse_overwriting(path: Path, folder: Path) -> None:
    """The runner rewrites these files of its folder, so they cannot also be its input."""
    is_a_runs_file = path.name in (layout.OUTPUT, layout.PREDICTIONS)
    source_folder = path.parent if is_a_runs_file else path
    if source_folder.resolve() == folder.resolve():
        raise UsageError(f"Grading would overwrite {path}. Choose another --output-dir.")


def _paired(
    tasks: Sequence[Task], predictions: Sequence[Prediction]
) -> list[tuple[Task, list[Prediction]]]:
    """The tasks that have patches, each with its own."""
    by_id: dict[str, list[Prediction]] = {}
    for each in predictions:
        if each.patch is not None:
            by_id.setdefault(each.task_id, []).append(each)
    paired = []
    for task in tasks:
        if of_task := by_id.get(task.benchmark_id) or by_id.get(task.instance_id):
            paired.append((task, of_task))
    return paired


def _account_for_the_unpaired(
    tasks: Sequence[Task],
    predictions: Sequence[Prediction],
    paired: Sequence[tuple[Task, object]],
    settings: Settings,
    path: Path,
) -> None:
    """Name whatever will not be graded. A task that the user named must have a patch."""
    predicted = {each.task_id for each in predictions if each.patch is not None}
    without = {task.benchmark_id for task in tasks} - {task.benchmark_id for task, _ in paired}
    if not paired or (without and settings[options.INSTANCE_ID]):
        raise UsageError(f"{path} has no patch for {_some(without)}. It has: {_some(predicted)}.")
    _note(without, "have no prediction, and are neither graded nor counted")
    if not any([settings[options.INSTANCE_ID], settings[options.SELECT], settings[options.SAMPLE]]):
        known = {name for task in tasks for name in (task.benchmark_id, task.instance_id)}
        _note(predicted - known, "have a prediction, but are not among the tasks")
    uncaptured = {each.task_id for each in predictions if each.patch is None}
    _note(uncaptured, "have attempts with no patch")


def _note(names: Collection[str], what: str) -> None:
    if names:
        terminal.say(f"These ids {what}: {_some(names)}.")


def _some(names: Iterable[str]) -> str:
    return terminal.some(sorted(names))
