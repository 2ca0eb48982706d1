"""`soma-bench report`, and the same at the end of a run."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from attrs import evolve, field, frozen

from soma_bench import (
    Conclusion,
    ExitCode,
    Registry,
    Run,
    Settings,
    UsageError,
    attempts_table,
    layout,
    load_run,
    options,
    terminal,
)
from soma_bench.files import dumps
from soma_bench.own_files import OwnFiles
from soma_bench.redaction import Redactor
from soma_bench.variants import name_without_version
from soma_bench_compare import _figures_only, _memory, _options, _requirements, _terminal
from soma_bench_compare._arms import ArmResults, with_baselines
from soma_bench_compare._gate import part_of
from soma_bench_compare._gathering import NoResults, gather
from soma_bench_compare._markdown import requirements_markdown
from soma_bench_compare._recorded import RecordedFigures
from soma_bench_compare._records import Blocker, Requirements
from soma_bench_compare._scorecard import Scorecard, build

if TYPE_CHECKING:
    from soma_bench import Plan

_BESIDE_A_RUNS_TABLE = "attempts.report.csv"


@frozen
class Report:
    """A scorecard with the results behind it, ready to be shown and saved."""

    scorecard: Scorecard
    _arms: Sequence[ArmResults] = field(repr=False)
    _all_arms: Sequence[ArmResults] = field(repr=False)
    """Those that `--arm` leaves out too."""
    _registry: Registry = field(repr=False)
    _settings: Settings = field(repr=False)
    _recorded: RecordedFigures = field(repr=False)

    @classmethod
    def of(
        cls,
        runs: Sequence[Run | str | os.PathLike[str]],
        registry: Registry,
        settings: Settings,
        *,
        plan: Plan | None = None,
        only: Sequence[str] = (),
    ) -> Report:
        """Compare the arms of these runs, or `only` some, by the settings' `SCORECARD_OPTIONS`.

        Given the `plan` that has just run, `--require` judges that part of its folder.
        """
        conditions = settings[_options.REQUIRE]
        arms = all_arms = gather(runs)
        if only:
            arms = with_baselines(all_arms, only, settings[_options.AGAINST])
        if settings[_options.FIGURES_ONLY]:
            settings = _figures_only.rename_for_sharing(all_arms, settings)
        recorded = RecordedFigures(_folder_for(all_arms, settings))
        card = build(arms, registry, settings, recorded)
        if conditions:
            part = part_of(arms, card, plan) if plan and plan.attempts else arms
            judged = card
            if part != arms:
                # A scorecard of its own, or each further arm would widen the intervals. It takes
                # copies, since an arm keeps the figures that were priced for the whole folder.
                judged = build([evolve(arm) for arm in part], registry, settings, recorded)
            requirements = _requirements.judge(judged, part, conditions, is_part=part != arms)
            card = evolve(card, requirements=requirements)
        return cls(card, arms, all_arms, registry, settings, recorded)

    @property
    def exit_code(self) -> ExitCode:
        """By `--require` alone."""
        return _requirements.conclusion(self.scorecard.requirements).exit_code

    @property
    def _written(self) -> Scorecard:
        """The scorecard as files, JSON and Markdown have it."""
        if self._settings[_options.FIGURES_ONLY]:
            return _figures_only.figures_of(self.scorecard)
        return self.scorecard

    def show(self, file: IO[str]) -> None:
        """Print the scorecard, in colour on a terminal."""
        _terminal.show(self.scorecard, file)

    def save(self, folder: Path) -> Path:
        """Write the scorecard's files and report.html in a folder, and return the page's path."""
        from soma_bench_compare._report.page import render_figures, render_page

        card, redactor = self._written, Redactor.of(self._registry, self._settings)
        try:
            own_files = OwnFiles(folder)
            self._save_attempts(own_files, folder)
            own_files.write("scorecard.json", dumps(card.to_json(), indent=True) + b"\n")
            own_files.write("scorecard.md", card.to_markdown().encode())
            if self._settings[_options.FIGURES_ONLY]:
                _memory.forget(folder)
                return own_files.write("report.html", render_figures(self._arms, card, folder))
            self._recorded.keep(folder)
            return own_files.write("report.html", render_page(self._arms, card, folder, redactor))
        except OSError as error:
            raise UsageError(
                f"The report cannot be written in {folder}: {error.strerror}. "
                "Name another place with `soma-bench report --output-dir`, or use --no-html."
            ) from None

    def _save_attempts(self, own_files: OwnFiles, folder: Path) -> None:
        """A run's own table is never replaced by one that lacks some of its attempts."""
        name, arms, output = layout.ATTEMPTS_TABLE, self._arms, folder / layout.OUTPUT
        if output.resolve() in {run.output.resolve() for run in _runs_of(self._all_arms)}:
            arms = self._all_arms
        elif output.exists():
            name = _BESIDE_A_RUNS_TABLE
        rows = [(arm.name, result) for arm in arms for result in arm.results]
        if self._settings[_options.FIGURES_ONLY]:
            rows = [(arm, _figures_only.with_bare_model(result)) for arm, result in rows]
        path = own_files.write(name, attempts_table(rows))
        if path.name != layout.ATTEMPTS_TABLE:
            terminal.say(f"{layout.ATTEMPTS_TABLE} is taken, so the attempts are in {path}.")
        elif len(arms) > len(self._arms):
            terminal.say(
                f"{path} still lists all of the run's arms. For only these, add --output-dir."
            )

    def is_overtaken(self) -> bool:
        """Whether a run that was going when it was read has ended since."""
        going = (run for run in _runs_of(self._all_arms) if run.is_going)
        return not all(load_run(run.output).is_going for run in going)


