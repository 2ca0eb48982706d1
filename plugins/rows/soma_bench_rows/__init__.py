"""Turning JSON rows into tasks: what every source of rows and every row format shares.

A source reads rows with `read_rows` or finds them with `find_cached`, and hands them to
`tasks_from_rows`, which asks the registered formats. A format whose rows hold an issue to
resolve builds on `IssueFormat`.
"""

from soma_bench_rows._cache import (
    CACHE_VARIABLE,
    cache_folder,
    cached_splits,
    choose_config,
    choose_split,
    find_cached,
    store_cached,
)
from soma_bench_rows._formats import (
    check_benchmark_type,
    check_flags,
    format_of,
    task_from_row,
    tasks_from_rows,
)
from soma_bench_rows._forms import JsonObject, Word, as_list, as_object
from soma_bench_rows._images import absolute_folder, agent_environment, named_image
from soma_bench_rows._issues import IssueFormat, benchmark_of
from soma_bench_rows._options import (
    BENCHMARK_TYPE,
    DATASET_CONFIG,
    EDIT,
    EXPLORE,
    HINTS,
    IMAGE_NAMESPACE,
    SOLVE,
    SOURCE_OPTIONS,
    SPLIT,
)
from soma_bench_rows._reading import first_row, identified, read_rows
from soma_bench_rows._swebench import SWEBENCH_ACTIVATION, is_swebench_benchmark, swebench_id

__all__ = [
    "BENCHMARK_TYPE",
    "CACHE_VARIABLE",
    "DATASET_CONFIG",
    "EDIT",
    "EXPLORE",
    "HINTS",
    "IMAGE_NAMESPACE",
    "SOLVE",
    "SOURCE_OPTIONS",
    "SPLIT",
    "SWEBENCH_ACTIVATION",
    "IssueFormat",
    "JsonObject",
    "Word",
    "absolute_folder",
    "agent_environment",
    "as_list",
    "as_object",
    "benchmark_of",
    "cache_folder",
    "cached_splits",
    "check_benchmark_type",
    "check_flags",
    "choose_config",
    "choose_split",
    "find_cached",
    "first_row",
    "format_of",
    "identified",
    "is_swebench_benchmark",
    "named_image",
    "read_rows",
    "store_cached",
    "swebench_id",
    "task_from_row",
    "tasks_from_rows",
]
