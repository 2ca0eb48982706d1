"""Reading a task list, and caching it under a name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from soma_bench import Settings, UsageError
from soma_bench.files import Problems
from soma_bench_rows import cache, identified, read_rows

DEFAULT_BENCHMARK_NAME = "soma-is-tasks"


def load_task_rows(tasks_path: Path | str) -> list[dict[str, Any]]:
    """The rows as they are written. Raises `UsageError` unless each has an id of its own."""
    problems = Problems()
    found = identified(read_rows(Path(tasks_path).expanduser(), problems), problems)
    rows = [record.data for _, record in found]
    problems.raise_if_any()
    if not rows:
        raise UsageError(f"{tasks_path}: there are no tasks in it.")
    return rows


def materialize_task_cache(
    *,
    tasks_path: Path | str,
    benchmark_name: str = DEFAULT_BENCHMARK_NAME,
    dataset_config: str = "default",
    split: str = "test",
) -> dict[str, Any]:
    """Cache a task list for `--benchmark`, in place of what the name held, and say where."""
    settings = Settings.load(dataset_config=dataset_config, split=split)
    source = str(Path(tasks_path).expanduser().absolute())
    return cache.store(benchmark_name, load_task_rows(tasks_path), settings, source=source)
