"""The scorecard as Markdown, in which users' text stays text."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from soma_bench_compare import _requirements, _scripted, _tables
from soma_bench_compare._formats import one_line
from soma_bench_compare._records import Blocker, Requirements

if TYPE_CHECKING:
    from soma_bench_compare._scorecard import Scorecard


def markdown(card: Scorecard) -> str:
    """The verdicts come first, where a reader of a page begins."""
    blocks = [f"## {_tables.KINDS[card.comparison_kind]}"]
    if card.scripted:
        blocks.append(f"> {_scripted.NOTICE}")
    if card.requirements:
        blocks.append(requirements_markdown(card.requirements))
    for comparison in card.comparisons.values():
        blocks.append(f"**{_tables.verdict(card, comparison)}.** {_escaped(comparison.summary)}")
    if card.comparison_blockers:
        blocks.append("These blockers make any verdict provisional:")
        blocks.append("\n".join(map(_blocker, card.comparison_blockers)))
    blocks += map(_table, (*_tables.ranking_tables(card), *_tables.tables(card)))
    blocks += map(_escaped, _tables.footnotes(card))
    return "\n\n".join(blocks) + "\n"


def requirements_markdown(requirements: Requirements) -> str:
    """What came of `--require`, with a list of the reasons."""
    reasons = (f"- {_escaped(line)}" for line in _requirements.details(requirements))
    return "\n".join([f"**{_escaped(_requirements.headline(requirements))}**", "", *reasons])


def _blocker(blocker: Blocker) -> str:
    text = f"{blocker.message} {_tables.rows_named(blocker)}".strip()
    return f"- `{blocker.code}`: {_escaped(text)}"


def _table(table: _tables.Table) -> str:
    rows = [[table.title, *table.columns], *table.rows]
    lines = [f"| {' | '.join(map(_escaped, row))} |" for row in rows]
    lines.insert(1, "|---|" + "---:|" * len(table.columns))
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", one_line(text))
