"""Finding the folder that a command resumes, and its tasks as that folder had them."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import options
from soma_bench._model.option import Role
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Task
from soma_bench._registry import Registry
from soma_bench._run.arm_identity import as_stored
from soma_bench._run.selection import chosen_shard, load_tasks
from soma_bench._stored.record import read_record


@frozen
class FolderChoice:
    """A run's folder, with the tasks and settings that go with it."""

    folder: Path
    source: str
    """Where the tasks come from."""
    tasks: list[Task]
    settings: Settings


def choose_folder(
    registry: Registry, settings: Settings, purpose: str, other_input: Path | None = None
) -> FolderChoice:
    """`--output-dir`, or a folder that is named after the tasks and the purpose."""
    source = _source_of(registry, settings)
    if other_input:
        source += f" with {_path_from_here(other_input)}"
    usual = folder_name(settings, purpose)
    folder = settings[options.OUTPUT_DIR] or _default(usual, source, registry, settings)
    # The folder comes first, since the source as it is today may no longer have its tasks.
    settings = settings.replace(**_kept_by(folder, registry, settings))
    tasks = load_tasks(registry, settings)
    settings = settings.replace(**_settled_by(tasks, registry))
    return FolderChoice(folder, source, tasks, settings)


def folder_name(settings: Settings, purpose: str) -> Path:
    """The usual folder under `outputs` for these tasks and this purpose. Each shard has its own."""
    if shard := chosen_shard(settings):
        purpose += f"-shard-{shard[0]}-of-{shard[1]}"
    if path := settings[options.TASKS]:
        tasks = path.stem
    else:
        tasks = (settings[options.BENCHMARK] or "").rpartition("/")[2]
    return Path("outputs", re.sub(r"[^\w.-]+", "-", "-".join(filter(None, [tasks, purpose]))))


def _source_of(registry: Registry, settings: Settings) -> str:
    path = settings[options.TASKS]
    parts = [_path_from_here(path) if path else settings[options.BENCHMARK] or ""]
    for option in sorted(registry.options_with(Role.TASK_SET), key=lambda option: option.name):
        if settings[option]:
            parts.append(f"{option.flag} {settings[option]}")
    return " ".join(parts)


def _kept_by(folder: Path, registry: Registry, settings: Settings) -> dict[str, Any]:
    """What the folder's tasks were loaded with, where the user has not said and it differs."""
    record = read_record(folder)
    stored = record.task_settings if record else {}
    unsaid = [each for each in registry.options_with(Role.TASK_TEXT) if not settings.origin(each)]
    defaults = as_stored({option.name: option.default for option in unsaid})
    return {
        name: stored[name]
        for name in defaults
        if stored.get(name, defaults[name]) != defaults[name]
    }


def _settled_by(tasks: list[Task], registry: Registry) -> dict[str, Any]:
    """The values that the source chose itself, such as the revision that was the newest."""
    names = {option.name for option in registry.options_with(Role.TASK_TEXT)}
    return {name: task.info[name] for task in tasks[:1] for name in names & task.info.keys()}


def _default(usual: Path, source: str, registry: Registry, settings: Settings) -> Path:
    """The usual folder, unless other tasks of the same name have taken it."""
    digest = hashlib.sha256(source.encode(errors="replace")).hexdigest()
    apart = usual.with_name(f"{usual.name}-{digest[:6]}")
    if apart.exists():
        return apart
    record = read_record(usual)
    if record is None:
        return usual
    if record.source is None:  # the first release did not say
        is_ours = any(task.benchmark_id in record.tasks for task in load_tasks(registry, settings))
    else:
        is_ours = record.source == source
    return usual if is_ours else apart


def _path_from_here(path: Path) -> str:
    """Relative if it can be, so that a project keeps its runs when it is moved."""
    path, here = path.resolve(), Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
