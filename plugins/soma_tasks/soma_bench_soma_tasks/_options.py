"""The options of SOMA rows, and those of `benchmark-load-tasks`."""

from pathlib import Path

from soma_bench import Option
from soma_bench.options import Group
from soma_bench_rows import DATASET_CONFIG, SPLIT

DEFAULT_BENCHMARK_NAME = "soma-is-tasks"

COMPETITION_REPOSITORY = "dendritexhq/soma-competition-tasks-dind"

DIND_REPOSITORY = Option[str | None](
    "dind_repository",
    str,
    None,
    "Where SOMA tasks' images are published: each task's in the Docker-in-Docker image NAME:ID, "
    f"and its tests' as NAME:ID.test. The competition's rows use {COMPETITION_REPOSITORY}.",
    env=("SOMA_TASK_DIND_PREBAKED_REPO",),
    metavar="NAME",
    affects_results=False,  # a run keeps to its images by their ids
)

TASKS = Option[Path]("tasks", Path, Path(), "The task list.", required=True)
BENCHMARK = Option[str]("benchmark", str, DEFAULT_BENCHMARK_NAME, "The name to cache it under.")
PRINT_IDS = Option[bool]("print_instance_ids", bool, False, "Print the tasks' ids on stderr.")

FOR_LOAD_TASKS: Group = (TASKS, BENCHMARK, DATASET_CONFIG, SPLIT, PRINT_IDS)
