"""`soma-bench miner profile`."""

from __future__ import annotations

from soma_bench import ExitCode, Settings, terminal
from soma_bench import options as core
from soma_bench_lab import _options
from soma_bench_lab._pages import PageFile
from soma_bench_lab._profile import tables
from soma_bench_lab._profile.figures import Json, figures, parts_of
from soma_bench_lab._profile.tally import tally_of
from soma_bench_lab._progress import with_progress
from soma_bench_lab._replay.billing import Prices
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.figures import WEIGHTS
from soma_bench_lab._replay.pricing import price_all
from soma_bench_lab._replay.replayer import ReplayedConversation
from soma_bench_lab._sources.reading import Sources


def profile(settings: Settings) -> int:
    """Print where the tokens of the conversations go."""
    html = settings[_options.HTML]
    page = PageFile(html, "profile") if html else None
    result = _profile(settings)
    if settings[core.JSON]:
        terminal.print_json(result)
    else:
        print(tables.as_text(result))
    if page:
        page.write(report=result, tables=tables)
    return ExitCode.OK


def _profile(settings: Settings) -> Json:
    """The totals are those of a replay without a miner, so that the two commands agree."""
    counter = TokenCounter.of(settings)
    tallies = []
    source_notes: list[str] = []
    sources = Sources(settings)
    for conversation in with_progress(sources, lambda count: f"Read {count} conversations"):
        tallies.append(tally_of(conversation, counter, settings[core.PROTECT]))
        source_notes += conversation.notes
    records = [ReplayedConversation(each.baseline, {}) for each in tallies]
    priced = price_all(records, Prices(settings), counter.method)
    parts = [
        list(parts_of(tally, billed, scale))
        for tally, (billed, scale) in zip(tallies, priced.baselines, strict=True)
    ]
    return {
        "estimated": True,
        "counted_with": counter.method,
        "calls": sum(len(each.baseline.calls) for each in tallies),
        **figures([part for each in parts for part in each]),
        "conversations": [
            {"id": tally.id, "calls": len(tally.baseline.calls), **figures(its_parts)}
            for tally, its_parts in zip(tallies, parts, strict=True)
        ],
        **priced.json,
        "notes": [*sources.notes, *priced.notes, WEIGHTS, *dict.fromkeys(source_notes)],
    }
