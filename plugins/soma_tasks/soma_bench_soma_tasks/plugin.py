"""The hooks: the format of SOMA task lists, their source, and the command that caches one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import soma_bench_rows as rows
from soma_bench import Command, Registry, RowFormat, Settings, Source, Task, UsageError, hookimpl
from soma_bench.files import Problems
from soma_bench_soma_tasks._format import SomaFormat, is_soma_row
from soma_bench_soma_tasks._lists import cache_list
from soma_bench_soma_tasks._options import DEFAULT_BENCHMARK_NAME, FOR_LOAD_TASKS


class SomaTaskSource:
    """Reads a file of rows or a cached list. For rows of other formats it is the last resort."""

    name = "soma_tasks"
    summary = "SOMA task lists, from a file or cached under a name."
    options = rows.SOURCE_OPTIONS

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def confidence(self, location: Path | str, settings: Settings) -> int:
        path = _file_of(location, settings)
        if path is None:
            return 1 if location == DEFAULT_BENCHMARK_NAME else 0
        first = rows.first_row(path)
        if first is None:  # loading it says what is wrong with it
            return 1 if path.suffix == ".jsonl" and path.is_file() else 0
        return 3 if is_soma_row(first) else 1

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        name = location if isinstance(location, str) else None
        path = _file_of(location, settings)
        if path is None:
            raise UsageError(
                f"No task list is cached as {name!r}. "
                "Cache one with `soma-bench benchmark-load-tasks --tasks FILE`."
            )
        problems = Problems()
        found = rows.read_rows(path, problems)
        tasks = rows.tasks_from_rows(found, self._registry, settings, problems, benchmark=name)
        problems.raise_if_any()
        return tasks


def _file_of(location: Path | str, settings: Settings) -> Path | None:
    return location if isinstance(location, Path) else rows.find_cached(location, settings)


@hookimpl
def soma_bench_row_formats() -> Iterable[RowFormat]:
    """Offer the rows of task lists, to every source of rows."""
    return [SomaFormat()]


@hookimpl
def soma_bench_sources(registry: Registry) -> Iterable[Source]:
    """Offer task lists."""
    return [SomaTaskSource(registry)]


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer `benchmark-load-tasks`."""
    summary = "Save a task list under a name for --benchmark."
    return [
        Command(
            "benchmark-load-tasks",
            summary,
            cache_list,
            FOR_LOAD_TASKS,
            group="Classic commands",
            order=240,
        )
    ]
