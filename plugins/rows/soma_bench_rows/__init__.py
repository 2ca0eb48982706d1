"""Turning SWE-bench style rows into tasks, for every source that reads rows."""

from soma_bench_rows._fields import identified, is_soma_row, read_rows
from soma_bench_rows._images import SWEBENCH_ACTIVATION, is_swebench_benchmark, swebench_id
from soma_bench_rows._options import BENCHMARK_TYPE, DATASET_CONFIG, HINTS, OPTIONS, SPLIT
from soma_bench_rows._tasks import tasks_from_rows

__all__ = [
    "BENCHMARK_TYPE",
    "DATASET_CONFIG",
    "HINTS",
    "OPTIONS",
    "SPLIT",
    "SWEBENCH_ACTIVATION",
    "identified",
    "is_soma_row",
    "is_swebench_benchmark",
    "read_rows",
    "swebench_id",
    "tasks_from_rows",
]
