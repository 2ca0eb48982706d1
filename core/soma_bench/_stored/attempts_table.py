"""`attempts.csv`: a flat row for each attempt, for pandas and spreadsheets."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable

from soma_bench._model.results import Result
from soma_bench.scores import ScoreSheet

Cell = str | int | float | None

_COLUMNS = (
    "instance_id",
    "arm",
    "repetition",
    "solved",
    "status",
    "failure_kind",
    "input_tokens",
    "cache_read_tokens",
    "cache_creation_tokens",
    "output_tokens",
    "total_tokens",
    "cost",
    "calls",
    "seconds",
    "benchmark_id",
    "model",
)
# An apostrophe is marked too, so that taking one off always gives the text back.
_NEEDS_A_MARK = re.compile(r"['\t\r\n]|[\x00-\x20\s\u200b\ufeff]*[=+\-@]")


def attempts_table(results: Iterable[tuple[str, Result]]) -> bytes:
    """The content of `attempts.csv`. Each result comes with the name of its arm."""
    sheet, rows = ScoreSheet(), []
    for arm, result in results:
        sheet.add(arm, result)
        rows.append(((result.benchmark_id, arm, result.repetition), _row(arm, result)))
    scores = sheet.by_attempt()
    names = sorted({name for each in scores.values() for name in each})

    text = io.StringIO()
    writer = csv.DictWriter(text, [*_COLUMNS, *map(_score_column, names)])
    writer.writeheader()
    for key, row in sorted(rows, key=lambda each: each[0]):
        row |= {_score_column(name): value for name, value in scores.get(key, {}).items()}
        writer.writerow({column: _inert(cell) for column, cell in row.items()})
    # pandas ends a cell at a NUL.
    return text.getvalue().replace("\0", "\ufffd").encode(errors="backslashreplace")


def _row(arm: str, result: Result) -> dict[str, Cell]:
    usage, seconds = result.total_usage, result.agent_seconds
    # Usage that no proxy counted comes without a number of calls.
    calls_are_known = result.usage.calls or result.usage.total_tokens == 0
    return {
        "instance_id": result.instance_id,
        "arm": arm,
        "repetition": result.repetition,
        "solved": None if result.solved is None else int(result.solved),
        "status": result.status,
        "failure_kind": result.failure.kind if result.failure else None,
        "input_tokens": usage.input_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_creation_tokens": usage.cache_creation_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "cost": None if usage.cost is None else round(usage.cost, 12),
        "calls": result.usage.calls if calls_are_known else None,
        "seconds": None if seconds is None else round(seconds, 3),
        "benchmark_id": result.benchmark_id,
        "model": result.model,
    }


def _score_column(name: str) -> str:
    """The prefix keeps a grader's name from being a formula, or another column's name."""
    return name if name == "score" else f"score_{name}"


def _inert(cell: Cell) -> Cell:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    # Some spreadsheets also take the wide forms of the signs, which NFKC makes plain.
    if isinstance(cell, str) and _NEEDS_A_MARK.match(unicodedata.normalize("NFKC", cell)):
        return f"'{cell}"
    return cell
