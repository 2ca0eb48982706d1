"""Finding task folders, and telling their kinds apart."""

from __future__ import annotations

import os
import re
from pathlib import Path

from attrs import evolve

from soma_bench import Settings, Task, UsageError, options
from soma_bench.files import Problems
from soma_bench_task_dirs import kinds
from soma_bench_task_dirs.document import Document
from soma_bench_task_dirs.images import Images

_DESCRIPTIONS = ("task.toml", "task.yaml", "task.yml")
_PARTS = ("run-tests.sh", "instruction.md", "solution.sh")


def task_folders(location: Path) -> list[Path]:
    """The task folder that a path names, or those directly in it."""
    if location.name in _DESCRIPTIONS and location.is_file():
        return [location.parent]
    if not os.access(location, os.R_OK | os.X_OK) or not location.is_dir():
        return []
    if _description(location):
        return [location]
    inside = [each for each in sorted(location.iterdir()) if not each.name.startswith(".")]
    if not any(map(_description, inside)):
        return []
    # A folder that lost its description is reported, since skipping it would change the score.
    return [each for each in inside if _description(each) or _first_file(each, _PARTS)]


def load_folders(location: Path, settings: Settings, template: str | None) -> list[Task]:
    images = Images(template, required=settings[options.SANDBOX] != "local")
    problems, tasks = Problems(), []
    for folder in task_folders(Path(os.path.normpath(location.absolute()))):
        with problems.collecting():
            task = _load(folder, images, problems)
            tasks.append(evolve(task, repository=_repository(task.instance_id)))
    problems.raise_if_any()
    return tasks


def _load(folder: Path, images: Images, problems: Problems) -> Task:
    path = _description(folder)
    if path is None:
        raise UsageError(f"{folder}: looks like a task, but has no task.yaml or task.toml")
    document = Document.read(path, problems)
    if path.suffix == ".toml":
        return kinds.harbor(folder, document, images)
    if "checks" in document or ((folder / "repo").is_dir() and not (folder / "tests").is_dir()):
        return kinds.plain(folder, document, images)
    return kinds.terminal_bench(folder, document, images)


def _repository(name: str) -> str | None:
    """Folders that were made from SWE-bench name their repository only in the task's id."""
    found = re.fullmatch(r"(.+__.+)-\d+", name)
    return found[1] if found else None


def _description(folder: Path) -> Path | None:
    return _first_file(folder, _DESCRIPTIONS)


def _first_file(folder: Path, names: tuple[str, ...]) -> Path | None:
    # Unlike Path.is_file, this says no for a folder that we may not enter, such as lost+found.
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)  # noqa: PTH113
