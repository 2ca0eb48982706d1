"""Registers the SWE-bench graders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from soma_bench import Evaluation, Grader, Option, Settings, Submission, Task, hookimpl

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
    "How the harness's run ids begin.",
    env=("SOMA_SWEREBENCH_RUN_ID_PREFIX",),
    affects_results=False,
)


class SweBench:
    name = "swebench"
    summary = "The swebench package's test script and report, in a fresh sandbox."
    options: Sequence[Option[Any]] = ()
    place: Literal["fresh"] = "fresh"

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_swebench import grader

        grader.check(task, settings)

    def needs_network(self, task: Task) -> bool:
        from soma_bench_swebench import network

        return network.is_needed(task)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import grader

        return grader.grade(submission)


class Harness:
    name = "swebench_harness"
    summary = "Runs swebench.harness.run_evaluation of your own checkout or Python."
    options: Sequence[Option[Any]] = (
        HARNESS_ROOT,
        HARNESS_PYTHON,
        NAMESPACE,
        CACHE_LEVEL,
        MAX_WORKERS,
        RUN_ID_PREFIX,
    )
    place: Literal["host"] = "host"

    def check(self, task: Task, settings: Settings) -> None:
        from soma_bench_swebench import harness

        harness.check(task, settings)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_swebench import harness

        return harness.grade(submission)


@hookimpl
def soma_bench_graders() -> list[Grader]:
    return [SweBench(), Harness()]
