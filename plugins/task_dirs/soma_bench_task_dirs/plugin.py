"""The hooks: the source of task folders."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from soma_bench import Registry, Settings, Source, Task, hookimpl
from soma_bench_task_dirs._finding import task_folders
from soma_bench_task_dirs._options import IMAGE_TEMPLATE


class TaskFolderSource:
    """Reads one task folder, or a folder of them."""

    name = "task_dirs"
    summary = "Task folders: Terminal-Bench, Harbor, or a repository with checks."
    options = (IMAGE_TEMPLATE,)

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def confidence(self, location: Path | str, settings: Settings) -> int:
        return 3 if isinstance(location, Path) and task_folders(location) else 0

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        from soma_bench_task_dirs._folders import load_folders

        return load_folders(Path(location), self._registry, settings)


@hookimpl
def soma_bench_sources(registry: Registry) -> Iterable[Source]:
    """Offer task folders."""
    return [TaskFolderSource(registry)]
