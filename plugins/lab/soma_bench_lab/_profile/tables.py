"""The result of a profile, in tables and sentences. The page shares the wording."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import terminal
from soma_bench_lab._profile.figures import Json

HEADINGS = {
    "by_role": "Role",
    "by_tool": "Output by tool",
    "by_command": "Output by kind of command",
    "by_age": "Unprotected, by age",
}
COLUMNS = ("Raw", "Raw %", "Weighted", "Weighted %")
_ROWS_SHOWN = 12
_BAR_LENGTH = 40


def cells(row: Json) -> list[str]:
    """One for each of `COLUMNS`."""
    return [
        f"{row['raw_tokens']:,}",
        f"{row['raw_share']:.1%}",
        f"{row['weighted_tokens']:,.0f}",
        f"{row['weighted_share']:.1%}",
    ]


def findings(result: Json) -> Iterator[str]:
    """What a miner's author needs to know first."""
    yield (
        f"Conversations: {len(result['conversations']):,}, with {result['calls']:,} calls, "
        f"{result['raw_tokens']:,} raw and {result['weighted_tokens']:,.0f} weighted tokens."
    )
    yield f"Protected, so that no miner can change it: {_shares(result['protected'])}."
    yield f"Tool output: {_shares(result['tool_output'])}."
    yield f"Tool output that repeats earlier lines: {_shares(result['repeated'])}."
    most = _shares(result["max_saving"])
    yield f"The most that any miner could save, by deleting all that it is shown: {most}."


def as_text(result: Json) -> str:
    """One table of all the divisions, so that their bars can be compared."""
    rows = []
    for key, heading in HEADINGS.items():
        if result[key]:
            rows += [[heading, *COLUMNS, ""], *_rows(result[key]), [""] * (len(COLUMNS) + 2)]
    table = terminal.columns(rows, right=range(1, len(COLUMNS) + 1))
    return terminal.printable("\n".join([table, *findings(result), "", *result["notes"]]))


def _rows(division: list[Json]) -> Iterator[list[str]]:
    for row in division[:_ROWS_SHOWN]:
        name = " ".join(row["name"].split())[:50]  # a model may make up a tool's name
        yield [name, *cells(row), "#" * round(_BAR_LENGTH * row["weighted_share"])]
    if more := len(division[_ROWS_SHOWN:]):
        yield [f"and {more} more, in --json", *[""] * (len(COLUMNS) + 1)]


def _shares(amounts: Json) -> str:
    return "{raw_share:.1%} of raw and {weighted_share:.1%} of weighted tokens".format_map(amounts)
