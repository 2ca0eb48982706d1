"""`soma-bench report`, and the same at the end of a run."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from attrs import field, frozen

from soma_bench import ExitCode, Registry, Run, Settings, UsageError, options, terminal
from soma_bench.files import dumps
from soma_bench.own_files import OwnFiles
from soma_bench.redaction import Redactor
from soma_bench_compare import _options, _terminal
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._gathering import gather
from soma_bench_compare._scorecard import Scorecard, build


@frozen
class Report:
    """A scorecard with the results behind it, ready to be shown and saved."""

    scorecard: Scorecard
    _arms: Sequence[ArmResults] = field(repr=False)
    _registry: Registry = field(repr=False)
    _settings: Settings = field(repr=False)

    @classmethod
    def of(
        cls, runs: Sequence[Run | str | os.PathLike[str]], registry: Registry, settings: Settings
    ) -> Report:
        """Compare the arms of these runs, by the settings' `SCORECARD_OPTIONS`."""
        arms = gather(runs)
        return cls(build(arms, registry, settings), arms, registry, settings)

    def show(self, file: IO[str]) -> None:
        """Print the scorecard, in colour on a terminal."""
        _terminal.show(self.scorecard, file)

    def save(self, folder: Path) -> Path:
        """Write the scorecard's files and report.html in a folder, and return the page's path."""
        from soma_bench_compare._report.page import render_page

        card, redactor = self.scorecard, Redactor.of(self._registry, self._settings)
        try:
            own_files = OwnFiles(folder)
            own_files.write("scorecard.json", dumps(card.to_json(), indent=True) + b"\n")
            own_files.write("scorecard.md", card.to_markdown().encode())
            return own_files.write("report.html", render_page(self._arms, card, folder, redactor))
        except OSError as error:
            raise UsageError(
                f"The report cannot be written in {folder}: {error.strerror}. "
                "Name another place with `soma-bench report --output-dir`, or use --no-html."
            ) from None


def report_command(registry: Registry, settings: Settings) -> int:
    """The whole of `soma-bench report`. Returns the exit code."""
    as_json, as_markdown = settings[options.JSON], settings[_options.MARKDOWN]
    if as_json and as_markdown:
        raise UsageError("Give --json or --markdown, not both.")
    arms = gather(settings[_options.RUNS])
    report = Report(build(arms, registry, settings), arms, registry, settings)
    if as_markdown:
        print(report.scorecard.to_markdown(), end="")
    elif not as_json:
        report.show(sys.stdout)

    page = None
    if settings[_options.HTML]:
        page = str(report.save(settings[_options.REPORT_DIR] or _default_folder(arms, settings)))
        print(f"\nReport: {page}", file=sys.stderr if as_json or as_markdown else sys.stdout)
    if as_json:
        # Unlike `dumps` in ASCII, which suits any terminal.
        terminal.print_json(report.scorecard.to_json() | {"report": page})
    return ExitCode.OK


def after_run(run: Run, registry: Registry, settings: Settings) -> dict[str, Any]:
    """Show and save the report of a run that has ended. Returns its part of the run's JSON."""
    report = Report.of([run], registry, settings)
    if not settings[options.JSON]:
        report.show(sys.stdout)
    page = None
    try:
        page = str(report.save(run.folder))
    except UsageError as error:  # the run itself is whole, and its exit code must say so
        terminal.say(str(error))
    if page and not settings[options.JSON]:
        print(f"\nReport: {page}")
    return {"scorecard": report.scorecard.to_json(), "report": page}


def _default_folder(arms: Sequence[ArmResults], settings: Settings) -> Path:
    if len(settings[_options.RUNS]) > 1:
        return Path("outputs", "report").absolute()
    first = arms[0]
    return first.origin if first.origin.is_dir() else first.folder
