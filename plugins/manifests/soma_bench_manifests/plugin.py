"""What this package registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

from soma_bench import (
    Agent,
    Backend,
    Command,
    Context,
    Evaluation,
    Grader,
    Registry,
    Sandboxes,
    Settings,
    Submission,
    Task,
    hookimpl,
    options,
)
from soma_bench_compare._options import FOR_SCORECARD
from soma_bench_manifests import _options


class TargetBackend:
    name = "target"
    summary = "A command target of a comparison manifest. Only `soma-bench compare` uses it."
    options = ()
    needs_model = False

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_manifests.agent import TargetAgent

        return TargetAgent.of(settings).describe()

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_manifests.agent import TargetAgent

        return nullcontext(TargetAgent.of(context.settings))


class ManifestGrader:
    name = "manifest"
    summary = "A comparison manifest's checks, protected paths and expected text."
    options = ()
    place: Literal["agent"] = "agent"

    def check(self, task: Task, settings: Settings) -> None:
        """`soma-bench compare` has checked every task before it makes a plan."""

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_manifests.grading import grade

        return grade(submission)


def _compare(registry: Registry, settings: Settings) -> int:
    from soma_bench_manifests.command import compare_command

    return compare_command(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    for_manifests: options.Group = (
        _options.MANIFEST,
        _options.REPETITIONS,
        _options.OUTPUT,
        options.DRY_RUN,
        _options.ARTIFACTS,
        _options.RUN_DIR,
        _options.SANDBOX,
        options.CONCURRENCY,
        options.RETRIES,
        options.RETRY_DELAY,
        options.MAX_COST,
        options.PROTECT,
        *options.FOR_MODEL,
        *FOR_SCORECARD,
    )
    summary = "Run the targets of a comparison manifest on its tasks, and compare them."
    return [
        *(
            Command(name, summary, _compare, for_manifests, uses=("sandbox", "compressor"))
            for name in ("compare", "benchmark compare")
        ),
    ]


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    return [TargetBackend()]


@hookimpl
def soma_bench_graders() -> Iterable[Grader]:
    return [ManifestGrader()]
