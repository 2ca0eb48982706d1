"""Finding the folder that a command resumes, and its tasks as that folder had them."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from attrs import frozen

from soma_bench import options
from soma_bench._model.registry import Registry
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Task
from soma_bench._run.selection import load_tasks
from soma_bench._run.stored import read_record


@frozen
class FolderChoice:
    folder: Path
    source: str
    """Where the tasks come from."""
    tasks: list[Task]
    settings: Settings


def choose_folder(
    registry: Registry, settings: Settings, purpose: str, other_input: Path | None = None
) -> FolderChoice:
    """`--output-dir`, or a folder that is named after the tasks and the purpose."""
    tasks, source = load_tasks(registry, settings), source_of(registry, settings)
    if other_input:
        source += f" with {_path_from_here(other_input)}"
    folder = settings[options.OUTPUT_DIR] or _default(folder_name(settings, purpose), source, tasks)
    if read_record(folder).get("hints") and not settings.origin(options.HINTS):
        settings = settings.replace(hints=True)
        tasks = load_tasks(registry, settings)
    return FolderChoice(folder, source, tasks, settings)


def folder_name(settings: Settings, purpose: str) -> Path:
    path = settings[options.TASKS]
    tasks = path.stem if path else (settings[options.BENCHMARK] or "").rpartition("/")[2]
    return Path("outputs", re.sub(r"[^\w.-]+", "-", "-".join(filter(None, [tasks, purpose]))))


def source_of(registry: Registry, settings: Settings) -> str:
    path = settings[options.TASKS]
    parts = [_path_from_here(path) if path else settings[options.BENCHMARK] or ""]
    choices = {option.name: option for source in registry.sources for option in source.options}
    for name in ("dataset_config", "split"):
        if name in choices and settings[choices[name]]:
            parts.append(f"{choices[name].flag} {settings[choices[name]]}")
    return " ".join(parts)


def _default(usual: Path, source: str, tasks: list[Task]) -> Path:
    """The usual folder, unless other tasks of the same name have taken it."""
    digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()
    apart = usual.with_name(f"{usual.name}-{digest[:6]}")
    if apart.exists():
        return apart
    record = read_record(usual)
    if not record:
        return usual
    if "source" in record:
        is_ours = record["source"] == source
    else:  # the first release did not say
        is_ours = any(task.benchmark_id in record["tasks"] for task in tasks)
    return usual if is_ours else apart


def _path_from_here(path: Path) -> str:
    """Relative if it can be, so that a project keeps its runs when it is moved."""
    path, here = path.resolve(), Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
