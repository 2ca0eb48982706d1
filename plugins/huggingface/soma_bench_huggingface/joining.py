"""SWE-Explore holds ground truth and SWE-bench holds issues and images; a task needs both."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench_rows as rows
from soma_bench import Settings, UsageError
from soma_bench.files import Problems, Record
from soma_bench_huggingface.options import JOIN_WITH
from soma_bench_huggingface.reading import read
from soma_bench_rows import DATASET_CONFIG, SPLIT, cache, identified

_USUAL_SOURCE = {
    "problem_statement": "SWE-bench/SWE-bench_Verified",
    "ground_truth": "SWE-Explore-Bench/SWE-Explore-Bench",
}


def joined(
    records: list[Record], location: Path | str, settings: Settings, problems: Problems
) -> list[Record]:
    """The rows, each completed by the row of the same instance id in the other dataset.

    The two datasets overlap only in part, so a row that stays incomplete is left out, with a note.
    """
    needed = _lacking(records, settings)
    if not needed and not settings[JOIN_WITH]:
        return records
    # The split and configuration that the user chose are those of the first dataset.
    variables = {*SPLIT.env, *DATASET_CONFIG.env}
    plain = evolve(
        settings.replace(split=None, dataset_config=None),
        environment={k: v for k, v in settings.environment.items() if k not in variables},
    )
    names = settings[JOIN_WITH] or (_usual_source(needed, location, plain),)
    others: dict[str, dict[str, Any]] = {}
    for name in reversed(names):
        others |= {key: row.data for key, row in identified(read(name, plain, problems), problems)}
    whole = [_filled(row, others.get(key, {})) for key, row in identified(records, problems)]
    kept = [row for row in whole if not needed or row.data.get(needed)]
    if not kept:
        problems.add(location, f"no row has a match with {needed} in {', '.join(names)}")
    elif left_out := len(whole) - len(kept):
        print(
            f"{left_out} of {len(whole)} rows of {location} are left out: "
            f"{', '.join(names)} has no {needed} for them.",
            file=sys.stderr,
        )
    return kept


def _filled(row: Record, other: dict[str, Any]) -> Record:
    return Record(row.where, row.data | {k: v for k, v in other.items() if not row.data.get(k)})


def _lacking(records: list[Record], settings: Settings) -> str:
    """The field that no row has and the tasks need, if any."""
    if any(record.data.get("ground_truth") for record in records):
        has_issues = any(record.data.get("problem_statement") for record in records)
        return "" if has_issues else "problem_statement"
    exploring = settings[rows.BENCHMARK_TYPE] == "swe_explorer_explore"
    return "ground_truth" if exploring and records else ""


def _usual_source(needed: str, location: Path | str, settings: Settings) -> str:
    name = _USUAL_SOURCE[needed]
    if isinstance(location, Path) and not cache.find(name, settings):
        # Whoever names a local file does not expect a download.
        raise UsageError(
            f"{location}: the rows have no {needed}. Add --join-with {name}, "
            "or --join-with a file of rows that have it."
        )
    return name
