"""Putting report.html together from its template, its style and its script."""

from __future__ import annotations

import base64
import contextlib
import hashlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import jinja2

from soma_bench import __version__
from soma_bench.changes import script_json
from soma_bench.layout import AttemptFolder
from soma_bench.redaction import Redactor
from soma_bench_compare import _formats, _requirements, _scripted, _tables
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report import assets, charts, colours, grid, intervals, progress
from soma_bench_compare._report.attempt import details, figures_alone
from soma_bench_compare._report.why import whys
from soma_bench_compare._scorecard import Scorecard

BESIDE = "report-files"
LARGEST_INLINE = 24 << 20
"""Bytes of attempts' details. Beyond it they become files beside the page."""


class _DetailStore:
    """Attempts' details: in the page while they fit, else one script file each."""

    def __init__(self, folder: Path) -> None:
        self.inline: list[bytes] = []
        self._folder = folder
        self._written = 0
        self._size = 0
        _remove_details(folder)

    def add(self, json: bytes) -> None:
        self.inline.append(json)
        self._size += len(json)
        if self._size > LARGEST_INLINE:
            self._move_to_files()

    def _move_to_files(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        for json in self.inline:
            # A script, since a page opened from disk may not fetch.
            script = b"somaAttempt(%d,%b)" % (self._written, json)
            (self._folder / f"attempt-{self._written}.js").write_bytes(script)
            self._written += 1
        self.inline.clear()


def render_page(
    gathered: Sequence[ArmResults], card: Scorecard, folder: Path, redactor: Redactor
) -> bytes:
    """The full page. Details that do not fit in it are written in the folder."""
    arms = _in_order(gathered, card)
    store = _DetailStore(folder / BESIDE)
    sizes = []
    for detail in details([row for arm in arms for row in arm.rows], redactor):
        store.add(redactor.data(detail.json))  # the first release redacted nothing
        sizes.append(detail.context_sizes)
    entries = []
    for number, why in enumerate(whys(arms, card, redactor), len(sizes)):
        store.add(redactor.data(why.json))
        entries.append(why.entry | {"number": number})
    return _render(arms, card, store.inline, sizes, figures_only=False, why_entries=entries)


def render_figures(gathered: Sequence[ArmResults], card: Scorecard, folder: Path) -> bytes:
    """The page that may be shared, of such a scorecard. An earlier page's details are removed."""
    arms = _in_order(gathered, card)
    _remove_details(folder / BESIDE)
    found = [each for arm in arms for each in map(figures_alone, arm.results, arm.calls)]
    sizes = [each.context_sizes for each in found]
    return _render(arms, card, [each.json for each in found], sizes, figures_only=True)


def _in_order(gathered: Sequence[ArmResults], card: Scorecard) -> list[ArmResults]:
    by_name = {arm.name: arm for arm in gathered}
    return [by_name[name] for name in card.arms]  # the baseline first


def _remove_details(folder: Path) -> None:
    for stale in folder.glob("attempt-*.js"):
        stale.unlink()
    with contextlib.suppress(OSError):  # it is not there, or the user keeps files of theirs in it
        folder.rmdir()


def _render(
    arms: Sequence[ArmResults],
    card: Scorecard,
    inline: Sequence[bytes],
    sizes: Sequence[Sequence[int]],
    *,
    figures_only: bool,
    why_entries: Sequence[object] = (),
) -> bytes:
    """`inline` and `sizes` are in the order of the arms' rows."""
    remaining = iter(sizes)
    sizes_by_arm = [list(filter(None, islice(remaining, len(arm.rows)))) for arm in arms]
    rows = grid.grid_rows(arms, card)
    filters = grid.filters(rows, card)
    head_script, script = assets.head_script(), assets.script()
    page = _template().render(
        card=card,
        names=list(card.arms),
        letters=colours.letters(len(arms)),
        figures_only=figures_only,
        runs=[] if figures_only else list(dict.fromkeys(arm.origin.name for arm in arms)),
        scripted_label=_scripted.LABEL if card.scripted else "",
        unfinished=progress.unfinished(arms),
        decisions=[
            each for arm in arms for each in progress.decisions(arm, with_reasons=not figures_only)
        ],
        ranking_bars=intervals.ranking_bars(card),
        spend_chart=charts.spend_against_solving(arms, card),
        context_chart=charts.context_sizes(sizes_by_arm),
        grid=rows,
        filters=filters,
        legend=grid.legend(rows),
        index=script_json(grid.index(rows, filters, card) | {"whys": why_entries}).decode(),
        details=[each.decode() for each in inline],
        style=assets.style() + colours.style(len(arms)),
        head_script=head_script,
        script=script,
        # The page's security policy lets only the scripts with these hashes run.
        script_hashes=[_hash(head_script), _hash(script)],
    )
    return page.encode(errors="replace")


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(
        words=_tables,
        requirement_words=_requirements,
        formats=_formats,
        quote=quote,
        interval_bars=intervals.interval_bars,
        scripted_notice=_scripted.NOTICE,
        beside=BESIDE,
        evidence=AttemptFolder(Path()).evidence.name,
        version=__version__,
    )
    return templates.get_template("report.html")


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
