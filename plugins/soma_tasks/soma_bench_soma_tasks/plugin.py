"""Registers the source of SOMA task lists and the command that caches one."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import soma_bench_rows as rows
from soma_bench import Command, Option, Registry, Settings, Source, Task, UsageError, hookimpl
from soma_bench.files import Problems
from soma_bench_rows import cache
from soma_bench_soma_tasks.lists import DEFAULT_BENCHMARK_NAME, load_task_rows

_TASKS = Option[Path]("tasks", Path, Path(), "The task list.", required=True)
_NAME = Option[str]("benchmark", str, DEFAULT_BENCHMARK_NAME, "The name to cache it under.")
_PRINT_IDS = Option[bool]("print_instance_ids", bool, False, "List its ids on stderr.")


class SomaTaskSource:
    name = "soma_tasks"
    summary = "SOMA task lists, from a file or cached under a name."
    options = rows.OPTIONS

    def confidence(self, location: Path | str, settings: Settings) -> int:
        path = location if isinstance(location, Path) else cache.find(location, settings)
        if path is None or not path.is_file():
            return 1 if location == DEFAULT_BENCHMARK_NAME else 0
        try:
            first = next(rows.read_rows(path, Problems()), None)
        except UsageError:
            first = None
        if first is None:
            return 1 if path.suffix == ".jsonl" else 0
        # Only the source of SWE-bench rows can join them to SWE-Explore's.
        return 3 if rows.is_soma_row(first.data) and not settings.values.get("join_with") else 1

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        name = None if isinstance(location, Path) else location
        path = location if isinstance(location, Path) else cache.find(location, settings)
        if path is None:
            raise UsageError(
                f"No task list is cached as {name!r}. "
                "Cache one with `soma-bench benchmark-load-tasks --tasks FILE`."
            )
        problems = Problems()
        records = rows.read_rows(path, problems)
        tasks = rows.tasks_from_rows(records, settings, problems, benchmark=name)
        problems.raise_if_any()
        return tasks


def _load_tasks(registry: Registry, settings: Settings) -> int:
    path = settings[_TASKS]
    loaded = load_task_rows(path)
    answer = cache.store(settings[_NAME], loaded, settings, source=str(path))
    if settings[_PRINT_IDS]:
        print(*(row["instance_id"] for row in loaded), sep="\n", file=sys.stderr)
    print(json.dumps(answer, indent=2))
    return 0


@hookimpl
def soma_bench_sources() -> list[Source]:
    return [SomaTaskSource()]


@hookimpl
def soma_bench_commands() -> list[Command]:
    options = (_TASKS, _NAME, rows.DATASET_CONFIG, rows.SPLIT, _PRINT_IDS)
    summary = "Cache a task list under a name for --benchmark."
    return [Command("benchmark-load-tasks", summary, _load_tasks, options)]
