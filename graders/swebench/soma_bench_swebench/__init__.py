"""The SWE-bench graders. Other plugins may import their names and the harness's options."""

from soma_bench_swebench._options import (
    CACHE_LEVEL,
    GRADER,
    HARNESS_GRADER,
    HARNESS_PYTHON,
    HARNESS_ROOT,
    MAX_WORKERS,
    NAMESPACE,
    RUN_ID_PREFIX,
)

__all__ = [
    "CACHE_LEVEL",
    "GRADER",
    "HARNESS_GRADER",
    "HARNESS_PYTHON",
    "HARNESS_ROOT",
    "MAX_WORKERS",
    "NAMESPACE",
    "RUN_ID_PREFIX",
]
