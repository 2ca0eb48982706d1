"""The scorecard in the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from soma_bench_compare import _requirements, _scripted, _tables
from soma_bench_compare._formats import one_line
from soma_bench_compare._records import Comparison

if TYPE_CHECKING:
    from soma_bench_compare._scorecard import Scorecard

_WIDTH_OF_A_LOG = 1000


def show(card: Scorecard, file: IO[str]) -> None:
    """The verdict comes last, where a terminal leaves the eye."""
    console = Console(file=file, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_LOG  # so that no figure is folded
    for table in (*_tables.tables(card), *_tables.ranking_tables(card)):
        console.print()
        console.print(_grid(table))
    console.print()
    for line in _closing_lines(card):
        console.print(line, soft_wrap=not console.is_terminal)


def _text(text: str, style: str = "") -> Text:
    """As `Text`, since rich would read a plain string's brackets as markup."""
    return Text.assemble((one_line(text), style))


def _grid(table: _tables.Table) -> Table:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    grid.add_column(_text(table.title), overflow="fold")
    for name in table.columns:
        grid.add_column(_text(name), justify="right", overflow="fold")
    for row in table.rows:
        grid.add_row(*map(_text, row))
    return grid


def _closing_lines(card: Scorecard) -> Iterator[Text]:
    for note in _tables.footnotes(card):
        yield _text(note, "dim")
    yield Text()
    kind = _tables.KINDS[card.comparison_kind]
    if card.comparison_ready:
        yield _text(f"{kind}, with no blockers.")
    else:
        yield _text(
            f"{kind}, not ready. These blockers make any verdict provisional:", "bold yellow"
        )
    for blocker in card.comparison_blockers:
        yield _text(f"  {blocker.code}: ", "yellow") + _text(blocker.message)
        if rows := _tables.rows_named(blocker):
            yield _text(f"    {rows}", "dim")
    for comparison in card.comparisons.values():
        verdict = _text(
            f"{_tables.verdict(card, comparison)}. ", f"bold {_colour(card, comparison)}"
        )
        yield verdict + _text(comparison.summary)
    if card.scripted:
        yield _text(_scripted.NOTICE, "bold")
    if required := card.requirements:
        yield Text()
        yield _text(_requirements.headline(required), "bold green" if required.met else "bold red")
        for line in _requirements.details(required):
            yield _text(f"  {line}")


def _colour(card: Scorecard, comparison: Comparison) -> str:
    """Green only for a result that a user could act on."""
    if comparison.verdict == "worse":
        return "red"
    is_good = comparison.verdict != "inconclusive" and comparison.spend_verdict != "dearer"
    return "green" if is_good and card.comparison_ready else "yellow"
