"""What this package registers."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal

from soma_bench import (
    Agent,
    Backend,
    Command,
    Context,
    Evaluation,
    Grader,
    Registry,
    Reporter,
    Sandboxes,
    Settings,
    Submission,
    Task,
    hookimpl,
    options,
)
from soma_bench_compare import _options

if TYPE_CHECKING:
    from soma_bench import Run


class ScorecardReporter:
    name = "scorecard"
    summary = "After a run of several arms: the scorecard and report.html."
    options = (_options.MARGIN, _options.SCORE_VERSION)

    def report(self, run: Run, settings: Settings) -> Mapping[str, Any]:
        if len(run.record.get("arms", ())) > 1 and run.results:
            from soma_bench_compare._output import after_run

            return after_run(run, settings)
        if not settings[options.JSON]:
            import shlex

            command = f"soma-bench report {shlex.quote(str(run.folder))}"
            print(f"To browse the attempts: {command}", file=sys.stderr)
        return {}


class TargetBackend:
    name = "target"
    summary = "A command target of a comparison manifest. Only `soma-bench compare` uses it."
    options = ()
    needs_model = False

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_compare._manifest.agent import TargetAgent

        return TargetAgent.of(settings).describe()

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_compare._manifest.agent import TargetAgent

        return nullcontext(TargetAgent.of(context.settings))


class ManifestGrader:
    name = "manifest"
    summary = "A comparison manifest's checks, protected paths and expected text."
    options = ()
    place: Literal["agent"] = "agent"

    def check(self, task: Task, settings: Settings) -> None:
        """`soma-bench compare` has checked every task before it makes a plan."""

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench_compare._manifest.grading import grade

        return grade(submission)


def _report(registry: Registry, settings: Settings) -> int:
    from soma_bench_compare._output import report_command

    return report_command(settings)


def _compare(registry: Registry, settings: Settings) -> int:
    from soma_bench_compare._manifest.command import compare_command

    return compare_command(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    report = Command(
        "report",
        "Compare the arms of one or several runs, and write report.html.",
        _report,
        (
            _options.RUNS,
            *_options.FOR_SCORECARD,
            options.JSON,
            _options.MARKDOWN,
            _options.HTML,
            _options.REPORT_DIR,
        ),
    )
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
        *_options.FOR_SCORECARD,
    )
    summary = "Run the targets of a comparison manifest on its tasks, and compare them."
    return [
        report,
        *(
            Command(name, summary, _compare, for_manifests, uses=("sandbox", "compressor"))
            for name in ("compare", "benchmark compare")
        ),
    ]


@hookimpl
def soma_bench_reporters() -> Iterable[Reporter]:
    return [ScorecardReporter()]


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    return [TargetBackend()]


@hookimpl
def soma_bench_graders() -> Iterable[Grader]:
    return [ManifestGrader()]
