"""`soma-bench report`, and the same at the end of a run."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from soma_bench import ExitCode, Registry, Run, Settings, UsageError, options
from soma_bench.files import dumps
from soma_bench.own_files import OwnFiles
from soma_bench.redaction import Redactor
from soma_bench_compare import _options, _text
from soma_bench_compare._records import Scorecard
from soma_bench_compare._scorecard import build
from soma_bench_compare._sides import Side, gather


def report_command(settings: Settings) -> int:
    as_json, as_markdown = settings[options.JSON], settings[_options.MARKDOWN]
    if as_json and as_markdown:
        raise UsageError("Give --json or --markdown, not both.")
    sides = gather(settings[_options.RUNS])
    card = build(sides, settings)
    if as_markdown:
        print(card.to_markdown(), end="")
    elif not as_json:
        _text.show(card, sys.stdout)
    page = None
    if settings[_options.HTML]:
        folder = settings[_options.REPORT_DIR] or _default_folder(settings, sides)
        page = save(sides, card, folder, settings)
        say_where(page, sys.stderr if as_json or as_markdown else sys.stdout)
    if as_json:
        print(json.dumps(card.to_json() | {"report": page and str(page)}, indent=2))
    return ExitCode.OK


def after_run(run: Run, settings: Settings) -> dict[str, Any]:
    sides = gather([run])
    card = build(sides, settings)
    if not settings[options.JSON]:
        _text.show(card, sys.stdout)
    try:
        page = save(sides, card, run.folder, settings)
    except UsageError as error:  # the run itself is whole, and its exit code must say so
        print(error, file=sys.stderr)
        return {"scorecard": card.to_json(), "report": None}
    if not settings[options.JSON]:
        say_where(page, sys.stdout)
    return {"scorecard": card.to_json(), "report": str(page)}


def save(sides: Sequence[Side], card: Scorecard, folder: Path, settings: Settings) -> Path:
    from soma_bench_compare._report.page import render_report

    redactor = Redactor.of(Registry(), settings)
    try:
        own_files = OwnFiles(folder)
        own_files.write("scorecard.json", dumps(card.to_json(), indent=True) + b"\n")
        own_files.write("scorecard.md", card.to_markdown().encode())
        return own_files.write("report.html", render_report(sides, card, folder, redactor))
    except OSError as error:
        raise UsageError(
            f"The report cannot be written in {folder}: {error.strerror}. "
            "Name another place with `soma-bench report --output-dir`, or use --no-html."
        ) from None


def say_where(page: Path, file: IO[str]) -> None:
    print(f"\nReport: {page}", file=file)


def _default_folder(settings: Settings, sides: Sequence[Side]) -> Path:
    if len(settings[_options.RUNS]) == 1:
        return sides[0].origin if sides[0].origin.is_dir() else sides[0].folder
    return Path("outputs", "report").absolute()
