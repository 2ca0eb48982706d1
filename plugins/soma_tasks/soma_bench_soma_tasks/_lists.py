"""Reading a task list, and caching it under a name."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from soma_bench import ExitCode, Registry, Settings, UsageError, terminal
from soma_bench.files import Problems, user_path
from soma_bench_rows import DATASET_CONFIG, SPLIT, identified, read_rows, store_cached
from soma_bench_soma_tasks._options import BENCHMARK, DEFAULT_BENCHMARK_NAME, PRINT_IDS, TASKS


def load_task_rows(tasks_path: Path | str) -> list[dict[str, Any]]:
    """The rows as they are written. Raises `UsageError` unless each has an id of its own."""
    problems = Problems()
    rows = identified(read_rows(user_path(tasks_path), problems), problems)
    problems.raise_if_any()
    if not rows:
        raise UsageError("there are no tasks in it.", where=tasks_path)
    return [row.data for row in rows.values()]


def materialize_task_cache(
    *,
    tasks_path: Path | str,
    benchmark_name: str = DEFAULT_BENCHMARK_NAME,
    dataset_config: str = "default",
    split: str = "test",
) -> dict[str, Any]:
    """Cache a task list for `--benchmark`, in place of what the name held, and say where."""
    settings = Settings.load().override({DATASET_CONFIG: dataset_config, SPLIT: split})
    source = str(user_path(tasks_path).absolute())
    return store_cached(benchmark_name, load_task_rows(tasks_path), settings, source=source)


def cache_list(registry: Registry, settings: Settings) -> int:
    """`soma-bench benchmark-load-tasks`."""
    rows = load_task_rows(settings[TASKS])
    answer = store_cached(settings[BENCHMARK], rows, settings, source=str(settings[TASKS]))
    if settings[PRINT_IDS]:
        terminal.say("\n".join(str(row["instance_id"]) for row in rows))
    # Unlike `files.dumps`, this writes ASCII, which stays valid JSON in any locale.
    terminal.print_json(answer)
    return ExitCode.OK
