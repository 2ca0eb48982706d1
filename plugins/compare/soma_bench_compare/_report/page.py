"""Putting report.html together from its template, its style and its script."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from soma_bench import __version__
from soma_bench.redaction import Redactor
from soma_bench_compare import _formats, _scripted, _tables
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._report import assets, charts, grid
from soma_bench_compare._report.attempt import details, script_json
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
        for stale in folder.glob("attempt-*.js"):
            stale.unlink()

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
    """The page. Details that do not fit in it are written in the folder."""
    by_name = {arm.name: arm for arm in gathered}
    arms = [by_name[name] for name in card.arms]  # the baseline first

    store = _DetailStore(folder / BESIDE)
    sizes: dict[ArmResults, list[list[int]]] = {arm: [] for arm in arms}
    owners = [arm for arm in arms for _ in arm.rows]
    rows = [row for arm in arms for row in arm.rows]
    for arm, detail in zip(owners, details(rows), strict=True):
        store.add(redactor.data(detail.json))  # the first release redacted nothing
        if detail.context_sizes:
            sizes[arm].append(detail.context_sizes)

    script = assets.script()
    rows_of_grid = grid.grid_rows(arms, card)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        card=card,
        words=_tables,
        formats=_formats,
        scripted_notice=_scripted.NOTICE,
        scripted_label=_scripted.LABEL if card.scripted else "",
        interval_bars=charts.interval_bars,
        spend_chart=charts.spend_against_solving(arms, card),
        context_chart=charts.context_sizes(list(sizes.values())),
        grid=rows_of_grid,
        index=script_json(grid.index(rows_of_grid, card)).decode(),
        legend=grid.legend(arms),
        details=[each.decode() for each in store.inline],
        beside=BESIDE,
        runs=list(dict.fromkeys(arm.origin.name for arm in arms)),
        version=__version__,
        style=assets.style(),
        script=script,
        # The page's security policy lets only the script with this hash run.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode(errors="replace")
