"""SOMA task lists: JSON Lines whose rows each name an `env` image and a `test` image."""

from soma_bench_rows import is_swebench_benchmark
from soma_bench_soma_tasks._lists import load_task_rows, materialize_task_cache
from soma_bench_soma_tasks._options import DEFAULT_BENCHMARK_NAME

__all__ = [
    "DEFAULT_BENCHMARK_NAME",
    "is_swebench_benchmark",
    "load_task_rows",
    "materialize_task_cache",
]
