"""Putting report.html together from its template, its style and its script."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from functools import partial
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
from soma_bench_compare._report.attempt import figures_alone
from soma_bench_compare._report.details import Details, write_details
from soma_bench_compare._report.store import BESIDE, remove_details
from soma_bench_compare._scorecard import Scorecard


def render_page(
    gathered: Sequence[ArmResults], card: Scorecard, folder: Path, redactor: Redactor
) -> bytes:
    """The full page. Details that do not fit in it are written in the folder."""
    arms = _in_order(gathered, card)
    return _render(arms, card, write_details(arms, card, folder, redactor), figures_only=False)


def render_figures(gathered: Sequence[ArmResults], card: Scorecard, folder: Path) -> bytes:
    """The page that may be shared, of such a scorecard. An earlier page's details are removed."""
    arms = _in_order(gathered, card)
    remove_details(folder)
    found = [each for arm in arms for each in map(figures_alone, arm.results, arm.calls)]
    sizes = [each.context_sizes for each in found]
    details = Details(inline=[each.json for each in found], context_sizes=sizes)
    return _render(arms, card, details, figures_only=True)


def _in_order(gathered: Sequence[ArmResults], card: Scorecard) -> list[ArmResults]:
    by_name = {arm.name: arm for arm in gathered}
    return [by_name[name] for name in card.arms]  # the baseline first


def _render(
    arms: Sequence[ArmResults], card: Scorecard, details: Details, *, figures_only: bool
) -> bytes:
    remaining = iter(details.context_sizes)
    sizes_by_arm = [list(filter(None, islice(remaining, len(arm.rows)))) for arm in arms]
    rows = grid.grid_rows(arms, card)
    filters = grid.filters(rows, card)
    index = grid.index(rows, filters, card) | {"whys": details.whys, "details": details.names}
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
        verdict_bars=intervals.verdict_bars(card, arms[0].main_score),
        ranking_bars=intervals.ranking_bars(card, arms[0].main_score),
        plotted_score=charts.plotted_score(arms),
        spend_chart=charts.spend_against_solving(arms, card),
        context_chart=charts.context_sizes(sizes_by_arm),
        grid=rows,
        filters=filters,
        legend=grid.legend(rows),
        index=script_json(index).decode(),
        details={number: json.decode() for number, json in enumerate(details.inline)},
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
        quoted=partial(quote, errors="replace"),
        scripted_notice=_scripted.NOTICE,
        beside=BESIDE,
        evidence=AttemptFolder(Path()).evidence.name,
        version=__version__,
    )
    return templates.get_template("report.html")


def _hash(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
