"""The graders' names, and their options."""

from pathlib import Path

from soma_bench import Option

GRADER = "swebench"
HARNESS_GRADER = "swebench_harness"
PRO_GRADER = "swebench_pro"

PRO_SCRIPTS = Option[Path | None](
    "swebench_pro_scripts",
    Path,
    None,
    "The folder run_scripts of SWE-bench Pro's repository, with each task's test script.",
    env=("SOMA_SWEBENCH_PRO_SCRIPTS",),
)

HARNESS_ROOT = Option[Path | None](
    "swerebench_harness_root",
    Path,
    None,
    "A checkout of the harness, put first on its PYTHONPATH.",
    env=("SOMA_SWEREBENCH_HARNESS_ROOT",),
)
HARNESS_PYTHON = Option[str | None](
    "swerebench_harness_python",
    str,
    None,
    "The Python that runs the harness. Default: this one.",
    env=("SOMA_SWEREBENCH_HARNESS_PYTHON",),
    metavar="PATH",
)
NAMESPACE = Option[str | None](
    "swerebench_namespace",
    str,
    None,
    "The namespace of the harness's images; empty builds them locally.",
    env=("SOMA_SWEREBENCH_NAMESPACE",),
)
CACHE_LEVEL = Option[str](
    "swerebench_cache_level",
    str,
    "instance",
    "Which of its images the harness keeps.",
    env=("SOMA_SWEREBENCH_CACHE_LEVEL",),
    choices=("none", "base", "env", "instance"),
    affects_results=False,
)
MAX_WORKERS = Option[int](
    "swerebench_max_workers",
    int,
    1,
    "The harness's --max_workers.",
    env=("SOMA_SWEREBENCH_MAX_WORKERS",),
    minimum=1,
    affects_results=False,
)
RUN_ID_PREFIX = Option[str](
    "swerebench_run_id_prefix",
    str,
    "soma-openclaw",
    "The prefix of the harness's run ids.",
    env=("SOMA_SWEREBENCH_RUN_ID_PREFIX",),
    affects_results=False,
)
