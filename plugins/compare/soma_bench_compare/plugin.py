"""What this package registers."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from soma_bench import (
    Command,
    Registry,
    Reporter,
    Settings,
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


def _report(registry: Registry, settings: Settings) -> int:
    from soma_bench_compare._output import report_command

    return report_command(settings)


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
    return [report]


@hookimpl
def soma_bench_reporters() -> Iterable[Reporter]:
    return [ScorecardReporter()]
