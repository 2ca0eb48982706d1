"""The options of `benchmark-load-tasks`."""

from pathlib import Path

from soma_bench import Option
from soma_bench.options import Group
from soma_bench_rows import DATASET_CONFIG, SPLIT

DEFAULT_BENCHMARK_NAME = "soma-is-tasks"

TASKS = Option[Path]("tasks", Path, Path(), "The task list.", required=True)
BENCHMARK = Option[str]("benchmark", str, DEFAULT_BENCHMARK_NAME, "The name to cache it under.")
PRINT_IDS = Option[bool]("print_instance_ids", bool, False, "List its ids on stderr.")

FOR_LOAD_TASKS: Group = (TASKS, BENCHMARK, DATASET_CONFIG, SPLIT, PRINT_IDS)