def report_command(registry: Registry, settings: Settings) -> int:
    """The whole of `soma-bench report`. Returns the exit code."""
    as_json, as_markdown = settings[options.JSON], settings[_options.MARKDOWN]
    if as_json and as_markdown:
        raise UsageError("Give --json or --markdown, not both.")
    # NumPy and SciPy would each start a thread for every core, which costs more than our sums do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    runs, only = settings[_options.RUNS], settings[_options.ARM]
    try:
        with _sparing_the_collector():
            report = Report.of(runs, registry, settings, only=only)
    except NoResults as error:
        if not settings[_options.REQUIRE]:
            raise
        return _show_unmet(_without_results(error, settings), settings)
    names = [arm.name for arm in report._all_arms]
    for name in only:
        if later := [each for each in names if each != name and name_without_version(each) == name]:
            terminal.say(f"--arm {name} is that miner's first version, not {terminal.some(later)}.")
    if as_markdown:
        print(report._written.to_markdown(), end="")
    elif not as_json:
        report.show(sys.stdout)

    page = None
    if settings[_options.HTML]:
        folder = _folder_for(report._all_arms, settings)
        page = str(report.save(folder))
        if report.is_overtaken():  # or these files might replace the finished run's
            Report.of(runs, registry, settings, only=only).save(folder)
        print(f"\nReport: {page}", file=sys.stderr if as_json or as_markdown else sys.stdout)
    if as_json:
        # Unlike `dumps` in ASCII, which suits any terminal.
        terminal.print_json(report._written.to_json() | {"report": page})
    conclusion = _requirements.conclusion(report.scorecard.requirements)
    if conclusion.reason and (as_json or as_markdown):
        terminal.say(conclusion.reason)
    return conclusion.exit_code


@contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """Rows are very many objects that hold no cycles, and they live until the command ends."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(100_000)  # the recordings that follow are many objects too
        gc.enable()


def after_run(run: Run, registry: Registry, settings: Settings, plan: Plan | None) -> Conclusion:
    """Show and save the report of a run that has ended."""
    try:
        report = Report.of([run], registry, settings, plan=plan)
    except NoResults as error:
        return _requirements.conclusion(_without_results(error, settings))
    if not settings[options.JSON]:
        report.show(sys.stdout)
    page = None
    try:
        page = str(report.save(run.folder))
    except UsageError as error:  # the run itself is whole, and its exit code must say so
        terminal.say(str(error))
    if not settings[options.JSON]:
        if page:
            print(f"\nReport: {page}")
        return Conclusion(exit_code=report.exit_code)  # the scorecard has given the reasons
    conclusion = _requirements.conclusion(report.scorecard.requirements)
    json = {"scorecard": report.scorecard.to_json(), "report": page, **conclusion.json}
    return evolve(conclusion, json=json)


def _without_results(error: NoResults, settings: Settings) -> Requirements:
    # The error names the run's folder.
    message = "There is no result yet." if settings[_options.FIGURES_ONLY] else str(error)
    blocker = Blocker("missing_attempts", message, (), ())
    return _requirements.unmet(settings[_options.REQUIRE], blocker)


def _show_unmet(requirements: Requirements, settings: Settings) -> int:
    conclusion = _requirements.conclusion(requirements)
    if settings[options.JSON]:
        terminal.print_json(conclusion.json)
    elif settings[_options.MARKDOWN]:
        print(requirements_markdown(requirements))
    terminal.say(conclusion.reason or "")
    return conclusion.exit_code


def _folder_for(arms: Sequence[ArmResults], settings: Settings) -> Path:
    """Where `soma-bench report` saves the report of these arms."""
    if named := settings[_options.REPORT_DIR]:
        return named
    if len(settings[_options.RUNS]) > 1:
        return Path("outputs", "report").absolute()
    return arms[0].origin if arms[0].origin.is_dir() else arms[0].folder


def _runs_of(arms: Sequence[ArmResults]) -> list[Run]:
    return list({run.output: run for arm in arms for run in arm.runs}.values())
