"""Loading task folders, each by its kind."""

from __future__ import annotations

import os
import re
from pathlib import Path

from attrs import evolve

from soma_bench import Registry, Settings, Task, UsageError
from soma_bench.files import Problems
from soma_bench_rows import BENCHMARK_TYPE, check_benchmark_type
from soma_bench_task_dirs._document import Document
from soma_bench_task_dirs._finding import description_of, task_folders
from soma_bench_task_dirs._harbor import harbor_task
from soma_bench_task_dirs._images import Images
from soma_bench_task_dirs._plain import plain_task
from soma_bench_task_dirs._terminal_bench import terminal_bench_task


def load_folders(location: Path, registry: Registry, settings: Settings) -> list[Task]:
    """The tasks of a task folder or of a folder of them, or a `UsageError` with every fault."""
    # Folders have no benchmark type, but a misspelt one must not pass unnoticed.
    check_benchmark_type(registry, settings[BENCHMARK_TYPE], BENCHMARK_TYPE.flag)
    images = Images(registry, settings)
    problems = Problems()
    tasks = []
    # A folder's name is its task's id, so `..` is resolved. A link keeps its own name.
    for folder in task_folders(Path(os.path.normpath(location.absolute()))):
        with problems.collecting():
            task = _load(folder, images, problems)
            tasks.append(evolve(task, repository=_repository(task.instance_id)))
    problems.raise_if_any()
    return tasks


def _load(folder: Path, images: Images, problems: Problems) -> Task:
    path = description_of(folder)
    if path is None:
        raise UsageError("looks like a task, but has no task.yaml or task.toml", where=folder)
    document = Document(path, problems)
    if path.suffix == ".toml":
        return harbor_task(document, images)
    # A plain folder that lacks its checks is told so, and not that it lacks a test script.
    looks_plain = (folder / "repo").is_dir() and not (folder / "tests").is_dir()
    if "checks" in document.data or looks_plain:
        return plain_task(document, images)
    return terminal_bench_task(document, images)


def _repository(name: str) -> str | None:
    """Folders that were made from SWE-bench name their repository only in the task's id."""
    found = re.fullmatch(r"(.+__.+)-\d+", name)
    return found[1] if found else None
