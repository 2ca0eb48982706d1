"""Writing report.html."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from statistics import fmean

import jinja2
from attrs import frozen

from soma_bench import Result, __version__
from soma_bench.redaction import Redactor
from soma_bench_compare import _figures, _tables
from soma_bench_compare._records import Scorecard, TaskScore
from soma_bench_compare._report import charts
from soma_bench_compare._report.attempt import STATES, details, state_of
from soma_bench_compare._sides import Side

BESIDE = "report-files"
LARGEST_INLINE = 24 << 20
"""Bytes of attempts' details. Beyond it they become files beside the page."""


@frozen
class Cell:
    attempts: Sequence[tuple[int, int, str]]
    """The number, repetition and state of each."""
    spend: str
    score: TaskScore | None


@frozen
class GridRow:
    task: str
    cells: Sequence[Cell]
    differs: bool
    troubled: bool


class _Details:
    """Attempts' details: in the page while they fit, else one script file each."""

    def __init__(self, folder: Path) -> None:
        self.inline: list[bytes] = []
        self._folder, self._count, self._size = folder, 0, 0
        for stale in folder.glob("attempt-*.js"):
            stale.unlink()

    def add(self, json: bytes) -> None:
        self.inline.append(json)
        self._count += 1
        self._size += len(json)
        if self._size > LARGEST_INLINE:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            for number, each in enumerate(self.inline, self._count - len(self.inline)):
                # A script, since a page opened from disk may not fetch.
                script = b"somaAttempt(%d,%b)" % (number, each)
                (self._folder / f"attempt-{number}.js").write_bytes(script)
            self.inline.clear()


def render_report(
    given: Sequence[Side], card: Scorecard, folder: Path, redactor: Redactor
) -> bytes:
    """The page. Details that do not fit in it are written in the folder."""
    by_name = {side.name: side for side in given}
    sides = [by_name[name] for name in card.arms]
    stored = _Details(folder / BESIDE)
    rows = [row for side in sides for row in side.rows]
    arms = [arm for arm, side in enumerate(sides) for _ in side.rows]
    numbers = {id(result): number for number, (_, result) in enumerate(rows)}
    sizes: list[list[list[int]]] = [[] for _ in sides]
    for arm, detail in zip(arms, details(rows), strict=True):
        stored.add(redactor.data(detail.json))  # the first release redacted nothing
        if detail.context_sizes:
            sizes[arm].append(detail.context_sizes)

    assets = files(__package__)
    script = assets.joinpath("report.js").read_text("utf-8")
    templates = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    page = templates.from_string(assets.joinpath("report.html").read_text("utf-8")).render(
        card=card,
        words=_tables,
        spell=_figures,
        strips=charts.strips,
        spend_chart=charts.spend_against_solving(sides, card),
        context_chart=charts.context_sizes(sizes),
        grid=list(_grid(sides, card, numbers)),
        states=STATES,
        used_states={state_of(result) for side in sides for result in side.results},
        details=[each.decode() for each in stored.inline],
        beside=BESIDE,
        runs=list(dict.fromkeys(side.origin.name for side in sides)),
        version=__version__,
        style=assets.joinpath("report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")


def _grid(sides: Sequence[Side], card: Scorecard, numbers: dict[int, int]) -> Iterator[GridRow]:
    scores = {
        (name, score.task): score
        for name, comparison in card.comparisons.items()
        for score in (comparison.soma_score.tasks if comparison.soma_score else ())
    }
    for task in sorted({task for side in sides for task in side.by_task}):
        cells, everything = [], []
        for side in sides:
            results = sorted(side.by_task.get(task, ()), key=lambda result: result.repetition)
            attempts = [(numbers[id(r)], r.repetition, state_of(r)) for r in results]
            cells.append(Cell(attempts, _mean_spend(results), scores.get((side.name, task))))
            everything += results
        counts = [side.counts[task] for side in sides if task in side.counts]
        differs = len({solved / attempts for solved, attempts in counts}) > 1
        yield GridRow(task, cells, differs, any(result.failure for result in everything))


def _mean_spend(results: Sequence[Result]) -> str:
    costs = [cost for result in results if (cost := result.usage.cost) is not None]
    tokens = [total for result in results if (total := result.usage.total_tokens) is not None]
    if not results:
        return "not run"
    if len(costs) == len(results):
        return _figures.dollars(fmean(costs))
    return f"{fmean(tokens):,.0f} tokens" if len(tokens) == len(results) else _figures.UNKNOWN
